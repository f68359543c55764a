#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "gpusim.h"
#include "support/machine.h"

using namespace support;

#define OK(call) ASSERT_EQ(static_cast<int>(call), 0)

constexpr uint64_t kContext = 300 * MiB;

inline Machine bare() { return Machine().without_gpucap(); }

inline void open_context(CUdevice device = 0) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
}

// What the process holds beyond its context.
inline uint64_t held(int device = 0) { return gpusim_process_bytes(device) - kContext; }

template <class Signature = void>
Signature* lookup(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Signature*>(handle ? dlsym(handle, name) : nullptr);
}

// A test whose body runs in a process of its own, with a context on an 8 GiB card.
#define GPU_TEST(suite, name)                                                \
  static void suite##name();                                                 \
  TEST(suite, name) {                                                        \
    EXPECT_TRUE(bare().run([] { open_context(), suite##name(); }).passed()); \
  }                                                                          \
  static void suite##name()
