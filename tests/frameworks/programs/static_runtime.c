#include <stddef.h>
#include <stdio.h>

int cudaMalloc(void** pointer, size_t bytes);

int main(void) {
  void* pointer;
  printf("{\"status\": %d}\n", cudaMalloc(&pointer, 1024));
  return 0;
}
