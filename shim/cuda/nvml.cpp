#include "cuda/nvml.h"

#include "sys/guards.h"
#include "sys/loader.h"
#include "sys/modules.h"

namespace gpucap {
namespace {

template <typename Info, typename List>
std::optional<std::vector<NvmlProcess>> list_processes(const List& list, nvmlDevice_t device) {
  std::vector<Info> infos(64);
  for (int attempt = 0; attempt < 4; ++attempt) {
    unsigned count = infos.size();
    const Status status = list(device, &count, infos.data());
    if (status == NVML_ERROR_INSUFFICIENT_SIZE) {
      infos.resize(2 * std::max<size_t>(count, infos.size()));
      continue;
    }
    if (status != NVML_SUCCESS) break;
    std::vector<NvmlProcess> processes;
    infos.resize(std::min<size_t>(count, infos.size()));
    for (const Info& info : infos) {
      // All ones means unknown, and so does 0, which some drivers give inside a PID namespace.
      const bool known = info.usedGpuMemory > 0 && info.usedGpuMemory < kHuge;
      processes.push_back(
          {info.pid, known ? std::optional<Bytes>(info.usedGpuMemory) : std::nullopt});
    }
    return processes;
  }
  return std::nullopt;
}

}  // namespace

// Threads that race here all start NVML, which counts its users.
bool Nvml::start() {
  if (started_ || missing_) return started_;
  const KeepDlerror keep;
  const Scoped inside(this_thread.bypass, true);
  void* library = open_privately("libnvidia-ml.so.1");
  if (const void* anchor = library ? libc_dlsym(library, "nvmlInit_v2") : nullptr) {
#define GPUCAP_BIND(name) name.bind(find_beside(anchor, #name));
    GPUCAP_NVML_CALLS(GPUCAP_BIND)
#undef GPUCAP_BIND
  }
  (nvmlInit_v2() == NVML_SUCCESS ? started_ : missing_) = true;
  return started_;
}

nvmlDevice_t Nvml::find(const Uuid& uuid) {
  if (!start()) return nullptr;
  std::string name = format_uuid(uuid);
  for (const char* kind : {"GPU", "MIG"}) {
    nvmlDevice_t device = nullptr;
    if (nvmlDeviceGetHandleByUUID(name.replace(0, 3, kind).c_str(), &device) == NVML_SUCCESS)
      return device;
  }
  return nullptr;
}

unsigned Nvml::device_count() {
  unsigned count = 0;
  return start() && nvmlDeviceGetCount_v2(&count) == NVML_SUCCESS ? count : 0;
}

std::optional<DeviceMemory> Nvml::memory(nvmlDevice_t device) const {
  nvmlMemory_t memory = {};
  if (!device || nvmlDeviceGetMemoryInfo(device, &memory) != NVML_SUCCESS) return std::nullopt;
  return DeviceMemory{memory.total, memory.free};
}

std::optional<std::vector<NvmlProcess>> Nvml::processes(nvmlDevice_t device) const {
  if (!device) return std::nullopt;
  if (nvmlDeviceGetComputeRunningProcesses_v2) {
    return list_processes<nvmlProcessInfo_v2_t>(nvmlDeviceGetComputeRunningProcesses_v2, device);
  }
  return list_processes<nvmlProcessInfo_v1_t>(nvmlDeviceGetComputeRunningProcesses, device);
}

bool Nvml::has_mps_clients(nvmlDevice_t device) const {
  const auto clients =
      list_processes<nvmlProcessInfo_v2_t>(nvmlDeviceGetMPSComputeRunningProcesses_v2, device);
  return clients && !clients->empty();
}

}  // namespace gpucap
