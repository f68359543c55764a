// Measures what passes no allocator: contexts, code and local memory. ledger/overhead.h states the
// invariant, and strategies.h has the arithmetic.
#pragma once

#include "ledger/driver_pools.h"
#include "ledger/nvml_identity.h"
#include "ledger/ration.h"
#include "ledger/shared_pid.h"
#include "share/membership.h"

namespace gpucap {

// The device just before a context is made.
struct Baseline {
  std::optional<NvmlProcesses> processes;
  std::optional<DeviceMemory> memory;
};

class OverheadMeter {
 public:
  struct Parts {
    Log& log;
    Membership& membership;
    Ledger& ledger;
    DeviceRegistry& registry;
    DriverPools& pools;
    NvmlIdentity& identity;
  };
  explicit OverheadMeter(const Parts& parts) : parts_(parts) {}

  // Brings the overhead and the pools up to date.
  void measure(const Device& device);
  // The same, but NVML is asked at most 16 times in a burst and then 10 times a second, unless some
  // memory may be uncounted.
  void measure_sparingly(const Device& device);
  // Leaves explain_if_over_cap to the caller, who may be able to get back under the cap.
  void measure_quietly(const Device& device) { take_measurement(device); }
  [[nodiscard]] uint64_t measurements(const Device& device) const {
    return states_[device.ordinal].measurements;
  }
  [[nodiscard]] bool is_cheap_now() const { return process_lists_.has_some_left(); }
  // For what the device has gained across one of the process's own calls. It is booked until the
  // next measurement.
  void add_own_growth(const Device& device, Bytes bytes);
  void remove_own_drop(const Device& device, Bytes bytes);
  // Under a pid that others may share, several rises must not add up to the size of a context.
  [[nodiscard]] bool could_mistake_for_sibling(const Usage& usage) const;
  // Overhead is found only after it is taken, so it alone can take a process past its cap.
  void explain_if_over_cap(const Device& device, const char* api = nullptr);

  Baseline take_baseline(Device& device);
  // Charges a new context, and returns its cost.
  Bytes add_context(const Device& device, CUcontext context, const Baseline& before);
  void remove_context(const Device& device, Bytes cost);

 private:
  struct DeviceState {
    SharedPid shared_pid;
    std::atomic<Millis> next_query_due{0};
    std::atomic<bool> said_over_cap{false};
    std::atomic<uint64_t> measurements{0};
    std::atomic<Bytes> local_memory{0};  // for stacks beyond the default, as last measured
    std::atomic<Bytes> growth_beside_siblings{0};  // across its own calls
    // For estimates; see EstimateInputs. The costs are 0 while NVML's figure is exact.
    std::atomic<Bytes> neighbours{0}, context_costs{0};
    std::atomic<bool> others_were_listed{false};
  };

  // Returns whether the result is exact.
  bool take_measurement(const Device& device);
  std::optional<Bytes> share_among_siblings(const Device& device, const MeasurementStart& start,
                                            const NvmlProcesses& listed, Bytes figure,
                                            Bytes own_growth);
  Bytes estimate(const Device& device, const MeasurementStart& start, Bytes device_used,
                 bool others_are_listed, Bytes own_growth);
  Bytes growth_of_local_memory(const Device& device);
  Bytes add_estimated_context(const Device& device, const Baseline& before);
  std::optional<DeviceMemory> whole_device(const Device& device) const;
  bool may_query(const Device& device);

  const Parts parts_;
  // The published time of a list is 4.5 ms.
  Ration process_lists_{std::chrono::milliseconds(70), std::chrono::microseconds(4500)};
  std::array<DeviceState, kMaxDevices> states_;
};

}  // namespace gpucap
