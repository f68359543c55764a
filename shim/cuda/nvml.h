// What only NVML knows: who holds how much of a device. Everything here copes with its absence.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/driver.h"
#include "sys/state_file.h"

namespace gpucap {

struct NvmlProcess {
  int64_t pid = 0;
  std::optional<Bytes> bytes;
};

struct DeviceMemory {
  Bytes total = 0, free = 0;
  [[nodiscard]] Bytes used() const { return less(total, free); }
};

// clang-format off
#define GPUCAP_NVML_CALLS(X)                                                                      \
  X(nvmlInit_v2) X(nvmlDeviceGetCount_v2) X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetMemoryInfo) \
  X(nvmlDeviceGetComputeRunningProcesses) X(nvmlDeviceGetComputeRunningProcesses_v2)              \
  X(nvmlDeviceGetMPSComputeRunningProcesses_v2)
// clang-format on

class Nvml {
 public:
  // Null without NVML.
  nvmlDevice_t find(const Uuid& uuid);
  unsigned device_count();

  std::optional<DeviceMemory> memory(nvmlDevice_t device) const;
  std::optional<std::vector<NvmlProcess>> processes(nvmlDevice_t device) const;
  // Under MPS one server process stands for all of its clients.
  bool has_mps_clients(nvmlDevice_t device) const;

 private:
  bool start();

#define GPUCAP_ENTRY(name) Entry<decltype(::name), NVML_ERROR_FUNCTION_NOT_FOUND> name;
  GPUCAP_NVML_CALLS(GPUCAP_ENTRY)
#undef GPUCAP_ENTRY
  std::atomic<bool> started_{false}, missing_{false};
};

}  // namespace gpucap
