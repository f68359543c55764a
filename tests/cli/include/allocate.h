#pragma once

#include <cuda_runtime_api.h>

// Like the toolkit's typed cudaMalloc, it leaves no frame of its own.
[[gnu::always_inline]] inline int allocate(size_t mebibytes) {
  void* block = nullptr;
  return cudaMalloc(&block, mebibytes << 20);
}
