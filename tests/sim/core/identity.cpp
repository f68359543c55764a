#include "core/identity.h"

const char gpusim::kSoname[] = GPUSIM_SONAME;
const int gpusim::kCudaVersion = GPUSIM_CUDA_VERSION;
const int gpusim::kVersion[3] = {GPUSIM_VERSION};
