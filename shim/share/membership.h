// The process's slots: one in each folder where a limit of its is counted, and one in the shared
// folder. All say the same. A user's shared limits are counted both in the state folder and in the
// machine's, so they hold when one is full or emptied. Whatever cannot be recorded, the process
// still enforces on itself.
#pragma once

#include <list>
#include <mutex>

#include "base/users.h"
#include "log/log.h"
#include "share/device_share.h"
#include "share/other_users.h"
#include "share/sharers.h"

namespace gpucap {

class Membership {
 public:
  // `republish` must have each device take a new share_of().
  Membership(const Configuration& configuration, Log& log, std::function<void()> republish)
      : configuration_(configuration), log_(log), republish_(std::move(republish)) {}

  // Publishes the limits that the configuration has now, and joins any folder that they need.
  void follow_limits();
  void add_device(int ordinal, const Uuid& uuid, Bytes total);
  std::unique_ptr<DeviceShare> share_of(int ordinal);
  // Drops what `gpucap set` has given to the process's own cap.
  void forget_override();
  // Gives the slots up. They stay mapped, for any thread that is still in a hook.
  void leave();

  // Lets dead sharers go, and replaces a record that has been deleted, as systemd does at logout.
  void refresh(RecordFile::Search search);
  // For a request that waits for them.
  void check_on_requests_in_flight();
  // Whether a record needs refresh(). It opens nothing.
  bool needs_mending();

  // Changes what all the slots say. `change` gets their head, and the entries of all devices.
  void publish(const std::function<void(record::Head&, std::span<record::DeviceEntry>)>& change);
  // The newest record in the state folder, or null.
  std::shared_ptr<RecordFile> state_record();

 private:
  // The process's part in one folder.
  struct Seat {
    Folder folder;
    // Oldest first. It stays in a deleted record for as long as a sharer is left only there.
    std::vector<std::shared_ptr<RecordFile>> files = {};
    Millis next_try = 0;  // after a failure to join
    bool has_warned = false;
    OtherUsers other_users = {};
  };
  struct SeatedLimit {
    Limit limit;
    Seat* seat;  // where it is counted
    uint64_t name_key;
  };

  // All of these need the mutex.
  Seat& seat_in(const Folder& folder);
  [[nodiscard]] bool must_join(const Seat& seat) const;
  std::string join(Seat& seat);  // returns the problem, if any
  void warn_of(Seat& seat, const std::string& problem);
  void drop_ended_overrides(const Seat& seat) const;
  void announce(const Seat& seat) const;
  bool leave_deleted(Seat& seat);
  void write_limits(const Seat& seat, record::Slot& slot) const;
  void write_details(record::Slot& slot) const;
  void rewrite_slots() const;
  [[nodiscard]] bool is_sharer(const Seat& seat, const record::Slot& slot) const;
  [[nodiscard]] std::vector<const record::Slot*> others_in(const Seat& seat) const;
  [[nodiscard]] bool counts_in(const Seat& seat) const;
  // The key under which that folder has the limit's sharers, unless it does not count them.
  [[nodiscard]] static std::optional<record::Key> key_in(const Seat& seat,
                                                         const SeatedLimit& limit);
  DeviceShare::Bound bind(const SeatedLimit& limit, int ordinal,
                          std::span<const record::Slot* const> others);
  void add_sharers_elsewhere(const SeatedLimit& limit, const Uuid* scope,
                             std::vector<Sharer>& sharers) const;
  void publish_size(const SeatedLimit& limit, int ordinal, const Cap& cap);

  const Configuration& configuration_;
  Log& log_;
  const std::function<void()> republish_;

  std::mutex mutex_;
  std::list<Seat> seats_;  // the first is in the state folder
  std::vector<SeatedLimit> limits_;
  bool has_left_ = false;
  std::pair<uid_t, uint64_t> user_and_root_;  // that the seats' paths are for
  std::bitset<kMaxDevices> has_looked_;       // at who shares its limits there
  // What the slots are copies of.
  record::Head head_ = {};
  std::array<record::DeviceEntry, kMaxDevices> devices_ = {};
};

// How each limit stands on a device, for a process that has no slot. It joins nothing.
std::vector<LimitUse> look_at_limits(const Configuration& configuration, int ordinal,
                                     const Uuid& uuid, Bytes total);

}  // namespace gpucap
