#include "cuda/driver.h"

#include "base/text.h"
#include "sys/modules.h"

namespace gpucap {

constinit thread_local ThreadState this_thread = {};
constinit Driver driver;

void Driver::bind_now() {
  // By name, since TensorFlow exports stubs of the same functions. The outer of two layers is
  // first.
  const void* anchor = find_in("libcuda.so", "cuInit");
  if (anchor) bind_beside(anchor);
}

void Driver::bind_beside(const void* anchor) {
#define GPUCAP_BIND(name) name.bind(anchor ? find_beside(anchor, #name) : nullptr);
  GPUCAP_DRIVER_CALLS(GPUCAP_BIND)
#undef GPUCAP_BIND
  anchor_.store(anchor, std::memory_order_release);
}

bool Driver::forget_if_unloaded() {
  const void* anchor = anchor_;
  if (!anchor || find_beside(anchor, "cuInit") == anchor) return false;
  bind_beside(nullptr);
  return true;
}

std::string Driver::error_name(Status status) const {
  const char* name = nullptr;
  if (status >= 0 && status <= CUDA_ERROR_UNKNOWN)
    cuGetErrorName(static_cast<CUresult>(status), &name);
  return name ? strf("%s (%d)", name, status) : strf("error %d", status);
}

}  // namespace gpucap
