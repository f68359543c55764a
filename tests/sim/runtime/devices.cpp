// The runtime's errors, versions and current device.
#include "core/errors.h"
#include "runtime/api.h"

namespace gpusim {
namespace {

thread_local int last_error;
thread_local int chosen_device;

bool is_sticky(int status) {
  return status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719);
}

int set_device(int ordinal) {
  TRY(use_primary_context(ordinal));
  chosen_device = ordinal;
  return 0;
}

int reset_device() {
  int ordinal;
  TRY(current_device(&ordinal));
  return DRIVER(cuDevicePrimaryCtxReset, 7000)(ordinal);
}

int driver_version(int* version) {
  TRY(put(version, 0));
  DRIVER(cuDriverGetVersion, 2020)(version);
  return 0;
}

int entry_point(const char* name, void** out, int version, cuuint64_t flags, int* result) {
  TRY(DRIVER(cuGetProcAddress_v2, 12000)(name, out, version, flags, nullptr));
  put(result, *out ? 0 : 1);
  return 0;
}

}  // namespace

int prepare(Needs needs) {
  if (needs == Needs::nothing) return 0;
  return needs == Needs::driver ? start_driver() : ensure_context(chosen_device);
}

int record(int status) {
  if (status && status != CUDA_ERROR_NOT_READY) last_error = status;
  return status;
}

int current_device(int* ordinal) {
  TRY(put(ordinal, chosen_device));
  const CUresult status = DRIVER(cuCtxGetDevice, 2000)(ordinal);
  return status == CUDA_ERROR_NOT_INITIALIZED ? status : 0;
}

extern "C" int cudaPeekAtLastError() { return last_error; }

extern "C" int cudaGetLastError() {
  const int status = last_error;
  if (!is_sticky(status)) last_error = 0;
  return status;
}

extern "C" const char* cudaGetErrorName(int status) {
  return error_name(status) ? error_name(status)->runtime : "unrecognized error code";
}

extern "C" const char* cudaGetErrorString(int status) {
  return error_name(status) ? error_name(status)->text : "unrecognized error code";
}

RUNTIME(cudaRuntimeGetVersion, nothing, (int* version), put(version, kCudaVersion));
RUNTIME(cudaDriverGetVersion, nothing, (int* version), driver_version(version));
RUNTIME(cudaGetDeviceCount, driver, (int* count), DRIVER(cuDeviceGetCount, 2000)(count));
RUNTIME(cudaGetDevice, driver, (int* ordinal), current_device(ordinal));
RUNTIME(cudaSetDevice, driver, (int ordinal), set_device(ordinal));
RUNTIME(cudaDeviceReset, driver, (), reset_device());
RUNTIME(cudaDeviceSynchronize, context, (), DRIVER(cuCtxSynchronize, 2000)());
RUNTIME(cudaDeviceGetAttribute, driver, (int* value, CUdevice_attribute attribute, int ordinal),
        DRIVER(cuDeviceGetAttribute, 2000)(value, attribute, ordinal));
RUNTIME(cudaDeviceGetPCIBusId, driver, (char* id, int length, int ordinal),
        DRIVER(cuDeviceGetPCIBusId, 4010)(id, length, ordinal));
RUNTIME(cudaDeviceCanAccessPeer, driver, (int* can, int ordinal, int peer),
        DRIVER(cuDeviceCanAccessPeer, 4000)(can, ordinal, peer));
RUNTIME(cudaDeviceSetLimit, context, (CUlimit limit, size_t value),
        DRIVER(cuCtxSetLimit, 3010)(limit, value));
RUNTIME(cudaDeviceGetLimit, context, (size_t * value, CUlimit limit),
        DRIVER(cuCtxGetLimit, 3010)(value, limit));
RUNTIME(cudaDeviceGetStreamPriorityRange, context, (int* least, int* greatest),
        DRIVER(cuCtxGetStreamPriorityRange, 5050)(least, greatest));
RUNTIME(cudaGetDriverEntryPoint, driver,
        (const char* name, void** out, cuuint64_t flags, int* result),
        entry_point(name, out, kCudaVersion, flags, result));
RUNTIME(cudaGetDriverEntryPointByVersion, driver,
        (const char* name, void** out, unsigned version, cuuint64_t flags, int* result),
        entry_point(name, out, version, flags, result));

}  // namespace gpusim
