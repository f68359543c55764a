// Opens each device's account in the ledger, and keeps its limits and figures up to date.
#pragma once

#include "ledger/growth_watch.h"
#include "share/membership.h"

namespace gpucap {

class Accounts {
 public:
  struct Parts {
    Configuration& configuration;
    Log& log;
    Membership& membership;
    Ledger& ledger;
    DeviceRegistry& registry;
    OverheadMeter& meter;
    GrowthWatch& growth;
  };
  explicit Accounts(const Parts& parts) : parts_(parts) {}

  // Sets the device's limits and publishes it, before anything is charged to it. Of threads that
  // race, one does that and gets true, and the others wait for it.
  bool open(const Device& device);
  [[nodiscard]] bool is_open(int ordinal) const { return opened_[ordinal].finished; }

  [[nodiscard]] DeviceLimits limits_for(int ordinal, Bytes total) const;
  // As in Configuration. The next request meets the new limits.
  void choose_cap(std::optional<int> ordinal, const CapSetting& cap);
  // The watcher calls this. It runs only beside a context, and stops when the process is stopped,
  // so rare calls that depend on the quota do so too.
  bool follow_machines_file();
  // For a process whose framework can release its cache instead. GPUCAP_HOLD keeps the reserve.
  void drop_default_reserve();

  // The usage by the books, under the limits in force now.
  Usage usage(const Device& device);
  // The same after catching up with what no hook sees: pools that shrank, code that was loaded, and
  // sharers that died.
  Usage fresh_usage(const Device& device);
  // The same for a caller who may yet get back under the cap, and so says nothing of being over it.
  void refresh_quietly(const Device& device);
  // What a monitor is shown of a device on which it has no context. It joins nothing, and counts
  // those who have. Nothing if it is to see the real device.
  [[nodiscard]] std::optional<Usage> usage_for_monitor(int ordinal, const Uuid& uuid,
                                                       Bytes total) const;

  // The total that the process is told of; kHuge for an unknown device.
  Bytes visible_total(int ordinal);

 private:
  struct Once {
    std::atomic<bool> begun{false}, finished{false};
  };

  bool do_once(Once& once, const std::function<void()>& work) const;
  void apply_limits(const Device& device);

  const Parts parts_;
  Once joined_;
  std::array<Once, kMaxDevices> opened_;
  std::atomic<bool> has_default_reserve_{true};
};

}  // namespace gpucap
