#include "queue/request.h"

#include <fmt/format.h>

#include <utility>

#include "base/clock.h"
#include "common/text.h"
#include "usage/command.h"

namespace gpucap::cli {
namespace {

// Unlike a running process's cap, it is not cut down to the device's size.
Bytes whole_cap(const CapSetting& cap, Bytes size) {
  return cap.fraction ? Caps{cap, {}}.on(0, size).bytes : cap.limit.value_or(kHuge);
}

Cap with_size_given(const Cap& asked, const Limit& limit, const Folder& folder, const Uuid& uuid,
                    Bytes total) {
  if (limit.kind != LimitKind::group || limit.giver == Giver::queue) return asked;
  for (const RecordCopy& record : open_records(Descriptor(open_folder(folder.path)).get())) {
    const Overrides given = record.overrides_in_force(name_key_of(limit, 0), uuid);
    if (given.latest) return cap_in_force(asked, {}, given, total);
  }
  return asked;
}

// Returns why the job could never run on the device, or adds the device to the request.
std::string offer_device(const Settings& settings, const DeviceInfo& info, QueuedJob& request) {
  const Bytes size = usable_size(info);
  JobDevice device = {.uuid = parse_uuid(info.uuid), .wanted = whole_cap(settings.cap, size)};
  if (device.wanted > size)
    return fmt::format("{} is more than GPU {}'s {}", format_size(device.wanted), info.index,
                       format_size(size));
  for (const auto& [limit, folder] : limits_of_job(settings)) {
    const Cap asked = limit.on(0, size, &device.uuid);
    const Cap cap = with_size_given(asked, limit, folder, device.uuid, size);
    const Bytes needed = device.wanted * (cap.kind == LimitKind::total_quota ? request.gpus : 1);
    if (asked.is_set() && needed > std::max(asked.bytes, cap.bytes))
      return format_size(needed) + " is more than " + cap.describe();
    device.limits.push_back(
        {spelt_out_key(limit, folder), cap.kind, cap.name, cap.is_set() ? cap.bytes : kHuge});
  }
  request.devices.push_back(std::move(device));
  return {};
}

}  // namespace

QueuedJob make_request(const Settings& settings, int gpus,
                       const std::vector<VisibleDevice>& visible) {
  if (!settings.device_caps.empty()) {
    throw CommandError(
        kBadUsage,
        "--queue picks the devices, so it takes no cap for a single one; give --limit or "
        "--fraction");
  }
  if (!settings.cap.is_set())
    throw CommandError(kBadUsage,
                       "--queue needs to know the job's size; give --limit or --fraction");

  if (std::cmp_greater(gpus, record::kDevices) && std::cmp_less_equal(gpus, visible.size()))
    throw CommandError(kBadUsage,
                       fmt::format("a queued job can have {} GPUs at most", record::kDevices));

  QueuedJob request = {
      {precise_now(CLOCK_REALTIME), geteuid()}, wall_now(), static_cast<std::uint64_t>(gpus)};
  std::vector<VisibleDevice> smallest_first = visible;
  std::ranges::stable_sort(smallest_first, {}, [](const auto& each) { return each.info.total; });
  std::string obstacle;  // on the largest device that has one
  for (const VisibleDevice& device : smallest_first) {
    if (std::string found = offer_device(settings, device.info, request); !found.empty())
      obstacle = std::move(found);
  }
  if (request.devices.size() >= request.gpus) return request;

  if (visible.size() < request.gpus) {
    const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
    obstacle =
        fmt::format("it needs {}, and can see {}{}", format_count(gpus, "GPU"), visible.size(),
                    listed != nullptr ? fmt::format(" (CUDA_VISIBLE_DEVICES={})", listed) : "");
  }
  throw CommandError(kFailed, "this job can never start: " + obstacle);
}

std::string describe_request(const QueuedJob& request) {
  const auto [least, most] = std::ranges::minmax(request.devices, {}, &JobDevice::wanted);
  return fmt::format("{}{} on {}", format_size(least.wanted),
                     most.wanted > least.wanted ? " to " + format_size(most.wanted) : "",
                     request.gpus == 1 ? "a GPU" : "each of " + format_count(request.gpus, "GPU"));
}

}  // namespace gpucap::cli
