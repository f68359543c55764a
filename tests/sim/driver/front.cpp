// A driver in two layers, as on WSL2: this libcuda.so.1 takes every function by dlsym from the
// libcuda.so.1.1 beside it, and cuGetProcAddress hands out the inner library's addresses.
#include <dlfcn.h>

#include "core/config.h"
#include "driver/jump.h"

#define EXPORT(name)               \
  extern "C" {                     \
  [[gnu::used]] void* slot_##name; \
  }                                \
  GPUSIM_EXPORT_JUMP(#name, "slot_" #name);
#include "driver_exports.inc"
#undef EXPORT

[[gnu::constructor]] static void bind_inner_driver() {
  void* inner = dlopen("libcuda.so.1.1", RTLD_NOW | RTLD_LOCAL);
  if (!inner) gpusim::die("cannot load the inner driver", dlerror());
#define EXPORT(name) slot_##name = dlsym(inner, #name);
#include "driver_exports.inc"
}
