#include "ledger/ledger.h"

#include <algorithm>
#include <map>
#include <utility>

namespace gpucap {

void Ledger::open_account(int device) { accounts_[device].reset(new Account{device}); }

void Ledger::set_limits(int device, const DeviceLimits& limits) {
  const Locked locked(lock_);
  account_of(device).budget.set_limits(limits);
}

std::vector<LimitUse> Ledger::limits(int device) {
  const Locked locked(lock_);
  return account_of(device).budget.limit_uses();
}

void Ledger::count_refusal(int device) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  account.budget.publish_refusals(++account.refusals);
}

Bytes Ledger::granted(int device) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  if (account.budget.share().is_outdated()) renew_share(account);
  return account.overhead.granted();
}

Usage Ledger::usage(int device) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  renew_share_if_outdated(account);
  Usage usage{account.budget.limits()};
  usage.used = account.used();
  usage.peak = account.peak;
  usage.overhead = account.overhead.bytes();
  usage.handles = account.of_handles();
  usage.held_reserve = account.holdings.held_reserve();
  usage.possibly_uncounted = account.holdings.possibly_uncounted();
  usage.unmeasured = account.overhead.unmeasured();
  usage.is_shared = account.budget.is_shared();
  usage.managed = account.holdings.managed();
  usage.likely_peak = account.likely_peak;
  usage.blocks = account.holdings.blocks();
  usage.granted = account.overhead.granted();
  usage.overhead_is_estimate = account.overhead.is_estimate();
  const auto& bounds = account.budget.share().bounds;
  if (!bounds.empty()) usage.group = bounds.front().cap.name;
  usage.others = account.budget.others().held;
  usage.refusals = account.refusals;
  if (usage.others) usage.tightest = tightest_of(account.budget.limit_uses());
  return usage;
}

std::vector<UsagePoint> Ledger::history(int device) {
  const Locked locked(lock_);
  return account_of(device).history.until(clock_());
}

void Ledger::record_and_publish(Account& account) {
  if (const Charge charge = account.charge(); charge.used != account.recorded) {
    account.recorded = charge.used;
    account.overhead.note_accounted(account.accounted());
    account.peak = std::max(account.peak, charge.used);
    account.recent_peak.raise_to({charge.used, saturating_sub(charge.used, charge.from_reserve)});
    account.likely_peak.raise_to(account.recent_peak);
    account.history.record(clock_(), charge.used);
  }
  account.publish();
}

void Ledger::record_outside_call(Account& account) {
  account.overhead.note_change();
  record(account);
}

// Allocations and frees

void Ledger::cancel(Request request, Grant grant) {
  if (request.kind == Kind::pooled) end_promise(request);
  const Locked locked(lock_);
  Account& account = *accounts_[request.device];
  account.budget.settle(grant);
  account.overhead.end_call();
  account.overhead.forget_checks_above({account.peak, account.peak + account.budget.others().held});
  account.budget.close_fast_path_above(account.overhead.checked_up_to());
  record(account);
}

void Ledger::write_off_stale(uint64_t key, Block block) { write_off(key, block); }

void Ledger::put_back(uint64_t key, Block block) { blocks_of(block.kind)[key] = block; }

Ledger::Freeing::Freeing(Ledger& ledger) : ledger_(ledger) {
  const Locked locked(ledger_.lock_);
  for (int device = 0; device < kMaxDevices; ++device) {
    if (!ledger_.accounts_[device]) continue;
    ledger_.accounts_[device]->overhead.begin_call();
    devices_ |= uint64_t{1} << device;
  }
}

Ledger::Freeing::~Freeing() {
  const Locked locked(ledger_.lock_);
  for (; devices_; devices_ &= devices_ - 1)
    ledger_.accounts_[std::countr_zero(devices_)]->overhead.end_call();
}

// Walks of all blocks

// Visits each block that stays in the table meanwhile at least once, without the lock. Entries move
// only downwards, so a walk from the top meets them all, but for one that wraps around from the
// bottom. No entry can do that twice, so a second pass finds it.
template <typename Visit>
void Ledger::visit_blocks(FlatMap<Block>& table, const Visit& visit) {
  std::vector<FlatMap<Block>::Cell> slice(32);
  size_t capacity = 0;
  for (size_t left = 0;; left -= slice.size()) {
    {
      const Locked locked(lock_);
      // Growth moves every entry, so the walk starts again.
      if (capacity != table.cells().size()) left = 2 * (capacity = table.cells().size());
      if (left == 0) return;
      std::ranges::copy(table.cells().subspan((left - slice.size()) % capacity, slice.size()),
                        slice.begin());
    }
    for (const auto& [key, block] : slice) {
      if (key) visit(key, block);
    }
  }
}

void Ledger::drop_context(uint64_t context_id) {
  const Freeing freeing(*this);
  const auto has_ended = [&](const Block& block) {
    return block.owner == context_id && block.kind != Kind::pooled && block.kind != Kind::physical;
  };
  for (FlatMap<Block>& table : blocks_) {
    visit_blocks(table, [&](uint64_t key, const Block& seen) {
      if (!has_ended(seen)) return;
      const Locked locked(lock_);
      // A new context may have been given the key since.
      const Block* block = table.find(key);
      if (!block || !has_ended(*block)) return;
      write_off(key, *block);
      table.erase_found();
      record(*accounts_[seen.device]);
    });
  }
}

std::vector<SiteTotal> Ledger::site_totals(std::optional<int> device) {
  std::map<uint64_t, SiteTotal> by_site;
  for (FlatMap<Block>& table : blocks_) {
    FlatMap<bool> counted;
    visit_blocks(table, [&](uint64_t key, const Block& block) {
      if (!block.site || (device && block.device != *device)) return;
      if (!std::exchange(counted[key], true))
        by_site.try_emplace(block.site, SiteTotal{block.site}).first->second.add(block.size);
    });
  }
  return largest_first(by_site);
}

SiteTotal Ledger::total_tied(int device, Tie tie) {
  SiteTotal total;
  FlatMap<bool> counted;
  visit_blocks(blocks_of(Kind::plain), [&](uint64_t key, const Block& block) {
    if (block.tie == tie && block.device == device && !std::exchange(counted[key], true))
      total.add(block.size);
  });
  return total;
}

uint64_t Ledger::site_at(uint64_t address) {
  const Locked locked(lock_);
  const Block* block = blocks_of(Kind::plain).find(address);
  return block ? block->site : 0;
}

void Ledger::mark_exported(uint64_t address) {
  const Locked locked(lock_);
  if (Block* block = blocks_of(Kind::plain).find(address)) block->tie = Tie::exported;
}

// Pools

PoolId Ledger::open_pool(uint64_t handle, int device) {
  account_of(device);
  has_pools_ = true;
  DriverPool& pool = pools_[++last_pool_id_];
  pool.device = device;
  // A reading from before now is of an earlier pool with this handle.
  pool.ticket = draw_ticket();
  return pool_ids_[handle] = last_pool_id_;
}

void Ledger::add_pool(uint64_t handle, int device, bool managed) {
  const Locked locked(lock_);
  pools_.find(pool_id(handle, device))->managed = managed;
}

std::optional<int> Ledger::pool_device(uint64_t handle) {
  const Locked locked(lock_);
  const PoolId* id = pool_ids_.find(handle);
  return id ? std::optional(pools_.find(*id)->device) : std::nullopt;
}

std::vector<uint64_t> Ledger::pools(int device) {
  const Locked locked(lock_);
  std::vector<uint64_t> handles;
  pool_ids_.for_each([&](uint64_t handle, PoolId id) {
    if (pools_.find(id)->device == device) handles.push_back(handle);
  });
  return handles;
}

Bytes Ledger::idle_pool_bytes(int device) {
  const Locked locked(lock_);
  Bytes idle = 0;
  pools_.for_each([&](uint64_t, const DriverPool& pool) {
    if (pool.device == device && !pool.destroyed) idle += saturating_sub(pool.size, pool.live);
  });
  return idle;
}

void Ledger::update_pool(uint64_t handle, PoolReading reading) {
  const Locked locked(lock_);
  const PoolId* id = pool_ids_.find(handle);
  if (!id) return;
  DriverPool& pool = *pools_.find(*id);
  const Bytes old_size = pool.size;
  pool.apply(reading);
  if (pool.size == old_size) return;
  accounts_[pool.device]->holdings.resize_pool(old_size, pool.size, pool.managed);
  record_outside_call(*accounts_[pool.device]);
}

void Ledger::end_promise(const Request& request) {
  const Locked locked(lock_);
  if (const PoolId* id = pool_ids_.find(request.owner)) {
    DriverPool& pool = *pools_.find(*id);
    pool.promised = saturating_sub(pool.promised, request.size);
  }
}

PoolId Ledger::close_pool(uint64_t handle) {
  const Locked locked(lock_);
  return pool_ids_.take(handle).value_or(0);
}

void Ledger::finish_closing(uint64_t handle, PoolId id, bool destroyed) {
  const Locked locked(lock_);
  DriverPool* pool = pools_.find(id);
  if (!pool) return;
  if (!destroyed) return void(pool_ids_[handle] = id);
  Account& account = *accounts_[pool->device];
  pool->destroyed = true;
  retire_if_empty(id);
  record_outside_call(account);
}

void Ledger::retire_if_empty(PoolId id) {
  const DriverPool& pool = *pools_.find(id);
  if (pool.live) return;
  Holdings& holdings = accounts_[pool.device]->holdings;
  holdings.resize_pool(pool.size, 0, pool.managed);
  // Frees that the device has not reached yet keep the memory a little longer.
  holdings.add_possibly_uncounted(pool.size);
  pools_.erase_found();
}

void Ledger::add_pooled_block(uint64_t address, const Request& request) {
  const Locked locked(lock_);
  const PoolId id = pool_id(request.owner, request.device);
  Block block = request.block(id);
  block.tie = Tie::left_by_graph;
  book(account_of(request.device), address, block);
  pools_.find(id)->live += request.size;
}

Block Ledger::pooled_block_at(uint64_t address) {
  const Locked locked(lock_);
  const Block* block = blocks_of(Kind::pooled).find(address);
  return block && block->kind == Kind::pooled ? *block : Block{};
}

// Overhead

MeasurementStart Ledger::start_measurement(int device) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  return account.overhead.start_measurement(account.accounted());
}

MeasurementProgress Ledger::progress_since(int device, const MeasurementStart& start) {
  const Locked locked(lock_);
  return account_of(device).overhead.since(start);
}

void Ledger::finish_measurement(int device, const MeasurementStart& start,
                                std::optional<Bytes> overhead, bool is_estimate) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  const bool undisturbed = account.overhead.since(start).undisturbed;
  if (overhead && (undisturbed || *overhead > account.overhead.bytes())) {
    const Bytes growth = saturating_sub(*overhead, account.overhead.bytes());
    account.likely_peak.raise_to(
        {account.recent_peak.used + growth, account.recent_peak.without_reserve + growth});
    account.overhead.set(*overhead, is_estimate);
    record_outside_call(account);
  }
  account.recent_peak = {};
  if (undisturbed) account.holdings.confirm_by_measurement();
  account.overhead.end_measurement(start, account.used() + account.budget.others().held,
                                   undisturbed);
}

std::optional<uint64_t> Ledger::steady_mark(int device) {
  const Locked locked(lock_);
  return account_of(device).overhead.steady_mark();
}

void Ledger::add_unmeasured(int device, Bytes bytes) {
  const Locked locked(lock_);
  Account& account = account_of(device);
  account.overhead.add_unmeasured(bytes);
  if (bytes) account.budget.close_fast_path_above({});
}

void Ledger::change_overhead(int device, void (Overhead::*change)(Bytes), Bytes bytes) {
  const Locked locked(lock_);
  (account_of(device).overhead.*change)(bytes);
  record_outside_call(account_of(device));
}

}  // namespace gpucap
