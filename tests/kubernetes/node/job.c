// Usage: job MIB [FILE]
// Takes that much GPU memory in blocks, and prints how much it got. It keeps the memory until FILE
// exists, and then fails if it was refused any.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kBlockMib = 64 };

int main(int argc, char** argv) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver || argc < 2) return 2;
  int (*init)(unsigned) = dlsym(driver, "cuInit");
  int (*retain)(void**, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*set_current)(void*) = dlsym(driver, "cuCtxSetCurrent");
  int (*allocate)(void**, size_t) = dlsym(driver, "cuMemAlloc_v2");
  void* context = NULL;
  if (init(0) || retain(&context, 0) || set_current(context)) return 2;

  const long wanted = strtol(argv[1], NULL, 10);
  long taken = 0;
  void* block = NULL;
  while (taken < wanted && allocate(&block, (size_t)kBlockMib << 20) == 0) taken += kBlockMib;
  printf("took %ld MiB\n", taken);
  fflush(stdout);

  while (argc > 2 && access(argv[2], F_OK) != 0) usleep(100000);
  return taken < wanted;
}
