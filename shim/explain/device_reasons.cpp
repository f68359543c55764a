// What to say when the cap, the device or a framework's pool has no room.
#include "base/text.h"
#include "explain/reasons.h"

namespace gpucap {
namespace {

void note_unlisted(const Surroundings& around, Bytes unlisted, Event& event) {
  if (unlisted < kUsuallyUnlisted) return;
  const std::string size = format_size(unlisted);
  event.evidence.push_back(
      around.is_integrated ? "the GPU shares the system's memory, and " + size +
                                 " of that is in other use or in the page cache"
      : around.list_is_complete
          ? size +
                " belongs to no listed process: perhaps a dead job's workers, another container, "
                "or the display"
          : size + " is in use outside this process, and NVML does not say by whom");
}

std::string how_full(const Failure& failure, Bytes free, Bytes total) {
  if (failure.wanted() > total) return "that is more than the whole device's " + format_size(total);
  const Bytes needed = failure.shortage ? failure.shortage->needed : 0;
  const char* state = needed && needed <= free       ? "the device has too little to spare"
                      : !needed && free > 768 * kMiB ? "the device probably has too little room"
                                                     : "the device is full";
  return strf("%s (%s free)", state, format_size(free).c_str());
}

}  // namespace

std::string explain_cap(const Case& c, Event& event) {
  const Usage& usage = c.usage;
  if (c.facts.broken_cap) return usage.cap.source + ", so nothing is granted";
  if (usage.cap.is_barred)
    return "the queue gave this job another GPU, and the room on this one is for other jobs";
  const auto [cap, others] = usage.binding();
  const Bytes room = usage.room(c.may_use_reserve());
  const Bytes kept = c.may_use_reserve() ? 0 : usage.reserve_to_leave();
  if (c.wanted) {
    event.shortfall = c.missing;
    event.evidence.push_back((room ? format_size_below(room, c.wanted) + " would have fitted"
                                   : "there is no room left") +
                             (c.missing
                                  ? (is_quota(cap.kind) ? "; the quota is " : "; the cap is ") +
                                        format_size(c.missing) + " short, and the job may need more"
                                  : "") +
                             (kept ? "; " + format_size(kept) + " is reserved for handles" : ""));
  } else if (usage.excess()) {
    event.evidence.push_back("usage is " + format_size(usage.excess()) + " past the cap");
  }
  if (others) {
    event.evidence.push_back((cap.giver == Giver::ray ? "the task's other processes hold "
                              : !is_quota(cap.kind)   ? "the group's other members hold "
                              : cap.kind == LimitKind::quota
                                  ? "other processes under that quota hold "
                                  : "other processes and GPUs under that quota hold ") +
                             format_size(others));
  }
  if (!usage.cap.is_set()) return "it would take the reserve for handles (GPUCAP_RESERVE)";
  if (usage.used + c.wanted > usage.total) {
    event.evidence.emplace_back("no cap on this device would be enough");
  } else if (usage.overhead >= usage.cap.bytes) {
    event.evidence.emplace_back("the context alone fills it, with its code");
  }
  return "over " + cap.describe();
}

std::string explain_device_full(const Case& c, Event& event) {
  const Surroundings& around = c.facts.surroundings;
  std::string reason = "the device is full";
  if (c.facts.device_free) {
    reason = how_full(c.failure, *c.facts.device_free, c.usage.total);
    if (c.wanted) event.shortfall = c.missing;
  }
  note_unlisted(around, c.theirs - around.listed, event);
  if (c.theirs >= kUsuallyUnlisted && c.usage.used - c.usage.managed + c.wanted > c.usage.total)
    event.evidence.emplace_back("this process alone needs more than the device has");
  return reason + (around.listed ? "; other processes hold " + format_size(around.listed) : "");
}

std::string explain_full_pool(const Case& c, Event& event) {
  const PoolFacts pool = c.failure.full_pool.value_or(PoolFacts{});
  const Usage& usage = c.usage;
  if (pool.start.total != usage.visible_total()) {
    event.evidence.push_back(strf("%s sized its pool for %s, and a later cap does not change that",
                                  pool.owner, format_size(pool.start.total).c_str()));
  } else if (usage.cap.is_set()) {
    event.evidence.push_back(strf("%s sees the cap of %s (%s) as the device's size", pool.owner,
                                  format_size(usage.cap.bytes).c_str(), usage.cap.source.c_str()));
  }
  if (std::string why = c.failure.asker->pool.explain_size(pool, c.failure.requested); !why.empty())
    event.evidence.push_back(std::move(why));
  if (usage.reserve.value_or(0))
    event.evidence.push_back("GPUCAP_RESERVE keeps " + format_size(pool.floor) + " from the pool");
  if (const auto& other = c.facts.other_pool; other && other->size > pool.size && other->up_front)
    return strf("%s's pool holds %s", other->owner, format_size(other->size).c_str());
  if (c.theirs) {
    event.evidence.push_back(strf("other processes held %s when %s sized its pool",
                                  format_size(c.theirs).c_str(), pool.owner));
  }
  return c.is_crowded_out() ? "other processes held " + format_size(c.theirs) : "";
}

void note_own_memory(const Case& c, Event& event) {
  if (c.work.model_to_move) {
    event.evidence.push_back("the model that is being moved to the GPU has " +
                             format_size(c.work.model_to_move) + ", of which " +
                             format_size(c.work.moved) + " is there");
  }
  const auto& cache = c.facts.cache;
  if (!cache || c.is_crowded_out()) return;
  const char* name = cache->framework->cache.name;
  if (!c.failure.caching_allocator && cache->figures.pinned < std::max(c.wanted, kTooLittle) &&
      cache->figures.idle < kTooLittle) {
    const bool are_tensors = cache->figures.live >= c.usage.used / 2;
    event.evidence.push_back(strf("%s%s had too little to release",
                                  are_tensors ? "live tensors hold the memory: " : "", name));
  }
}

}  // namespace gpucap
