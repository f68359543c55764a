#include "core/ledger.h"

#include <algorithm>

namespace gpucap {
namespace {

constexpr Bytes kAlignment = 512;
// No driver handle looks like this.
constexpr uint64_t kClosedPool = uint64_t{1} << 63;

bool shares_pages(Kind kind, Bytes size) {
  return size < kPage && (kind == Kind::plain || kind == Kind::managed);
}

// Small arrays share pages too, but have no address to tell which: readings make up the difference.
bool is_small_array(Kind kind, Bytes size) { return kind == Kind::array && size <= kPage / 2; }

Bytes own_bytes(Kind kind, Bytes size) {
  if (kind == Kind::physical) return size;
  return round_up(size, is_small_array(kind, size) ? kAlignment : kPage);
}

uint64_t page_key(uint64_t page, const Block& block) {
  return (page << 8 | block.device << 1 | (block.kind == Kind::managed)) + 256;
}

}  // namespace

void Ledger::open_account(int device) { accounts_[device] = std::make_unique<Account>(clock_); }

FlatMap<Block>& Ledger::blocks_of(Kind kind) {
  const Space space = kind == Kind::array      ? Space::array
                      : kind == Kind::physical ? Space::physical
                                               : Space::address;
  return blocks_[static_cast<int>(space)];
}

Need Ledger::need_of(const Request& request, const Account& account) {
  const Bytes size = std::min(request.size, kHuge);

  if (request.kind == Kind::pooled) {
    const Pool* pool = pools_.find(request.owner);
    const Bytes idle =
        pool ? less(pool->reserved, less(pool->live, request.reusable) + pool->promised) : 0;
    const Bytes missing = less(size, idle);
    const Bytes whole = round_up(std::max(size, request.at_most), kPoolStep);
    // Memory that looks idle may have gone back to the device at a synchronisation.
    if (missing == 0) return {whole, request.pool_read ? 0 : whole};
    const Bytes step = Bytes{1} << std::countr_zero(kPoolStep | (pool ? pool->sizes_seen : 0));
    // A pool may ignore idle memory that is too small, so rely on that only when nothing is left.
    return {whole, request.last_try ? round_up(missing, step) : whole};
  }
  if (shares_pages(request.kind, size)) {
    return {kPage, account.page_slack >= size ? 0 : kPage};
  }
  const Bytes pages = request.kind == Kind::physical ? size : round_up(size, kPage);
  return {pages, pages};
}

[[gnu::flatten]] Grant Ledger::admit(const Request& request) {
  return with(request.device, [&](Account& account) {
    const Grant grant =
        account.admit(need_of(request, account), request.for_handle, request.just_read);
    if (request.kind == Kind::pooled && grant.verdict == Verdict::granted) {
      Pool& pool = pools_[request.owner];
      pool.device = request.device;
      pool.promised += std::min(request.size, kHuge);
    }
    return grant;
  });
}

[[gnu::flatten]] bool Ledger::commit(const Request& request, const Grant& grant, uint64_t key,
                                     const PoolReading& reading) {
  const Locked locked(lock_);
  Account& account = *accounts_[request.device];
  const Bytes before = account.tracked;
  if (request.kind == Kind::pooled) {
    Pool& pool = pools_[request.owner];
    pool.device = request.device;
    if (key) pool.promised = less(pool.promised, request.size);
    // With no answer from the driver, assume the worst.
    if (reading.reserved) {
      resize(pool, reading);
    } else {
      resize(pool, {reading.ticket,
                    std::max(pool.reserved, round_up(pool.live + request.size, kPoolStep))});
    }
  }
  if (key) {
    Block& entry = blocks_of(request.kind)[key];
    // The driver has reused the key, so the old block went by a route that no hook saw.
    if (entry.size) [[unlikely]]
      replace(key, entry);
    const Block block{std::min(request.size, kHuge),
                      request.owner,
                      request.site,
                      request.device,
                      request.kind,
                      request.for_handle && request.kind != Kind::held};
    entry = block;
    charge(key, block);
  }
  return account.settle(grant, less(account.tracked, before));
}

void Ledger::cancel(const Request& request, const Grant& grant) {
  if (request.kind == Kind::pooled) end_promise(request);
  Grant unspent = grant;
  unspent.gamble = false;
  with(request.device, [&](Account& account) { return account.settle(unspent, 0); });
}

void Ledger::end_promise(const Request& request) {
  const Locked locked(lock_);
  if (Pool* pool = pools_.find(request.owner)) pool->promised = less(pool->promised, request.size);
}

[[gnu::flatten]] std::optional<Block> Ledger::detach(Space space, uint64_t key) {
  const Locked locked(lock_);
  const auto block = blocks_[static_cast<int>(space)].take(key);
  if (block) accounts_[block->device]->begin_free();
  return block;
}

[[gnu::flatten]] void Ledger::finish_free(uint64_t key, const Block& block, bool freed,
                                          bool deferred) {
  const Locked locked(lock_);
  Account& account = *accounts_[block.device];
  account.end_free();
  if (freed) {
    const Bytes before = account.tracked;
    credit(key, block);
    if (deferred) account.doubt += before - account.tracked;
  } else {
    blocks_of(block.kind)[key] = block;
  }
  account.changed();
}

Ledger::Freeing::Freeing(Ledger& ledger) : ledger_(ledger) {
  const Locked locked(ledger_.lock_);
  for (int device = 0; device < kMaxDevices; ++device) {
    if (!ledger_.accounts_[device]) continue;
    ledger_.accounts_[device]->begin_free();
    devices_ |= uint64_t{1} << device;
  }
}

Ledger::Freeing::~Freeing() {
  const Locked locked(ledger_.lock_);
  for (; devices_; devices_ &= devices_ - 1)
    ledger_.accounts_[std::countr_zero(devices_)]->end_free();
}

void Ledger::charge(uint64_t key, const Block& block) {
  Account& account = *accounts_[block.device];
  Bytes bytes = 0;
  if (block.kind == Kind::pooled) {
    pools_[block.owner].live += block.size;
  } else if (shares_pages(block.kind, block.size)) {
    for (uint64_t page = key / kPage; page <= (key + block.size - 1) / kPage; ++page) {
      if (pages_[page_key(page, block)]++ == 0) bytes += kPage;
    }
    account.page_slack += bytes - round_up(block.size, kAlignment);
  } else {
    bytes = own_bytes(block.kind, block.size);
    if (is_small_array(block.kind, block.size)) account.doubt += kPage;
  }
  ++account.blocks;
  account.tracked += bytes;
  if (block.kind == Kind::managed) account.managed += bytes;
  if (block.kind == Kind::held) account.held += bytes;
  if (block.for_handle) account.handle_blocks += block.size;
}

void Ledger::credit(uint64_t key, const Block& block) {
  Account& account = *accounts_[block.device];
  Bytes bytes = 0;
  if (block.kind == Kind::pooled) {
    if (Pool* pool = pools_.find(block.owner)) {
      pool->live = less(pool->live, block.size);
      retire_if_empty(block.owner, *pool);
    }
  } else if (shares_pages(block.kind, block.size)) {
    for (uint64_t page = key / kPage; page <= (key + block.size - 1) / kPage; ++page) {
      uint64_t* count = pages_.find(page_key(page, block));
      if (!count || --*count) continue;
      pages_.take(page_key(page, block));
      bytes += kPage;
    }
    account.page_slack += round_up(block.size, kAlignment) - bytes;
  } else {
    bytes = own_bytes(block.kind, block.size);
    if (is_small_array(block.kind, block.size)) account.doubt += bytes;
  }
  --account.blocks;
  account.tracked -= bytes;
  if (block.kind == Kind::managed) account.managed -= bytes;
  if (block.kind == Kind::held) account.held -= bytes;
  if (block.for_handle) account.handle_blocks -= block.size;
}

void Ledger::replace(uint64_t key, const Block& block) { credit(key, block); }

void Ledger::drop_context(uint64_t context) {
  const Locked locked(lock_);
  for (FlatMap<Block>& blocks : blocks_) {
    std::vector<uint64_t> dead;
    blocks.for_each([&](uint64_t key, const Block& block) {
      const bool survives = block.kind == Kind::pooled || block.kind == Kind::physical;
      if (block.owner == context && !survives) dead.push_back(key);
    });
    for (const uint64_t key : dead) credit(key, *blocks.take(key));
  }
  for (const auto& account : accounts_) {
    if (account) account->changed();
  }
}

void Ledger::add_pool(uint64_t pool, int device) {
  with(device, [&](Account&) { pools_[pool].device = device; });
}

std::optional<int> Ledger::pool_device(uint64_t pool) {
  const Locked locked(lock_);
  const Pool* found = pools_.find(pool);
  return found ? std::optional(found->device) : std::nullopt;
}

std::vector<uint64_t> Ledger::pools(int device) {
  const Locked locked(lock_);
  std::vector<uint64_t> keys;
  pools_.for_each([&](uint64_t key, const Pool& pool) {
    if (pool.device == device && !(key & kClosedPool)) keys.push_back(key);
  });
  return keys;
}

// Every growth is followed by a ticket, so the reading with the highest ticket includes them all.
void Ledger::resize(Pool& pool, const PoolReading& reading) {
  if (!reading.reserved || reading.ticket < pool.ticket) return;
  pool.live = reading.in_use.value_or(pool.live);
  // A pool that shrinks under a request that relies on it will grow back.
  const Bytes relied_on =
      pool.promised
          ? std::min(pool.reserved, *reading.reserved + round_up(pool.promised, kPoolStep))
          : 0;
  const Bytes reserved = std::max(*reading.reserved, relied_on);
  accounts_[pool.device]->tracked += reserved - pool.reserved;
  pool.reserved = reserved;
  pool.sizes_seen |= reserved;
  pool.ticket = reading.ticket;
}

void Ledger::update_pool(uint64_t key, PoolReading reading) {
  const Locked locked(lock_);
  Pool* pool = pools_.find(key);
  if (!pool) return;
  const Bytes before = pool->reserved;
  resize(*pool, reading);
  if (pool->reserved != before) accounts_[pool->device]->changed();
}

void Ledger::retire_if_empty(uint64_t key, const Pool& pool) {
  if (!pool.destroyed || pool.live) return;
  Account& account = *accounts_[pool.device];
  account.tracked -= pool.reserved;
  // Frees that the device has not reached yet keep the memory a little longer.
  account.doubt += pool.reserved;
  pools_.take(key);
}

void Ledger::rename_pool(uint64_t from, uint64_t to) {
  const auto pool = pools_.take(from);
  if (!pool) return;
  pools_[to] = *pool;
  if (!pool->live) return;
  blocks_of(Kind::pooled).for_each([&](uint64_t, Block& block) {
    if (block.kind == Kind::pooled && block.owner == from) block.owner = to;
  });
}

uint64_t Ledger::close_pool(uint64_t pool) {
  const uint64_t closed = kClosedPool | draw_ticket();
  const Locked locked(lock_);
  rename_pool(pool, closed);
  return closed;
}

void Ledger::finish_closing(uint64_t key, uint64_t closed, bool destroyed) {
  const Locked locked(lock_);
  Pool* pool = pools_.find(closed);
  if (!pool || !destroyed) return rename_pool(closed, key);
  Account& account = *accounts_[pool->device];
  pool->destroyed = true;
  retire_if_empty(closed, *pool);
  account.changed();
}

std::vector<SiteTotal> Ledger::site_totals(std::optional<int> device) {
  FlatMap<SiteTotal> by_site;
  {
    const Locked locked(lock_);
    for (FlatMap<Block>& blocks : blocks_) {
      blocks.for_each([&](uint64_t, const Block& block) {
        if (!block.site || (device && block.device != *device)) return;
        SiteTotal& total = by_site[block.site];
        total = {block.site, total.bytes + block.size, total.blocks + 1};
      });
    }
  }
  std::vector<SiteTotal> totals;
  by_site.for_each([&](uint64_t, const SiteTotal& total) { totals.push_back(total); });
  std::sort(totals.begin(), totals.end(), [](auto& a, auto& b) { return a.bytes > b.bytes; });
  return totals;
}

}  // namespace gpucap
