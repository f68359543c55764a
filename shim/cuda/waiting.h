// GPUCAP_WAIT: when a neighbour is in the way, a call is tried again until the time is up.
#pragma once

#include "cuda/process.h"
#include "sys/interrupt.h"

namespace gpucap {

class Waiter {
 public:
  // `size` is 0 for a context or a handle.
  Waiter(Process& process, Device* device, Bytes size)
      : process_(process), device_(device), size_(size) {}

  // Sleeps a moment, and returns whether to try again.
  bool wait();

 private:
  bool begin();

  Process& process_;
  Device* device_;
  Bytes size_;
  Millis deadline_ = 0;
  std::optional<InterruptibleSleep> sleep_;
};

}  // namespace gpucap
