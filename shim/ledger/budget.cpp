#include "ledger/budget.h"

#include "base/clock.h"

namespace gpucap {
namespace {

constexpr Millis kTimeForContext = 30'000, kTimeToAskAgain = 100;

// Under a limit that is broken, the first allocation is refused instead, and says what to mend.
bool binds_contexts(const DeviceShare::Bound& bound) {
  return bound.is_shared && bound.cap.is_set() && (bound.cap.bytes > 0 || bound.cap.is_barred);
}

}  // namespace

void Budget::set_limits(const DeviceLimits& limits) {
  limits_ = limits;
  fast_path_limit_ = {};
  if (!share_->bounds.empty())
    limits_.cap = std::ranges::min_element(share_->bounds, is_lower, &DeviceShare::Bound::cap)->cap;
}

void Budget::set_share(std::unique_ptr<DeviceShare> share) {
  share_ = std::move(share);
  const bool has_record = !share_->files.empty();
  epoch_ = has_record ? &share_->files.front().file->header().epoch : &kNoEpoch;
  seen_epoch_ = has_record ? share_->files.front().epoch : 0;
  is_shared_ = std::ranges::any_of(share_->bounds, &DeviceShare::Bound::is_shared);
  set_limits(limits_);
  expect_answer_within(0);
  publish_line();
}

Load Budget::others(TurnNumber turn) const {
  Load most;
  for (const DeviceShare::Bound& bound : share_->bounds) {
    if (bound.others.empty() || !bound.cap.is_set()) continue;
    const Load load = bound.load(turn);
    const Bytes higher_by = saturating_sub(bound.cap.bytes, limits_.cap.bytes);
    most.held = std::max(most.held, saturating_sub(load.held, higher_by));
    most.claimed = std::max(most.claimed, saturating_sub(load.claimed, higher_by));
  }
  return most;
}

std::vector<LimitUse> Budget::limit_uses() const {
  std::vector<LimitUse> uses;
  uses.reserve(share_->bounds.size());
  for (const DeviceShare::Bound& bound : share_->bounds)
    uses.push_back({bound.cap, bound.load(kGranted).held});
  return uses;
}

// Publishing

// A reader takes the larger of `held` and `claimed`, and reads them in the opposite order.
void Budget::publish(Figures figures) const {
  const Bytes claimed = is_shared_ ? figures.used + in_flight() : 0;
  for (record::DeviceEntry* entry : share_->entries) {
    entry->held = figures.used;
    entry->claimed = claimed;
    entry->peak = figures.peak;
    entry->overhead = figures.overhead;
  }
}

void Budget::publish_refusals(uint64_t count) const {
  for (record::DeviceEntry* entry : share_->entries) entry->refusals = count;
}

void Budget::announce(Bytes used) const {
  if (!is_shared_) return;
  size_t index = 0;
  for (record::DeviceEntry* entry : share_->entries) {
    const Bytes claim = used + in_flight();
    index++ < share_->counted_entries ? entry->claimed.announce(claim)
                                      : void(entry->claimed = claim);
  }
}

void Budget::expect_answer_within(Millis time) {
  if (time) due_ = std::max(contexts_in_flight_ ? due_ : 0, steady_now() + time);
  for (record::DeviceEntry* entry : share_->entries) entry->due = due_;
}

// Requests

Bytes Budget::limit(Bytes from_reserve, bool may_use_reserve) const {
  // With no cap, the default reserve is only hidden, and the driver does the refusing.
  if (!limits_.cap.is_set() && limits_.reserve.value_or(0) == 0) return ~Bytes{0} / 2;
  const Bytes to_leave = saturating_sub(limits_.reserve_in_force(), from_reserve);
  return saturating_sub(limits_.cap.bytes, may_use_reserve ? 0 : to_leave);
}

// With no shared limit the fast path reads no clock, so what it has granted is timed from when the
// request began to wait.
Load Budget::other_threads(TurnNumber turn) const {
  Load load = {.claimed = in_flight()};
  if (turn != kNotWaiting && steady_now() > std::max(due_, time_of(turn) + kTimeForRequest))
    load.held = load.claimed;
  for (auto ahead = line_.begin(); ahead != line_.lower_bound(turn); ++ahead) {
    load.claimed += ahead->second;
    load.has_line = true;
  }
  return load;
}

// A request that may be served from idle memory sets aside all the room that it could come to take.
Budget::Offer Budget::offer(Charge charge, Growth growth, bool may_use_reserve,
                            TurnNumber turn) const {
  const Bytes allowed = limit(charge.from_reserve, may_use_reserve);
  const Load own = other_threads(turn), theirs = others(turn);
  const Bytes held = charge.used + own.held + theirs.held;
  if (held + growth.least > allowed) return {{Verdict::refused}};
  const Bytes bytes = std::min(growth.most, allowed - held);
  const Bytes level = charge.used + own.claimed + theirs.claimed + bytes;
  return {.grant = {.verdict = level <= allowed ? Verdict::granted : Verdict::contended,
                    .may_use_reserve = may_use_reserve,
                    .verify_after_call = bytes < growth.most,
                    .set_aside = bytes},
          .levels = {.own = level - theirs.claimed, .with_others = level},
          .limit = allowed};
}

void Budget::reserve(const Grant& grant, Bytes used, Levels checked_up_to, Bytes unmeasured) {
  set_aside_ += grant.set_aside;
  if (is_shared_ || !line_.empty()) {
    if (grant.set_aside) expect_answer_within(kTimeForRequest);
    last_slow_request_ = steady_now();
    announce(used);
  }
  if (!line_.empty() || share_->spans_users) return;
  // The whole reserve is left out, since a handle that is destroyed gives its part back.
  const Bytes most = saturating_sub(limit(0, false), unmeasured);
  fast_path_limit_ = checked_up_to;
  fast_path_limit_.lower_to({most, most});
}

bool Budget::stands(const Grant& grant, Charge charge) {
  others_last_claimed_ = others().claimed;
  return charge.used + in_flight() + others_last_claimed_ <=
         limit(charge.from_reserve, grant.may_use_reserve);
}

bool Budget::has_paused() const {
  constexpr Millis kPause = 2000;
  return is_shared_ && steady_now() > std::max(due_, last_slow_request_) + kPause;
}

// This reads the others only once. Their last figures keep a request that is doomed from showing a
// claim, which would hold them up. All who wait in line are ahead of it.
bool Budget::claim_on_fast_path(Bytes used, Bytes bytes) {
  const Bytes claim = used + in_flight() + bytes;
  if (claim + others_last_claimed_ > fast_path_limit_.with_others || has_paused()) return false;
  set_aside_ += bytes;
  expect_answer_within(kTimeForRequest);
  announce(used);
  if (!share_->is_outdated()) {
    others_last_claimed_ = others(kNotWaiting).claimed;
    if (claim + others_last_claimed_ <= fast_path_limit_.with_others) return true;
  }
  set_aside_ -= bytes;
  announce(used);
  return false;
}

bool Budget::still_fits(Grant grant, Charge charge, Bytes growth) const {
  // Growth that was not set aside may have taken what others have been granted.
  const bool took_more = growth > grant.set_aside;
  const Bytes for_other_threads = grant.verify_after_call ? set_aside_ - grant.set_aside : 0;
  return charge.used + (took_more ? others().claimed + for_other_threads : others().held) <=
         limit(charge.from_reserve, grant.may_use_reserve);
}

// Contexts

Verdict Budget::offer_context(Bytes used, TurnNumber turn) const {
  const Load own = other_threads(turn);
  Verdict verdict = Verdict::granted;
  for (const DeviceShare::Bound& bound : share_->bounds) {
    if (!binds_contexts(bound)) continue;
    const Load theirs = bound.load(turn);
    if (used + own.held + theirs.held >= bound.cap.bytes) return Verdict::refused;
    // Its claim must not push back those who wait ahead of it.
    const Bytes needed = own.has_line || theirs.has_line ? kContextClaim : 1;
    if (used + own.claimed + theirs.claimed + needed > bound.cap.bytes)
      verdict = Verdict::contended;
  }
  return verdict;
}

void Budget::reserve_context(Bytes used) {
  ++contexts_in_flight_;
  expect_answer_within(kTimeForContext);
  announce(used);
}

bool Budget::context_stands(Bytes used) const {
  return std::ranges::none_of(share_->bounds, [&](const DeviceShare::Bound& bound) {
    return binds_contexts(bound) &&
           used + in_flight() - kContextClaim + bound.load(kGranted).claimed >= bound.cap.bytes;
  });
}

// The line

void Budget::wait_in_line(TurnNumber turn, Bytes bytes) {
  if (turn == kNotWaiting) return;
  fast_path_limit_ = {};
  line_[turn] = bytes;
  publish_line();
}

void Budget::leave_line(TurnNumber turn) {
  if (line_.erase(turn)) publish_line();
}

void Budget::publish_line() const {
  for (record::DeviceEntry* entry : share_->entries) {
    if (!line_.empty()) {
      entry->turn = line_.begin()->first;
      entry->waits_until = steady_now() + kTimeToAskAgain;
    }
    entry->waiting = line_.empty() ? 0 : line_.begin()->second;
  }
}

}  // namespace gpucap
