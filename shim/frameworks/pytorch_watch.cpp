#include "frameworks/pytorch_watch.h"

#include <utility>

#include "base/guards.h"
#include "base/redirect.h"
#include "python/python_stack.h"

namespace gpucap {
namespace {

constexpr const char* kAllocator = "libc10_cuda";

// A c10::Device travels in one register: a byte for its type, and then its index.
using PackedDevice = uint64_t;

std::atomic<const ErrorListener*> error_listener{nullptr};
std::atomic<const TensorListener*> tensor_listener{nullptr};
std::atomic<void*> report_error{nullptr}, report_tensor{nullptr};
std::atomic<bool> made_tensor_since_error{false};
// The thread that got the latest error, if it may have died of that while the others go on.
std::atomic<pthread_t> failed_thread{0};

// autograd's get_current_graph_task_id(), which is -1 outside a backward pass.
std::atomic<int (*)()> current_backward_pass{nullptr};
std::atomic<void*> cast_operand{nullptr}, make_tensor{nullptr}, make_strided_tensor{nullptr};
constinit thread_local bool is_casting = false;
constinit thread_local Outline next_outline;

// An at::Tensor, which its destructor causes to be returned through memory.
struct ReturnedTensor {
  void* implementation;
  ~ReturnedTensor() {}  // NOLINT(modernize-use-equals-default): it must not be trivial
};

// An exception leaves the flag set, for the next tensor only.
ReturnedTensor on_cast(int8_t type, const void* tensor, int8_t device_type) {
  is_casting = true;
  ReturnedTensor cast =
      reinterpret_cast<decltype(&on_cast)>(cast_operand.load())(type, tensor, device_type);
  is_casting = false;
  return cast;
}

// A c10::IntArrayRef.
struct Dimensions {
  const int64_t* sizes;
  size_t count;
};

// For the two functions that make a tensor of a shape, which differ in what follows that.
template <std::atomic<void*>& make, typename... Rest>
ReturnedTensor on_make(Dimensions shape, Rest... rest) {
  next_outline = {.rank = static_cast<uint8_t>(shape.count)};
  std::copy_n(shape.sizes, std::min(shape.count, next_outline.sizes.size()),
              next_outline.sizes.begin());
  ReturnedTensor made =
      reinterpret_cast<ReturnedTensor (*)(Dimensions, Rest...)>(make.load())(shape, rest...);
  next_outline = {};
  return made;
}

void on_tensor(void* address, int64_t size, size_t live, size_t reserved, PackedDevice device) {
  reinterpret_cast<decltype(&on_tensor)>(report_tensor.load())(address, size, live, reserved,
                                                               device);
  if (size > 0 && (!failed_thread || failed_thread == pthread_self()))
    made_tensor_since_error.store(true, std::memory_order_relaxed);
  if (!tensor_listener) return;
  const auto backward_pass = current_backward_pass.load();
  as_guest([&] {
    (*tensor_listener)({.device = static_cast<uint8_t>(device >> 8),
                        .address = reinterpret_cast<uint64_t>(address),
                        .size = size,
                        .live = live,
                        .reserved = reserved,
                        .is_in_backward = backward_pass && backward_pass() >= 0,
                        .is_cast = std::exchange(is_casting, false),
                        .outline = std::exchange(next_outline, {})});
  });
}

bool redirect_tensors() {
  return redirect_import(kAllocator, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                         reinterpret_cast<void*>(on_tensor), report_tensor);
}

void on_error(int64_t size, size_t live, size_t reserved, PackedDevice device) {
  reinterpret_cast<decltype(&on_error)>(report_error.load())(size, live, reserved, device);
  as_guest([&] {
    if (!report_tensor) redirect_tensors();
    failed_thread = python_stack_hash() && !is_python_main_thread() ? pthread_self() : 0;
    // PyTorch has just released all of its cache that it could.
    (*error_listener)(size, {.live = live, .pinned = reserved - live});
  });
  made_tensor_since_error = false;
}

}  // namespace

bool watch_pytorch_errors(const ErrorListener* listener) {
  // With no cache, a refusal is raised as any other CUDA error is.
  const std::string uncached =
      value_in(read_environment(), "PYTORCH_NO_CUDA_MEMORY_CACHING").value_or("0");
  if (uncached != "0") return false;
  error_listener = listener;
  return redirect_import(kAllocator, "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
                         reinterpret_cast<void*>(on_error), report_error);
}

bool watch_pytorch_tensors(const TensorListener* listener) {
  current_backward_pass = reinterpret_cast<int (*)()>(
      find_in("libtorch_cpu", "_ZN5torch8autograd25get_current_graph_task_idEv"));
  redirect_import("libtorch_cpu",
                  "_ZN2at8autocast11cached_castEN3c1010ScalarTypeERKNS_6TensorENS1_10DeviceTypeE",
                  reinterpret_cast<void*>(on_cast), cast_operand);
  redirect_import("libtorch_cuda.",
                  "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKey"
                  "SetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE",
                  reinterpret_cast<void*>(on_make<make_tensor, void*, uint64_t, int8_t, uint16_t>),
                  make_tensor);
  redirect_import(
      "libtorch_cuda.",
      "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14"
      "DispatchKeySetENS1_10ScalarTypeE",
      reinterpret_cast<void*>(on_make<make_strided_tensor, Dimensions, void*, uint64_t, int8_t>),
      make_strided_tensor);
  tensor_listener = listener;
  return redirect_tensors();
}

bool has_pytorch_got_past_error() { return made_tensor_since_error; }

}  // namespace gpucap
