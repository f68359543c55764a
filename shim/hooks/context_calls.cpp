#include "hooks/context_calls.h"

#include "base/clock.h"
#include "recover/wait_for_room.h"

namespace gpucap {
namespace {

// A retain must not come between the last release and its bookkeeping, or the new context would be
// taken for the old one. It does not wait for ever, since the other thread may need its locks.
class OnePrimaryCall : NoCopy {
 public:
  explicit OnePrimaryCall(Device* device) {
    const auto is_ours = [&] { return !device->is_in_primary_call.exchange(true); };
    if (device && wait_until(steady_now() + 5000, is_ours)) device_ = device;
  }
  ~OnePrimaryCall() {
    if (device_) device_->is_in_primary_call = false;
  }

 private:
  Device* device_ = nullptr;
};

bool has_primary_context(int ordinal) {
  unsigned flags = 0;
  int active = 1;
  driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &active);
  return active;
}

// A context's claim on the shared limits, from before it is made until it is charged.
class ContextClaim : NoCopy {
 public:
  ContextClaim(Ledger& ledger, int device)
      : ledger_(ledger), device_(device), verdict_(ledger.admit_context(device, kNotWaiting)) {
    if (verdict_ != Verdict::contended) return;
    for (Ledger::PlaceInLine place(ledger, device); verdict_ == Verdict::contended && place.wait();)
      verdict_ = ledger.admit_context(device, place.turn());
  }
  ~ContextClaim() {
    if (verdict_ == Verdict::granted) ledger_.settle_context(device_);
  }
  [[nodiscard]] bool is_refused() const { return verdict_ == Verdict::refused; }

 private:
  Ledger& ledger_;
  int device_;
  Verdict verdict_;
};

}  // namespace

Status Contexts::create(const char* api, int ordinal, CUcontext* out, bool primary,
                        const std::function<Status()>& call) const {
  DeviceRegistry& registry = places.registry;
  Device* device = out ? registry.find(ordinal) : nullptr;
  if (device && primary && device->primary) {
    const std::atomic<CUcontext>& retained = device->primary;
    best_effort([&] { places.callers.identify(); });  // Another framework may be starting.
    const OnePrimaryCall alone(device);
    if (retained) return call();
  }
  Failure failure = {.operation = Operation::context, .api = api, .action = "create a context"};
  if (device) failure.device = ordinal;
  places.accounts.follow_machines_file();
  const bool shares =
      device && std::ranges::any_of(places.configuration.limits(), &Limit::is_shared);
  // Others must see what it claims, or what it waits for.
  if (shares || (device && places.configuration.settings().wait)) places.use_device(ordinal);

  Baseline before;
  std::optional<ContextClaim> claim;
  const auto attempt = [&] {
    if (device) {
      const NoCancel no_cancel;
      if (shares && claim.emplace(books.ledger, ordinal).is_refused() &&
          !(primary && has_primary_context(ordinal))) {
        failure.status = CUDA_ERROR_OUT_OF_MEMORY;
        failure.cause = Cause::cap;
        failure.shortage = {.by_cap = true, .ignored_reserve = true};
        return;
      }
      before = books.meter.take_baseline(*device);
    }
    const OnePrimaryCall alone(primary ? device : nullptr);
    failure.note_status(call(),
                        [&] { return device ? registry.free_memory(*device) : std::nullopt; });
    if (failure.status != CUDA_SUCCESS) claim.reset();
  };
  attempt();
  recovery.retry_with_remedies(failure, std::cref(attempt));

  const NoCancel no_cancel;
  registry.startup.context_status = failure.status;
  if (outer_calls.creation && device) outer_calls.creation->device = ordinal;
  if (failure.status != CUDA_SUCCESS) {
    report_driver_failure(reporter, registry.startup, failure);
  } else if (device) {
    allow_another_wait();
    places.use_device(ordinal);
    books.add(*device, *out, before, [&] { claim.reset(); });
    if (primary) device->primary = *out;
  }
  return failure.status;
}

Status Contexts::destroy(CUcontext handle, const std::function<Status()>& call) const {
  DeviceRegistry& registry = places.registry;
  const Trimmer::Excluded no_trim(trimmer);
  if (const auto listed = registry.find_context(handle)) measure_before_end(listed->device);
  const Context context = registry.take_context(handle);
  Finally keep([&] { registry.put_back(context); });
  const Status status = call();
  if (status != CUDA_SUCCESS) return status;
  keep.dismiss();
  books.remove(context);
  return status;
}

// A primary context keeps its handle for good, so here it may stay listed during the call.
Status Contexts::end_primary(int ordinal, bool is_reset,
                             const std::function<Status()>& call) const {
  const Trimmer::Excluded no_trim(trimmer);
  measure_before_end(ordinal);
  Device* device = places.registry.find(ordinal);
  const OnePrimaryCall alone(device);
  const Status status = call();
  CUcontext handle = device && status == CUDA_SUCCESS ? device->primary.load() : nullptr;
  if (handle && (is_reset || !has_primary_context(ordinal)))
    books.remove(places.registry.take_context(handle));
  return status;
}

// What launches have taken since the last measurement is about to go, and belongs in the peak.
void Contexts::measure_before_end(int ordinal) const {
  DeviceRegistry& registry = places.registry;
  if (const Device* device = registry.has_context(ordinal) ? registry.find(ordinal) : nullptr) {
    places.accounts.refresh_quietly(*device);
    books.meter.explain_if_over_cap(*device);
  }
}

}  // namespace gpucap
