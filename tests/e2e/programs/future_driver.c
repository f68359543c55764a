/* A driver with a variant of cuMemAlloc that gpucap does not know. */
#include <stdint.h>

int cuMemAlloc_v2(void) { return 2; }
int cuMemAlloc_v3(void) { return 3; }

int cuGetProcAddress_v2(const char* name, int (**function)(void), int version, uint64_t flags,
                        void* result) {
  (void)name, (void)flags, (void)result;
  *function = version >= 99000 ? cuMemAlloc_v3 : cuMemAlloc_v2;
  return 0;
}
