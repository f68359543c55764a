#include "frameworks/pytorch_watch.h"

#include "os/guards.h"
#include "os/python_script.h"
#include "os/redirect.h"

namespace gpucap {
namespace {

constexpr const char* kAllocator = "libc10_cuda";

// A c10::Device travels in one register: a byte for its type, and then its index.
using PackedDevice = uint64_t;

std::atomic<const ErrorListener*> error_listener{nullptr};
std::atomic<const TensorListener*> tensor_listener{nullptr};
std::atomic<void*> report_error{nullptr}, report_tensor{nullptr};
std::atomic<bool> made_tensor_since_error{false};

enum class Observer : uint8_t { missing, attached, unsupported };
std::atomic<Observer> observer{Observer::missing};

// It runs no bytecode, so the GIL stays with this thread.
void attach_observer(const PythonApi& python) {
  static constinit NativeFunction* observe = nullptr;
  if (observer != Observer::missing) return;
  observe = new NativeFunction([&python](void* arguments) {
    void *device = nullptr, *live = nullptr, *free = nullptr;
    Bytes size = 0;
    python.parse_tuple(arguments, "OKOO", &device, &size, &live, &free);
    const WithoutGil released(python);
    as_guest([&] { (*error_listener)(size, true); });
    return nullptr;
  });
  void* module = python.dict_item(python.modules(), "torch._C");
  void* function = module ? make_python_function(python, observe) : nullptr;
  void* result =
      function ? python.call_method(module, "_cuda_attach_out_of_memory_observer", "O", function)
               : nullptr;
  observer = result ? Observer::attached : Observer::unsupported;
  python.decref(result);
  python.decref(function);
  python.clear_error();
}

// The allocator's lock is held here. PyTorch lets go of it next, and then calls its observers.
bool has_observer() {
  constexpr Millis kPatience = 500;
  const PythonApi* python = running_python();
  if (python && observer == Observer::missing) {
    const auto work = [python](HelperThread::Job& job) {
      if (job.begin()) attach_observer(*python);
    };
    HelperThread helper;
    python->holds_gil() ? attach_observer(*python)
                        : void(run_with_gil(*python, helper, kPatience, work));
  }
  return observer == Observer::attached;
}

void on_tensor(void* address, int64_t size, size_t live, size_t reserved, PackedDevice device) {
  reinterpret_cast<decltype(&on_tensor)>(report_tensor.load())(address, size, live, reserved,
                                                               device);
  if (size > 0) made_tensor_since_error.store(true, std::memory_order_relaxed);
  if (!tensor_listener) return;
  as_guest([&] {
    (*tensor_listener)({.device = static_cast<uint8_t>(device >> 8),
                        .address = reinterpret_cast<uint64_t>(address),
                        .size = size,
                        .live = live,
                        .reserved = reserved});
  });
}

bool redirect_tensors() {
  return redirect_import(kAllocator, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                         reinterpret_cast<void*>(on_tensor), report_tensor);
}

void on_error(int64_t size, size_t live, size_t reserved, PackedDevice device) {
  reinterpret_cast<decltype(&on_error)>(report_error.load())(size, live, reserved, device);
  made_tensor_since_error = false;
  as_guest([&] {
    if (!report_tensor) redirect_tensors();
    if (!has_observer()) (*error_listener)(size, false);
  });
}

}  // namespace

bool watch_pytorch_errors(const ErrorListener* listener) {
  error_listener = listener;
  return redirect_import(kAllocator, "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
                         reinterpret_cast<void*>(on_error), report_error);
}

bool watch_pytorch_tensors(const TensorListener* listener) {
  tensor_listener = listener;
  return redirect_tensors();
}

bool has_pytorch_got_past_error() { return made_tensor_since_error; }

}  // namespace gpucap
