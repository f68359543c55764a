#include "explain/profiler.h"

#include "base/clock.h"
#include "frameworks/look.h"

namespace gpucap {
namespace {

// A process that is killed leaves what it last wrote, so it writes at each new peak. Once that has
// become costly, only at those that are a percent higher.
constexpr uint64_t kFreeWrites = 1000, kFewBlocks = 2000;

}  // namespace

void Profiler::note_grant(const Device& device, const Request& request, const Framework* caller,
                          bool is_new_peak) {
  if (!is_on()) return;
  const Usage usage = parts_.ledger.usage(device.ordinal);
  const auto pools = parts_.pool_floor.pools(device);
  const std::lock_guard locked(mutex_);
  DeviceProfile& profile = profiles_[device.ordinal];
  profile.device = &device;
  for (const auto& [framework, facts] : pools) profile.pools[framework].facts = facts;
  if (caller && caller->pool.follow_extent) caller->pool.follow_extent();
  // Stream-ordered allocations reach the driver one by one, and so have call sites of their own.
  if (caller && caller->cache.watch_tensors && request.kind != Kind::pooled) {
    if (watched_ != caller && caller->cache.watch_tensors(&listener_)) watched_ = caller;
    profile.tensors_of = watched_;
    profile.has_gaps = request.kind != Kind::physical;
  }
  if (!is_new_peak) return;
  profile.last_rise = steady_now();
  if (!profile.first_rise) profile.first_rise = profile.last_rise;
  const bool is_cheap = writes_ < kFreeWrites && usage.blocks < kFewBlocks;
  if (!is_cheap && usage.used < profile.recorded_peak + profile.recorded_peak / 100) return;
  profile.sites = parts_.ledger.site_totals(device.ordinal);
  profile.overhead = usage.overhead;
  profile.recorded_peak = usage.used;
  // A tensor is about to be made in that block, and the file is written then.
  if (caller && caller == profile.tensors_of) {
    profile.written_tensor_peak = 0;
  } else {
    write(false);
  }
}

void Profiler::note_tensor(const TensorChange& change) {
  const std::lock_guard locked(mutex_);
  DeviceProfile& profile = profiles_[change.device];
  profile.tensors.note(change);
  if (profile.tensors.wants_look()) look_.ask_soon();
  const Bytes peak = profile.tensors.peak(), written = profile.written_tensor_peak;
  if (peak <= written + written / 100 + (written ? kMiB : 0)) return;
  profile.written_tensor_peak = peak;
  const NoCancel no_cancel;
  write(false);
}

// A look may free a tensor, which takes the mutex.
void Profiler::look_for_state() {
  std::unique_lock locked(mutex_);
  const MakeTensorReader make_reader = watched_->read_tensors;
  for (auto& [device, profile] : profiles_) {
    if (!profile.tensors.wants_look()) continue;
    locked.unlock();
    const std::vector<Claim> state = find_state(make_reader, device);
    locked.lock();
    profile.tensors.note_state(state);
  }
}

void Profiler::ask_pools_for_peaks() {
  if (!is_on()) return;
  for (const Device* device : parts_.registry.devices()) {
    for (const auto& [framework, facts] : parts_.pool_floor.pools(*device)) {
      const auto use = ask_for_pool_use(*framework, device->ordinal);
      const std::lock_guard locked(mutex_);
      profiles_[device->ordinal].pools[framework] = {
          .facts = facts, .peak = use ? std::optional(use->peak) : std::nullopt};
    }
  }
  // Some programs leave by _exit from one of Python's exit functions.
  const std::lock_guard locked(mutex_);
  write(false);
}

void Profiler::write_at_exit() {
  if (!is_on()) return;
  const std::lock_guard locked(mutex_);
  for (const Device* device : parts_.registry.devices()) {
    if (parts_.accounts.is_open(device->ordinal)) profiles_[device->ordinal].device = device;
  }
  write(true);
}

}  // namespace gpucap
