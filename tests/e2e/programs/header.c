/* Uses the public header as strict C99, and prints what it answers. Sizes are in MiB. */
#include <stdio.h>

#include "gpucap.h"

int cudaMalloc(void** out, size_t size);
int cudaFree(void* block);

static void release(int device, uint64_t wanted, void* block) {
  printf("asked %d %d\n", device, (int)(wanted >> 20));
  cudaFree(*(void**)block);
}

int main(void) {
  const size_t size = (size_t)400 << 20;
  gpucap_usage usage = {0};
  void *first = NULL, *second = NULL;
  printf("early %d\n", gpucap_get_usage(0, &usage));
  cudaMalloc(&first, size);
  printf("usage %d", gpucap_get_usage(0, &usage));
  printf(" %d %d %d %d %d %d\n", (int)(usage.cap >> 20), (int)(usage.used >> 20),
         (int)(usage.peak >> 20), (int)(usage.overhead >> 20), (int)(usage.reserve >> 20),
         (int)usage.capped);
  printf("bad %d %d\n", gpucap_get_usage(7, &usage), gpucap_get_usage(0, NULL));
  printf("add %d\n", gpucap_add_release_callback(release, &first));
  printf("second %d\n", cudaMalloc(&second, size));
  printf("remove %d", gpucap_remove_release_callback(release, &first));
  printf(" %d\n", gpucap_remove_release_callback(release, &first));
  printf("third %d\n", cudaMalloc(&first, size));
  return 0;
}
