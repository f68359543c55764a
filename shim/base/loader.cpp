#include "base/loader.h"

#include <dlfcn.h>

#include "base/guards.h"
#include "base/modules.h"

// Before glibc 2.34 these are in libdl, which gpucap does not link, since small images such as
// busybox lack it. They are null in a process that starts without libdl, which can have no CUDA.
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlvsym

// A sanitizer's runtime calls dlsym before instrumented code can run.
#define GPUCAP_EARLY [[gnu::no_sanitize("address", "thread", "undefined")]]

namespace gpucap {
namespace {

#ifdef __x86_64__
constexpr const char* kFirstGlibc = "GLIBC_2.2.5";
#else
constexpr const char* kFirstGlibc = "GLIBC_2.17";
#endif

Dlsym found_libc_dlsym, found_next_dlsym;

// Even such a process can get libdl later, for a module that glibc loads by itself, as NSS's are.
// That module's calls reach the hooks, but RTLD_NEXT does not reach its libdl.
void* find_without_libdl(void* handle, const char* name) {
  const auto late = reinterpret_cast<Dlsym>(find_in("libdl.so", "dlsym"));
  if (!late) return nullptr;
  // Its dlsym is remembered, so glibc must not unload it with that module.
  reinterpret_cast<decltype(&dlopen)>(find_in("libdl.so", "dlopen"))(
      "libdl.so.2", RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  void* found = handle == RTLD_NEXT ? find_in("libdl.so", name) : nullptr;
  return found ? found : late(handle, name);
}

}  // namespace

GPUCAP_EARLY void* libc_dlsym(void* handle, const char* name) {
  if (!dlvsym) return find_without_libdl(handle, name);
  Dlsym real = __atomic_load_n(&found_libc_dlsym, __ATOMIC_RELAXED);
  if (!real) {
    real = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibc));
    __atomic_store_n(&found_libc_dlsym, real, __ATOMIC_RELAXED);
  }
  // Volatile rules out a tail call, after which RTLD_NEXT could start from another module.
  void* volatile found = real(handle, name);
  return found;
}

GPUCAP_EARLY Dlsym next_dlsym() {
  Dlsym next = __atomic_load_n(&found_next_dlsym, __ATOMIC_RELAXED);
  if (!next) {
    next = reinterpret_cast<Dlsym>(libc_dlsym(RTLD_NEXT, "dlsym"));
    __atomic_store_n(&found_next_dlsym, next, __ATOMIC_RELAXED);
  }
  return next ? next : find_without_libdl;
}

int next_dlclose(void* handle) {
  return reinterpret_cast<int (*)(void*)>(libc_dlsym(RTLD_NEXT, "dlclose"))(handle);
}

bool is_preloaded() {
  bool is_before_glibc = false;
  for_each_module([&](const Module& module) {
    is_before_glibc = module.contains(&found_next_dlsym);
    return is_before_glibc || module.soname() == "libc.so.6";
  });
  return is_before_glibc;
}

void* find_in_scope_of(const void* address, const char* name) {
  std::string loaded_name;
  visit_module_of(address, [&](const Module& module) { loaded_name = module.loaded_name(); });
  // The program's scope is the global one.
  void* handle = loaded_name.empty() ? nullptr : open_if_loaded(loaded_name.c_str());
  if (!handle) return nullptr;
  void* found = libc_dlsym(handle, name);
  next_dlclose(handle);
  return is_own_address(found) ? nullptr : found;
}

KeepDlerror::KeepDlerror() {
  if (const char* message = dlerror ? dlerror() : nullptr) pending_ = message;
}

KeepDlerror::~KeepDlerror() {
  if (dlerror) dlerror();
  if (!pending_.empty()) libc_dlsym(RTLD_NEXT, pending_.c_str());
}

void* open_privately(const char* soname) {
  const NoFork no_fork;
  return dlopen ? dlopen(soname, RTLD_NOW | RTLD_LOCAL) : nullptr;
}

void* open_if_loaded(const char* name) {
  return dlopen ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

}  // namespace gpucap
