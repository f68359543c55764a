// Allocate-and-free pairs. Each case runs as NAME/0 on the driver's own pointers and as NAME/1 on
// those that dlsym gives under the preload.
#include <benchmark/benchmark.h>
#include <cuda.h>
#include <dlfcn.h>
#include <malloc.h>

#include <mutex>
#include <thread>
#include <unordered_map>

extern "C" void* null_driver_address(const char* name);

namespace {

constexpr size_t kSmall = 256, kLarge = 2 << 20, kScatter = 7919;

template <typename Function = void>
Function* find(const char* name, bool hooked) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(hooked ? dlsym(driver, name) : null_driver_address(name));
}

// Frees one of the live blocks and allocates it again: the newest, or with a large enough `stride`,
// one that has left the processor's caches.
template <typename Allocate, typename Free>
void churn(benchmark::State& state, size_t live, size_t stride, const Allocate& allocate,
           const Free& free) {
  std::vector<CUdeviceptr> blocks(live);
  int failures = 0;
  for (CUdeviceptr& block : blocks) failures |= allocate(&block);
  size_t index = live - 1;
  for ([[maybe_unused]] const auto iteration : state) {
    index += stride;
    if (index >= live) index -= live;
    failures |= free(blocks[index]);
    failures |= allocate(&blocks[index]);
  }
  for (const CUdeviceptr block : blocks) failures |= free(block);
  if (failures) state.SkipWithError("a call failed");
}

void baseline(benchmark::State& state, size_t live, size_t stride) {
  std::mutex mutex;
  std::unordered_map<CUdeviceptr, size_t> map;
  CUdeviceptr next = 0;
  const auto insert = [&](CUdeviceptr* key) {
    const std::lock_guard lock(mutex);
    if (!*key) *key = next += 512;
    return !map.emplace(*key, kSmall).second;
  };
  churn(state, live, stride, insert, [&](CUdeviceptr key) {
    const std::lock_guard lock(mutex);
    return !map.erase(key);
  });
}
BENCHMARK_CAPTURE(baseline, hot, 10, 0)->UseRealTime();
BENCHMARK_CAPTURE(baseline, scattered, 100'000, kScatter)->UseRealTime();

void plain(benchmark::State& state, size_t size, size_t live, size_t stride = 0) {
  auto* allocate = find<decltype(cuMemAlloc)>("cuMemAlloc_v2", state.range(0));
  churn(
      state, live, stride, [&](CUdeviceptr* out) { return allocate(out, size); },
      find<decltype(cuMemFree)>("cuMemFree_v2", state.range(0)));
}

void pooled(benchmark::State& state, size_t live) {
  auto* allocate = find<decltype(cuMemAllocAsync)>("cuMemAllocAsync", state.range(0));
  auto* free = find<decltype(cuMemFreeAsync)>("cuMemFreeAsync", state.range(0));
  churn(
      state, live, 0, [&](CUdeviceptr* out) { return allocate(out, kSmall, nullptr); },
      [&](CUdeviceptr block) { return free(block, nullptr); });
}

// Each bit of `path` picks one of two calls, so that every path is a different stack.
template <typename Work>
[[gnu::noinline]] void descend(int depth, uint64_t path, const Work& work) {
  if (depth == 0) return work();
  if (path & 1) {  // NOLINT(bugprone-branch-clone): the two calls return to different addresses
    descend(depth - 1, path >> 1, work);
    __asm__ volatile("nop");
  } else {
    descend(depth - 1, path >> 1, work);
    __asm__ volatile("nop; nop");
  }
}

void deep(benchmark::State& state) {
  descend(60, 0, [&] { plain(state, kLarge, 10); });
}

void both_ways(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(0)->Arg(1)->UseRealTime();
}

BENCHMARK_CAPTURE(plain, 10, kSmall, 10)->Apply(both_ways);
BENCHMARK_CAPTURE(plain, 100k, kSmall, 100'000)->Apply(both_ways);
BENCHMARK_CAPTURE(plain, 1M, kSmall, 1'000'000)->Apply(both_ways)->Iterations(1'000'000);
BENCHMARK_CAPTURE(plain, scattered, kSmall, 100'000, kScatter)->Apply(both_ways);
BENCHMARK_CAPTURE(plain, threads, kSmall, 10)->Apply(both_ways)->Threads(2);
BENCHMARK_CAPTURE(plain, large, kLarge, 10)->Apply(both_ways);
BENCHMARK_CAPTURE(pooled, 10, 10)->Apply(both_ways);
BENCHMARK_CAPTURE(pooled, 100k, 100'000)->Apply(both_ways);
BENCHMARK_CAPTURE(pooled, 1M, 1'000'000)->Apply(both_ways)->Iterations(1'000'000);
BENCHMARK_CAPTURE(pooled, threads, 10)->Apply(both_ways)->Threads(2);
BENCHMARK(deep)->Apply(both_ways);

void hot_path(benchmark::State& state) {
  int hooked = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    for (const char* name : {"cuLaunchKernel", "cuMemcpyHtoD_v2"})
      hooked += find(name, true) != find(name, false);
  }
  state.counters["hooked"] = hooked;
}
BENCHMARK(hot_path)->Iterations(1);

// 100,000 live blocks from 10,000 sites of 64 frames, replaced by as many new ones again and again.
void host_memory(benchmark::State& state) {
  const auto heap = [] {
    const auto info = mallinfo2();
    return static_cast<double>(info.uordblks + info.hblkhd);
  };
  std::vector<CUdeviceptr> blocks(100'000);
  auto* allocate = find<decltype(cuMemAlloc)>("cuMemAlloc_v2", true);
  const double before = heap();
  uint64_t site = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    for (size_t first = 0; first < blocks.size(); first += 10) {
      descend(60, site++, [&] {
        for (size_t i = first; i < first + 10; ++i) {
          if (blocks[i]) cuMemFree(blocks[i]);
          allocate(&blocks[i], kLarge);
        }
      });
    }
    state.counters[site <= 20'000 ? "early_bytes" : "late_bytes"] = heap() - before;
  }
}
BENCHMARK(host_memory)->Iterations(8);

}  // namespace

extern "C" int run_benchmarks(int argc, char** argv) {
  // glibc's mutexes skip their atomic instructions until a process has had a second thread.
  std::thread([] {}).join();
  CUcontext context = nullptr;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0)) return 1;
  benchmark::Initialize(&argc, argv);
  return benchmark::RunSpecifiedBenchmarks() == 0;
}
