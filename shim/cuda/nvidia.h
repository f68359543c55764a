// NVIDIA's headers, with every variant declared under its own exported name.
#pragma once

#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>

namespace gpucap {

// Any NVIDIA library's result. All are enumerations of the size of an int, with 0 for success.
using Status = int;

}  // namespace gpucap
