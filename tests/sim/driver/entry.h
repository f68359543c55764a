// How a driver function is declared. One ENTRY gives its export, its row for cuGetProcAddress, its
// call count, its faults and its common checks. CMake reads the names and versions from these
// lines.
#pragma once

#include <cuda.h>

#include "core/calls.h"
#include "driver/jump.h"

#define TRY(call)                                    \
  do {                                               \
    if (const CUresult tried = (call)) return tried; \
  } while (false)

namespace gpusim {

enum Needs : unsigned {
  kAnyTime = 0,
  kInit = 1,
  kContext = kInit | 2,  // a current context, alive and not poisoned
  kUnsafe = kInit | 4,   // forbidden by a stream capture, unless the thread's mode is relaxed
  kPerThread = 8,        // the null stream means the per-thread one
};

struct Entry {
  Function function;
  int since;
  unsigned needs;
  void (*exported)();
  const void* slot;  // holds the implementation's address
};

// Holds the driver's lock for one call.
class Call {
 public:
  explicit Call(Entry& entry);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  CUresult status;

 private:
  bool locked_ = false;
};

template <Entry& entry, auto body>
struct Gate;

template <Entry& entry, class... Args, CUresult (*body)(Args...)>
struct Gate<entry, body> {
  static CUresult call(Args... args) {
    const Call guard(entry);
    return guard.status ? guard.status : body(args...);
  }
};

}  // namespace gpusim

// cuda.h defines many of the names as macros, so they are only ever pasted or quoted.
#define GPUSIM_ROW(id, name, since, needs, body)                                           \
  GPUSIM_EXPORT_JUMP(name, "slot" #id);                                                    \
  extern "C" void export##id() asm(name);                                                  \
  extern gpusim::Entry entry##id;                                                          \
  extern "C" [[gnu::used]] constexpr auto slot##id = &gpusim::Gate<entry##id, body>::call; \
  gpusim::Entry entry##id{{"libcuda.so.1", name}, since, needs, export##id, &slot##id};    \
  [[gnu::used, gnu::section("gpusim_entries")]] gpusim::Entry* row##id = &entry##id

#define ENTRY(name, since, needs, ...)                 \
  static CUresult do_##name(__VA_ARGS__);              \
  GPUSIM_ROW(_##name, #name, since, needs, do_##name); \
  static CUresult do_##name(__VA_ARGS__)

// Also gives the variant for the per-thread default stream, whose suffix is ptsz or ptds.
#define STREAM_ENTRY(name, since, suffix, needs, ...)                                        \
  static CUresult do_##name(__VA_ARGS__);                                                    \
  GPUSIM_ROW(_##name, #name, since, needs, do_##name);                                       \
  GPUSIM_ROW(_##name##_##suffix, #name "_" #suffix, since, (needs) | kPerThread, do_##name); \
  static CUresult do_##name(__VA_ARGS__)

// An export whose body is an existing function.
#define ALIAS_ENTRY(name, since, needs, body) GPUSIM_ROW(_##name, #name, since, needs, body)
#define ALIAS_STREAM_ENTRY(name, since, suffix, needs, body) \
  GPUSIM_ROW(_##name, #name, since, needs, body);            \
  GPUSIM_ROW(_##name##_##suffix, #name "_" #suffix, since, (needs) | kPerThread, body)
