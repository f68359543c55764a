#include "hooks/allocator.h"

#include <utility>

#include "explain/retries.h"
#include "recover/wait_for_room.h"

namespace gpucap {
namespace {

// Unevenly, or two threads would disturb each other's measurements again and again.
void step_aside(int round) {
  pause_for(20 + static_cast<long>(mix_hash(pthread_self() ^ getpid(), round) % 500));
}

Failure allocation_failure(const char* api, Bytes size, Status status) {
  return {.operation = Operation::allocation,
          .api = outer_calls.runtime_api ? outer_calls.runtime_api : api,
          .status = status,
          .requested = size};
}

}  // namespace

// A request that the fast path could not serve.
class Allocator::SlowPath {
 public:
  SlowPath(const Allocator& parts, Failure& failure, Request& request, const TryAgain& again)
      : parts_(parts),
        failure_(failure),
        request_(request),
        device_(*parts.registry.find(request.device)),
        again_(again) {}

  Status run(std::optional<Attempt> first) {
    try {
      if (first) last_ = *first;
      if (!first) identify_caller();
      if (!first) try_once();
      settle_verdict();
      parts_.recovery.retry_with_remedies(failure_, [this] {
        try_once();
        settle_verdict();
      });
      finish();
    } catch (const NoHostMemory&) {
      if (inside_attempt_) throw;
      // A failure stands without its report, and a request that fits does without its measurement.
      request_.measurements = kMostMeasurements;
      if (last_.verdict == Verdict::measure_first || last_.verdict == Verdict::new_peak)
        last_ = again_(request_);
    }
    return last_.status;
  }

 private:
  void try_once() {
    if (pool_request_ && parts_.pool_floor.refuses(*pool_request_)) {
      last_ = {Verdict::refused, CUDA_ERROR_OUT_OF_MEMORY};
      return;
    }
    inside_attempt_ = true;
    last_ = again_(request_);
    inside_attempt_ = false;
  }

  // The ledger's answer is not final while it lacks something that can be found out.
  void settle_verdict() {
    while (last_.status != CUDA_SUCCESS && !refused_by_floor() && find_out_more()) try_once();
    place_.reset();
    request_.turn = kNotWaiting;
    describe_last_attempt();
  }

  bool find_out_more() {
    const NoCancel no_cancel;
    if (parts_.accounts.follow_machines_file()) return true;
    if (last_.verdict == Verdict::measure_first) {
      if (request_.measurements) step_aside(request_.measurements);
      ++request_.measurements;
      parts_.meter.measure(device_);
      return true;
    }
    if (last_.verdict == Verdict::new_peak) {
      request_.device_was_checked = true;
      parts_.growth.check(device_);
      parts_.meter.explain_if_over_cap(device_);
      return true;
    }
    const bool refused = last_.verdict != Verdict::granted;
    if (refused && request_.kind == Kind::pooled && !request_.pool_was_read) {
      request_.pool_was_read = true;
      parts_.pools.update(request_.owner);
      return true;
    }
    if (last_.verdict == Verdict::contended) {
      if (!place_) request_.turn = place_.emplace(parts_.ledger, request_.device).turn();
      if (place_->wait()) return true;
    }
    return identify_caller() && refused;
  }

  // Finds out who is asking, once. Returns whether that gave the request more room.
  bool identify_caller() {
    if (caller_ || request_.for_handle) return false;
    const NoCancel no_cancel;
    const Caller& caller = caller_.emplace(parts_.callers.identify(request_));
    failure_.asker = caller.framework;
    failure_.by_nvidia_library = caller.is(MemoryStyle::library);
    const bool could_be_pool = request_.kind != Kind::pooled && request_.kind != Kind::array;
    if (caller.is(MemoryStyle::pool) && could_be_pool)
      pool_request_.emplace(parts_.pool_floor.begin(device_, caller, request_));
    // For a framework with a pool, even a reserve that the user has set is only that pool's floor.
    request_.ignores_reserve = caller.ignores_reserve(parts_.configuration.settings()) ||
                               (pool_request_ && pool_request_->beside_pool);
    return request_.ignores_reserve;
  }

  [[nodiscard]] bool refused_by_floor() const {
    return pool_request_ && pool_request_->refused_by_floor;
  }

  void describe_last_attempt() {
    const bool by_cap = last_.verdict != Verdict::granted;
    // The driver would have answered with an earlier kernel's error, which a refusal must not mask.
    if (const Status earlier = by_cap ? driver.sticky_error() : 0) last_.status = earlier;
    failure_.status = last_.status;
    failure_.cause = Cause::unknown;
    failure_.shortage.reset();
    // No remedy applies to the floor's refusal: the framework asks for less.
    if (last_.status != CUDA_ERROR_OUT_OF_MEMORY || refused_by_floor()) return;
    failure_.cause = by_cap ? Cause::cap : Cause::device_full;
    failure_.shortage = {
        .size = request_.size,
        .by_cap = by_cap,
        .ignored_reserve = request_.ignores_reserve,
        .is_managed = request_.kind == Kind::managed,
        .needed = request_.most_growth(),
        .device_free = by_cap ? std::nullopt : parts_.registry.free_memory(device_)};
    failure_.exceeds_cap = request_.size > parts_.ledger.usage(request_.device).cap_on_device();
    if (!by_cap && parts_.configuration.settings().wait && !std::exchange(asked_for_retry_, true))
      failure_.caller_will_retry = pool_request_ ? pool_request_->can_do_with_less
                                                 : caching_allocator() && !is_retry(request_.size);
  }

  // The framework whose own allocator is asking. It empties its cache and retries by itself.
  [[nodiscard]] const Framework* caching_allocator() const {
    const bool is_caching = caller_ && caller_->framework && request_.kind != Kind::pooled &&
                            is_allocating(*caller_->framework, caller_->stack);
    return is_caching ? caller_->framework : nullptr;
  }

  [[nodiscard]] std::optional<PoolRefusal> pool_refusal() const {
    const auto& shortage = failure_.shortage;
    if (failure_.status == CUDA_SUCCESS || !shortage) return {};
    return PoolRefusal{.api = failure_.api,
                       .time = steady_now(),
                       .by_cap = shortage->by_cap,
                       .is_managed = shortage->is_managed,
                       .device_free = shortage->device_free};
  }

  void finish() {
    using Role = PoolWatch::Role;
    const NoCancel no_cancel;
    if (pool_request_) parts_.pool_floor.finish(*pool_request_, failure_.status, pool_refusal());
    if (failure_.status == CUDA_SUCCESS) {
      parts_.grants.note(device_, request_, caller_ ? *caller_ : caller_.emplace());
      return parts_.reporter.report_recovery(failure_);
    }
    const Role role = pool_request_ && failure_.status == CUDA_ERROR_OUT_OF_MEMORY
                          ? pool_request_->role
                          : Role::unrelated;
    if (role != Role::unrelated && (role != Role::last_try || caller_->is_known_release)) {
      // The framework carries on by itself, or is going to say that it cannot.
      outer_calls.driver_failed = outer_calls.failed_last_time = true;
      return;
    }
    // Their async allocators wait for the stream, and then ask once more.
    if (request_.kind == Kind::pooled && failure_.shortage && caller_ &&
        caller_->is_known_release && !is_retry(failure_.requested)) {
      note_refusal(failure_.requested, false);
      outer_calls.driver_failed = outer_calls.failed_last_time = true;
      return;
    }
    failure_.caching_allocator = caching_allocator();
    // A framework with a cache does not retry a stream-ordered request, since it has none to empty.
    const bool is_only_try =
        request_.kind == Kind::pooled && caller_ && caller_->is(MemoryStyle::cache);
    failure_.is_known_retry = role == Role::last_try || is_only_try;
    report_driver_failure(parts_.reporter, parts_.registry.startup, failure_);
  }

  const Allocator& parts_;
  Failure& failure_;
  Request& request_;
  const Device& device_;
  const TryAgain& again_;
  Attempt last_ = {Verdict::measure_first, CUDA_ERROR_OUT_OF_MEMORY};  // as if none had been made
  std::optional<Caller> caller_;
  std::optional<PoolFloor::Grab> pool_request_;
  std::optional<Ledger::PlaceInLine> place_;
  bool inside_attempt_ = false, asked_for_retry_ = false;
};

Status Allocator::allocate_slow_path(const char* api, Request request, std::optional<Attempt> first,
                                     const TryAgain& again) const {
  Failure failure = allocation_failure(api, request.size, CUDA_SUCCESS);
  failure.device = request.device;
  failure.is_inside_handle = request.for_handle;
  failure.request = &request;
  return SlowPath(*this, failure, request, again).run(first);
}

void Allocator::note_success(Bytes size) const {
  outer_calls.failed_last_time = false;
  allow_another_wait();
  best_effort([&] { reporter.note_success(size); });
}

Status Allocator::uncharged(const char* api, Bytes size, Status status) const {
  if (status == CUDA_SUCCESS) return status;
  Failure failure = allocation_failure(api, size, status);
  report_driver_failure(reporter, registry.startup, failure);
  return status;
}

Status Allocator::warn_unknown_device(const char* api, Bytes size, Status status) const {
  if (status == CUDA_SUCCESS && size && log.is_first_time(api)) {
    log.notice(LogLevel::warn,
               format_size(size) + " from " + api +
                   " was not checked against the cap: the driver did not say which GPU it is on");
  }
  return uncharged(api, size, status);
}

}  // namespace gpucap
