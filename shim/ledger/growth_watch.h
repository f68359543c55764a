// Decides when the overhead is worth measuring, for calls that come in thousands: loads, lookups
// and allocations that make a new peak.
//
// NVML's figure for the process is exact but slow. The device's used memory is quick to read, but
// moves with the neighbours too. While that stands still between the process's calls, what it gains
// across one is booked as that call's. Otherwise its rise only bounds what the process has taken,
// and the books carry that as unmeasured. NVML is asked as often as its ration allows, and in any
// case before either kind of figure could matter.
#pragma once

#include "ledger/overhead_meter.h"

namespace gpucap {

class GrowthWatch {
 public:
  GrowthWatch(Ledger& ledger, DeviceRegistry& registry, OverheadMeter& meter)
      : ledger_(ledger), registry_(registry), meter_(meter) {}

  // Makes `call`, and returns how much it is known to have taken. `usual` is what such a call is
  // assumed to take where the device cannot tell, and 0 for one that only gives back.
  Bytes watch(const Device& device, Bytes usual, const std::function<void()>& call);
  // For what launches may have taken.
  void check(const Device& device);
  // The same, whatever it costs.
  void settle(const Device& device);

 private:
  // The level is the device's used memory less this process's blocks.
  struct DeviceState {
    std::optional<Bytes> level;  // at the latest look
    // How many looks between calls there have been since it last rose, and fell.
    uint64_t since_rise = kHuge, since_fall = kHuge;
    Bytes recent_growth = 0;  // for each call, as the latest measurement found

    uint64_t measurement = 0;  // the number of the latest
    struct {
      Bytes lowest_level = kHuge, largest_rise = 0;
      Bytes across_calls = 0;  // the gains and drops, which are booked
      Bytes drift = 0;         // the net gain across calls on a device that does not stand still
      uint64_t calls = 0;
      bool has_changed = true;
    } since;

    [[nodiscard]] bool is_noisy() const;
    // Returns by how much the bound on the overhead has grown.
    Bytes note_level(Bytes now);
  };

  // Nothing if it would cost too much.
  std::optional<Bytes> read_level(const Device& device, bool regardless);
  std::optional<Bytes> look_between_calls(const Device& device, bool regardless = false);
  void assume(const Device& device, Bytes usual);
  void measure_if_due(const Device& device, bool regardless = false);
  // It needs the lock.
  DeviceState& state_of(const Device& device);

  Ledger& ledger_;
  DeviceRegistry& registry_;
  OverheadMeter& meter_;
  Ration looks_{std::chrono::milliseconds(100), {}};
  SpinLock lock_;
  std::array<DeviceState, kMaxDevices> states_;
};

}  // namespace gpucap
