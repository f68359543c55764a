#include "cuda/python_caches.h"

#include "base/text.h"
#include "sys/python_api.h"

namespace gpucap {
namespace {

constexpr Millis kGilPatience = 2000, kReleasePatience = 30'000;
constexpr int kFileInput = 257;

// Only modules that are already imported are used, and PyTorch is never made to initialise CUDA.
constexpr const char* kPytorch = R"(
torch = sys.modules.get("torch")
if torch is not None and torch.cuda.is_initialized():
    torch.cuda.empty_cache()
    pinned = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
)";
constexpr const char* kCupy = R"(
cupy = sys.modules.get("cupy")
if cupy is not None:
    cupy.get_default_memory_pool().free_all_blocks()
)";

Bytes run_script(const PythonApi& python, const std::string& script) {
  long long pinned = 0;
  if (void* names = python.new_dict()) {
    python.decref(python.run_string(script.c_str(), kFileInput, names, names, nullptr));
    python.clear_error();
    if (void* value = python.dict_item(names, "pinned")) pinned = python.as_long_long(value);
    python.decref(names);
  }
  python.clear_error();
  return std::max(pinned, 0LL);
}

}  // namespace

CacheOutcome release_python_cache(Process& process, PythonCache cache, CUcontext context,
                                  int device) {
  detect_python();
  const PythonApi* python = running_python();
  if (!python) return {};
  if (python->this_thread_state() && python->holds_gil())
    return {"the calling thread holds the GIL"};

  const std::string script =
      strf("import sys\ndevice = %d", device) + (cache == PythonCache::pytorch ? kPytorch : kCupy);
  const auto pinned = std::make_shared<std::atomic<Bytes>>(0);
  // PyTorch creates handles under a mutex that another thread may want while it holds the GIL.
  const auto outcome = process.python_helper.run(
      [=, &process](HelperThread::Job& job) {
        if (!python->running()) return;
        const int gil = python->ensure_gil();
        if (!process.captures && job.begin()) {
          // Otherwise PyTorch opens a context on device 0, and CuPy frees the wrong pool.
          const PushedContext pushed(context);
          const RelaxedCapture relaxed;
          if (pushed) *pinned = run_script(*python, script);
        }
        python->release_gil(gil);
      },
      kGilPatience, kReleasePatience);
  if (outcome == HelperThread::Outcome::not_started) return {"another thread kept the GIL"};
  if (outcome == HelperThread::Outcome::still_running)
    return {"the release did not finish in time"};
  return {nullptr, *pinned};
}

}  // namespace gpucap
