// The loader's own functions, past gpucap's hooks of them.
#pragma once

#include <string>

#include "base/no_copy.h"

namespace gpucap {

using Dlsym = void* (*)(void*, const char*);

// glibc's dlsym. With RTLD_NEXT it searches from gpucap's position.
void* libc_dlsym(void* handle, const char* name);
// The dlsym that the host would have called: a later preload's, or glibc's. This may run before a
// sanitizer or an allocator has started.
Dlsym next_dlsym();
int next_dlclose(void* handle);

// False for a library that was opened later, as by ctypes. That stands behind glibc, so the lookups
// by which CUDA's runtime finds the driver never reach it.
bool is_preloaded();

// Looks `name` up among the module at `address` and its dependencies.
void* find_in_scope_of(const void* address, const char* name);

// Any call of the loader clears an error that the host has not collected yet. This raises it again
// afterwards, as a failed lookup whose message ends with the old one.
class KeepDlerror : NoCopy {
 public:
  KeepDlerror();
  ~KeepDlerror();

 private:
  std::string pending_;
};

// Opens a library for gpucap alone, for good. Null if it is missing.
void* open_privately(const char* soname);
// A handle that must be closed, or null.
void* open_if_loaded(const char* name);

}  // namespace gpucap
