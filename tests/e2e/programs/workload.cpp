// Asks for too much, fills a cache, then needs two handles. Prints every status.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <vector>

#include "gpucap.h"
#include "gpusim_libraries.h"

namespace model {

std::vector<void*> cache;

int load_weights(size_t bytes) {
  void* block = nullptr;
  const int status = cudaMalloc(&block, bytes);
  if (status == 0) cache.push_back(block);
  return status;
}

void drop_cache(int /*device*/, uint64_t /*wanted*/, void* /*data*/) {
  for (void* block : cache) cudaFree(block);
  cache.clear();
}

void create_when_full(const char* name, int (*create)(void**)) {
  while (load_weights(16 << 20) == 0) {
  }
  cudaGetLastError();
  void* handle = nullptr;
  std::printf("%s %s, ", name, create(&handle) ? "failed" : "created");
  std::printf("last %d\n", cudaGetLastError());
}

}  // namespace model

extern "C" void run_workload() {
  std::printf("large %d, ", model::load_weights(size_t{2} << 30));
  std::printf("last %d, ", cudaGetLastError());
  std::printf("small %d, ", model::load_weights(1 << 20));
  std::printf("last %d\n", cudaGetLastError());
  // As a caching allocator would, it leaves its own requests to its own error handling.
  const gpucap_release_fn release = [](int device, uint64_t wanted, void* data) {
    if (wanted != 16 << 20) model::drop_cache(device, wanted, data);
  };
  gpucap_add_release_callback(release, nullptr);
  model::create_when_full("cublas", [](void** handle) { return cublasCreate_v2(handle); });
  model::create_when_full("cudnn", [](void** handle) { return cudnnCreate(handle); });
}
