// The part of the Ledger that decides on a request which the fast path has not granted.
#include "base/clock.h"
#include "base/hash.h"
#include "ledger/ledger.h"
#include "share/membership.h"

namespace gpucap {

void Ledger::publish_through(Membership& membership, int device) {
  const Locked locked(lock_);
  account_of(device).membership = &membership;
  renew_share(account_of(device));
}

void Ledger::renew_shares() {
  const Locked locked(lock_);
  for (const auto& account : accounts_) {
    if (account && account->membership) renew_share(*account);
  }
}

// Of threads that look at once, the one that began last has seen the most.
void Ledger::renew_share(Account& account) {
  const uint64_t look = ++account.looks;
  std::unique_ptr<DeviceShare> share;
  {
    const Unlocked unlocked(lock_);
    share = account.membership->share_of(account.device);
  }
  if (look < account.latest_look) return;
  account.latest_look = look;
  account.budget.set_share(std::move(share));
  account.budget.publish_refusals(account.refusals);
  account.publish();
}

void Ledger::renew_share_if_outdated(Account& account) {
  if (const DeviceShare& share = account.budget.share(); share.spans_users || share.is_outdated())
    renew_share(account);
}

// For a claim that has just been announced. Of two that race, at least one sees the other here.
template <typename Check, typename Undo>
bool Ledger::confirm_claim(Account& account, const Check& stands, const Undo& undo) {
  // A measurement must not take what is set aside for memory that the driver has given.
  account.overhead.begin_call();
  bool is_confirmed = false;
  const Finally finish([&] {
    account.overhead.end_call();
    if (is_confirmed) return;
    undo();
    account.publish();
  });
  renew_share_if_outdated(account);
  return is_confirmed = stands();
}

Grant Ledger::admit_slow_path(Request request, PoolId pool) {
  Account& account = *accounts_[request.device];
  Budget& budget = account.budget;
  renew_share_if_outdated(account);
  Growth growth = {.least = request.most_growth(), .most = request.most_growth()};
  if (const DriverPool* serving = pool ? pools_.find(pool) : nullptr) {
    growth.least = serving->least_growth(request);
  } else if (request.block(0).shares_pages() &&
             account.holdings.free_in_shared_pages() >= request.size) {
    growth.least = 0;
  }

  auto [grant, levels, limit] =
      budget.offer(account.charge(), growth, request.may_use_reserve(), request.turn);
  if (grant.verdict == Verdict::refused) return grant;
  budget.wait_in_line(request.turn, grant.set_aside);
  if (grant.verdict == Verdict::contended) return grant;
  if (account.overhead.needs_measurement(levels, limit, account.holdings.possibly_uncounted(),
                                         request.measurements)) {
    return {Verdict::measure_first};
  }
  const bool was_checked = request.measurements || request.device_was_checked;
  if ((account.overhead.is_new_peak(levels) || budget.has_paused()) && !was_checked)
    return {Verdict::new_peak};
  account.overhead.note_checked(levels);

  budget.reserve(grant, account.used(), account.overhead.checked_up_to(),
                 account.overhead.unmeasured());
  const auto stands = [&, made = grant] { return budget.stands(made, account.charge()); };
  if (budget.is_shared() &&
      !confirm_claim(account, stands, [&, made = grant] { budget.settle(made); }))
    return {Verdict::contended};
  budget.leave_line(request.turn);
  grant.pool = pool;
  return grant;
}

// The block is on the books by now, so a lack of host memory must not end the commit.
bool Ledger::still_fits(Account& account, Grant grant, Bytes growth) {
  account.budget.announce(account.used() - std::min(growth, grant.set_aside));
  best_effort([&] { renew_share_if_outdated(account); });
  return account.budget.still_fits(grant, account.charge(), growth);
}

Verdict Ledger::admit_context(int device, TurnNumber turn) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  Budget& budget = account.budget;
  renew_share_if_outdated(account);
  const Verdict verdict = budget.offer_context(account.used(), turn);
  if (verdict != Verdict::refused) budget.wait_in_line(turn, 1);
  if (verdict != Verdict::granted) return verdict;
  budget.reserve_context(account.used());
  const auto stands = [&] { return budget.context_stands(account.used()); };
  return confirm_claim(account, stands, [&] { budget.settle_context(); }) ? Verdict::granted
                                                                          : Verdict::contended;
}

void Ledger::settle_context(int device) {
  const Locked locked(lock_);
  accounts_[device]->budget.settle_context();
  accounts_[device]->publish();
}

// Waiting for what is in flight

namespace {

constexpr Millis kLongestLine = 60'000, kLongestPause = 20, kLongestTimeBetweenChecks = 1000;

}  // namespace

Ledger::PlaceInLine::PlaceInLine(Ledger& ledger, int device)
    : ledger_(ledger),
      device_(device),
      turn_(precise_now()),
      next_check_(time_of(turn_) + kLongestPause) {}

Ledger::PlaceInLine::~PlaceInLine() {
  const Locked locked(ledger_.lock_);
  ledger_.accounts_[device_]->budget.leave_line(turn_);
}

// The first time, the request only has to show its turn. From then on its pauses grow with its
// wait, since hundreds may be waiting for each other's contexts.
bool Ledger::PlaceInLine::wait() {
  if (!std::exchange(has_asked_, true)) return true;
  const Millis now = steady_now(), waited = now - time_of(turn_);
  if (Membership* membership = ledger_.accounts_[device_]->membership;
      membership && now >= next_check_) {
    next_check_ = now + std::min(waited, kLongestTimeBetweenChecks);
    membership->check_on_requests_in_flight();
  }
  const auto jitter = static_cast<long>(mix_hash(turn_, precise_now()) % 100);
  pause_for(jitter + std::clamp<Millis>(waited * 1000 / 8, 0, kLongestPause * 1000));
  return waited < kLongestLine;
}

}  // namespace gpucap
