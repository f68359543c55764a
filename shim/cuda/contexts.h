// The lives of contexts, and which device each belongs to.
#pragma once

#include <functional>

#include "cuda/process.h"

namespace gpucap {

struct Place {
  CUcontext context = nullptr;
  int device = -1;
  explicit operator bool() const { return device >= 0; }
};

Place look_up_context(Process& process, CUcontext context);

// A context's device, which is in use from then on.
inline Place place_of(Process& process, CUcontext context) {
  const ThreadState& thread = this_thread;
  if (context == thread.context &&
      thread.context_epoch == process.context_epoch.load(std::memory_order_relaxed)) {
    return {context, thread.device};
  }
  return look_up_context(process, context);
}

inline Place current_place(Process& process) {
  CUcontext context = nullptr;
  driver.cuCtxGetCurrent(&context);
  return place_of(process, context);
}

inline Place place_of(Process& process, CUstream stream) {
  CUcontext context = nullptr;
  // Before CUDA 13 this cannot answer for a green context's stream, and 12.4 has no other way.
  if (driver.cuStreamGetCtx(stream, &context) == CUDA_ERROR_NOT_SUPPORTED) [[unlikely]] {
    CUgreenCtx green = nullptr;
    if (driver.cuStreamGetCtx_v2(stream, &context, &green) != CUDA_SUCCESS)
      return current_place(process);
  }
  return place_of(process, context);
}

// Runs `create`, which leaves a context in `*out`; waits and reports if it fails, and measures it.
Status create_context(Process& process, const char* api, int ordinal, CUcontext* out, bool primary,
                      const std::function<Status()>& create);

// Takes a context that has been destroyed off the books, with all that it held.
void forget_context(Process& process, CUcontext context);

}  // namespace gpucap
