// JAX's pool is a share of the total memory, 75% by default. From 0.11 a pool that is taken up
// front must be one region: JAX asks for a second if the first is short, and aborts at a later
// free.
#include <cinttypes>
#include <cmath>

#include "base/text.h"
#include "frameworks/jax_watch.h"
#include "frameworks/tensor_readers.h"
#include "settings/reserve.h"

namespace gpucap {
namespace {

constexpr const char* kReadJaxUse = R"(
[gpu] = (each for each in sys.modules["jax"].local_devices(backend="gpu")
         if each.local_hardware_id == device)
live, peak = map(gpu.memory_stats().get, ("bytes_in_use", "peak_bytes_in_use"))
)";

PoolMode mode_asked_for(const Environment& environment) {
  const auto setting = [&](const char* name) { return value_in(environment, name).value_or(""); };
  const std::string allocator = to_upper(setting("XLA_PYTHON_CLIENT_ALLOCATOR"));
  if (!allocator.empty() && allocator != "DEFAULT" && allocator != "BFC") return PoolMode::none;
  const std::string preallocate = setting("XLA_PYTHON_CLIENT_PREALLOCATE");
  const bool grows = preallocate == "false" || preallocate == "False" || preallocate == "0";
  return grows ? PoolMode::growing : PoolMode::up_front;
}

// JAX reads its variables just before it makes its context, and a program may set them too late.
PoolMode jax_pool_mode(const Environment& environment) {
  static const PoolMode at_start = mode_asked_for(environment);
  return at_start;
}

bool watch_pool(const PoolListener* listener) {
  [[maybe_unused]] static const PoolMode at_start = jax_pool_mode(read_environment());
  return watch_jax_pool(listener);
}

constexpr double kDefaultShare = 0.75;

// The share limits a pool that grows too, whose first request says nothing of it.
double share_of(const PoolStart& start) {
  if (start.asked) return static_cast<double>(start.asked) / static_cast<double>(start.total);
  const Environment environment = read_environment();
  for (const char* name : {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}) {
    if (const auto share = parse_fraction(value_in(environment, name).value_or("")).value)
      return *share;
  }
  return kDefaultShare;
}

bool has_chosen_share(const PoolStart& start) {
  constexpr double kRounding = 0.005;
  return std::abs(share_of(start) - kDefaultShare) >= kRounding;
}

// What the floor takes is lost to the pool for good. So it applies only under a cap, and there it
// spares a size that the program has chosen and that fits.
Bytes jax_pool_floor(const PoolStart& start, const Cap& cap, Bytes room) {
  const bool is_spared = !cap.is_set() || (has_chosen_share(start) && start.fits);
  return is_spared ? 0 : default_floor(cap.bytes, room);
}

Bytes wanted_jax_pool(const PoolStart& seen, Bytes cap, Bytes /*free*/) {
  return static_cast<Bytes>(share_of(seen) * static_cast<double>(cap));
}

std::string explain_share(const PoolFacts& pool, Bytes /*request*/) {
  return strf(
      "JAX's pool may take %.0f%% of %s, %s", 100 * share_of(pool.start),
      format_size(pool.start.total).c_str(),
      has_chosen_share(pool.start) ? "as XLA_PYTHON_CLIENT_MEM_FRACTION says" : "by default");
}

// A pool that is taken up front must leave room for handles.
LargerPool larger_jax_pool(const PoolFacts& pool, bool /*has_cap*/) {
  const PoolStart& start = pool.start;
  const Bytes room =
      saturating_sub(start.free, pool.up_front ? std::max(pool.floor, kDefaultFloor) : 0);
  const Bytes percent =
      pool.up_front ? std::min<Bytes>(95, room * 100 / std::max<Bytes>(start.total, 1)) : 95;
  // JAX refuses to start if both spellings are set.
  const bool is_short = value_in(read_environment(), "XLA_CLIENT_MEM_FRACTION").has_value();
  return {"",
          std::min(start.total / 100 * percent, pool.up_front ? room : room + pool.size),
          {{strf("XLA_%sCLIENT_MEM_FRACTION", is_short ? "" : "PYTHON_"),
            strf("0.%02" PRIu64, percent)}}};
}

}  // namespace

extern constexpr Framework kJax{
    .name = "JAX",
    .style = MemoryStyle::pool,
    .modules = {"xla_cuda_plugin", "xla_extension", "pjrt_c_api_gpu_plugin", "libjax_common"},
    .pool = {.mode = jax_pool_mode,
             .watch = watch_pool,
             .has_chosen_size = has_chosen_share,
             .floor = jax_pool_floor,
             .needs_one_region = true,
             .wanted = wanted_jax_pool,
             .explain_size = explain_share,
             .larger = larger_jax_pool,
             .error_text = "RESOURCE_EXHAUSTED",
             .use_script = kReadJaxUse},
    .read_tensors = read_jax_tensors,
};

}  // namespace gpucap
