// Fixes that give the job more room: a limit, a pool, the reserve, another GPU, or its neighbours.
#include <cinttypes>

#include "base/text.h"
#include "explain/fixes.h"

namespace gpucap {
namespace {

constexpr const char* kRankAdvice =
    "in each rank, torch.cuda.set_device(local_rank) before any other CUDA call, and map_location "
    "in torch.load";

// What the process would need of a device that it had to itself.
Bytes least_needed(const Case& c) {
  return c.cause == Cause::framework_pool ? c.usage.overhead + c.least_pool()
                                          : c.usage.used - c.usage.managed + c.wanted;
}

// Whether it would be enough for the others to leave.
bool can_neighbours_help(const Case& c) {
  return c.is_crowded() && least_needed(c) <= c.usage.total;
}

bool has_other_gpu_room(const Case& c) {
  const Surroundings& around = c.facts.surroundings;
  return around.freest_gpu && around.free_there >= least_needed(c) + (c.wanted ? 0 : kGiB) &&
         around.free_there > c.capacity() + kUsuallyUnlisted;
}

Variables larger_reserve(const Case& c) {
  const Bytes wanted =
      std::max({2 * c.usage.reserve_in_force(), c.usage.handles + 2 * c.failure.wanted(), kGiB});
  const Bytes size = std::min(round_up(wanted, 256 * kMiB), c.usage.cap_on_device() / 2);
  return {{"GPUCAP_RESERVE", format_size_setting(size)}};
}

bool could_higher_cap_help(const Case& c) {
  const Usage& usage = c.usage;
  const Cap cap = usage.binding().cap;
  if (!cap.is_set() || c.cause == Cause::device_full) return false;
  if (!c.failure.full_pool || c.cause != Cause::framework_pool) {
    const bool is_own_bound = !usage.binding().others && cap.bytes + c.missing > usage.total;
    return !is_own_bound && c.wanted <= c.facts.device_free.value_or(kHuge);
  }
  const PoolStart& start = c.failure.full_pool->start;
  const auto pool_under = [&](Bytes size) {
    return c.failure.asker->pool.wanted(start, size, saturating_sub(size, start.used));
  };
  return pool_under(usage.total) >= c.least_pool() &&
         pool_under(usage.total) > pool_under(start.total);
}

}  // namespace

Offer mend_setting(const Case& c) {
  if (c.cause != Cause::cap) return {};
  return {.text = c.facts.broken_cap      ? "correct the setting, or unset it"
                  : c.usage.cap.is_barred ? "leave CUDA_VISIBLE_DEVICES as the queue has set it"
                                          : "",
          .is_last = true};
}

// Limits

// Only a model's need is known. Any other may be anywhere above what has been seen.
Offer raise_cap(const Case& c) {
  if (!could_higher_cap_help(c)) return {};
  const Cap cap = c.usage.binding().cap;
  if (is_quota(cap.kind)) return {"a higher quota, from whoever set it"};
  if (cap.giver == Giver::slurm) return {"a higher number of shards (--gres=shard:N)"};
  if (cap.variable.empty()) {
    // A pool keeps the size that it started with.
    return {c.failure.full_pool && cap.kind == LimitKind::process ? "a higher cap from the start"
                                                                  : "a higher cap (gpucap set)"};
  }
  constexpr Bytes kStep = 256 * kMiB;
  const Bytes total = c.usage.total, least = cap.bytes + c.missing;
  const Bytes enough = c.work.model_to_move
                           ? std::min(round_up(percent_of(least, 105) + kStep, kStep), total)
                           : total;
  const std::string name = to_upper(cap.variable);
  const char* flag = name.starts_with(kLimitName) ? "limit" : "fraction";
  const char* device = name == kLimitName || name == kFractionName ? "" : "device-";
  const std::string text = "a higher " + cap.variable +
                           (cap.is_from_flag ? strf(" (gpucap run --%s%s)", device, flag) : "");
  if (!name.starts_with(kLimitName) && !name.starts_with(kFractionName)) return {text};
  const Bytes percent = (100 * enough + total - 1) / total;
  const std::string value = name.starts_with(kLimitName) ? format_size_setting(enough)
                            : percent < 100              ? strf("0.%02" PRIu64, percent)
                                                         : "1";
  return {.text = text + (c.work.model_to_move
                              ? ": " + value + " would hold the model, and its work may need more"
                              : ", up to " + value + "; gpucap profile then finds what it needs"),
          .env = cap.is_from_flag ? Variables() : Variables{{cap.variable, value}}};
}

Offer make_room_in_limit(const Case& c) {
  const auto [cap, others] = c.usage.binding();
  if (c.cause == Cause::framework_pool && c.theirs && others)
    return {"a cap for each job that shares the limit, or GPUCAP_GROWTH=1 for each"};
  if (c.cause != Cause::cap || !others) return {};
  if (c.failure.operation == Operation::context) {
    return {
        "fewer processes on the GPU at once (see gpucap ps), or gpucap run --queue, which waits "
        "for room"};
  }
  return {"gpucap trim --all, or end one of your other jobs (see gpucap ps)", others};
}

Offer count_no_managed(const Case& c) {
  const bool is_asking = c.failure.shortage && c.failure.shortage->is_managed;
  if (c.cause != Cause::cap || !c.usage.cap.is_set() || is_quota(c.usage.binding().cap.kind) ||
      (!is_asking && (!c.usage.managed || c.usage.managed < c.missing)))
    return {};
  Offer offer = setting({{"GPUCAP_MANAGED", "ignore"}});
  offer.because =
      strf("%s is managed memory, which counts against the cap although it can spill to the host",
           is_asking ? "the request" : format_size(c.usage.managed).c_str());
  offer.is_last = true;
  return offer;
}

// The reserve

Offer give_up_reserve(const Case& c) {
  if (c.cause != Cause::cap || c.may_use_reserve() || c.failure.full_pool) return {};
  Offer offer = setting({{"GPUCAP_RESERVE", "0"}}, ", if the program needs no more handles");
  offer.frees = c.usage.reserve_to_leave();
  // Beside a leak, or any growing need, it only puts the failure off.
  return offer.frees && !c.facts.level_before_growth ? offer : Offer();
}

// Where tensors hold the memory, a reserve only has one of them fail instead.
Offer keep_reserve(const Case& c) {
  if (!c.is_handle() || c.facts.cache || c.facts.pool || c.usage.in_blocks() < c.capacity() / 2)
    return {};
  return setting(larger_reserve(c), " to keep room for handles, if the program takes what is free");
}

Offer hold_reserve(const Case& c) {
  if (!c.is_handle() || !can_neighbours_help(c) || c.facts.holding || c.facts.pool) return {};
  return setting({{"GPUCAP_HOLD", "1"}}, " to take room for handles before the neighbours do");
}

// Pools

Offer shrink_other_pool(const Case& c) {
  const bool is_full = c.cause == Cause::framework_pool;
  const auto& pool = is_full ? c.facts.other_pool : c.facts.pool;
  const bool is_pools_own = pool && c.failure.asker && c.failure.asker->name == pool->owner;
  if (!pool || is_pools_own || (!is_full && c.is_crowded_out())) return {};
  const Variables growth = {{"GPUCAP_GROWTH", "1"}};
  if (is_full) {
    if (!pool->up_front || pool->size <= c.capacity()) return {};
    Offer offer = setting(growth, ", so that each takes only what it uses");
    offer.is_last = true;
    return offer;
  }
  Offer offer;
  std::string because = strf("%s's pool holds %s and cannot give any back", pool->owner,
                             format_size(pool->size).c_str());
  if (c.failure.operation != Operation::allocation || c.failure.by_nvidia_library) {
    offer = setting(larger_reserve(c), std::string(pool->up_front ? ", or GPUCAP_GROWTH=1" : "") +
                                           ", to keep the pool smaller");
    because += pool->floor      ? "; the reserve for handles is " + format_size(pool->floor)
               : pool->up_front ? "; no reserve for handles was kept beside it"
                                : "; a pool that grows has no reserve by default";
  } else if (pool->up_front) {
    offer = setting(growth, strf(", so that %s takes only what it uses", pool->owner));
  } else {
    offer.text = strf("do %s's part of the work in a process of its own", pool->owner);
  }
  offer.frees = pool->size;
  offer.because = because;
  return offer;
}

Offer enlarge_pool(const Case& c) {
  if (c.cause != Cause::framework_pool || !c.failure.full_pool) return {};
  const PoolFacts& pool = *c.failure.full_pool;
  const LargerPool larger = c.failure.asker->pool.larger(pool, c.usage.cap.is_set());
  if (larger.size < std::max(c.least_pool(), pool.size + pool.withheld + kLaterKernels)) return {};
  return larger.env.empty() ? Offer{larger.advice} : setting(larger.env, " for a larger pool");
}

Offer lift_floor(const Case& c) {
  const auto& pool = c.facts.pool;
  if (!pool || !pool->withheld || !c.failure.asker || c.failure.asker->name != pool->owner ||
      c.failure.operation != Operation::allocation)
    return {};
  const Bytes named = c.facts.look ? c.facts.look->keepers.bytes() : 0;
  if (std::min(pool->start.asked, pool->start.free) < named + c.failure.requested) return {};
  // What was withheld may have been added since, as a piece of its own.
  const bool is_whole = pool->size + pool->withheld / 2 > pool->start.asked;
  Offer offer = setting({{"GPUCAP_RESERVE", "0"}}, " to give the pool all that it asks for");
  offer.because =
      strf("gpucap made %s%s's pool %s smaller, to leave room for cuBLAS and cuDNN",
           is_whole ? "the first piece of " : "", pool->owner, format_size(pool->withheld).c_str());
  return offer;
}

Offer start_again(const Case& c) {
  if (c.cause != Cause::framework_pool || !c.failure.full_pool) return {};
  if (c.usage.visible_total() > c.failure.full_pool->start.total)
    return {.text = "start the job again under the present cap", .is_last = true};
  const Bytes now = saturating_sub(c.usage.total, c.usage.used + c.facts.device_free.value_or(0));
  if (!c.theirs || c.usage.others || now >= c.theirs / 2) return {};
  return {.text = "start the job again, since they have let go of it",
          .is_last = c.is_crowded_out()};
}

// Other GPUs

Offer load_to_host(const Case& c) {
  if (!c.is_in_file({"/torch/serialization.py"})) return {};
  return {.text = "torch.load(..., map_location=\"cpu\")",
          .because = "torch.load puts each tensor on the GPU that it was saved from"};
}

Offer use_own_device(const Case& c) {
  if (c.failure.device != 0 || !c.is_crowded_out()) return {};
  if (c.facts.main_device && c.failure.wanted() < c.usage.total / 2) {
    const int own = *c.facts.main_device;
    return {.text = strf("put this on GPU %d too, or make that the current device first, as with "
                         "torch.cuda.set_device(%d)",
                         own, own),
            .because = strf("this process works on GPU %d, and GPU 0 is only the default", own)};
  }
  if (!c.facts.circumstances.local_rank || !has_other_gpu_room(c)) return {};
  return {.text = kRankAdvice,
          .because = strf("this process has LOCAL_RANK=%" PRIu64 ", but works on GPU 0",
                          c.facts.circumstances.local_rank)};
}

Offer use_another_gpu(const Case& c) {
  if (!has_other_gpu_room(c)) return {};
  const int gpu = c.facts.surroundings.freest_gpu.value_or(0);
  Offer offer = {strf("GPU %d of nvidia-smi, which has %s free", gpu,
                      format_size(c.facts.surroundings.free_there).c_str())};
  if (c.facts.visible_devices) {
    offer.text += " (if it is yours to use: CUDA_VISIBLE_DEVICES is set)";
  } else if (c.failure.device == 0 && !c.facts.main_device) {
    offer.env = {{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                 {"CUDA_VISIBLE_DEVICES", std::to_string(gpu)}};
    offer.text += ": " + setting(offer.env).text;
  }
  return offer;
}

// Neighbours

Offer queue_instead(const Case& c) {
  if (!c.failure.gave_way) return {};
  return {.text = "gpucap run --queue --limit SIZE, which starts a job only when all of it fits",
          .is_last = true};
}

Offer end_stray_contexts(const Case& c) {
  const Surroundings::Strays& strays = c.facts.surroundings.strays;
  if ((strays.count < 2 && !strays.on_other_gpus) || !can_neighbours_help(c) ||
      strays.bytes < kTooLittle || 2 * strays.bytes < c.theirs)
    return {};
  const bool are_workers = strays.children == strays.count && !strays.on_other_gpus;
  return {.text = (are_workers ? "no CUDA call in a data loader's workers; or, if they are ranks: "
                               : "") +
                  std::string(kRankAdvice),
          .frees = strays.bytes,
          .because =
              strf("%" PRIu64 " other process%s about one context each, %s in all: ", strays.count,
                   strays.count == 1 ? " holds" : "es hold", format_size(strays.bytes).c_str()) +
              (strays.on_other_gpus ? "stray contexts, since they work on other GPUs"
                                    : "stray contexts, if they are ranks of this job (a guess)") +
              (are_workers ? "; all are children of this process" : ""),
          .is_last = are_workers || strays.on_other_gpus};
}

Offer run_fewer(const Case& c) {
  const Surroundings& around = c.facts.surroundings;
  if (!can_neighbours_help(c) || around.twins < 2 || 2 * around.held_by_twins < c.theirs) return {};
  return {.text = "fewer workers or runs at once on this GPU",
          .because = strf("%" PRIu64 " other processes run the same command, and hold %s",
                          around.twins, format_size(around.held_by_twins).c_str())};
}

Offer find_unlisted(const Case& c) {
  const Surroundings& around = c.facts.surroundings;
  const Bytes unlisted = saturating_sub(c.theirs, around.listed);
  if (c.cause != Cause::device_full || !can_neighbours_help(c) ||
      unlisted < std::max(kUsuallyUnlisted, around.listed + 1))
    return {};
  return {around.is_integrated ? "close other programs, or as root drop the page cache"
          : around.list_is_complete
              ? "fuser -v /dev/nvidia* on the host, to find who still has the GPU open"
              : ""};
}

Offer share_with_neighbour(const Case& c) {
  const bool is_listed =
      c.cause == Cause::framework_pool ? !c.usage.others : c.facts.surroundings.listed;
  if (!can_neighbours_help(c) || !is_listed) return {};
  const std::string other = c.event.neighbours.empty()
                                ? "the other job"
                                : strf("pid %" PRId64, c.event.neighbours.front().pid);
  return {"end " + other + ", or start it with a share (GPUCAP_FRACTION=0.5)" +
          (c.facts.pool ? " or with GPUCAP_GROWTH=1" : "")};
}

Offer wait_for_neighbours(const Case& c) {
  if (!can_neighbours_help(c) || (c.cause == Cause::framework_pool && c.usage.others)) return {};
  const std::string rest = " to wait for room, or gpucap run --queue --limit SIZE";
  return c.facts.waiting ? Offer{"a longer GPUCAP_WAIT" + rest}
                         : setting({{"GPUCAP_WAIT", "10m"}}, rest);
}

}  // namespace gpucap
