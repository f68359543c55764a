#include "client/handle.h"

constexpr gpusim::Library kLibrary{.name = "CUBLAS",
                                   .default_cost = 64 * gpusim::kMiB,
                                   .when_short = 3,
                                   .when_unusable = 1,
                                   .when_invalid = 7};

HANDLE_FUNCTIONS(kLibrary, cublasCreate_v2, cublasDestroy_v2, cublasGetProperty);

int cublasGetVersion_v2(void* handle, int* version) {
  GPUSIM_ENTER(int);
  if (!version) return kLibrary.when_invalid;
  *version = handle ? static_cast<gpusim::Handle*>(handle)->version : gpusim::version_number();
  return 0;
}

size_t cublasGetCudartVersion() { return gpusim::kCudaVersion; }
