#include "core/account.h"

namespace gpucap {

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
  claims_ = share->in_group();
  share->publish(used() + pending_, used(), peak_);
}

void Account::count_refusal() {
  if (share_) share_->count_refusal();
}

Account::Mark Account::mark() const {
  return {changes_, less(tracked, managed) + pending_, admitted_, in_flight_ == 0};
}

void Account::apply_reading(const Mark& mark, std::optional<Bytes> process_bytes, bool estimated) {
  const bool clean = is_current(mark);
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
