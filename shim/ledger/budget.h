// One device's limits (the process's cap, its groups' and its quotas) and its reserve. The ledger's
// lock covers it.
//
// Invariant of admission: what is in use, plus what is set aside for requests in flight, plus what
// the others who share a limit claim, never exceeds that limit through a grant. Bytes are set aside
// before the driver is called, so threads and processes that race cannot overshoot together.
//
// A request is refused only if it does not fit beside what is in use. If it is only what is in
// flight that stands in its way, it waits in a line, and later requests leave its bytes alone.
#pragma once

#include <map>
#include <memory>

#include "ledger/overhead.h"
#include "ledger/pool.h"
#include "ledger/usage.h"
#include "share/device_share.h"

namespace gpucap {

// What the process is charged for, as far as the budget needs to know.
struct Charge {
  Bytes used;
  Bytes from_reserve;  // of which handles and the held reserve
};

// How much a call may add to the charge. The two differ when only the driver knows whether an
// existing page or pool will serve.
struct Growth {
  Bytes least, most;
};

enum class Verdict : uint8_t {
  granted,
  refused,
  contended,      // it may fit once the requests in flight have ended
  measure_first,  // it fits, but the overhead must be measured before
  new_peak,       // the same, but only if the device shows that the overhead may have changed
};

struct Grant {
  Verdict verdict = Verdict::refused;
  bool may_use_reserve = false;
  bool verify_after_call = false;  // only the least growth fits
  PoolId pool = 0;
  Bytes set_aside = 0;
};

class Budget {
 public:
  // A grant that is not yet made.
  struct Offer {
    Grant grant;
    Levels levels = {};  // what would then be claimed of the limit
    Bytes limit = 0;
  };
  struct Figures {
    Bytes used, peak, overhead;
  };

  [[nodiscard]] const DeviceLimits& limits() const { return limits_; }
  void set_limits(const DeviceLimits& limits);
  // From then on, the cap is the lowest of the share's.
  void set_share(std::unique_ptr<DeviceShare> share);
  [[nodiscard]] const DeviceShare& share() const { return *share_; }
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  // How much of the lowest cap is lost to others, through whichever limit leaves the least room.
  [[nodiscard]] Load others(TurnNumber turn = kGranted) const;
  // With what the others really hold.
  [[nodiscard]] std::vector<LimitUse> limit_uses() const;

  void publish(Figures figures) const;
  void publish_refusals(uint64_t count) const;

  // For a request that stays below a level at which an earlier one was granted.
  bool reserve_on_fast_path(Bytes used, Bytes bytes) {
    if (used + set_aside_ + bytes > fast_path_limit_.own || *epoch_ != seen_epoch_) return false;
    if (is_shared_) return claim_on_fast_path(used, bytes);
    set_aside_ += bytes;
    return true;
  }
  // Whether a process under a shared limit has made no request for seconds. It may have been
  // stopped, and then its watcher has yet to look for an edited quota.
  [[nodiscard]] bool has_paused() const;
  void close_fast_path_above(Levels levels) { fast_path_limit_.lower_to(levels); }

  // Otherwise: get an offer, reserve it, and under a shared limit see whether it stands, now that
  // the others can see it. The fast path then serves levels up to `checked_up_to`, as long as they
  // leave room for the overhead that is `unmeasured`.
  [[nodiscard]] Offer offer(Charge charge, Growth growth, bool may_use_reserve,
                            TurnNumber turn) const;
  void reserve(const Grant& grant, Bytes used, Levels checked_up_to, Bytes unmeasured);
  [[nodiscard]] bool stands(const Grant& grant, Charge charge);
  // For a call that has been charged for `growth`, after announce() and before settle().
  [[nodiscard]] bool still_fits(Grant grant, Charge charge, Bytes growth) const;
  // Shows the claim to the others, before the process reads theirs.
  void announce(Bytes used) const;
  // Ends a grant, whether the call is committed or cancelled.
  void settle(const Grant& grant) { set_aside_ -= grant.set_aside; }
  [[nodiscard]] Bytes set_aside() const { return set_aside_; }

  // The same for a context, whose size is known only once it is made. It needs some room under each
  // shared limit, and claims more than any context takes.
  [[nodiscard]] Verdict offer_context(Bytes used, TurnNumber turn) const;
  void reserve_context(Bytes used);
  [[nodiscard]] bool context_stands(Bytes used) const;
  void settle_context() { --contexts_in_flight_; }

  // A request must say this again within a moment, or it is taken to have been stopped.
  void wait_in_line(TurnNumber turn, Bytes bytes);
  void leave_line(TurnNumber turn);

 private:
  static constexpr Bytes kContextClaim = 1536 * kMiB;
  static constexpr record::Word kNoEpoch = {};

  [[nodiscard]] Bytes in_flight() const { return set_aside_ + contexts_in_flight_ * kContextClaim; }
  bool claim_on_fast_path(Bytes used, Bytes bytes);
  // What the process's other threads add to its usage, in the eyes of one request.
  [[nodiscard]] Load other_threads(TurnNumber turn) const;
  void expect_answer_within(Millis time);
  void publish_line() const;
  // What this process and the others who share its lowest limit may hold together.
  [[nodiscard]] Bytes limit(Bytes from_reserve, bool may_use_reserve) const;

  Bytes set_aside_ = 0;
  Levels fast_path_limit_;                 // below this, skip the cap and measurement checks
  const record::Word* epoch_ = &kNoEpoch;  // of the record in which `gpucap set` gives a new cap
  uint64_t seen_epoch_ = 0;
  bool is_shared_ = false;
  Bytes others_last_claimed_ = 0;
  size_t contexts_in_flight_ = 0;
  Millis due_ = 0;  // when what is in flight begins to count as held
  Millis last_slow_request_ = 0;
  std::map<TurnNumber, Bytes> line_;  // of this process's requests
  std::unique_ptr<DeviceShare> share_ = std::make_unique<DeviceShare>();
  DeviceLimits limits_;
};

}  // namespace gpucap
