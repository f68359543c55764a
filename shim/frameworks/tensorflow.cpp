// TensorFlow's pool is the free memory less a margin, unless the program gives it a size.
#include <algorithm>

#include "base/proc_files.h"
#include "base/text.h"
#include "frameworks/tensor_readers.h"
#include "frameworks/tensorflow_watch.h"
#include "settings/reserve.h"

namespace gpucap {
namespace {

// TensorFlow numbers only the devices that the program has left visible.
constexpr const char* kReadUse = R"(
config = sys.modules["tensorflow"].config
visible = [each.name.rpartition(":")[2] for each in config.get_visible_devices("GPU")]
device = visible.index(str(device))
live, peak = map(config.experimental.get_memory_info(f"GPU:{device}").get, ("current", "peak"))
)";

// Growth that the program asks for in code shows in its small first request instead.
PoolMode pool_mode(const Environment& environment) {
  const std::string allocator = value_in(environment, "TF_GPU_ALLOCATOR").value_or("");
  if (allocator.starts_with("cuda_malloc") || allocator == "memory_guard") return PoolMode::none;
  return value_in(environment, "TF_FORCE_GPU_ALLOW_GROWTH") == "true" ? PoolMode::growing
                                                                      : PoolMode::up_front;
}

constexpr Bytes kSmallCard = 2 * kGiB, kSmallCardMargin = 225 * kMiB, kLargestMargin = 1800 * kMiB;
// Enough where the libraries' code is loaded as it is used: the floor, and that code.
constexpr Bytes kLazyMargin = kDefaultFloor + kLaterKernels;
// Some of that code comes before the last handle. The costliest that have been reported take 707
// MiB together.
constexpr Bytes kLazyFloor = 720 * kMiB, kSmallestPool = 128 * kMiB;

// What TensorFlow leaves of the free memory, since 2.4.
Bytes own_margin(Bytes free, int compute_capability) {
  if (free < kSmallCard) return kSmallCardMargin;
  if (compute_capability >= 9) return kLargestMargin;
  return (compute_capability == 8 ? 1536 : compute_capability == 7 ? 1050 : 500) * kMiB;
}

// Unlike TensorFlow's own rule, this never gives less for more.
Bytes limit_under_cap(Bytes free) {
  return std::max(saturating_sub(std::min(free, kSmallCard), kSmallCardMargin),
                  saturating_sub(free, kLazyMargin));
}

bool may_set_margin(const PoolSizing& sizing) {
  return sizing.loads_lazily && !sizing.is_users_margin;
}

// A limit is for good, so one that leaves out the neighbours' memory would make a wait useless.
// This one has room for a second region as large as the device. TensorFlow backs off by tenths,
// which bring its first region to the size that it would have had.
Bytes limit_with_wait(Bytes usual, Bytes free_after_wait) {
  Bytes limit = std::max(usual, kSmallestPool / 8);
  while (limit < usual + free_after_wait) limit += limit / 9;
  return limit;
}

void answer_sizing(const SizingQuery& query, PoolSizing& sizing) {
  const std::string setting =
      value_in(read_environment(), "TF_DEVICE_MIN_SYS_MEMORY_IN_MB").value_or("");
  sizing.is_users_margin = !setting.empty();
  const auto margin_for = [&](Bytes free) {
    return sizing.is_users_margin ? number_in(setting) * kMiB
                                  : own_margin(free, query.compute_capability);
  };
  if (query.has_cap && may_set_margin(sizing))
    sizing.shown = limit_under_cap(sizing.free) + margin_for(sizing.free);
  if (query.free_after_wait) {
    const Bytes usual = saturating_sub(sizing.shown, margin_for(sizing.shown));
    sizing.limit_before_wait = usual;
    const Bytes limit = limit_with_wait(usual, *query.free_after_wait);
    sizing.shown = limit + margin_for(limit + kSmallCardMargin);
  }
  sizing.margin = margin_for(sizing.shown);
}

bool is_near(Bytes a, Bytes b, Bytes tolerance) {
  return std::max(a, b) - std::min(a, b) <= tolerance;
}

// With a memory_limit, TensorFlow does not ask what is free. With a fraction, it asks and ignores
// the answer, and so what it leaves is no margin of its own or of the user's.
bool has_chosen_size(const PoolStart& start) {
  constexpr Bytes kRounding = 512;
  if (!start.sizing) {
    return start.is_known_release ||
           (start.asked &&
            start.asked + std::max(kLargestMargin, start.free / 16) + 16 * kMiB < start.free);
  }
  if (!start.asked) return false;
  const Bytes shown = start.sizing->shown, left = saturating_sub(shown, start.asked);
  // Releases before 2.4 leave five or six percent.
  for (const Bytes margin : {start.sizing->margin, shown / 20, shown * 6 / 100}) {
    if (is_near(left, margin, 2 * kMiB)) return false;
  }
  const Bytes thousandths =
      (start.asked * 1000 + start.total / 2) / std::max<Bytes>(start.total, 1);
  return left % kMiB > kRounding ||
         is_near(start.asked, start.total * thousandths / 1000, kRounding);
}

// The margin depends on the release and the card, so it is taken as it was seen.
Bytes margin_of(const PoolStart& start) {
  if (!start.asked) return start.sizing ? start.sizing->margin : 0;
  return saturating_sub(start.sizing ? start.sizing->shown : start.free, start.asked);
}

Bytes limit_with_own_margin(const PoolStart& seen, Bytes free) {
  const Bytes margin = margin_of(seen);
  const bool is_small = free < kSmallCard && !(seen.sizing && seen.sizing->is_users_margin);
  return saturating_sub(free, is_small ? std::min(kSmallCardMargin, margin) : margin);
}

Bytes wanted_pool(const PoolStart& seen, Bytes cap, Bytes free) {
  if (has_chosen_size(seen)) {
    const Bytes size = seen.asked ? seen.asked : kHuge;
    const double share = static_cast<double>(cap) / static_cast<double>(seen.total);
    return seen.sizing ? static_cast<Bytes>(static_cast<double>(size) * share) : size;
  }
  return seen.sizing && may_set_margin(*seen.sizing) ? limit_under_cap(free)
                                                     : limit_with_own_margin(seen, free);
}

Bytes pool_floor(const PoolStart& start, const Cap& cap, Bytes room) {
  const Bytes floor = default_floor(cap.bytes, room, kSmallCardMargin);
  if (start.is_known_release && has_chosen_size(start)) return start.fits ? 0 : floor;
  if (!start.sizing || !start.sizing->loads_lazily) return floor;
  // However little there is, handles come first, since tensors can still ask for the rest.
  return std::clamp(saturating_sub(room, kSmallestPool), floor, kLazyFloor);
}

std::string explain_size(const PoolFacts& pool, Bytes request) {
  const PoolStart& start = pool.start;
  const bool has_stopped_early = !pool.up_front && start.sizing && !pool.refusal &&
                                 pool.size + request <= start.sizing->limit();
  if (has_stopped_early || has_chosen_size(start)) {
    return std::string("the program set the pool's limit, with ") +
           (start.sizing ? "per_process_gpu_memory_fraction" : "a memory_limit");
  }
  if (!start.sizing) return {};
  const PoolSizing& sizing = *start.sizing;
  const Bytes limit = start.asked ? start.asked : sizing.limit();
  const Bytes margin = saturating_sub(sizing.free, limit);
  if (sizing.limit_before_wait || !margin)
    return format_size(sizing.free) + " was free when the pool began";
  return "the pool's limit is the " + format_size(sizing.free) + " that was free, less " +
         format_size(margin) +
         (sizing.is_users_margin ? " (TF_DEVICE_MIN_SYS_MEMORY_IN_MB)"
          : sizing.loads_lazily  ? " for the libraries"
                                 : " for the libraries, which load all their code at once here");
}

// Libraries that load all their code at once need TensorFlow's margin.
LargerPool larger_pool(const PoolFacts& pool, bool has_cap) {
  const PoolStart& start = pool.start;
  const Bytes free = start.sizing ? start.sizing->free : start.free;
  if (has_chosen_size(start)) {
    return {start.sizing ? "a higher per_process_gpu_memory_fraction" : "a higher memory_limit",
            saturating_sub(free, std::max(kDefaultFloor, pool.floor))};
  }
  if (start.sizing && !start.sizing->loads_lazily) {
    const bool was_asked_for = value_in(read_environment(), "CUDA_MODULE_LOADING") == "EAGER";
    if (!was_asked_for || !has_cap || start.sizing->is_users_margin) return {};
    return {"", limit_under_cap(free), {{"CUDA_MODULE_LOADING", "LAZY"}}};
  }
  return {"",
          saturating_sub(free, std::max(kLazyMargin, pool.floor)),
          {{"TF_DEVICE_MIN_SYS_MEMORY_IN_MB", std::to_string(kLazyMargin / kMiB)}}};
}

}  // namespace

extern constexpr Framework kTensorflow{
    .name = "TensorFlow",
    .style = MemoryStyle::pool,
    .modules = {"libtensorflow", "_pywrap_tensorflow", "lib_pywrap_tensorflow"},
    .pool = {.mode = pool_mode,
             .watch = watch_tensorflow_pool,
             .sizing_function = "tensorflow::BaseGPUDeviceFactory::CreateDevices",
             .answer_sizing = answer_sizing,
             .has_chosen_size = has_chosen_size,
             .floor = pool_floor,
             .wanted = wanted_pool,
             .explain_size = explain_size,
             .larger = larger_pool,
             .error_text = "ResourceExhaustedError",
             .use_script = kReadUse,
             .follow_extent = follow_tensorflow_extent,
             .extent = tensorflow_extent},
    .read_tensors = read_tensorflow_tensors,
};

}  // namespace gpucap
