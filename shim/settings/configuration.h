// The process's settings. A program may change them until it makes its first context.
#pragma once

#include <atomic>
#include <list>

#include "base/environment.h"
#include "base/spin_lock.h"
#include "settings/settings.h"

namespace gpucap {

class Configuration {
 public:
  Configuration();

  // Reads the settings, unless they are fixed. Returns whether they have changed.
  bool refresh();
  [[nodiscard]] bool has_been_read() const { return latest_ != nullptr; }
  void fix() { fixed_.store(true, std::memory_order_release); }
  // False in any child process, even one made without the fork handlers, by _Fork or clone.
  [[nodiscard]] bool is_fixed() const { return fixed_.load(std::memory_order_acquire); }

  // Relative folders have been made absolute, from the folder that the process started in.
  [[nodiscard]] const Settings& settings() const { return latest().settings; }
  // Those of the settings, with what has changed since: the program's choice of a cap, the
  // machine's quotas and a Ray task's share.
  [[nodiscard]] std::vector<Limit> limits() const;
  [[nodiscard]] Cap cap_for(int ordinal, Bytes total) const {
    return lowest_cap(limits(), ordinal, total);
  }
  // Takes up an edit of the machine's quotas, and calls `apply`. Returns whether there was one.
  // Unless the file has been edited, it only looks at its path.
  bool follow_machines_file(const std::function<void()>& apply);
  // Takes up the share that a Ray worker has put into the environment. It holds, in forked
  // children too, until the next call.
  void follow_ray_share();
  // The program's own choice of a cap, for one device or all. One that is not set undoes a choice.
  // A forked child inherits it.
  void choose_cap(std::optional<int> ordinal, const CapSetting& cap);
  [[nodiscard]] static bool has_ever_chosen_cap();
  // Empty for standard error.
  [[nodiscard]] const std::string& log_path() const { return latest().log_path; }
  // GPUCAP_STATE_DIR, before it was made absolute.
  [[nodiscard]] const std::string& given_state_dir() const { return latest().given_state_dir; }
  // CUDA_VISIBLE_DEVICES.
  [[nodiscard]] const auto& visible_devices() const { return latest().visible_devices; }

 private:
  struct Version {
    Settings settings;
    std::string log_path, given_state_dir;
    std::optional<std::string> visible_devices;
    Environment entries;  // what the settings were parsed from
    uid_t user = 0;       // whose sections of the files they follow
    uint64_t root = 0;    // under which the files were found
  };

  [[nodiscard]] const Version& latest() const { return *latest_.load(std::memory_order_acquire); }

  std::atomic<const Version*> latest_{nullptr};
  std::atomic<bool>& fixed_;
  mutable SpinLock lock_;
  std::list<Version> versions_;  // other threads may still be using an older one
  std::vector<Limit> limits_;
  std::atomic<uint64_t> stamp_read_{0};  // of the machine's file
  std::atomic<bool> is_following_{false};
};

}  // namespace gpucap
