#include <fmt/format.h>
#include <gpucap.h>

#include <algorithm>
#include <array>

#include "doctor/checks.h"
#include "driver/init_statuses.h"
#include "live/nvml_devices.h"

namespace gpucap::cli {
namespace {

constexpr Bytes kPage = 2 * kMiB;

const char* fix_for_init(int status) {
  const InitStatus* known = find_init_status(status);
  return known != nullptr ? known->remedy : "check that nvidia-smi works";
}

// The allocation's status. Whatever is granted is given back at once.
int try_allocation(const Probe& probe, Bytes size) {
  CUdeviceptr block = 0;
  const int status = GPUCAP_CALL(probe.cuda(), cuMemAlloc_v2, &block, size);
  if (status == CUDA_SUCCESS) GPUCAP_CALL(probe.cuda(), cuMemFree_v2, block);
  return status;
}

// Warns if the last failure came from a limit that others share.
bool is_used_up(Checklist& list, const Probe& probe, const std::string& topic) {
  const std::optional<Event> report = probe.last_failure();
  if (!report || report->cause != "cap" || report->limit == name_of(LimitKind::process))
    return false;
  list.warn(topic, "the limit holds, and those who share it have used it up: " + report->message,
            "gpucap ps shows who holds it, and gpucap trim --all asks for their caches");
  return true;
}

void prove_cap(Checklist& list, const Probe& probe, const std::string& topic,
               const gpucap_usage& usage) {
  if (const int status = try_allocation(probe, kPage); status != CUDA_SUCCESS) {
    if (usage.used < usage.cap && is_used_up(list, probe, topic)) return;
    return probe.fail(list, topic,
                      format_size(kPage) + " was refused: " + probe.status_name(status),
                      "raise the cap, or see who holds the device with gpucap ps");
  }
  const Bytes excess = saturating_sub(usage.cap, usage.used) + 2 * kPage;
  const int status = try_allocation(probe, excess);
  // A full device refuses with the same code, so only the report shows that it was the cap.
  const std::optional<Event> report = probe.last_failure();
  if (status == CUDA_ERROR_OUT_OF_MEMORY && report && report->cause == "cap") {
    return list.pass(topic, fmt::format("{} was granted, and {} was refused by the cap",
                                        format_size(kPage), format_size(excess)));
  }
  list.fail(topic,
            fmt::format("{} is past the cap, but {}", format_size(excess),
                        status == CUDA_SUCCESS ? "was granted" : "the cap did not refuse it"),
            "take any other GPU interposer out of LD_PRELOAD, and check that /tmp is writable");
}

bool quota_covers_device(const Settings& settings, int device, const gpucap_usage& usage) {
  if (usage.capped == 0)
    return std::ranges::count(settings.limits, Giver::machine, &Limit::giver) > 0;
  // The library cuts a total quota down to the device's size, so a larger device would allow more.
  const Cap on_larger = lowest_cap(settings.limits, device, usage.cap + kPage);
  return on_larger.kind == LimitKind::total_quota && on_larger.bytes > usage.cap;
}

// Returns whether a quota gives this user the whole device.
bool check_cap(Checklist& list, const Probe& probe, const Settings& settings, int device,
               const std::string& name) {
  const std::string topic = fmt::format("GPU {}", device);
  if (const int status = probe.enter(device); status != CUDA_SUCCESS) {
    if (!is_used_up(list, probe, topic)) {
      probe.fail(list, topic, name + " gave no context: " + probe.status_name(status),
                 "see who holds it with gpucap ps, and its compute mode with nvidia-smi");
    }
    return false;
  }
  gpucap_usage usage{};
  bool is_given_whole = false;
  if (gpucap_get_usage(device, &usage) != GPUCAP_OK) {
    list.fail(topic, name + " is not watched by gpucap",
              "take any other GPU interposer out of LD_PRELOAD");
  } else if (quota_covers_device(settings, device, usage)) {
    is_given_whole = true;
    list.pass(topic, name + " has no cap, since your quota covers all of it");
  } else if (usage.capped == 0) {
    list.fail(topic, name + " has no cap",
              fmt::format("set GPUCAP_FRACTION, GPUCAP_LIMIT or GPUCAP_LIMIT_{}", device));
  } else {
    list.pass(topic,
              fmt::format("{}: cap {}, of which the context takes {} and {} is kept for handles",
                          name, format_size(usage.cap), format_size(usage.overhead),
                          format_size(usage.reserve)));
    prove_cap(list, probe, topic, usage);
  }
  probe.leave(device);
  return is_given_whole;
}

}  // namespace

void check_driver(Checklist& list) {
  const Probe probe;
  if (!probe.cuda()) {
    return list.fail("driver", probe.cuda().error(),
                     "install NVIDIA's driver; start a container with --gpus all or --nv");
  }
  if (const int status = GPUCAP_CALL(probe.cuda(), cuInit, 0); status != CUDA_SUCCESS) {
    return probe.fail(list, "driver", "cuInit failed: " + probe.status_name(status),
                      fix_for_init(status));
  }
  const NvmlDevices nvml;
  const std::string version = nvml.driver_version();
  list.pass("driver", fmt::format("{}for CUDA up to {} ({})", version.empty() ? "" : version + ", ",
                                  format_cuda_version(probe.cuda_version()), probe.cuda().path()));
  if (!nvml.problem().empty()) {
    list.warn("NVML", nvml.problem() + "; a context's size will be an estimate",
              "install the driver's libnvidia-ml; a container needs the utility capability");
  }
}

bool check_caps(Checklist& list, const Settings& settings, bool preloaded) {
  const Probe probe;
  int count = 0;
  GPUCAP_CALL(probe.cuda(), cuInit, 0);
  GPUCAP_CALL(probe.cuda(), cuDeviceGetCount, &count);
  if (count == 0) list.fail("devices", "CUDA sees none", fix_for_init(CUDA_ERROR_NO_DEVICE));
  bool has_whole_device = false;
  for (int device = 0; device < count; ++device) {
    std::array<char, 256> name{};
    GPUCAP_CALL(probe.cuda(), cuDeviceGetName, name.data(), name.size(), device);
    if (preloaded) {
      has_whole_device |= check_cap(list, probe, settings, device, name.data());
    } else {
      list.pass(fmt::format("GPU {}", device), fmt::format("{}; no cap was tried", name.data()));
    }
    int integrated = 0;
    GPUCAP_CALL(probe.cuda(), cuDeviceGetAttribute, &integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED,
                device);
    if (integrated != 0) {
      list.warn(fmt::format("GPU {}", device),
                "it is integrated, so Ollama, vLLM and llama.cpp size themselves from host memory, "
                "and do not see the cap",
                "give them a size that fits under it: --gpu-memory-utilization, or --n-gpu-layers "
                "and --ctx-size");
    }
  }
  for (const auto& [device, cap] : settings.device_caps) {
    if (device < count) continue;
    list.warn("settings",
              fmt::format("{} is for a device that is not here",
                          cap.limit ? cap.limit_source : cap.fraction_source),
              "number devices as the process sees them, from 0, after CUDA_VISIBLE_DEVICES");
  }
  return has_whole_device;
}

}  // namespace gpucap::cli
