// The course of an allocation. Every hook that allocates comes through here.
#pragma once

#include "hooks/grants.h"
#include "hooks/nesting.h"
#include "python/gpu_threads.h"
#include "recover/recovery.h"

namespace gpucap {

// What the driver did with a request.
struct Allocated {
  Status status = CUDA_SUCCESS;
  uint64_t key = 0;
  Bytes size = 0;  // if it is not the size that was asked for
  PoolReading pool = {};
};

struct Allocator {
  const Configuration& configuration;
  Log& log;
  CallSites& sites;
  Ledger& ledger;
  Accounts& accounts;
  DeviceRegistry& registry;
  DriverPools& pools;
  OverheadMeter& meter;
  GrowthWatch& growth;
  Callers& callers;
  PoolFloor& pool_floor;
  Recovery& recovery;
  Reporter& reporter;
  Grants& grants;

  // `call` calls the driver and returns an Allocated. `undo(key)` frees a block that turned out too
  // large.
  template <typename Call, typename Undo>
  Status allocate(const char* api, Request request, const Call& call, const Undo& undo) {
    this_thread_uses_gpu = true;
    request.for_handle = outer_calls.creation != nullptr;
    if (request.size >= CallSites::kSmallestRecorded) request.site = sites.current();
    const auto take_slow_path = [&](std::optional<Attempt> first) {
      const auto again = [&books = ledger, call, undo](Request& amended) {
        return attempt(books, amended, call, undo);
      };
      // By reference, which takes no host memory.
      return allocate_slow_path(api, request, first, std::cref(again));
    };
    Status status = CUDA_SUCCESS;
    if (!request.for_handle && callers.must_identify(request)) [[unlikely]] {
      status = take_slow_path(std::nullopt);
    } else if (const Attempt first = attempt(ledger, request, call, undo); first.status)
        [[unlikely]] {
      status = take_slow_path(first);
    }
    if (outer_calls.failed_last_time && status == CUDA_SUCCESS) [[unlikely]]
      note_success(request.size);
    return status;
  }

  // For an allocation that is not charged: its failure is still reported.
  Status uncharged(const char* api, Bytes size, Status status) const;
  // For one that should be, but whose device is unknown. A cap must not lapse in silence.
  Status warn_unknown_device(const char* api, Bytes size, Status status) const;

 private:
  class SlowPath;
  // `verdict` is the ledger's, and `status` the driver's where the ledger granted the request.
  struct Attempt {
    Verdict verdict;
    Status status;
  };
  using TryAgain = std::function<Attempt(Request&)>;

  // Sets the bytes aside, calls the driver, then commits or rolls back.
  template <typename Call, typename Undo>
  static Attempt attempt(Ledger& ledger, Request& request, const Call& call, const Undo& undo) {
    const Grant grant = ledger.admit(request);
    if (grant.verdict != Verdict::granted) [[unlikely]]
      return {grant.verdict, CUDA_ERROR_OUT_OF_MEMORY};
    Finally roll_back([&] { ledger.cancel(request, grant); });
    const Allocated made = call();
    if (made.status != CUDA_SUCCESS) [[unlikely]]
      return {Verdict::granted, made.status};
    if (made.size) request.size = made.size;
    const bool fits = ledger.commit(request, grant, made.key, made.pool);
    roll_back.dismiss();
    if (fits) [[likely]]
      return {Verdict::granted, CUDA_SUCCESS};
    undo(made.key);
    return {Verdict::refused, CUDA_ERROR_OUT_OF_MEMORY};
  }

  // `first` is empty if the first attempt must wait until the caller is known.
  Status allocate_slow_path(const char* api, Request request, std::optional<Attempt> first,
                            const TryAgain& again) const;
  void note_success(Bytes size) const;
};

}  // namespace gpucap
