#include "cuda/frameworks.h"

#include <algorithm>

#include "sys/modules.h"
#include "sys/python_api.h"

namespace gpucap {
namespace {

void note(Frameworks& found, const Module& module) {
  const std::string_view path = module.loaded_name();
  const auto has = [&](std::string_view part) { return path.find(part) != std::string_view::npos; };
  found.pytorch |= has("libc10_cuda");
  found.cupy |= has("/cupy/") || has("/cupy_backends/");
  found.tensorflow |= has("libtensorflow") || has("_pywrap_tensorflow");
  found.jax |= has("xla_cuda_plugin") || has("/jaxlib/");
}

}  // namespace

Frameworks loaded_frameworks(Process& process) {
  const uint64_t changes = module_changes();
  {
    const Locked locked(process.lock);
    if (process.frameworks_as_of == changes) return process.frameworks;
  }
  Frameworks found;
  for_each_module([&](const Module& module) {
    note(found, module);
    return false;
  });
  // Its cache is released through Python, so libtorch alone counts as any other program.
  detect_python();
  found.pytorch &= running_python() != nullptr;
  const Locked locked(process.lock);
  process.frameworks_as_of = changes;
  return process.frameworks = found;
}

Frameworks requesters(std::span<const uintptr_t> stack) {
  Frameworks found;
  for_each_module([&](const Module& module) {
    const auto inside = [&](uintptr_t address) {
      return module.contains(reinterpret_cast<void*>(address));
    };
    if (std::any_of(stack.begin(), stack.end(), inside)) note(found, module);
    return false;
  });
  return found;
}

}  // namespace gpucap
