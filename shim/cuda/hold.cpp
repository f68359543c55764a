#include "cuda/hold.h"

#include "cuda/devices.h"

namespace gpucap {
namespace {

// In pieces, so that the hold can shrink without letting go of the rest.
constexpr Bytes kChunk = 64 * kMiB;

bool free_chunk(Process& process, Device& device) {
  Device::Chunk chunk = {};
  {
    const Locked locked(process.lock);
    if (device.held.empty()) return false;
    chunk = device.held.back();
    device.held.pop_back();
  }
  const PushedContext pushed(chunk.context);
  const auto block = process.ledger.detach(Space::address, chunk.address);
  if (block)
    process.ledger.finish_free(chunk.address, block,
                               driver.cuMemFree_v2(chunk.address) == CUDA_SUCCESS);
  return true;
}

bool take_chunk(Process& process, Device& device, CUcontext context, Bytes size) {
  Request request{device.ordinal, Kind::held, size, reinterpret_cast<uint64_t>(context)};
  request.for_handle = true;
  request.readings = kMostReadings;
  const Grant grant = process.ledger.admit(request);
  if (grant.verdict != Verdict::granted) return false;
  CUdeviceptr address = 0;
  if (driver.cuMemAlloc_v2(&address, size) != CUDA_SUCCESS) {
    process.ledger.cancel(request, grant);
    return false;
  }
  process.ledger.commit(request, grant, address);
  const Locked locked(process.lock);
  device.held.push_back({address, size, context});
  return true;
}

}  // namespace

// A free may synchronise the device, which no capture survives.
void adjust_hold(Process& process, Device& device) {
  if (!process.settings().hold || process.captures) return;
  const RelaxedCapture relaxed;
  const auto wanted = [&] {
    const Usage usage = process.ledger.usage(device.ordinal);
    return static_cast<int64_t>(usage.unused_reserve / kPage * kPage - usage.held);
  };
  while (wanted() < 0 && free_chunk(process, device)) {
  }
  CUcontext context = context_on(process, device);
  const PushedContext pushed(context);
  for (int64_t missing = 0; pushed && (missing = wanted()) > 0;) {
    if (!take_chunk(process, device, context, std::min<Bytes>(missing, kChunk))) break;
  }
}

void release_hold(Process& process, Device& device) {
  if (process.captures) return;
  const RelaxedCapture relaxed;
  while (free_chunk(process, device)) {
  }
}

}  // namespace gpucap
