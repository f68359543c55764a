#include "frameworks/pool_cap.h"

namespace gpucap {
namespace {

constexpr Bytes kStep = 16 * kMiB;

// What the framework would end up with, after it has backed off from the floor.
Bytes pool_under(Bytes cap, const Usage& usage, const Framework& framework, const PoolFacts& pool) {
  const Bytes beside = usage.peak - pool.size;
  const Bytes free = saturating_sub(cap, pool.up_front ? pool.start.used : beside);
  const Bytes wanted = framework.pool.wanted(pool.start, cap, free);
  if (!pool.up_front) return std::min(wanted, free);

  const Bytes spent = pool.start.floor_spent;
  PoolStart start = pool.start;
  start.fits = wanted <= free;
  const Bytes floor =
      usage.reserve.value_or(framework.pool.floor(start, {cap, "a cap"}, free + spent));
  Bytes size = wanted;
  while (size && size + floor_to_leave(floor, spent) > free) size = percent_of(size, 90);
  return size + beside <= cap ? size : 0;
}

}  // namespace

// A pool that grows does so in the same regions as it did here.
Bytes cap_for_pool(const Usage& usage, const Framework& framework, const PoolFacts& pool,
                   Bytes extent) {
  const Bytes wanted = pool.up_front ? std::min(extent, pool.size) : pool.size;
  const auto fits = [&](Bytes cap) { return pool_under(cap, usage, framework, pool) >= wanted; };
  Bytes cap = kStep;
  while (cap < usage.cap_on_device() && !(fits(cap - kStep) && fits(cap) && fits(cap + kStep)))
    cap += kStep;
  return std::min(cap, usage.cap_on_device());
}

}  // namespace gpucap
