#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/text.h"
#include "live/new_cap.h"
#include "live/selection.h"
#include "live/trimming.h"
#include "share/overrides.h"
#include "usage/hints.h"

namespace gpucap::cli {
namespace {

// The parsers' hints name variables, which would not reach a running process.
CommandError bad_value(const std::string& given, const std::string& problem) {
  return {kBadUsage, given + ": " + advice_with_flags(problem, "each with --device")};
}

CapSetting read_cap(const Arguments& arguments) {
  const auto limit = arguments.value("limit");
  const auto fraction = arguments.value("fraction");
  CapSetting cap;
  if (limit && !fraction) {
    const Parsed<Bytes> size = parse_size(*limit);
    if (!size.value) throw bad_value("--limit " + *limit, size.problem);
    if (*size.value == 0) throw CommandError(kBadUsage, "0 is not a cap; --fraction 1 lifts one");
    cap.limit = size.value;
  } else if (fraction && !limit) {
    const Parsed<double> share = parse_fraction(*fraction);
    if (!share.value) throw bad_value("--fraction " + *fraction, share.problem);
    cap.fraction = share.value;
  } else {
    throw CommandError(kBadUsage, "give either --limit or --fraction");
  }
  return cap;
}

// The cap that is to change.
record::LimitEntry limit_of(const Selection& target, const record::Slot& slot) {
  if (target.group())
    return *entry_for(slot, {name_key_of({.kind = LimitKind::group, .name = *target.group()}, 0)});
  const record::LimitEntry* group = group_of(slot);
  if (group == nullptr) group = entry_for(slot, {name_key_of({}, slot.token)});
  // A queued job's group is its own.
  if (group != nullptr && (group->kind == LimitKind::process || group->giver == Giver::queue))
    return *group;
  throw CommandError(
      kFailed, fmt::format("{} shares its group's cap; use gpucap set --group {}", target.name(),
                           group ? shell_quote(group->shown_name()) : "NAME"));
}

// How a limit stands on one device.
struct Standing {
  int ordinal;  // as one of the processes numbers it
  Bytes total;
  std::optional<Bytes> cap;
  Bytes used = 0;
};

std::map<Uuid, Standing> standings(const Slots& processes, record::Key key) {
  std::map<Uuid, Standing> devices;
  for (const auto& [slot, device, size] : find_sharers(pointers_to(processes), key, nullptr)) {
    const Standing first = {static_cast<int>(device - slot->devices), device->total.bytes(),
                            size == record::kNoSize ? std::nullopt : std::optional(size)};
    devices.try_emplace(device->uuid, first).first->second.used += device->held.bytes();
  }
  return devices;
}

std::set<Uuid> select_devices(const Slots& processes, std::optional<int> ordinal,
                              const std::string& target) {
  std::set<Uuid> uuids;
  std::set<std::string> in_use;
  for (const record::Slot& process : processes) {
    for (const int each : devices_in_use(process)) {
      in_use.insert(std::to_string(each));
      if (!ordinal || each == ordinal) uuids.insert(process.devices[each].uuid);
    }
  }
  if (!ordinal || !uuids.empty()) return uuids;
  throw CommandError(
      kFailed, fmt::format("{} does not use device {}; as it numbers them, it uses {}", target,
                           *ordinal, join({in_use.begin(), in_use.end()}, ", ")));
}

// The processes would not follow such a cap either.
void refuse_to_raise(const Selection& target, const RecordFile& file,
                     const record::LimitEntry& limit, Bytes size, const Uuid& uuid, Bytes total) {
  const auto refuse_above = [&](Bytes most, const char* giver) {
    if (size <= most) return;
    throw CommandError(kFailed, fmt::format("{} has given {} {}, and only root can raise that",
                                            giver, target.name(), format_size(most)));
  };
  if (const auto ceiling = find_overrides(file.header(), limit.name_key, uuid).ceiling)
    return refuse_above(size_of(*ceiling, total), "root");
  if (user_may_raise(limit.giver)) return;
  std::vector<const record::Slot*> slots;
  for (const record::Slot& slot : file.slots()) {
    if (slot.token) slots.push_back(&slot);
  }
  for (const Sharer& sharer : find_sharers(slots, limit.key(), &uuid))
    refuse_above(sharer.size, limit.giver == Giver::ray ? "Ray" : "Slurm");
}

std::string still_holds(const record::LimitEntry& limit, Bytes bytes, std::int64_t pid) {
  const std::string size = format_size(bytes);
  if (is_quota(limit.kind)) {
    return fmt::format("  A quota of {}{} is lower, and still holds: gpucap set raises no quota.",
                       size, limit.kind == LimitKind::total_quota ? " for all GPUs together" : "");
  }
  const std::string whose = limit.giver == Giver::ray        ? "The Ray task's"
                            : limit.kind == LimitKind::group ? "Group " + limit.shown_name() + "'s"
                                                             : fmt::format("Pid {}'s own", pid);
  return fmt::format("  {} cap of {} is lower, and still holds.", whose, size);
}

// A line for each other limit of these processes that lies below their new cap on the device.
std::vector<std::string> lower_limits(const Slots& processes, const Uuid& uuid, Bytes new_cap) {
  // A group can have a thousand smaller ones inside it. The lines on quotas sort first.
  constexpr std::size_t kMostLines = 5;
  LocalPids local_pids;
  std::set<std::string> lines;
  for (const record::Slot& process : processes) {
    const record::DeviceEntry* device = process.device(uuid);
    if (device == nullptr) continue;
    const auto pid = static_cast<std::int64_t>(process.pid);
    for (const record::LimitEntry& limit : process.limits_in_use()) {
      if (const Bytes size = limit.size[device - process.devices]; size < new_cap)
        lines.insert(
            still_holds(limit, size, local_pids.find(process.pid_namespace, pid).value_or(pid)));
    }
  }
  std::vector<std::string> first(lines.begin(), lines.end());
  first.resize(std::min(first.size(), kMostLines));
  return first;
}

// Has those who use these devices give their caches back, and says whether that was enough.
std::vector<std::string> trim_to_fit(const Selection& target, const RecordFile& file,
                                     record::Key key, const std::set<Uuid>& overfull) {
  Slots users = target.processes_in(file);
  std::erase_if(users, [&](const record::Slot& process) {
    return std::ranges::none_of(overfull, [&](const Uuid& uuid) { return process.device(uuid); });
  });
  std::vector<std::string> lines{"More than the new cap is in use, so caches were asked back:"};
  for (const std::string& line : trim_processes(file, users).lines) lines.push_back("  " + line);
  for (const auto& [uuid, device] : standings(target.processes_in(file), key)) {
    if (!overfull.contains(uuid) || !device.cap) continue;
    lines.push_back(fmt::format(
        "Device {} now has {} in use{}.", device.ordinal, format_size(device.used),
        device.used <= *device.cap ? ", which is within the cap"
                                   : ": requests are refused until that falls by more than " +
                                         format_size(device.used - *device.cap)));
  }
  return lines;
}

WorkDone change_cap(const Selection& target, const RecordFile& file, const CapSetting& cap,
                    std::optional<int> ordinal, bool is_root) {
  Slots processes = target.processes_in(file);
  if (processes.empty()) throw CommandError(kFailed, target.name() + " has just ended");
  const record::LimitEntry limit = limit_of(target, processes.front());
  const std::set<Uuid> selected = select_devices(processes, ordinal, target.name());
  std::map<Uuid, Standing> before = standings(processes, limit.key());
  for (const auto& [uuid, device] : before) {
    if (!is_root && (!ordinal || selected.contains(uuid)))
      refuse_to_raise(target, file, limit, Caps{cap, {}}.on(0, device.total).bytes, uuid,
                      device.total);
  }
  for (const Uuid& uuid : ordinal ? selected : std::set{Uuid()}) {
    if (!give_cap(file, limit.name_key, cap, uuid, is_root))
      throw CommandError(kFailed, fmt::format("{} caps have been set already", record::kOverrides));
  }
  repeat_in_machine_folder(file, processes, limit.name_key);

  // Read back, so that what is printed is what the processes will see.
  std::vector<std::string> lines;
  std::set<Uuid> overfull;
  processes = target.processes_in(file);
  for (const auto& [uuid, device] : standings(processes, limit.key())) {
    if (!selected.contains(uuid) || !device.cap) continue;
    const std::optional<Bytes> old = before[uuid].cap;
    lines.push_back(fmt::format("{}, device {}: the cap is now {} (was {}), with {} in use",
                                target.name(), device.ordinal, format_size(*device.cap),
                                old ? format_size(*old) : "none", format_size(device.used)));
    std::ranges::move(lower_limits(processes, uuid, *device.cap), std::back_inserter(lines));
    if (device.used > *device.cap) overfull.insert(uuid);
  }
  if (selected.empty())
    lines.push_back(target.name() + " holds nothing on any device yet, and has the new cap on all");
  if (!overfull.empty())
    std::ranges::move(trim_to_fit(target, file, limit.key(), overfull), std::back_inserter(lines));
  return {.lines = lines};
}

int set(const Arguments& arguments) {
  if (arguments.has("group") != arguments.operands.empty()) {
    throw CommandError(kBadUsage, "give either a PID or --group; gpucap ps lists both");
  }
  const CapSetting cap = read_cap(arguments);
  std::optional<int> ordinal;
  if (const auto text = arguments.value("device"))
    ordinal = read_number(*text, "a device's number");

  const Selection target(arguments, "set");
  const auto work = [&, is_root = geteuid() == 0](const RecordFile& file) {
    return change_cap(target, file, cap, ordinal, is_root);
  };
  const WorkDone done = work_as_owners(target.folders(), kTimeToReport, work).front();
  if (!done.problem.empty()) throw CommandError(kFailed, done.problem);
  for (const std::string& line : done.lines) fmt::print("{}\n", line);
  fmt::print("TensorFlow and JAX keep the pool size that they started with.\n");
  return 0;
}

}  // namespace

Command set_command() {
  return {
      .name = "set",
      .summary = "Change a running process's or group's cap",
      .description =
          "A cap below present use has the processes give their caches back. Live data stays, and "
          "new requests are refused until use falls. A group's new cap overrides its members' "
          "settings, later members' too. No cap raises a quota, and only root raises a scheduler's "
          "share. TensorFlow and JAX keep the pool "
          "size that they started with. Root can set anyone's cap.",
      .operand = {{"PID", Offer::pid},
                  Operand::Count::optional,
                  "A process, as gpucap ps shows it"},
      .options = {{"group", {"NAME"}, "A group, instead of a process"},
                  {"user", {"NAME"}, "For root: whose group it is"},
                  {"limit", {"SIZE"}, "The new cap as a size"},
                  {"fraction", {"SHARE"}, "The new cap as a share of each device"},
                  {"device", {"N"}, "Only this CUDA device, as the process numbers it"}},
      .examples = {{"Give a running job more", "gpucap set 4121 --limit 12G"},
                   {"Shrink a group on one device",
                    "gpucap set --group sweep --fraction 25% --device 1"}},
      .run = set,
  };
}

}  // namespace gpucap::cli
