#include "client/handle.h"

constexpr gpusim::Library kLibrary{.name = "CUBLASLT",
                                   .default_cost = 8 * gpusim::kMiB,
                                   .when_short = 3,
                                   .when_unusable = 1,
                                   .when_invalid = 7};

HANDLE_FUNCTIONS(kLibrary, cublasLtCreate, cublasLtDestroy, cublasLtGetProperty);

size_t cublasLtGetVersion() { return gpusim::version_number(); }

size_t cublasLtGetCudartVersion() { return gpusim::kCudaVersion; }
