// Every block and pool that the process holds, and each device's budget, under one lock.
#pragma once

#include <memory>
#include <vector>

#include "base/guards.h"
#include "base/spin_lock.h"
#include "ledger/budget.h"
#include "ledger/history.h"
#include "ledger/holdings.h"
#include "ledger/overhead.h"

namespace gpucap {

class Membership;

class Ledger {
 public:
  explicit Ledger(Millis (*clock)()) : clock_(clock) {}

  void set_limits(int device, const DeviceLimits& limits);
  // From now on the device is under the membership's limits, and its figures are published.
  void publish_through(Membership& membership, int device);
  // For a change of the process's limits or of its slots.
  void renew_shares();
  std::vector<LimitUse> limits(int device);
  void count_refusal(int device);
  Usage usage(int device);
  // To all requests ever. Unlike usage(), it copies no other user's record while nothing changes.
  Bytes granted(int device);
  std::vector<UsagePoint> history(int device);
  // Largest first; of one device, or of all.
  std::vector<SiteTotal> site_totals(std::optional<int> device);
  SiteTotal total_tied(int device, Tie tie);
  // The call site of the block that starts there, or 0.
  uint64_t site_at(uint64_t address);
  void mark_exported(uint64_t address);

  // To allocate: admit, call the driver, then commit or cancel. When commit returns false, the
  // block is on the books but does not fit, and the caller must free it.
  //
  // A graph commits a key of 0, which charges its pool but books no block. The pool's idle memory
  // stays promised to it until end_promise.
  Grant admit(const Request& request);
  bool commit(const Request& request, const Grant& grant, uint64_t key,
              const PoolReading& reading = {});
  void cancel(Request request, Grant grant);
  void end_promise(const Request& request);

  // To make a context: admit, call the driver, measure, then settle.
  Verdict admit_context(int device, TurnNumber turn);
  void settle_context(int device);

  // A request that is contended takes a place, and asks again with that turn after each wait().
  class PlaceInLine : NoCopy {
   public:
    PlaceInLine(Ledger& ledger, int device);
    ~PlaceInLine();
    [[nodiscard]] TurnNumber turn() const { return turn_; }
    // False once it has waited for longer than any line should take.
    bool wait();

   private:
    Ledger& ledger_;
    int device_;
    TurnNumber turn_;
    Millis next_check_;
    bool has_asked_ = false;
  };

  // To free: detach, call the driver, then finish. Once the block is freed, the driver may hand its
  // key to another thread. The block is empty if the key is unknown.
  Block detach(KeySpace space, uint64_t key);
  // The memory of a block that `may_linger` is not known to be back on the device.
  void finish_free(uint64_t key, const Block& block, bool freed, bool may_linger = false);
  // All three steps. `call` returns 0 if it freed the block, and is made for an unknown key too.
  template <typename Call>
  int free(KeySpace space, uint64_t key, const Call& call, bool may_linger = false) {
    const Block block = detach(space, key);
    if (!block) return call();
    int status = -1;
    const Finally finish([&] { finish_free(key, block, status == 0, may_linger); });
    return status = call();
  }
  // Forgets the blocks that have ended with a context.
  void drop_context(uint64_t context_id);

  // Spans a driver call that may free memory on any device before the books know, which a
  // measurement would mistake for a drop in overhead.
  class Freeing : NoCopy {
   public:
    explicit Freeing(Ledger& ledger);
    ~Freeing();

   private:
    Ledger& ledger_;
    uint64_t devices_ = 0;  // a bit for each
  };

  // Pools go by the driver's handles here.
  void add_pool(uint64_t handle, int device, bool managed);
  std::optional<int> pool_device(uint64_t handle);
  std::vector<uint64_t> pools(int device);
  // What a trim of the device's pools would give back, at best.
  Bytes idle_pool_bytes(int device);
  // Whether the process has ever had one.
  [[nodiscard]] bool has_pools() const { return has_pools_; }
  uint64_t draw_ticket() { return ++tickets_; }
  void update_pool(uint64_t handle, PoolReading reading);
  // To destroy a pool: close, call the driver, then finish. It stays charged until its last block
  // is freed.
  PoolId close_pool(uint64_t handle);
  void finish_closing(uint64_t handle, PoolId id, bool destroyed);
  // For a block that a graph's launch made, in memory that its pool is already charged for.
  void add_pooled_block(uint64_t address, const Request& request);
  // Empty if no pooled block starts there.
  Block pooled_block_at(uint64_t address);

  // To measure the overhead: start, ask the driver, then finish, with nothing if it gave no answer.
  MeasurementStart start_measurement(int device);
  MeasurementProgress progress_since(int device, const MeasurementStart& start);
  void finish_measurement(int device, const MeasurementStart& start, std::optional<Bytes> overhead,
                          bool is_estimate);
  std::optional<uint64_t> steady_mark(int device);  // see Overhead
  // For a change that no measurement has shown.
  void add_unmeasured(int device, Bytes bytes);
  void change_overhead(int device, void (Overhead::*change)(Bytes), Bytes bytes);

 private:
  struct Account {
    int device;
    Membership* membership = nullptr;
    uint64_t looks = 0, latest_look = 0;  // at the records: those begun, and the one in use
    Holdings holdings = {};
    Overhead overhead = {};
    Budget budget = {};
    Bytes recorded = 0;  // the usage as of the last record()
    Bytes peak = 0;
    uint64_t refusals = 0;
    Peak recent_peak = {}, likely_peak = {};  // the first is since the last measurement
    History history = {};

    [[nodiscard]] Bytes used() const { return holdings.total() + overhead.bytes(); }
    [[nodiscard]] Bytes of_handles() const { return holdings.of_handles() + overhead.of_handles(); }
    [[nodiscard]] Charge charge() const { return {used(), of_handles() + holdings.held_reserve()}; }
    // What the driver's figure for the process may include that is not overhead.
    [[nodiscard]] Bytes accounted() const {
      return holdings.total() - holdings.managed() + budget.set_aside();
    }
    void publish() const { budget.publish({used(), peak, overhead.bytes()}); }
  };

  // All of these need the lock. The rare steps take copies of a request or a block, so that the
  // fast path can keep its own in registers.
  Account& account_of(int device) {
    if (!accounts_[device]) [[unlikely]]
      open_account(device);
    return *accounts_[device];
  }
  void open_account(int device);
  FlatMap<Block>& blocks_of(Kind kind) { return blocks_[static_cast<int>(key_space_of(kind))]; }
  PoolId pool_id(uint64_t handle, int device) {
    const PoolId* id = pool_ids_.find(handle);
    return id ? *id : open_pool(handle, device);
  }
  PoolId open_pool(uint64_t handle, int device);
  void retire_if_empty(PoolId id);
  Grant admit_slow_path(Request request, PoolId pool);
  bool still_fits(Account& account, Grant grant, Bytes growth);
  void book(Account& account, uint64_t key, const Block& block);
  void write_off(uint64_t key, const Block& block);
  void write_off_stale(uint64_t key, Block block);
  void put_back(uint64_t key, Block block);
  // Makes a change in usage known to the peak, the history and the records.
  void record(Account& account) {
    if (account.used() != account.recorded || account.budget.is_shared())
      record_and_publish(account);
  }
  void record_and_publish(Account& account);
  void record_outside_call(Account& account);
  // These let go of the lock meanwhile.
  void renew_share(Account& account);
  void renew_share_if_outdated(Account& account);
  template <typename Check, typename Undo>
  bool confirm_claim(Account& account, const Check& stands, const Undo& undo);

  // This takes the lock, for a few blocks at a time.
  template <typename Visit>
  void visit_blocks(FlatMap<Block>& table, const Visit& visit);

  SpinLock lock_;
  std::atomic<uint64_t> tickets_{0};
  std::atomic<bool> has_pools_{false};
  FlatMap<Block> blocks_[3];   // by KeySpace
  FlatMap<PoolId> pool_ids_;   // by handle, until the pool is destroyed
  FlatMap<DriverPool> pools_;  // by id
  PoolId last_pool_id_ = 0;
  Millis (*clock_)();
  std::unique_ptr<Account> accounts_[kMaxDevices];
};

// The rest runs for every allocation and free. The busiest hooks inline it, since the kind of block
// is a constant there.

inline Grant Ledger::admit(const Request& request) {
  const Locked locked(lock_);
  Account& account = account_of(request.device);
  const PoolId pool = request.kind == Kind::pooled ? pool_id(request.owner, request.device) : 0;
  Grant grant = {.verdict = Verdict::granted,
                 .may_use_reserve = request.may_use_reserve(),
                 .pool = pool,
                 .set_aside = request.most_growth()};
  if (account.holdings.possibly_uncounted() ||
      !account.budget.reserve_on_fast_path(account.used(), grant.set_aside)) [[unlikely]] {
    grant = admit_slow_path(request, pool);
    if (grant.verdict != Verdict::granted) return grant;
  }
  account.overhead.begin_call(request.most_growth());
  // The driver may take all that the request could need, even if less has been set aside.
  if (account.overhead.is_being_measured()) [[unlikely]]
    account.overhead.note_accounted(account.accounted() + request.most_growth() - grant.set_aside);
  if (DriverPool* promising = request.kind == Kind::pooled ? pools_.find(pool) : nullptr)
    promising->promised += at_most_huge(request.size);
  return grant;
}

inline bool Ledger::commit(const Request& request, const Grant& grant, uint64_t key,
                           const PoolReading& reading) {
  const Locked locked(lock_);
  Account& account = *accounts_[request.device];
  const Bytes before = account.holdings.total();
  const bool pooled = request.kind == Kind::pooled;
  if (key) book(account, key, request.block(pooled ? grant.pool : request.owner));
  if (DriverPool* pool = pooled ? pools_.find(grant.pool) : nullptr) {
    // With no answer from the driver, assume the worst.
    const Bytes old_size = pool->size;
    const Bytes worst = std::max(old_size, round_up(pool->live + request.size, kPoolStep));
    if (key) {
      pool->promised = saturating_sub(pool->promised, request.size);
      pool->live += at_most_huge(request.size);
    }
    pool->apply({reading.ticket, reading.size ? *reading.size : worst});
    if (pool->size != old_size) account.holdings.resize_pool(old_size, pool->size, pool->managed);
  }
  // Another thread's reading may already have booked this call's growth of a pool, so a grant that
  // asks to be verified always is.
  const Bytes growth = saturating_sub(account.holdings.total(), before);
  bool fits = true;
  if (grant.verify_after_call || growth > grant.set_aside) [[unlikely]]
    fits = still_fits(account, grant, growth);
  account.budget.settle(grant);
  account.overhead.end_call();
  if (fits) record(account);
  return fits;
}

inline void Ledger::book(Account& account, uint64_t key, const Block& block) {
  Block& entry = blocks_of(block.kind)[key];
  // The driver has reused the key, so the old block went by a route that no hook saw.
  if (entry) [[unlikely]]
    write_off_stale(key, entry);
  entry = block;
  account.holdings.add(key, block);
}

inline Block Ledger::detach(KeySpace space, uint64_t key) {
  const Locked locked(lock_);
  FlatMap<Block>& blocks = blocks_[static_cast<int>(space)];
  const Block* entry = blocks.find(key);
  if (!entry) return {};
  // Field by field: a wide load of what has just been stored in parts would stall.
  const Block block{entry->size, entry->owner,      entry->site, entry->device,
                    entry->kind, entry->for_handle, entry->tie};
  blocks.erase_found();
  accounts_[block.device]->overhead.begin_call();
  return block;
}

inline void Ledger::finish_free(uint64_t key, const Block& block, bool freed, bool may_linger) {
  const Locked locked(lock_);
  Account& account = *accounts_[block.device];
  account.overhead.end_call();
  if (!freed) [[unlikely]]
    return put_back(key, block);
  const Bytes before = account.holdings.total();
  write_off(key, block);
  if (may_linger) account.holdings.add_possibly_uncounted(before - account.holdings.total());
  record(account);
}

inline void Ledger::write_off(uint64_t key, const Block& block) {
  accounts_[block.device]->holdings.remove(key, block);
  if (DriverPool* pool = block.kind == Kind::pooled ? pools_.find(block.owner) : nullptr) {
    pool->live = saturating_sub(pool->live, block.size);
    if (pool->destroyed) [[unlikely]]
      retire_if_empty(block.owner);
  }
}

}  // namespace gpucap
