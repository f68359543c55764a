#include "watch/trimmer.h"

#include "base/text.h"
#include "measure/device_event.h"
#include "recover/idle_trims.h"

namespace gpucap {

// Each side announces itself and then looks for the other, so at least one sees the other. A helper
// thread may be part of the trim itself.
Trimmer::Excluded::Excluded(Trimmer& trimmer) : trimmer_(trimmer) {
  ++trimmer_.ending_contexts_;
  if (!HelperThread::is_helper())
    std::ignore = wait_until(steady_now() + 1000, [&] { return !trimmer_.is_trimming_; });
}

Trimmer::Outcome Trimmer::trim(Request request, const std::string& reason, Bytes* released) {
  // A release callback that asks for a trim would be waiting for itself.
  constexpr Millis kLongestTrim = 5000;
  if (HelperThread::is_helper() ||
      !wait_until(steady_now() + kLongestTrim, [&] { return !is_trimming_.exchange(true); }))
    return Outcome::busy;
  const Finally finish([&] { is_trimming_ = false; });
  if (ending_contexts_) return Outcome::busy;
  if (parts_.registry.captures.any()) return Outcome::capturing;

  std::vector<std::pair<const Device*, Bytes>> held;
  for (const Device* device : parts_.registry.devices_with_context()) {
    held.emplace_back(device, parts_.ledger.usage(device->ordinal).in_blocks());
    if (!has_finished_its_work(*device) && request == Request::if_idle) return Outcome::busy;
  }
  for (const auto& [device, before] : held) {
    // No attempt ever succeeds, so every remedy has its turn.
    Failure wish = {.operation = Operation::trim,
                    .api = "",
                    .device = device->ordinal,
                    .status = CUDA_ERROR_OUT_OF_MEMORY,
                    .cause = Cause::cap};
    recovery_.retry_with_remedies(wish, [] {});
    // PyTorch empties its cache on all devices at once, and a pool shrinks at a synchronisation.
    const Bytes after = parts_.ledger.usage(device->ordinal).in_blocks();
    if (const Bytes rest = saturating_sub(before, after + wish.released()))
      wish.releases.push_back({.what = "other idle memory", .bytes = rest});
    if (wish.releases.empty()) continue;
    if (released) *released += wish.released();
    if (request == Request::if_idle) note_idle_trim(device->ordinal, wish.released());
    report(*device, wish, reason);
  }
  return parts_.registry.captures.any() ? Outcome::capturing : Outcome::done;
}

// A job that waits for one long kernel launches nothing, and is busy all the same. The default
// stream shows that for itself and for every blocking stream.
bool Trimmer::has_finished_its_work(const Device& device) {
  const Captures::Excluded no_capture(parts_.registry.captures);
  if (!no_capture) return false;
  const PushedContext pushed(parts_.registry.context_on(device));
  const RelaxedCapture relaxed;
  const Status status = driver.cuStreamQuery(nullptr);
  // A pool gives back only what the host has seen freed.
  if (status == CUDA_SUCCESS) driver.cuStreamSynchronize(nullptr);
  return status != CUDA_ERROR_NOT_READY;
}

void Trimmer::report(const Device& device, const Failure& wish, const std::string& reason) {
  Event event = device_event(parts_.ledger, device, "trimmed");
  event.releases = wish.releases;
  event.released = wish.released();
  event.message =
      strf("gave %s back on GPU %d, ", format_size(wish.released()).c_str(), device.ordinal) +
      reason;
  parts_.log.write(LogLevel::info, std::move(event));
}

}  // namespace gpucap
