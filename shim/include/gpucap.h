/* gpucap's C API. It needs no linking (but -ldl before glibc 2.34): each function looks for the
 * preloaded library, and returns GPUCAP_INACTIVE in a process that runs without it. */
#ifndef GPUCAP_H
#define GPUCAP_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  GPUCAP_OK = 0,
  GPUCAP_INACTIVE = 1,  /* gpucap is not preloaded, or GPUCAP_DISABLE is set */
  GPUCAP_NO_DEVICE = 2, /* there is no such device, or the program has not initialised CUDA */
  GPUCAP_INVALID = 3,   /* a null argument, a malformed cap, or a callback that is not registered */
  GPUCAP_BUSY = 4       /* no trim is possible now, as during a stream capture */
};

enum { GPUCAP_ALL_DEVICES = -1 };

/* Sizes are in bytes. Later releases may add fields at the end. */
typedef struct gpucap_usage {
  uint64_t cap;      /* the device's size when there is no cap */
  uint64_t used;     /* everything charged to this process, overhead included */
  uint64_t peak;     /* the most that `used` has been */
  uint64_t overhead; /* contexts, code and local memory */
  uint64_t reserve;  /* the part of the reserve that handles have not used */
  uint64_t capped;   /* 1 when a cap is set, else 0 */
} gpucap_usage;

/* Asked to free cached memory on CUDA device `device` before gpucap lets a call fail; `wanted` is
 * the size of the request, or 0 when unknown. It runs on a short-lived thread with the failing
 * call's context current, so it may take the locks that it usually takes. */
typedef void (*gpucap_release_fn)(int device, uint64_t wanted, void* data);

/* NOLINTBEGIN(modernize-use-nullptr): this is C. */

/* Not for callers: copies the address of the library's `name` into the function pointer `out`. */
static inline int gpucap_find_(const char* name, void* out) {
  void* address = dlsym(NULL, name);
  if (!address) dlerror();
  memcpy(out, &address, sizeof address);
  return address != NULL;
}

static inline int gpucap_get_usage(int device, gpucap_usage* usage) {
  int (*call)(int, gpucap_usage*, size_t);
  if (!gpucap_find_("gpucap_get_usage_v1", &call)) return GPUCAP_INACTIVE;
  return call(device, usage, sizeof *usage);
}

/* Replaces this process's own cap, before or after it has started CUDA. Its groups' caps and its
 * quotas still hold. `cap` is a size or a share, like "4G" or "0.25"; NULL goes back to the
 * settings. If more than the new cap is in use, caches are given back before the call returns. */
static inline int gpucap_set_cap(int device, const char* cap) {
  int (*call)(int, const char*, const char*, char*, size_t);
  if (!gpucap_find_("gpucap_set_cap_v1", &call)) return GPUCAP_INACTIVE;
  return call(device, cap, NULL, NULL, 0);
}

/* Gives the caches of all devices back. `released` gets the number of bytes, unless it is NULL. */
static inline int gpucap_trim(uint64_t* released) {
  int (*call)(uint64_t*);
  if (released) *released = 0;
  if (!gpucap_find_("gpucap_trim_v1", &call)) return GPUCAP_INACTIVE;
  return call(released);
}

static inline int gpucap_add_release_callback(gpucap_release_fn release, void* data) {
  int (*call)(gpucap_release_fn, void*);
  if (!gpucap_find_("gpucap_add_release_callback_v1", &call)) return GPUCAP_INACTIVE;
  return call(release, data);
}

/* Waits for a running call of the callback to return, unless called from inside it. */
static inline int gpucap_remove_release_callback(gpucap_release_fn release, void* data) {
  int (*call)(gpucap_release_fn, void*);
  if (!gpucap_find_("gpucap_remove_release_callback_v1", &call)) return GPUCAP_INACTIVE;
  return call(release, data);
}

/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif

#endif
