# Defines nvidia_headers: the driver, runtime and NVML headers of CUDA 13, with no library behind them.

if(DEFINED ENV{GPUCAP_CACHE})
  set(_cache "$ENV{GPUCAP_CACHE}")
elseif(DEFINED ENV{XDG_CACHE_HOME})
  set(_cache "$ENV{XDG_CACHE_HOME}/gpucap")
else()
  set(_cache "$ENV{HOME}/.cache/gpucap")
endif()

find_path(GPUCAP_NVIDIA_INCLUDE nvml.h
          HINTS "${_cache}/nvidia-headers/nvidia/cu13/include"
          PATHS "$ENV{CUDA_HOME}/include" /usr/local/cuda/include
          NO_CMAKE_FIND_ROOT_PATH)
if(NOT EXISTS "${GPUCAP_NVIDIA_INCLUDE}/cuda.h")
  message(FATAL_ERROR "cuda.h and nvml.h of CUDA 13 were not found. Run tools/demo, which fetches "
                      "them, or pass -DGPUCAP_NVIDIA_INCLUDE=DIR.")
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE "${GPUCAP_NVIDIA_INCLUDE}")
