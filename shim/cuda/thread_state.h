#pragma once

#include <optional>

#include "core/diagnosis.h"
#include "cuda/nvidia.h"

namespace gpucap {

// What happened inside the outermost handle creation on this thread.
struct Creation {
  std::optional<Shortage> shortage;
  std::optional<int> device;
  Bytes context_cost = 0;  // of a context made on the way, which is no part of the handle
  // Clears the error that a failed attempt left in a shared runtime that had none before.
  Status (*clear_runtime_error)() = nullptr;
};

// Small and trivially destructible, since it is carved from every thread's stack.
struct ThreadState {
  // Hooks pass through while the thread is inside the driver or gpucap: the driver may have two
  // layers, and a signal handler that calls exit may have interrupted a holder of gpucap's locks.
  bool bypass;
  bool after_failure;
  bool failure_seen;  // by a driver hook, beneath the current runtime call
  int device;         // of `context`, as of `context_epoch`
  CUcontext context;
  uint64_t context_epoch;
  const char* runtime_api;  // the runtime call in progress
  Creation* creation;
  Millis wait_ended;  // when a wait last ran out, with no success since
};

extern constinit thread_local ThreadState this_thread;

// Sets a variable for one scope.
template <typename T>
class Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), saved_(variable) { variable = value; }
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = saved_; }

 private:
  T& variable_;
  T saved_;
};

}  // namespace gpucap
