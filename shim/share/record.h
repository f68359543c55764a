// The record: the one format in which processes tell each other their limits and their figures.
//
// In each folder where limits are counted, each user has one file. That user's processes map it,
// and each has one slot there. Other users only ever copy from it. No process waits for a lock on
// it, since any may be stopped or killed. docs/dev/design.md has the protocol.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "base/device_id.h"
#include "settings/limits.h"

namespace gpucap::record {

inline constexpr uint64_t kMagic = 0x32'76'70'61'63'75'70'67;  // "gpucap" and the format, "v2"
inline constexpr std::string_view kFilePrefix = "record-v2-";  // and then the user's ID
inline constexpr size_t kSlots = 4096, kDevices = 16, kLimits = 24, kOverrides = 256;
inline constexpr Bytes kNoSize = ~Bytes{0};

// A number that other processes read or write meanwhile. Unlike std::atomic, it can be copied.
class Word {
 public:
  operator uint64_t() const { return __atomic_load_n(&value_, __ATOMIC_SEQ_CST); }
  Word& operator=(uint64_t value) {
    __atomic_store_n(&value_, value, __ATOMIC_RELEASE);
    return *this;
  }
  // Of two processes that each announce a value and then read the other's, at least one sees it.
  void announce(uint64_t value) { __atomic_store_n(&value_, value, __ATOMIC_SEQ_CST); }
  uint64_t advance() { return __atomic_add_fetch(&value_, 1, __ATOMIC_SEQ_CST); }
  bool replace(uint64_t expected, uint64_t value) {
    return __atomic_compare_exchange_n(&value_, &expected, value, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  }
  void raise_to(uint64_t value) {
    for (uint64_t seen = *this; seen < value && !replace(seen, value);) seen = *this;
  }
  // A damaged or forged figure must not overflow a sum.
  [[nodiscard]] Bytes bytes() const { return std::min<Bytes>(*this, kHuge); }
  [[nodiscard]] Millis time() const { return static_cast<Millis>(bytes()); }

 private:
  uint64_t value_ = 0;
};

// Processes share a limit exactly when its key is equal.
struct Key {
  static constexpr uint64_t kThisFolder = 0;
  uint64_t name = 0;
  uint64_t folder = kThisFolder;  // where the limit is counted
  auto operator<=>(const Key&) const = default;
};

struct LimitEntry {
  Word name_key, folder_key;  // the first is 0 in an entry that is not in use
  LimitKind kind;
  Giver giver;
  uint8_t spans_users;
  char name[kMaxGroupName + 1];
  // By device, or kNoSize. Where the limit is counted, this is what the process's own settings ask
  // for. Elsewhere it is the size in force.
  Word size[kDevices];

  [[nodiscard]] Key key() const { return {name_key, folder_key}; }
  [[nodiscard]] std::string shown_name() const { return {name, strnlen(name, kMaxGroupName)}; }
};

struct alignas(64) DeviceEntry {
  Word held;
  Word claimed;  // what is held, and what is in flight: granted, with the driver yet to answer
  Word due;      // the time after which what is in flight counts as held
  // The process's oldest request that waits for what is in flight: its size, its turn, and the time
  // until which it is sure to be still waiting.
  Word waiting, turn, waits_until;
  Word peak, overhead;

  Word total;  // written last: 0 in an entry that is not in use
  Uuid uuid;
  Word refusals;
  Word cache;  // what a trim may give back, plus one; 0 if that is unknown
  // What it waits for under GPUCAP_WAIT or in the queue, or what the queue has reserved for it.
  Word wanted, wanted_since;
  Word held_while_waiting;  // on the device, and so without managed memory
};

// All but the first are jobs of the queue. A `spare` slot repeats a `started` one in another
// folder.
enum class Role : uint8_t { process, queued, started, spare };
enum class TrimState : uint8_t { unsupported, ready, capturing };

// Whose slot it is.
struct alignas(64) Head {
  Word token;  // the same in all of a process's slots, and written last: 0 in a free slot
  Word role;
  Word pid, pid_namespace, start_ticks;
  Word stack_start;    // which changes at exec; 0 in a slot that is to outlast that
  Word session;        // which other users can ask for even where /proc hides the process
  Word may_lose_lock;  // since a descriptor holds it, which the program may close
  Word nvml_pid;       // 0 if it is unknown
  Word since;          // its last GPU work, or a job's arrival, in ms since 1970
  Word user;           // set by whoever copies the slot, from the file's owner

  // The slot in the state folder is the one that `gpucap set` and `gpucap trim` act on.
  Word is_in_state_folder;
  Word trims_asked, trims_done, trim_state;

  // For a queued job: how many devices it needs, and their bytes together; when it will next show
  // that it is not stopped; and when its turn came, or 0.
  Word gpus, bytes, due, turn_since;
  Word revision;  // of its request, which changes with its limits
  Word queue;     // in a spare slot, the key of the shared folder that the job has

  [[nodiscard]] bool is(Role wanted) const { return role == static_cast<uint64_t>(wanted); }
};

struct Slot : Head {
  DeviceEntry devices[kDevices];  // by the process's own CUDA ordinal
  LimitEntry limits[kLimits];     // innermost first

  [[nodiscard]] const DeviceEntry* device(const Uuid& uuid) const {
    const auto found = std::ranges::find_if(
        devices, [&](const DeviceEntry& entry) { return entry.total && entry.uuid == uuid; });
    return found == std::end(devices) ? nullptr : found;
  }
  [[nodiscard]] std::span<const LimitEntry> limits_in_use() const {
    return {limits, std::ranges::find(limits, 0U, &LimitEntry::name_key)};
  }
};

// A size from `gpucap set`. It lasts for as long as any process is under the limit.
struct Override {
  Word name_key;                    // 0 in a free entry
  Word serial;                      // written last; of several that apply, the highest holds
  Uuid uuid;                        // zeros for all devices
  Word bytes, share_in_billionths;  // one of the two is 0
  Word rank;                        // one of the three below

  // A size from root is also a ceiling on the owner's later ones. Once the program has chosen its
  // own cap, it is only that.
  static constexpr uint64_t kFromOwner = 0, kFromRoot = 1, kOnlyCeiling = 2;
  [[nodiscard]] bool is_ceiling() const { return rank != kFromOwner; }
};

struct alignas(64) Header {
  Word magic;
  Word epoch;        // advances at every change of slots, limits or overrides
  Word slots_taken;  // those from this index on have never been used
  Word overrides_taken;
  Word last_served;  // when the queue last started one of this user's jobs, in ms since 1970
  Override all_overrides[kOverrides];

  [[nodiscard]] size_t slot_count() const { return std::min<size_t>(slots_taken, kSlots); }
  [[nodiscard]] size_t override_count() const {
    return std::min<size_t>(overrides_taken, kOverrides);
  }
};

// The file has this size, but takes room only for the slots that have been used.
struct File {
  Header header;
  Slot slots[kSlots];

  [[nodiscard]] std::span<Slot> slots_in_use() { return {slots, header.slot_count()}; }
};
static_assert(sizeof(File) == 14'400 + kSlots * 7424, "a change of layout needs a new version");

constexpr size_t offset_of_slot(size_t index) { return sizeof(Header) + index * sizeof(Slot); }

}  // namespace gpucap::record
