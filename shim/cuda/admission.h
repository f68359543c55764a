// Every allocator goes through allocate() and every free through release().
#pragma once

#include "cuda/reclaim.h"
#include "cuda/waiting.h"
#include "sys/guards.h"

namespace gpucap {

// What the driver did with a request.
struct Allocated {
  Status status = CUDA_SUCCESS;
  uint64_t key = 0;
  Bytes size = 0;  // if it is not the size that was asked for
  PoolReading pool = {};
};

// What is tried before a request fails.
class Remedies {
 public:
  Remedies(Process& process, const char* api, const Request& request);

  // Returns whether to try again; if not, the failure has been reported. `verdict` is the ledger's,
  // and `status` the driver's where the ledger granted the request.
  bool apply(Request& request, Verdict verdict, Status& status);
  void succeeded(const Request& request);

 private:
  bool may_wait(const Request& request);

  Process& process_;
  Device& device_;
  const char* api_;
  Reclaimer reclaimer_;
  Waiter waiter_;
  int contentions_ = 0;
  bool caught_up_ = false;
  std::optional<bool> may_wait_;
};

void note_recovery(Process& process, Bytes size);

// Reserves, calls the driver, then commits or rolls back: checking first and recording later would
// let racing threads overshoot. The request is not copied, as that would cost a third of the time.
// `undo(key)` frees a block that turned out too large.
template <typename Call, typename Undo>
Status allocate(Process& process, const char* api, Request&& request, const Call& call,
                const Undo& undo) {
  request.for_handle = this_thread.creation != nullptr;
  if (request.size >= CallSites::kSmallestRecorded) request.site = process.sites.current();
  std::unique_ptr<Remedies> remedies;
  for (;;) {
    const Grant grant = process.ledger.admit(request);
    Verdict verdict = grant.verdict;
    Status status = CUDA_ERROR_OUT_OF_MEMORY;
    if (verdict == Verdict::granted) [[likely]] {
      Finally roll_back([&] { process.ledger.cancel(request, grant); });
      const Allocated made = call();
      status = made.status;
      if (status == CUDA_SUCCESS) [[likely]] {
        if (made.size) request.size = made.size;
        const bool fits = process.ledger.commit(request, grant, made.key, made.pool);
        roll_back.dismiss();
        if (fits) [[likely]]
          break;
        undo(made.key);
        verdict = Verdict::refused;
        status = CUDA_ERROR_OUT_OF_MEMORY;
      }
    }
    if (!remedies) remedies = std::make_unique<Remedies>(process, api, request);
    if (!remedies->apply(request, verdict, status)) return status;
  }
  if (remedies) [[unlikely]]
    remedies->succeeded(request);
  if (this_thread.after_failure) [[unlikely]]
    note_recovery(process, request.size);
  return CUDA_SUCCESS;
}

// Forwards every free, known or not.
template <typename Call>
Status release(Process& process, Space space, uint64_t key, const Call& call,
               bool deferred = false) {
  const auto block = process.ledger.detach(space, key);
  if (!block) return call();
  Status status = CUDA_ERROR_UNKNOWN;
  const Finally finish(
      [&] { process.ledger.finish_free(key, *block, status == CUDA_SUCCESS, deferred); });
  return status = call();
}

// For an allocation that is not charged, or that has no device to charge: it is still reported.
Status uncharged(Process& process, const char* api, Bytes size, Status status);

}  // namespace gpucap
