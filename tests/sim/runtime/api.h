// How a runtime function is declared. Statuses and handles have the driver's values, so the
// functions are written with the driver's types.
#pragma once

#include "client/driver_link.h"
#include "core/calls.h"

namespace gpusim {

enum class Needs { nothing, driver, context };

int prepare(Needs needs);
// Keeps a failure as this thread's last error, in this copy of the runtime.
int record(int status);
int current_device(int* ordinal);

template <class T, class Value>
int put(T* out, Value value) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = value;
  return 0;
}

}  // namespace gpusim

#define RUNTIME(name, needs, params, ...)                     \
  extern "C" int name params {                                \
    static gpusim::Function function{gpusim::kSoname, #name}; \
    int status = function.enter();                            \
    if (!status) status = prepare(Needs::needs);              \
    if (!status) status = (__VA_ARGS__);                      \
    return record(status);                                    \
  }                                                           \
  static_assert(true)
