#include "ledger/growth_watch.h"

#include <utility>

namespace gpucap {
namespace {

// With less room than this, every change is measured.
constexpr Bytes kCloseToLimit = 128 * kMiB;
// A load or a first lookup takes longer by itself, so such looks need no ration.
constexpr std::chrono::microseconds kQuickLook(50);

bool is_close_to_limit(const Usage& usage) {
  return usage.cap.is_set() && usage.room(true) < kCloseToLimit;
}

// Others who share a limit cannot see what is unmeasured, so each may have only a small part.
bool could_reach_limit(const Usage& usage) {
  return is_close_to_limit(usage) ||
         (usage.cap.is_set() && usage.unmeasured >= usage.room(true) / (usage.is_shared ? 16 : 2));
}

}  // namespace

// Launches only ever raise the level, and a neighbour that is ending only lowers it.
bool GrowthWatch::DeviceState::is_noisy() const {
  constexpr uint64_t kMemory = 256;
  return since_rise < kMemory && since_fall < kMemory;
}

// A neighbour that takes and frees the same memory again and again adds to the bound only once. One
// that shrinks would hide the rise, but not the drift.
Bytes GrowthWatch::DeviceState::note_level(Bytes now) {
  since.has_changed |= std::exchange(level, now) != now;
  since.lowest_level = std::min(since.lowest_level, now);
  const Bytes more =
      saturating_sub(std::max(now - since.lowest_level, since.drift), since.largest_rise);
  since.largest_rise += more;
  return more;
}

GrowthWatch::DeviceState& GrowthWatch::state_of(const Device& device) {
  DeviceState& state = states_[device.ordinal];
  const uint64_t latest = meter_.measurements(device);
  if (std::exchange(state.measurement, latest) != latest)
    state.since = {.lowest_level = state.level.value_or(kHuge), .has_changed = false};
  return state;
}

// On some machines CUDA's query takes milliseconds, and NVML's does not.
std::optional<Bytes> GrowthWatch::read_level(const Device& device, bool regardless) {
  const NoCancel no_cancel;
  const Usage usage = ledger_.usage(device.ordinal);
  if (!regardless && looks_.quickest() > kQuickLook && !looks_.has_some_left() &&
      !is_close_to_limit(usage))
    return {};
  const auto memory = looks_.spend_on([&] {
    const auto from_nvml = registry_.nvml.memory(device.nvml);
    return from_nvml ? from_nvml : registry_.memory(device);
  });
  if (!memory) return {};
  return saturating_sub(memory->used(), usage.in_blocks() - usage.managed);
}

std::optional<Bytes> GrowthWatch::look_between_calls(const Device& device, bool regardless) {
  const auto level = read_level(device, regardless);
  if (!level) return {};
  const Locked locked(lock_);
  DeviceState& state = state_of(device);
  const Bytes previous = state.level.value_or(*level);
  state.since_rise = *level > previous ? 0 : state.since_rise + 1;
  state.since_fall = *level < previous ? 0 : state.since_fall + 1;
  const Bytes more = state.note_level(*level);
  const Unlocked unlocked(lock_);
  if (more) ledger_.add_unmeasured(device.ordinal, more);
  return level;
}

void GrowthWatch::assume(const Device& device, Bytes usual) {
  const Locked locked(lock_);
  DeviceState& state = state_of(device);
  state.since.has_changed = true;
  const Bytes bytes = usual ? std::max(usual, 2 * state.recent_growth) : 0;
  const Unlocked unlocked(lock_);
  ledger_.add_unmeasured(device.ordinal, bytes);
}

void GrowthWatch::measure_if_due(const Device& device, bool regardless) {
  const Usage before = ledger_.usage(device.ordinal);
  const bool is_due = regardless || meter_.is_cheap_now() || could_reach_limit(before) ||
                      meter_.could_mistake_for_sibling(before);
  const Locked locked(lock_);
  DeviceState& state = state_of(device);
  const auto since = state.since;
  if (!since.has_changed || (!is_due && since.across_calls < kOverheadTolerance)) return;
  const Bytes overhead = [&] {
    const Unlocked unlocked(lock_);
    const NoCancel no_cancel;
    meter_.measure_quietly(device);
    return ledger_.usage(device.ordinal).overhead;
  }();
  if (since.calls) state.recent_growth = saturating_sub(overhead, before.overhead) / since.calls;
}

Bytes GrowthWatch::watch(const Device& device, Bytes usual, const std::function<void()>& call) {
  // Beside other threads' allocations, a level may include their blocks, and no measurement takes
  // back what has been booked too much or unloaded since.
  bool is_exact = true;
  const auto checking = [&](const auto& read) {
    const auto mark = ledger_.steady_mark(device.ordinal);
    const auto level = read();
    is_exact &= mark && mark == ledger_.steady_mark(device.ordinal);
    return level;
  };
  const auto before = checking([&] { return look_between_calls(device); });
  const uint64_t measurements = meter_.measurements(device);
  call();
  const auto after = before ? checking([&] { return read_level(device, true); }) : std::nullopt;
  if (!before || !after) {
    assume(device, usual);
    const Usage usage = ledger_.usage(device.ordinal);
    {
      const Locked locked(lock_);
      ++state_of(device).since.calls;
    }
    measure_if_due(device);
    return saturating_sub(ledger_.usage(device.ordinal).overhead, usage.overhead);
  }

  Bytes growth = 0, drop = 0, more = 0;
  const Bytes overhead = ledger_.usage(device.ordinal).overhead;
  {
    const Locked locked(lock_);
    DeviceState& state = state_of(device);
    ++state.since.calls;
    // A measurement inside the call has found that growth already.
    if (is_exact && !state.is_noisy() && state.measurement == measurements) {
      growth = usual ? saturating_sub(*after, *before) : 0;
      drop = saturating_sub(*before, *after);
    } else {
      state.since.drift = saturating_sub(state.since.drift + *after, *before);
    }
    state.since.across_calls += growth + drop;
    state.since.lowest_level += growth;
    more = state.note_level(*after);
  }
  if (growth) meter_.add_own_growth(device, growth);
  if (drop) meter_.remove_own_drop(device, drop);
  if (more) ledger_.add_unmeasured(device.ordinal, more);
  measure_if_due(device);
  const Bytes found = saturating_sub(ledger_.usage(device.ordinal).overhead, overhead);
  return std::min(found, saturating_sub(*after, *before));
}

void GrowthWatch::check(const Device& device) {
  if (!look_between_calls(device)) assume(device, 0);
  measure_if_due(device);
}

void GrowthWatch::settle(const Device& device) {
  look_between_calls(device, true);
  measure_if_due(device, true);
}

}  // namespace gpucap
