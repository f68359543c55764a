// The limits that a process can be under. They nest: its own cap lies inside its groups' caps, and
// those inside its user's quotas.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/device_id.h"
#include "base/quantity.h"

namespace gpucap {

inline constexpr size_t kMaxGroupName = 63;

enum class LimitKind : uint8_t { process, group, quota, total_quota };

constexpr bool is_quota(LimitKind kind) { return kind >= LimitKind::quota; }

constexpr const char* name_of(LimitKind kind) {
  constexpr const char* kNames[] = {"process", "group", "quota", "quota_total"};
  return kNames[static_cast<int>(kind)];
}

// Who has set a limit. Only that one, or root, can raise it.
enum class Giver : uint8_t {
  user,
  queue,      // for the user, who may change a queued job's cap but not its reservation
  machine,    // /etc/gpucap.conf
  container,  // HAMi's CUDA_DEVICE_MEMORY_LIMIT
  slurm,
  ray,
};

constexpr bool user_may_raise(Giver giver) { return giver <= Giver::queue; }

// A cap as it was asked for. With both parts, the lower wins.
struct CapSetting {
  std::optional<double> fraction;
  std::optional<Bytes> limit;
  std::string fraction_source = {}, limit_source = {};      // "GPUCAP_FRACTION=0.5"
  std::string fraction_variable = {}, limit_variable = {};  // "GPUCAP_FRACTION"

  [[nodiscard]] bool is_set() const { return fraction || limit; }
  bool operator==(const CapSetting& other) const {
    return fraction == other.fraction && limit == other.limit;
  }
};

// One limit on one device.
struct Cap {
  Bytes bytes = 0;            // the device's size when there is no cap
  std::string source;         // where it came from, for messages; empty when there is no cap
  std::string variable = {};  // the one that would raise it, unless it came from another process
  LimitKind kind = LimitKind::process;
  std::string name = {};  // as in Limit
  Giver giver = Giver::user;
  bool is_barred = false;     // the queue has given the job other devices, so `bytes` is 0
  bool is_from_flag = false;  // as in Limit

  [[nodiscard]] bool is_set() const { return !source.empty(); }
  [[nodiscard]] std::string describe() const;  // "group sweep's cap of 4.00 GiB (GPUCAP_LIMIT=4G)"
};

// Any cap is lower than none, even a quota for all devices that is larger than this one.
inline bool is_lower(const Cap& a, const Cap& b) {
  return std::pair(!a.is_set(), a.bytes) < std::pair(!b.is_set(), b.bytes);
}

// A cap for all devices, and those that replace it on single ones.
struct Caps {
  CapSetting cap;
  std::map<int, CapSetting> device_caps;

  [[nodiscard]] bool has_cap() const { return cap.is_set() || !device_caps.empty(); }
  // On CUDA device `ordinal` of `total` bytes.
  [[nodiscard]] Cap on(int ordinal, Bytes total) const;
  bool operator==(const Caps&) const = default;
};

struct Limit {
  LimitKind kind = LimitKind::process;
  Giver giver = Giver::user;
  std::string name = {};        // of a group, or of a quota's tenant; empty for the whole user
  std::vector<Caps> caps = {};  // the lowest holds
  // What a group had when this process inherited it. The process cannot lower that for the others.
  Caps inherited = {};
  Caps chosen = {};          // by the program. It replaces `caps` on the devices that it covers
  std::string mistake = {};  // what is invalid, if a limit was meant and so nothing is granted
  std::vector<Uuid> barred_devices = {};
  // Where a quota's sharers count each other, whatever their user IDs. Empty for one user's limit.
  std::string joint_folder = {};
  // The number under which `caps` knows each CUDA device, where that is not its ordinal.
  std::vector<int> device_numbers = {};
  // `gpucap run` has set its variables from a flag, and would replace new values of them.
  bool is_from_flag = false;

  [[nodiscard]] bool is_shared() const { return kind != LimitKind::process; }
  // Whether it is the one cap that the process has to itself, and may replace.
  [[nodiscard]] bool is_own_cap() const { return !is_shared() && giver == Giver::user; }
  [[nodiscard]] Cap on(int ordinal, Bytes total, const Uuid* uuid = nullptr) const;
  bool operator==(const Limit&) const = default;
};

// The lowest of them on a device, and no more than the device.
Cap lowest_cap(const std::vector<Limit>& limits, int ordinal, Bytes total);

// Whether a quota of /etc/gpucap.conf holds anything back.
bool has_machines_quota(const std::vector<Limit>& limits);
// `limits`, with those from /etc/gpucap.conf as they are in `edited`.
std::vector<Limit> with_machines_limits(std::vector<Limit> limits,
                                        const std::vector<Limit>& edited);

// A limit, and what the others who share it hold.
struct LimitUse {
  Cap cap;
  Bytes others = 0;

  [[nodiscard]] int64_t room() const { return static_cast<int64_t>(cap.bytes - others); }
};

// The one that leaves the least room.
inline LimitUse tightest_of(const std::vector<LimitUse>& uses) {
  return std::ranges::min(
      uses, {}, [](const LimitUse& use) { return std::pair(!use.cap.is_set(), use.room()); });
}

}  // namespace gpucap
