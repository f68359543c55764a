// The reserve, and release and retry, for every library.
#include "allocators.h"
#include "gpucap.h"

namespace {

struct Library {
  const char *name, *soname, *function;
  int when_short;
};

int create(const std::string& soname, const std::string& function) {
  void* handle = nullptr;
  // Arguments that a function does not take are harmless.
  return lookup<int(void*, int, int, int)>(soname, function)(&handle, 100, 41, 1);
}

// Leaves the process full, with a quarter of a GiB idle in the default pool.
void fill_beside_idle_pool() {
  CUdeviceptr block = 0;
  hoarding_pool();
  OK(cuMemAllocAsync(&block, 256 * MiB, nullptr));
  fill();
  OK(cuMemFreeAsync(block, nullptr));
}

using Handle = testing::TestWithParam<Library>;

enum class Before : uint8_t { fill, idle_pool, neighbour };

Outcome create_after(Before before, const Machine& machine, const Library& library, bool works) {
  const auto scenario = [](Before step, const std::string& soname, const std::string& function,
                           int status) {
    open_context();
    if (step == Before::fill) fill();
    if (step == Before::idle_pool) fill_beside_idle_pool();
    if (step == Before::neighbour)
      gpusim_set_neighbour(nullptr, 0, 8 * GiB - gpusim_process_bytes(0));
    EXPECT_EQ(create(soname, function), status);
    gpusim_set_neighbour(nullptr, 0, 0);
  };
  Outcome out = machine.run(scenario, before, library.soname, library.function,
                            works ? 0 : library.when_short);
  EXPECT_TRUE(out.passed());
  return out;
}

TEST_P(Handle, GetsTheReserveThatOrdinaryAllocationsCannot) {
  const Machine machine = capped("2G");
  const Event failure =
      only(create_after(Before::fill, machine, GetParam(), false).err, "handle_failed");
  EXPECT_EQ(failure["cause"], "cap");
  EXPECT_EQ(failure["api"], GetParam().function);
  EXPECT_EQ(failure.number("status"), GetParam().when_short);
  EXPECT_HAS(failure["advice"], "GPUCAP_RESERVE=");
  create_after(Before::fill, machine.with("GPUCAP_RESERVE", ""), GetParam(), true);
  EXPECT_LE(machine.card_peak(), 2 * GiB);
}

TEST_P(Handle, RecoversFromAnIdlePool) {
  const Machine machine = capped("2G");
  const Outcome out = create_after(Before::idle_pool, machine, GetParam(), true);
  const Event recovery = only(out.err, "handle_recovered");
  EXPECT_EQ(recovery["api"], GetParam().function);
  EXPECT_EQ(recovery.number("released"), 256 * MiB);
  EXPECT_HAS(recovery["message"], "pool");
  EXPECT_LE(machine.card_peak(), 2 * GiB);
}

TEST_P(Handle, SurvivesAGreedyNeighbourOnlyWithTheReserveHeld) {
  const Machine machine = capped("2G", "GPUCAP_RESERVE=256M");
  const Outcome failed = create_after(Before::neighbour, machine, GetParam(), false);
  EXPECT_EQ(only(failed.err, "handle_failed")["cause"], "device_full");
  EXPECT_HAS(only(failed.err, "handle_failed")["advice"], "GPUCAP_HOLD=1");
  const Outcome out =
      create_after(Before::neighbour, machine.with("GPUCAP_HOLD", "1"), GetParam(), true);
  EXPECT_HAS(only(out.err, "handle_recovered")["message"], "reserve");
}

INSTANTIATE_TEST_SUITE_P(
    , Handle,
    testing::Values(Library{"Cublas", "libcublas.so.13", "cublasCreate_v2", 3},
                    Library{"CublasLt", "libcublasLt.so.13", "cublasLtCreate", 3},
                    Library{"Cudnn7", "libcudnn.so.7", "cudnnCreate", 2},
                    Library{"Cudnn8", "libcudnn.so.8", "cudnnCreate", 2},
                    Library{"Cudnn9", "libcudnn.so.9", "cudnnCreate", 4004},
                    Library{"Cusolver", "libcusolver.so.12", "cusolverDnCreate", 2},
                    Library{"Cusparse", "libcusparse.so.12", "cusparseCreate", 2},
                    Library{"Cufft", "libcufft.so.12", "cufftCreate", 2},
                    Library{"CufftPlan", "libcufft.so.12", "cufftPlan1d", 2},
                    Library{"Curand", "libcurand.so.10", "curandCreateGenerator", 102}),
    ByName());

TEST(Reserve, IsAnEighthOfTheCapUpTo512MiB) {
  const auto scenario = [](uint64_t cap, uint64_t reserve) {
    open_context();
    EXPECT_EQ(free_memory(), cap - kContext - reserve);
    fill();
    EXPECT_EQ(gpusim_process_peak(0), cap - reserve);
  };
  EXPECT_TRUE(machine_with("GPUCAP_LIMIT=2G").run(scenario, 2 * GiB, 256 * MiB).passed());
  EXPECT_TRUE(machine_with("GPUCAP_LIMIT=6G").run(scenario, 6 * GiB, 512 * MiB).passed());
  EXPECT_TRUE(machine_with("GPUCAP_RESERVE=1G").run(scenario, 8 * GiB, GiB).passed());
}

SCENARIO(Reserve, WithNoCapItOnlyLowersTheFreeMemoryShown, Machine()) {
  EXPECT_EQ(free_memory(), 8 * GiB - kContext - 512 * MiB);
  OK(take(8 * GiB - kContext));
}

SCENARIO(Reserve, WhatHandlesUseComesOutOfIt,
         machine_with("GPUCAP_LIMIT=4G GPUSIM_CUDNN_CODE=100M")) {
  const uint64_t before = free_memory();
  OK(create_cudnn());
  OK(create_cublas());
  EXPECT_EQ(free_memory(), before);
  fill();
  EXPECT_EQ(gpusim_process_peak(0), 4 * GiB - (512 - 228 - 64) * MiB);
}

SCENARIO(Reserve, AHeldOneIsTakenFromTheDeviceAndShownOnce,
         machine_with("GPUCAP_LIMIT=4G GPUCAP_HOLD=1")) {
  EXPECT_EQ(gpusim_process_bytes(0), kContext + 512 * MiB);
  EXPECT_EQ(free_memory(), 4 * GiB - kContext - 512 * MiB);
  gpusim_set_neighbour(nullptr, 0, 6 * GiB);
  EXPECT_EQ(free_memory(), 2 * GiB - kContext - 512 * MiB);
  gpusim_set_neighbour(nullptr, 0, 0);
  OK(create_cudnn());
  EXPECT_EQ(gpusim_process_bytes(0), kContext + 512 * MiB);
  fill();
  OK(create_cublas());
  EXPECT_EQ(gpusim_process_peak(0), 4 * GiB);
  OK(cuDevicePrimaryCtxReset(0));
  EXPECT_EQ(gpusim_process_bytes(0), 0);
}

TEST(Reserve, SavesAProgramThatTakesAllButAMargin) {
  const auto scenario = [](bool works) {
    open_context();
    OK(take(free_memory() - 300 * MiB));
    EXPECT_EQ(create_cublas() == 0 && create_cudnn() == 0, works);
  };
  const Machine machine = machine_with("GPUSIM_CUBLAS_COST=316M GPUSIM_CUDNN_COST=264M");
  EXPECT_TRUE(machine.without_gpucap().run(scenario, false).passed());
  EXPECT_TRUE(machine.with("GPUCAP_RESERVE", "0").run(scenario, false).passed());
  for (const Machine& cured : {machine, machine.with("GPUCAP_FRACTION", "0.5")}) {
    const Outcome out = cured.run(scenario, true);
    EXPECT_TRUE(out.passed());
    EXPECT_EQ(out.err, "");
  }
}

// Each call frees 16 MiB, which is never enough for a handle.
struct StingyCache {
  StingyCache() { EXPECT_EQ(gpucap_add_release_callback(release, this), GPUCAP_OK); }
  ~StingyCache() { gpucap_remove_release_callback(release, this); }
  static void release(int /*device*/, uint64_t /*wanted*/, void* data) {
    auto& cache = *static_cast<StingyCache*>(data);
    ++cache.calls;
    if (!cache.blocks.empty() && cuMemFree(cache.blocks.back()) == 0) cache.blocks.pop_back();
  }
  std::vector<CUdeviceptr> blocks;
  int calls = 0;
};

SCENARIO(Retry, IsBounded, capped("4G", "GPUSIM_CUBLAS_COST=2G")) {
  std::vector<CUdeviceptr> blocks;
  for (CUdeviceptr block = 0; cuMemAlloc(&block, 16 * MiB) == 0;) blocks.push_back(block);
  StingyCache cache;
  cache.blocks = blocks;
  EXPECT_EQ(create_cublas(), 3);
  EXPECT_GE(gpusim_calls("cublasCreate"), 2);
  EXPECT_LE(gpusim_calls("cublasCreate"), 8);
}

SCENARIO(Retry, ReleasesNothingWhenMemoryCannotBeTheCause, capped("4G")) {
  const StingyCache cache;
  gpusim_fail("cublasCreate", 1, 1, 0);
  EXPECT_EQ(create_cublas(), 1);
  EXPECT_EQ(gpusim_calls("cublasCreate"), 1);
  EXPECT_EQ(cache.calls, 0);
}

SCENARIO(Retry, StopsAtTheCheapestReleaseThatWorks, capped("4G")) {
  fill_beside_idle_pool();
  const StingyCache cache;
  OK(create_cudnn());
  EXPECT_EQ(cache.calls, 0);
}

TEST(Retry, CuresAMisleadingStatusAndCodeThatPassesNoAllocator) {
  const auto scenario = [](int status) {
    open_context();
    const std::vector<CUdeviceptr> blocks = fill();
    CUdeviceptr cached = blocks.front();
    gpucap_add_release_callback(
        [](int, uint64_t, void* block) { cuMemFree(*static_cast<CUdeviceptr*>(block)); }, &cached);
    EXPECT_EQ(create_cudnn(), status);
  };
  for (const std::string cost : {"GPUSIM_CUDNN_COST=128M", "GPUSIM_CUDNN_CODE=500M"}) {
    const Machine machine = capped("", "GPUSIM_CUDNN_SHORT_STATUS=1001 " + cost);
    EXPECT_TRUE(machine.without_gpucap().run(scenario, 1001).passed());
    EXPECT_TRUE(machine.run(scenario, 0).passed()) << cost;
  }
}

TEST(Retry, CuresCodeThatNeedsMoreThanIsFree) {
  const auto scenario = [](int status) {
    open_context();
    CUdeviceptr cached = 0;
    OK(cuMemAlloc(&cached, 8 * GiB - kContext - 200 * MiB));
    gpucap_add_release_callback(
        [](int, uint64_t, void* block) { cuMemFree(*static_cast<CUdeviceptr*>(block)); }, &cached);
    EXPECT_EQ(create_cudnn(), status);
  };
  const Machine machine = capped("", "GPUSIM_CUDNN_CODE=400M");
  EXPECT_TRUE(machine.without_gpucap().run(scenario, 4004).passed());
  EXPECT_TRUE(machine.run(scenario, 0).passed());
}

}  // namespace
