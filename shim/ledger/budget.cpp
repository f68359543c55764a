#include "ledger/budget.h"

namespace gpucap {

void Budget::set_limits(const DeviceLimits& limits) {
  limits_ = limits;
  follow_links();
}

void Budget::add_limit(const Cap& cap, std::unique_ptr<GroupLink> link) {
  GroupLink* added = bounds_.emplace_back(Bound{cap, std::move(link)}).link.get();
  if (bounds_.size() == 1) own_link_ = added;
  is_shared_ |= added && !added->group().empty();
  follow_links();
}

GroupLink* Budget::change_limit(size_t index, const Cap& cap) {
  if (index >= bounds_.size()) return nullptr;
  bounds_[index].cap = cap;
  follow_links();
  return bounds_[index].link.get();
}

void Budget::follow_links() {
  fast_path_limit_ = 0;
  for (Bound& bound : bounds_) {
    if (bound.link) bound.cap = bound.link->cap();
    if (&bound == bounds_.data() || is_lower(bound.cap, limits_.cap)) limits_.cap = bound.cap;
  }
}

GroupLink* Budget::outdated_link() const {
  for (const Bound& bound : bounds_) {
    if (bound.link && bound.link->is_outdated()) return bound.link.get();
  }
  return nullptr;
}

Bytes Budget::others() const {
  Bytes most = 0;
  for (const Bound& bound : bounds_) {
    if (bound.link && bound.cap.is_set() == limits_.cap.is_set())
      most =
          std::max(most, saturating_sub(bound.link->others() + limits_.cap.bytes, bound.cap.bytes));
  }
  return most;
}

std::vector<LimitUse> Budget::limit_uses() const {
  std::vector<LimitUse> uses;
  uses.reserve(bounds_.size());
  for (const Bound& bound : bounds_)
    uses.push_back({bound.cap, bound.link ? bound.link->others() : 0});
  return uses;
}

void Budget::raise(Bytes claim) const {
  for (const Bound& bound : bounds_) {
    if (bound.link) bound.link->raise(claim);
  }
}

Bytes Budget::limit(Bytes from_reserve, bool may_use_reserve) const {
  // With no cap, the default reserve is only hidden, and the driver does the refusing.
  if (!limits_.cap.is_set() && limits_.reserve.value_or(0) == 0) return ~Bytes{0} / 2;
  const Bytes to_leave = saturating_sub(limits_.reserve_in_force(), from_reserve);
  return saturating_sub(limits_.cap.bytes, may_use_reserve ? 0 : to_leave);
}

Budget::Offer Budget::offer(Charge charge, Growth growth, bool may_use_reserve) const {
  const Bytes allowed = limit(charge.from_reserve, may_use_reserve);
  const Bytes settled = charge.used + others(), taken = settled + set_aside_;
  if (taken + growth.least > allowed)
    return {{settled + growth.least <= allowed ? Verdict::contended : Verdict::refused}};
  const Grant grant = {.verdict = Verdict::granted,
                       .may_use_reserve = may_use_reserve,
                       .verify_after_call = taken + growth.most > allowed,
                       .set_aside = std::min(growth.most, allowed - taken)};
  return {.grant = grant, .level = taken + grant.set_aside, .limit = allowed};
}

bool Budget::reserve(const Offer& offer, Charge charge, Bytes checked_up_to) {
  if (is_shared_) {
    const Bytes claim = charge.used + set_aside_ + offer.grant.set_aside;
    raise(claim);
    if (outdated_link() || claim + others() > offer.limit) return false;
  } else {
    // The whole reserve is left out, since a handle that is destroyed gives its part back.
    fast_path_limit_ = std::min(checked_up_to, limit(0, false));
  }
  set_aside_ += offer.grant.set_aside;
  return true;
}

std::optional<bool> Budget::still_fits(Grant grant, Charge charge, Bytes growth) const {
  const Bytes for_other_threads = set_aside_ - grant.set_aside;
  if (is_shared_) raise(charge.used + for_other_threads);
  if (outdated_link()) return std::nullopt;
  // Growth that was not set aside may have taken what other threads have been granted.
  const bool took_more = grant.verify_after_call && growth > grant.set_aside;
  return charge.used + others() + (took_more ? for_other_threads : 0) <=
         limit(charge.from_reserve, grant.may_use_reserve);
}

}  // namespace gpucap
