// JAX's pool is a share of the total memory, 75% by default.
#include "base/reserve.h"
#include "base/text.h"
#include "frameworks/framework.h"
#include "scripts/jax_tensors.h"

namespace gpucap {
namespace {

PoolMode pool_mode(const Environment& environment) {
  const auto setting = [&](const char* name) {
    return to_upper(value_in(environment, name).value_or(""));
  };
  const std::string allocator = setting("XLA_PYTHON_CLIENT_ALLOCATOR");
  if (!allocator.empty() && allocator != "DEFAULT" && allocator != "BFC") return PoolMode::none;
  const std::string preallocate = setting("XLA_PYTHON_CLIENT_PREALLOCATE");
  return preallocate == "FALSE" || preallocate == "0" ? PoolMode::growing : PoolMode::up_front;
}

Bytes wanted_pool(const PoolFacts& seen, Bytes total, Bytes /*free*/) {
  return static_cast<Bytes>(static_cast<double>(seen.start.asked) /
                            static_cast<double>(seen.start.total) * static_cast<double>(total));
}

// Its share limits a pool that grows, too.
std::string how_to_enlarge(const PoolFacts& pool) {
  const bool has_most = pool.up_front && pool.size + kLaterKernels + pool.floor >= pool.start.free;
  return has_most ? "" : "XLA_PYTHON_CLIENT_MEM_FRACTION=0.95 for a larger pool";
}

}  // namespace

extern constexpr Framework kJax{
    .name = "JAX",
    .style = MemoryStyle::pool,
    .modules = {"xla_cuda_plugin", "xla_extension", "pjrt_c_api_gpu_plugin", "libjax_common"},
    .tensors_script = scripts::jax_tensors,
    .pool_mode = pool_mode,
    .out_of_memory_text = "RESOURCE_EXHAUSTED",
    .wanted_pool = wanted_pool,
    .how_to_enlarge = how_to_enlarge,
};

}  // namespace gpucap
