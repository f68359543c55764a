#include "cuda/reclaim.h"

#include "base/text.h"
#include "cuda/callbacks.h"
#include "cuda/devices.h"
#include "cuda/frameworks.h"
#include "cuda/hold.h"
#include "cuda/pools.h"
#include "cuda/python_caches.h"
#include "sys/guards.h"
#include "sys/python_stack.h"

namespace gpucap {
namespace {

enum Step : uint8_t { kHeld, kPools, kCallbacks, kPytorch, kCupy, kSteps };
constexpr const char* kStepNames[kSteps] = {"the held reserve", "the driver's idle pools",
                                            "release callbacks", "PyTorch's cache", "CuPy's pool"};
// A program that recovers in every iteration would otherwise flood its log.
constexpr int kLoggedRecoveries = 20;

}  // namespace

void Reclaimer::release_cache(bool pytorch, const char* name) {
  const Frameworks loaded = loaded_frameworks(process_);
  const auto has_it = [&](const Frameworks& set) { return pytorch ? set.pytorch : set.cupy; };
  // With no framework recognised, a handle is still worth a look at Python's modules.
  const bool unrecognised = !loaded.pytorch && !loaded.cupy && !loaded.keeps_pool();
  if (!has_it(loaded) && !(for_handle_ && unrecognised)) return;
  if (!for_handle_ && has_it(requesters(capture_stack()))) return;
  const CacheOutcome outcome =
      process_.captures
          ? CacheOutcome{has_it(loaded) ? "a stream is being captured" : nullptr}
          : release_python_cache(process_, pytorch ? PythonCache::pytorch : PythonCache::cupy,
                                 context_on(process_, device_), device_.ordinal);
  if (outcome.skipped && (pytorch || has_it(loaded)))
    notes.push_back(strf("%s was not released: %s", name, outcome.skipped));
  pinned += outcome.pinned;
}

void Reclaimer::take_step(int step) {
  if (step == kHeld && for_handle_) release_hold(process_, device_);
  if (step == kPools) trim_pools(process_, device_);
  // A cache's frees may synchronise the device, which no capture survives.
  if (step == kCallbacks && !process_.captures &&
      !run_callbacks(process_, context_on(process_, device_), device_.ordinal, wanted_)) {
    notes.emplace_back("a release callback did not return in time");
  }
  if (step == kPytorch || step == kCupy) release_cache(step == kPytorch, kStepNames[step]);
  // What a cache frees may only have gone back to a pool.
  if (step > kPools) trim_pools(process_, device_);
}

bool Reclaimer::release_more() {
  const NoCancel no_cancel;
  const auto tracked = [&] {
    return process_.ledger.with(device_.ordinal, [](Account& account) { return account.tracked; });
  };
  while (next_step_ < kSteps) {
    const Bytes before = tracked();
    const int step = next_step_++;
    take_step(step);
    if (const Bytes released = less(before, tracked())) {
      releases.push_back({kStepNames[step], released});
      return true;
    }
  }
  return false;
}

void Reclaimer::log_recovery(const char* kind, const char* api, const std::string& outcome) const {
  // The driver trims its pools for an allocation without a word, too.
  const bool routine = !for_handle_ && next_step_ <= kPools + 1;
  const LogLevel level = !routine && process_.recoveries_logged++ < kLoggedRecoveries
                             ? LogLevel::warn
                             : LogLevel::debug;
  if (!process_.logs(level)) return;
  const NoCancel no_cancel;
  Event event = device_event(process_, device_, kind);
  event.api = api;
  event.status = 0;
  if (wanted_) event.requested = wanted_;
  event.releases = releases;
  event.message = outcome + strf(" on GPU %d after releasing ", device_.ordinal);
  Bytes total = 0;
  for (const Release& release : releases) {
    event.message += (total ? " and " : "") + format_size(release.bytes) + " from " + release.what;
    total += release.bytes;
  }
  event.released = total;
  event.stack = name_frames(capture_stack());
  event.python = python_stack();
  process_.emit(level, event);
}

}  // namespace gpucap
