#include "hooks/overhead_calls.h"

#include "recover/wait_for_room.h"

namespace gpucap {
namespace {

constexpr size_t kMostLookups = 1 << 16;
constexpr Status kNotCalled = -1;

}  // namespace

class OverheadCalls::Course {
 public:
  Course(const Parts& parts, const char* api, const OverheadCall& kind, const Call& call,
         const Undo& undo)
      : parts_(parts),
        device_(parts.places.current_device()),
        call_(call),
        undo_(undo),
        failure_{.operation = Operation::overhead,
                 .api = api,
                 .action = kind.action,
                 .device = device_ ? std::optional(device_->ordinal) : std::nullopt,
                 .status = kNotCalled,
                 .is_inside_handle = outer_calls.creation != nullptr},
        kind_(kind) {}

  Status run(bool has_failed) {
    try {
      has_failed ? note_status(CUDA_ERROR_OUT_OF_MEMORY) : attempt();
      parts_.recovery.retry_with_remedies(failure_, [this] { attempt(); });
      finish();
    } catch (const NoHostMemory&) {
      if (failure_.status == kNotCalled) throw;
    }
    return failure_.status;
  }

  void report() {
    note_status(CUDA_ERROR_OUT_OF_MEMORY);
    finish();
  }

  [[nodiscard]] Bytes growth() const { return growth_; }

 private:
  // An estimate may include a neighbour's memory, so it is no ground for failing such a call.
  [[nodiscard]] Bytes excess() const {
    const Usage usage = device_ ? parts_.ledger.usage(device_->ordinal) : Usage();
    return usage.overhead_is_estimate ? 0 : usage.excess();
  }

  void attempt() {
    // The driver would answer with an earlier kernel's error, which a refusal must not mask.
    if (kind_.loads_code && excess() > kOverheadTolerance && !driver.sticky_error())
      return refuse(failure_, 0);
    if (!device_) return note_status(call_());
    growth_ = parts_.growth.watch(*device_, kind_.usual, [this] { note_status(call_()); });
    if (failure_.status != CUDA_SUCCESS || !growth_ || !undo_ || excess() <= kOverheadTolerance)
      return;
    undo_();
    refuse(failure_, growth_);
    parts_.growth.settle(*device_);
  }

  void note_status(Status status) {
    failure_.note_status(
        status, [&] { return device_ ? parts_.registry.free_memory(*device_) : std::nullopt; });
  }

  static void refuse(Failure& failure, Bytes size) {
    failure.status = CUDA_ERROR_OUT_OF_MEMORY;
    failure.cause = Cause::cap;
    failure.shortage = {.size = size, .by_cap = true, .ignored_reserve = true};
  }

  void finish() {
    const NoCancel no_cancel;
    if (failure_.status == CUDA_ERROR_OUT_OF_MEMORY) {
      if (device_) parts_.growth.settle(*device_);
      return report_driver_failure(parts_.reporter, parts_.registry.startup, failure_);
    }
    if (failure_.status != CUDA_SUCCESS || failure_.is_inside_handle) return;
    allow_another_wait();
    parts_.reporter.report_recovery(failure_);
    if (growth_ && excess()) get_back_under_cap();
  }

  // The call stands, so caches have to make way for what it took.
  void get_back_under_cap() {
    Failure over = {
        .operation = Operation::overhead, .api = failure_.api, .device = failure_.device};
    refuse(over, excess());
    parts_.recovery.retry_with_remedies(over, [&] {
      if (!excess()) over.status = CUDA_SUCCESS;
    });
    parts_.meter.explain_if_over_cap(*device_, failure_.api);
  }

  const Parts& parts_;
  const Device* device_;
  const Call& call_;
  const Undo& undo_;
  Failure failure_;
  const OverheadCall kind_;
  Bytes growth_ = 0;
};

Status OverheadCalls::make(const char* api, const OverheadCall& kind, const Call& call,
                           const Undo& undo) {
  return Course(parts_, api, kind, call, undo).run(false);
}

Status OverheadCalls::create(const char* api, const OverheadCall& kind, const char* what,
                             const void* out, const Call& call, const Undo& undo) {
  Course course(parts_, api, kind, call, undo);
  const Status status = course.run(false);
  const Place place = status == CUDA_SUCCESS && out ? parts_.places.current_place() : Place();
  // What a library makes for a handle is counted with that handle.
  if (!place || outer_calls.creation) return status;
  parts_.live_handles.add(what, *static_cast<const uint64_t*>(out),
                          {.device = place.device,
                           .context_id = place.context_id,
                           .site = parts_.sites.current(),
                           .bytes = course.growth()});
  return status;
}

Status OverheadCalls::retry(const char* api, const OverheadCall& kind, const Call& call) {
  return Course(parts_, api, {kind.action}, call, {}).run(true);
}

void OverheadCalls::report_wait(const char* api) {
  best_effort([&] { Course(parts_, api, kSynchronise, {}, {}).report(); });
}

Status OverheadCalls::look_up(const char* api, uint64_t symbol, const Call& call) {
  const uint64_t key = mix_hash(symbol, parts_.places.current_place().context_id) | 1;
  const auto is_loaded = [&] {
    const Locked locked(lock_);
    return looked_up_.find(key) != nullptr;
  };
  if (is_loaded()) return try_and_retry(api, kLoadKernel, call);
  const Status status = make(api, kLoadKernel, call);
  if (status != CUDA_SUCCESS) return status;
  const Locked locked(lock_);
  if (looked_up_.size() >= kMostLookups) looked_up_ = {};
  looked_up_[key] = true;
  return status;
}

// The handle may be another device's than the current one.
Status OverheadCalls::destroy(const Call& call) {
  Status status = CUDA_SUCCESS;
  std::function<void()> watched = [&] { status = call(); };
  for (const Device* device : parts_.registry.devices_with_context())
    watched = [this, device, inner = std::move(watched)] {
      parts_.growth.watch(*device, 0, inner);
    };
  watched();
  return status;
}

// The next module may get this one's handle.
Status OverheadCalls::unload(const void* module, const Call& call) {
  parts_.live_handles.remove(kModuleKind, reinterpret_cast<uint64_t>(module));
  {
    const Locked locked(lock_);
    looked_up_ = {};
  }
  return destroy(call);
}

}  // namespace gpucap
