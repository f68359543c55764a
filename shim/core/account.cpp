#include "core/account.h"

#include <limits>

namespace gpucap {
namespace {

constexpr Bytes kLargestDefaultReserve = 512 * kMiB;
constexpr Bytes kUnlimited = std::numeric_limits<Bytes>::max() / 2;

}  // namespace

Bytes reserve_for(const Policy& policy) {
  if (policy.reserve) return std::min(*policy.reserve, policy.cap.bytes);
  return policy.default_reserve ? std::min(kLargestDefaultReserve, policy.cap.bytes / 8) : 0;
}

Usage idle_usage(const Policy& policy) {
  Usage usage;
  usage.cap = policy.cap;
  usage.total = policy.total;
  usage.reserve = usage.unused_reserve = reserve_for(policy);
  return usage;
}

Bytes sufficient_cap(const Usage& usage, const Policy& policy) {
  // The default reserve is an eighth of the cap, and so a seventh of the rest.
  const Bytes by_default =
      policy.default_reserve ? std::min(kLargestDefaultReserve, usage.peak_ordinary / 7 + 1) : 0;
  return round_up(std::max(usage.peak, usage.peak_ordinary + policy.reserve.value_or(by_default)),
                  kMiB);
}

void Account::configure(const Policy& policy) {
  // Once shared, the cap comes from the share, which knows of the group and of `gpucap set`.
  const Cap cap = share_ ? policy_.cap : policy.cap;
  policy_ = policy;
  policy_.cap = cap;
}

void Account::attach(Share* share) {
  share_ = share;
  changed();
}

Bytes Account::limit(bool for_handle, Bytes& others) {
  others = share_ ? share_->others(policy_.cap) : 0;
  if (policy_.cap.source.empty() && policy_.reserve.value_or(0) == 0) return kUnlimited;
  return less(policy_.cap.bytes, for_handle ? 0 : less(unused_reserve(), held));
}

Grant Account::admit(Need need, bool for_handle, bool just_read) {
  Bytes others = 0;
  const Bytes allowed = limit(for_handle, others);
  const Bytes taken = used() + pending_ + others;
  if (taken + need.least > allowed) [[unlikely]] {
    const bool could_fit = pending_ && taken - pending_ + need.least <= allowed;
    return {could_fit ? Verdict::contended : Verdict::refused};
  }
  const Grant grant{Verdict::granted, for_handle, taken + need.most > allowed,
                    std::min(need.most, allowed - taken)};
  // Readings come at halving distances from the cap, and never in a steady loop.
  const Bytes reach = taken + grant.reserved;
  if (reach > highest_request_ || doubt) [[unlikely]] {
    const bool nearer = reach > highest_request_ && reach > (at_last_reading_ + allowed) / 2;
    if (!just_read && (nearer || reach + doubt > allowed)) return {Verdict::read_first};
    highest_request_ = std::max(highest_request_, reach);
  }
  if (share_ && share_->raise(reach - others)) {
    const Bytes mine = reach - others;
    const Bytes allowed_now = limit(for_handle, others);
    if (mine + others > allowed_now) {
      share_->publish(used() + pending_, used(), peak_);
      return {Verdict::contended};
    }
  }
  pending_ += grant.reserved;
  admitted_ += need.most;
  ++in_flight_;
  return grant;
}

bool Account::settle(const Grant& grant, Bytes growth) {
  pending_ -= grant.reserved;
  --in_flight_;
  // Another thread may have booked this call's growth of a pool, so a gamble is always checked.
  if (grant.gamble || growth > grant.reserved) [[unlikely]] {
    if (share_) share_->raise(used() + pending_);
    Bytes others = 0;
    const Bytes allowed = limit(grant.for_handle, others);
    if (used() + others + (growth > grant.reserved && grant.gamble ? pending_ : 0) > allowed) {
      ++changes_;
      return false;
    }
  }
  changed();
  return true;
}

void Account::count_refusal() {
  if (share_) share_->count_refusal();
}

Account::Mark Account::mark() const {
  return {changes_, less(tracked, managed) + pending_, admitted_, in_flight_ == 0};
}

void Account::apply_reading(const Mark& mark, std::optional<Bytes> process_bytes, bool estimated) {
  const bool clean = mark.quiet && in_flight_ == 0 && mark.changes == changes_;
  const Bytes overhead =
      less(process_bytes.value_or(0), mark.ceiling + (admitted_ - mark.admitted));
  if (process_bytes && (clean || overhead > overhead_)) set_overhead(overhead, estimated);
  if (clean) doubt = 0;
  at_last_reading_ = used() + (share_ ? share_->others(policy_.cap) : 0);
}

void Account::set_overhead(Bytes overhead, bool estimated) {
  overhead_ = overhead;
  estimated_ = estimated;
  handle_overhead = std::min(handle_overhead, overhead);
  changed();
}

void Account::changed() {
  ++changes_;
  if (used() != noted_) note(used());
  if (share_) share_->publish(used() + pending_, used(), peak_);
}

void Account::note(Bytes now_used) {
  noted_ = now_used;
  peak_ = std::max(peak_, now_used);
  peak_ordinary_ = std::max(peak_ordinary_, less(now_used, held + handle_blocks + handle_overhead));
  history_.record(clock_(), now_used);
}

Usage Account::usage() {
  const Bytes others = share_ ? share_->others(policy_.cap) : 0;
  Usage usage = idle_usage(policy_);
  usage.others = others;
  usage.used = used();
  usage.peak = peak_;
  usage.peak_ordinary = peak_ordinary_;
  usage.overhead = overhead_;
  usage.unused_reserve = unused_reserve();
  usage.held = held;
  usage.handles = handle_blocks + handle_overhead;
  usage.blocks = blocks;
  usage.estimated = estimated_;
  return usage;
}

}  // namespace gpucap
