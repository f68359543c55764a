#include "settings/limits.h"

namespace gpucap {

std::string Cap::describe() const {
  if (giver == Giver::container)
    return "the shared limit of " + format_size(bytes) + " (" + source + ")";
  const std::string whose = giver == Giver::ray          ? "this task's"
                            : kind == LimitKind::process ? "this process's"
                            : kind == LimitKind::group   ? "group " + name + "'s"
                            : name.empty()               ? "your"
                                                         : name + "'s";
  return whose + (is_quota(kind) ? " quota of " : " cap of ") + format_size(bytes) +
         (kind == LimitKind::total_quota ? " for all GPUs together" : "") + " (" + source + ")";
}

Cap Caps::on(int ordinal, Bytes total) const {
  const auto own = device_caps.find(ordinal);
  const CapSetting& asked = own == device_caps.end() ? cap : own->second;
  Cap result{total, {}};
  if (asked.limit)
    result = {std::min(*asked.limit, total), asked.limit_source, asked.limit_variable};
  if (asked.fraction) {
    const auto share = static_cast<Bytes>(*asked.fraction * static_cast<double>(total));
    if (share <= result.bytes) result = {share, asked.fraction_source, asked.fraction_variable};
  }
  return result;
}

Cap Limit::on(int ordinal, Bytes total, const Uuid* uuid) const {
  if (kind == LimitKind::total_quota) total = kHuge;
  if (static_cast<size_t>(ordinal) < device_numbers.size()) ordinal = device_numbers[ordinal];
  Cap result{total, {}};
  for (const Caps& each : caps) result = std::min(result, each.on(ordinal, total), is_lower);
  if (Cap had = inherited.on(ordinal, total); had.is_set() && had.bytes > result.bytes)
    result = std::move(had);
  // To choose the whole device is to have no cap, and so no reserve to be held to.
  if (const Cap cap = chosen.on(ordinal, total); cap.is_set())
    result = cap.bytes < total ? cap : Cap{total, {}};
  // A quota of the whole device is no cap either. A container's limit stays one, since HAMi may
  // report that limit as the device's size.
  if (kind == LimitKind::quota && giver != Giver::container && result.bytes >= total)
    result = {total, {}};
  if (!mistake.empty()) result = {0, mistake + " is invalid"};
  if (uuid && std::ranges::count(barred_devices, *uuid))
    result = {.source = "the queue gave this job another GPU", .is_barred = true};
  result.kind = kind;
  result.name = name;
  result.giver = giver;
  result.is_from_flag = is_from_flag;
  return result;
}

bool has_machines_quota(const std::vector<Limit>& limits) {
  return std::ranges::any_of(limits, [](const Limit& limit) {
    return limit.giver == Giver::machine && limit.caps.front().cap.fraction != 1.0;
  });
}

std::vector<Limit> with_machines_limits(std::vector<Limit> limits,
                                        const std::vector<Limit>& edited) {
  const auto is_machines = [](const Limit& limit) { return limit.giver == Giver::machine; };
  std::erase_if(limits, is_machines);
  std::ranges::copy_if(edited, std::back_inserter(limits), is_machines);
  return limits;
}

Cap lowest_cap(const std::vector<Limit>& limits, int ordinal, Bytes total) {
  Cap lowest{total, {}};
  for (const Limit& limit : limits) lowest = std::min(lowest, limit.on(ordinal, total), is_lower);
  lowest.bytes = std::min(lowest.bytes, total);
  return lowest;
}

}  // namespace gpucap
