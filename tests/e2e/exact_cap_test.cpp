// No allocator passes the cap, nearly all of the cap is usable, and all of it comes back.
#include <latch>
#include <random>
#include <shared_mutex>
#include <thread>

#include "allocators.h"

namespace {

constexpr uint64_t kCap = 4 * GiB;
// Where only the driver knows what a request will take, it is made, and undone if it took too much.
constexpr uint64_t kMostUndone = 32 * MiB;

uint64_t charged(int device = 0) {
  return gpusim_process_bytes(device) + gpusim_managed_bytes(device);
}

void expect_baseline(int device, uint64_t cap) {
  settle(device);
  EXPECT_EQ(charged(device), kContext);
  EXPECT_EQ(free_memory(), cap - kContext);
}

const auto fill_twice = [](size_t index) {
  open_context();
  for (int round = 0; round < 2; ++round) {
    std::vector<Free> frees;
    for (const uint64_t size : {333 * MiB + 1, 21 * MiB + 1, MiB + 1, 300 * KiB}) {
      int status = 0;
      for (Free free; (status = allocators()[index].allocate(0, size, free)) == 0;) {
        ASSERT_LE(charged(), kCap);
        frees.push_back(free);
      }
      REFUSED(status);
      ASSERT_LE(charged(), kCap);
    }
    EXPECT_GE(charged(), kCap / 100 * 97);
    for (const Free& free : frees) OK(free());
    expect_baseline(0, kCap);
  }
  EXPECT_LE(gpusim_process_peak(0), kCap + kMostUndone);
};

using Alone = testing::TestWithParam<size_t>;

TEST_P(Alone, FillsTheCapAndNoMore) {
  for (const char* nvml : {"", "GPUSIM_NVML=no-usage", "@no-nvml"})
    EXPECT_TRUE(capped("4G", nvml).run(fill_twice, GetParam()).passed()) << nvml;
  const auto uncapped = [](size_t index) {
    open_context();
    Free free;
    for (int i = 0; i < 10; ++i) OK(allocators()[index].allocate(0, 500 * MiB, free));
    EXPECT_GT(charged(), kCap);
  };
  EXPECT_TRUE(capped("4G").without_gpucap().run(uncapped, GetParam()).passed());
}

INSTANTIATE_TEST_SUITE_P(, Alone, testing::Range(size_t{0}, allocators().size()),
                         [](const auto& row) { return allocators()[row.param].name; });

TEST(Cuda10, EachOfItsAllocatorsFillsTheCapAndNoMore) {
  // The allocators that it has come first, and it has no pools to settle.
  const auto scenario = [](size_t index) {
    open_context();
    Free free;
    for (const uint64_t size : {333 * MiB, 21 * MiB, MiB}) {
      while (allocators()[index].allocate(0, size, free) == 0) ASSERT_LE(charged(), kCap);
    }
    EXPECT_GE(charged(), kCap / 100 * 97);
  };
  for (size_t index = 0; allocators()[index].name != std::string("Pool"); ++index)
    EXPECT_TRUE(capped("4G", "@cuda10").run(scenario, index).passed()) << allocators()[index].name;
}

void in_threads(int count, const std::function<void(int)>& work) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i)
    threads.emplace_back([&, i] { start.arrive_and_wait(), work(i); });
}

const auto mix = [](unsigned seed, int threads) {
  const uint64_t caps[] = {kCap, 2 * GiB};
  const CUcontext contexts[] = {open_context(0), open_context(1)};
  std::vector<std::vector<Free>> live(threads);
  // Calls overlap freely, but the books are read only when none is under way.
  std::shared_mutex calls;
  for (unsigned round = 0; round < 12; ++round) {
    in_threads(threads, [&](int thread) {
      std::mt19937 random(seed * 1000 + round * threads + thread);
      // Blocks change hands each round, and are freed while either device is current.
      std::vector<Free>& mine = live[(thread + round) % threads];
      for (int step = 0; step < 100; ++step) {
        const int device = static_cast<int>(random() % 2);
        OK(cuCtxSetCurrent(contexts[device]));
        std::shared_lock calling(calls);
        if (!mine.empty() && random() % 5 < 2) {
          std::swap(mine[random() % mine.size()], mine.back());
          OK(mine.back()());
          mine.pop_back();
          continue;
        }
        const Allocator& allocator = allocators()[random() % allocators().size()];
        const uint64_t scale = 512 * MiB >> random() % 14;
        Free free;
        const int status = allocator.allocate(device, 1 + random() % scale, free);
        ASSERT_TRUE(status == 0 || status == 2) << allocator.name << " returned " << status;
        if (status != 0) continue;
        mine.push_back(free);
        calling.unlock();
        const std::lock_guard quiet(calls);
        ASSERT_LE(charged(device), caps[device]) << allocator.name;
      }
    });
  }
  for (const int device : {0, 1}) {
    OK(cuCtxSetCurrent(contexts[device]));
    for (const CUdeviceptr block : fill()) live[0].emplace_back([=] { return cuMemFree(block); });
    EXPECT_GE(charged(device), caps[device] / 100 * 97);
    EXPECT_LE(charged(device), caps[device]);
    // Threads that race on one pool can have a whole request undone.
    if (threads == 1) {
      EXPECT_LE(gpusim_process_peak(device), caps[device] + kMostUndone);
    }
  }
  for (const std::vector<Free>& frees : live) {
    for (const Free& free : frees) OK(free());
  }
  for (const int device : {0, 1}) {
    OK(cuCtxSetCurrent(contexts[device]));
    expect_baseline(device, caps[device]);
  }
};

struct Card {
  const char *name, *settings;
};
using Mixed = testing::TestWithParam<Card>;

TEST_P(Mixed, AllAllocatorsAcrossThreadsAndDevices) {
  for (unsigned seed = 1; seed <= 4; ++seed) {
    const Machine machine = capped("4G", GetParam().settings)
                                .set("GPUSIM_DEVICES", "8G,16G")
                                .set("GPUCAP_FRACTION_1", "1/8")
                                .set("GPUCAP_LOG_LEVEL", "off");
    EXPECT_TRUE(machine.run(mix, seed, seed == 1 ? 1 : 4).passed()) << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, Mixed,
                         testing::Values(Card{"Usual", ""}, Card{"NoNvml", "@no-nvml"},
                                         Card{"HostPids", "GPUSIM_NVML=host-pids"},
                                         Card{"NoUsage", "GPUSIM_NVML=no-usage"},
                                         Card{"LingeringFrees", "GPUSIM_LINGERING_FREES=1"},
                                         Card{"SmallPoolSteps", "GPUSIM_POOL_STEP=2M"}),
                         ByName());

TEST(Racing, ThreadsThatStartTogetherShareExactlyTheCap) {
  const auto scenario = [] {
    in_threads(8, [](int) { open_context(), fill(); });
    EXPECT_EQ(gpusim_process_peak(0), kCap);
  };
  for (int run = 0; run < 5; ++run)
    EXPECT_TRUE(capped("4G", "GPUSIM_INIT_DELAY_MS=5").run(scenario).passed());
}

SCENARIO(Racing, ModulesThatComeAndGoAreNotAddedUp,
         capped("1G", "GPUSIM_TIMES=nvmlDeviceGet*Processes*=1ms")) {
  std::atomic<bool> has_loaded_all = false;
  in_threads(5, [&](int thread) {
    open_context();
    for (int i = 0; !thread && i < 300; ++i) {
      CUmodule module = nullptr;
      EXPECT_EQ(cuModuleLoadData(&module, "gpusim: code=16M"), 0);
      EXPECT_EQ(cuModuleUnload(module), 0);
    }
    if (!thread) has_loaded_all = true;
    for (CUdeviceptr block = 0; !has_loaded_all;) {
      OK(cuMemAlloc(&block, 170 * MiB));
      std::this_thread::sleep_for(std::chrono::microseconds(500));
      OK(cuMemFree(block));
    }
  });
}

SCENARIO(Racing, ADoomedRequestNeverFailsASmallOne, capped("1G", "GPUCAP_LOG_LEVEL=off")) {
  in_threads(4, [](int thread) {
    open_context();
    for (int i = 0; i < 1000; ++i) {
      CUdeviceptr block = 0;
      ASSERT_EQ(cuMemAlloc(&block, thread ? 240 * MiB : 726 * MiB), thread ? 0 : 2);
      OK(cuMemFree(block));
    }
  });
}

}  // namespace
