#pragma once

#include <ctime>

#include "base/quantity.h"

namespace gpucap {

inline Millis read_clock(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return time.tv_sec * Millis{1000} + time.tv_nsec / 1'000'000;
}

// The coarse clock never needs a system call, whatever the machine's clock source.
inline Millis steady_now() { return read_clock(CLOCK_MONOTONIC_COARSE); }
inline Millis wall_now() { return read_clock(CLOCK_REALTIME); }

}  // namespace gpucap
