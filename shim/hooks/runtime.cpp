// The CUDA runtime. It refuses nothing here: a refusal comes from the driver hook beneath, so that
// the runtime's last error is right and nothing counts twice.
#include <driver_types.h>

#include "cuda/contexts.h"
#include "cuda/devices.h"
#include "cuda/report.h"
#include "hooks/handlers.h"
#include "sys/modules.h"

namespace gpucap {
namespace {

// A failed attempt at a handle must not leave an error behind once a retry has succeeded.
void watch_last_error(Creation& creation, const void* runtime) {
  using Function = Status (*)();
  const auto peek = reinterpret_cast<Function>(find_beside(runtime, "cudaPeekAtLastError"));
  // This may be what starts the runtime, whose lookups must be hooked.
  const Scoped hooked(this_thread.bypass, false);
  if (peek && peek() == cudaSuccess) {
    creation.clear_runtime_error =
        reinterpret_cast<Function>(find_beside(runtime, "cudaGetLastError"));
  }
}

}  // namespace

Status runtime_malloc(Real<void**, size_t> real, void** out, size_t size) {
  ThreadState& thread = this_thread;
  if (thread.creation && !thread.creation->clear_runtime_error)
    watch_last_error(*thread.creation, real.address());
  const Scoped named(thread.runtime_api, real.name());
  thread.failure_seen = false;
  const Status status = real(out, size);
  if (status == cudaSuccess || thread.failure_seen) return status;

  // The runtime failed by itself, or remembered an earlier failure. The codes that matter here have
  // the same values in the runtime and the driver.
  Process& process = real.process();
  Incident incident{"alloc_failed", real.name(), status,
                    find_device(process, current_place(process).device)};
  incident.requested = size;
  if (status == cudaErrorInsufficientDriver)
    incident.status_means_mismatch = "the driver is older than the runtime";
  report_driver_failure(process, incident);
  return status;
}

// The total may not come from cuDeviceTotalMem. Its offset is the same from CUDA 10 on.
Status runtime_properties(Real<void*, int> real, void* properties, int device) {
  const Status status = real(properties, device);
  if (status == cudaSuccess && properties) {
    auto* total = reinterpret_cast<size_t*>(static_cast<char*>(properties) +
                                            offsetof(cudaDeviceProp, totalGlobalMem));
    *total = std::min<Bytes>(*total, visible_total(real.process(), device));
  }
  return status;
}

}  // namespace gpucap
