#include "cuda/waiting.h"

#include <cinttypes>

#include "base/text.h"
#include "cuda/devices.h"
#include "cuda/overhead.h"
#include "sys/guards.h"

namespace gpucap {
namespace {

constexpr Millis kPollInterval = 100;
// Calls that fail this soon after a wait ran out are the same loop backing off.
constexpr Millis kSameLoop = 10'000;
constexpr Bytes kNegligible = 16 * kMiB;

}  // namespace

bool Waiter::begin() {
  const Millis patience = process_.settings().wait;
  const Millis now = steady_now();
  if (!patience || !device_ || HelperThread::is_helper()) return false;
  if (this_thread.wait_ended && now - this_thread.wait_ended < kSameLoop) return false;
  // No wait helps if the process is in its own way.
  const Bytes own = process_.ledger.usage(device_->ordinal).used;
  const auto memory = device_memory(process_, *device_);
  if (own + size_ > device_->total || (memory && memory->used() < own + kNegligible)) return false;

  Event event = device_event(process_, *device_, "waiting");
  event.neighbours = neighbours(process_, *device_);
  if (size_) event.requested = size_;
  if (memory) event.device_free = memory->free;
  event.message =
      strf("waiting up to %" PRId64 "s for %s on GPU %d (GPUCAP_WAIT)", (patience + 999) / 1000,
           size_ ? format_size(size_).c_str() : "room", device_->ordinal);
  if (!event.neighbours.empty())
    event.message += strf(", behind pid %" PRId64, event.neighbours.front().pid);
  sleep_.emplace();
  deadline_ = now + patience;
  process_.emit(LogLevel::warn, event);
  return true;
}

bool Waiter::wait() {
  const NoCancel no_cancel;
  if (!sleep_ && !begin()) return false;
  const Millis left = deadline_ - steady_now();
  if (left > 0 && sleep_ && sleep_->sleep(std::min(left, kPollInterval))) return true;
  this_thread.wait_ended = steady_now();
  return false;
}

}  // namespace gpucap
