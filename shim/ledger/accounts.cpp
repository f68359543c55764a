#include "ledger/accounts.h"

#include "base/clock.h"

namespace gpucap {

// Returns whether this thread did the work.
bool Accounts::do_once(Once& once, const std::function<void()>& work) const {
  if (!once.begun.exchange(true)) {
    const Finally finish([&] { once.finished = true; });
    work();
    return true;
  }
  if (!wait_until(steady_now() + 10'000, [&] { return once.finished.load(); })) {
    parts_.log.warn_once(
        "another thread has spent ten seconds opening the state directory. This "
        "one goes on under the process's own cap meanwhile");
  }
  return false;
}

bool Accounts::open(const Device& device) {
  apply_limits(device);
  return do_once(opened_[device.ordinal], [&] {
    parts_.membership.add_device(device.ordinal, device.uuid, device.total);
    do_once(joined_, [&] { parts_.membership.follow_limits(); });
    parts_.ledger.publish_through(parts_.membership, device.ordinal);
  });
}

// Of this and `gpucap set`, the later holds. A group's cap is not this process's to change.
void Accounts::choose_cap(std::optional<int> ordinal, const CapSetting& cap) {
  parts_.configuration.choose_cap(ordinal, cap);
  if (!joined_.begun) return;
  parts_.membership.forget_override();
  parts_.membership.follow_limits();
}

bool Accounts::follow_machines_file() {
  return parts_.configuration.follow_machines_file([this] {
    if (joined_.begun) parts_.membership.follow_limits();
  });
}

DeviceLimits Accounts::limits_for(int ordinal, Bytes total) const {
  const Settings& settings = parts_.configuration.settings();
  return {.total = total,
          .cap = parts_.configuration.cap_for(ordinal, total),
          .reserve = settings.reserve,
          .has_default_reserve = has_default_reserve_ || settings.hold};
}

void Accounts::apply_limits(const Device& device) {
  parts_.ledger.set_limits(device.ordinal, limits_for(device.ordinal, device.total));
}

void Accounts::drop_default_reserve() {
  if (!has_default_reserve_.exchange(false)) return;
  for (const Device* device : parts_.registry.devices()) apply_limits(*device);
}

Usage Accounts::usage(const Device& device) {
  apply_limits(device);
  return parts_.ledger.usage(device.ordinal);
}

// Under the machine's quota, every monitor and every script that picks a GPU has the preload.
std::optional<Usage> Accounts::usage_for_monitor(int ordinal, const Uuid& uuid, Bytes total) const {
  const NoFork no_fork;
  const std::vector<LimitUse> uses = look_at_limits(parts_.configuration, ordinal, uuid, total);
  if (std::ranges::all_of(uses, [](const LimitUse& use) {
        return !use.cap.is_set() || use.cap.giver == Giver::machine;
      }))
    return std::nullopt;
  Usage usage{
      {.total = total, .cap = std::ranges::min(uses, is_lower, &LimitUse::cap).cap, .reserve = 0}};
  usage.others = usage.cap.bytes - tightest_of(uses).room();
  return usage;
}

Usage Accounts::fresh_usage(const Device& device) {
  const NoCancel no_cancel;
  if (is_open(device.ordinal)) {
    parts_.membership.refresh(RecordFile::Search::thorough);
    parts_.meter.measure_sparingly(device);
  }
  return usage(device);
}

void Accounts::refresh_quietly(const Device& device) {
  parts_.membership.refresh(RecordFile::Search::thorough);
  parts_.growth.settle(device);
}

Bytes Accounts::visible_total(int ordinal) {
  const Device* device = parts_.registry.find(ordinal);
  if (!device) return kHuge;
  if (!parts_.registry.has_context(ordinal)) follow_machines_file();
  Usage known = usage(*device);
  // A group's cap depends on its members and on `gpucap set`, and PyTorch keeps its first answer.
  if (!is_open(ordinal) &&
      std::ranges::count(parts_.configuration.limits(), LimitKind::group, &Limit::kind) > 0) {
    const NoFork no_fork;
    const auto uses = look_at_limits(parts_.configuration, ordinal, device->uuid, device->total);
    known.cap = std::ranges::min(uses, is_lower, &LimitUse::cap).cap;
    return known.visible_total();
  }
  if (known.cap.kind != LimitKind::group || !known.cap.variable.empty())
    return known.visible_total();
  // The cap may be another member's, and that one may have died.
  parts_.membership.refresh(RecordFile::Search::thorough);
  return usage(*device).visible_total();
}

}  // namespace gpucap
