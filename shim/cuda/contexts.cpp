#include "cuda/contexts.h"

#include <algorithm>

#include "cuda/devices.h"
#include "cuda/hold.h"
#include "cuda/overhead.h"
#include "cuda/report.h"
#include "cuda/waiting.h"
#include "sys/guards.h"

namespace gpucap {
namespace {

// Of threads that race to a new context, one measures it and the others wait for the figure.
void adopt(Process& process, Device& device, CUcontext context, const Baseline& before) {
  start_using(process, device);
  for (const Millis deadline = steady_now() + 5000;; pause_for(200)) {
    const Locked locked(process.lock);
    const auto [entry, is_new] = process.contexts.try_emplace(context, Context{device.ordinal});
    if (is_new) break;
    if (entry->second.measured || steady_now() > deadline) return;
  }
  const Bytes cost = measure_context(process, device, context, before);
  if (this_thread.creation) this_thread.creation->context_cost += cost;
  {
    const Locked locked(process.lock);
    process.contexts[context] = {device.ordinal, cost, true};
  }
  adjust_hold(process, device);
}

// A primary context can be current before it exists: after a reset, or CUDA 11's cudaSetDevice.
bool is_inactive() {
  const RelaxedCapture relaxed;
  size_t free = 0, total = 0;
  const Status status = driver.cuMemGetInfo_v2(&free, &total);
  return status == CUDA_ERROR_CONTEXT_IS_DESTROYED || status == CUDA_ERROR_INVALID_CONTEXT;
}

bool has_context(Process& process, int device) {
  const Locked locked(process.lock);
  return std::any_of(process.contexts.begin(), process.contexts.end(),
                     [&](const auto& entry) { return entry.second.device == device; });
}

}  // namespace

Place look_up_context(Process& process, CUcontext context) {
  if (!context) return {};
  const uint64_t epoch = process.context_epoch;
  CUdevice ordinal = -1;
  bool measured = false;
  {
    const Locked locked(process.lock);
    if (const auto known = process.contexts.find(context); known != process.contexts.end()) {
      ordinal = known->second.device;
      measured = known->second.measured;
    }
  }
  if (!measured) {
    // A green context, or one made by a route that has no hook.
    const NoCancel no_cancel;
    const bool listed = ordinal >= 0;
    if (!listed) {
      const PushedContext pushed(context);
      if (!pushed || driver.cuCtxGetDevice(&ordinal) != CUDA_SUCCESS || is_inactive()) return {};
    }
    Device* device = find_device(process, ordinal);
    if (!device) return {};
    if (listed || !has_context(process, ordinal)) adopt(process, *device, context, {});
  }
  this_thread.context = context;
  this_thread.device = ordinal;
  this_thread.context_epoch = epoch;
  return {context, ordinal};
}

Status create_context(Process& process, const char* api, int ordinal, CUcontext* out, bool primary,
                      const std::function<Status()>& create) {
  Device* device = out ? find_device(process, ordinal) : nullptr;
  if (device && primary && device->primary) return create();
  Waiter waiter(process, device, 0);
  Baseline before;
  Status status = CUDA_SUCCESS;
  do {
    if (device) {
      const NoCancel no_cancel;
      before = take_baseline(process, *device);
    }
    status = create();
  } while (status == CUDA_ERROR_OUT_OF_MEMORY && waiter.wait());

  const NoCancel no_cancel;
  process.context_status = status;
  if (this_thread.creation && device) this_thread.creation->device = ordinal;
  if (status != CUDA_SUCCESS) {
    Incident incident{"init_failed", api, status, device};
    incident.action = "create a context";
    if (status == CUDA_ERROR_OUT_OF_MEMORY) incident.shortage = Shortage{0, false};
    report_driver_failure(process, incident);
  } else if (device) {
    this_thread.wait_ended = 0;
    process.context_epoch = new_context_epoch();
    adopt(process, *device, *out, before);
    if (primary) device->primary = *out;
  }
  return status;
}

void forget_context(Process& process, CUcontext context) {
  const NoCancel no_cancel;
  process.context_epoch = new_context_epoch();
  Device* device = nullptr;
  Bytes cost = 0;
  {
    const Locked locked(process.lock);
    if (const auto entry = process.contexts.extract(context)) {
      device = process.devices[entry.mapped().device];
      cost = entry.mapped().cost;
      std::erase_if(device->held,
                    [&](const Device::Chunk& chunk) { return chunk.context == context; });
    }
  }
  process.ledger.drop_context(reinterpret_cast<uint64_t>(context));
  if (!device) return;
  CUcontext expected = context;
  device->primary.compare_exchange_strong(expected, nullptr);
  unmeasure_context(process, *device, cost, !has_context(process, device->ordinal));
}

}  // namespace gpucap
