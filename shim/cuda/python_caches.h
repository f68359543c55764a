// Releases PyTorch's and CuPy's caches through Python, since neither exports a stable C function.
#pragma once

#include "cuda/process.h"

namespace gpucap {

enum class PythonCache : uint8_t { pytorch, cupy };

struct CacheOutcome {
  const char* skipped = nullptr;  // why nothing was tried
  Bytes pinned = 0;               // what the cache holds beyond live tensors, and could not release
};

CacheOutcome release_python_cache(Process& process, PythonCache cache, CUcontext context,
                                  int device);

}  // namespace gpucap
