// Memory given back: on request, under GPUCAP_IDLE, and to a job that waits.
#include "gpucap.h"
#include "member.h"
#include "published.h"
#include "support/events.h"

namespace {

constexpr uint64_t kLive = kContext + 512 * MiB, kPooled = 2 * GiB, kCached = 3 * GiB;
constexpr uint64_t kAll = kLive + kPooled + kCached;

// As a notebook would: live data, a pool that keeps what is freed, and a cache with a callback.
void fill_caches() {
  open_context();
  OK(take(512 * MiB));
  CUmemoryPool pool = nullptr;
  cuuint64_t keep_all = UINT64_MAX;
  CUdeviceptr pooled = 0;
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
  OK(cuMemAllocAsync(&pooled, kPooled, nullptr));
  OK(cuMemFreeAsync(pooled, nullptr));
  static std::atomic<CUdeviceptr> cached = 0;
  CUdeviceptr block = 0;
  OK(cuMemAlloc(&block, kCached));
  cached = block;
  OK(gpucap_add_release_callback([](int, uint64_t, void*) { cuMemFree(cached.exchange(0)); },
                                 nullptr));
}

Process start_sleeper(const Machine& machine) {
  Process process = machine.start([] { fill_caches(), pause_at("asleep"); });
  EXPECT_TRUE(process.await("asleep"));
  return process;
}

bool comes_to_hold(const Machine& machine, const Process& process, uint64_t bytes) {
  return eventually([&] { return machine.bytes_of(process.pid()) == bytes; });
}

// Longer than anything that the watcher waits for.
void let_rounds_pass() { sleep(4); }

TEST(Trim, TheProgramCanAskForOneButGetsNoneDuringACapture) {
  const Machine machine;
  Process job = machine.start([] {
    uint64_t released = 1;
    OK(gpucap_trim(&released));
    EXPECT_EQ(released, 0U);
    fill_caches();
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_EQ(gpucap_trim(nullptr), GPUCAP_BUSY);
    OK(cuStreamEndCapture(stream, &graph));
    OK(gpucap_trim(&released));
    EXPECT_EQ(released, kPooled + kCached);
    pause_at("trimmed");
  });
  ASSERT_TRUE(job.await("trimmed"));
  EXPECT_LT(machine.bytes_of(job.pid()), kLive + 16 * MiB);
  EXPECT_TRUE(job.wait().passed());
}

TEST(Trim, ComesWithAChosenCapOnlyIfThatIsBelowPresentUse) {
  const Machine machine;
  for (const std::string cap : {"7G", "2G"}) {
    Process job = machine.start(
        [](const std::string& chosen) {
          fill_caches();
          OK(gpucap_set_cap(GPUCAP_ALL_DEVICES, chosen.c_str()));
          pause_at("chosen");
        },
        cap);
    ASSERT_TRUE(job.await("chosen"));
    EXPECT_EQ(machine.bytes_of(job.pid()), cap == "7G" ? kAll : kLive);
    EXPECT_TRUE(job.wait().passed());
  }
}

TEST(Trim, ASleepingProcessGivesItsCachesBackAndKeepsItsLiveData) {
  const Machine machine =
      Machine().set("GPUCAP_LOG_LEVEL", "info").set("GPUCAP_LOG_FORMAT", "json");
  Process sleeper = start_sleeper(machine);
  let_rounds_pass();
  EXPECT_EQ(machine.bytes_of(sleeper.pid()), kAll) << "nothing has been asked for yet";
  ASSERT_TRUE(TrimRequest(machine, sleeper.pid()).await());
  EXPECT_EQ(machine.bytes_of(sleeper.pid()), kLive);
  ASSERT_TRUE(TrimRequest(machine, sleeper.pid()).await());

  const auto trims = events(sleeper.err(), "trimmed");
  ASSERT_EQ(trims.size(), 1U) << sleeper.err();
  EXPECT_EQ(trims[0]["released"], kPooled + kCached);
  EXPECT_EQ(trims[0]["used"], kLive);
  EXPECT_EQ(trims[0]["message"], "gave 5.00 GiB back on GPU 0, as asked");
  EXPECT_TRUE(sleeper.wait().passed());
}

TEST(Trim, TheHeldReserveStays) {
  const Machine machine = Machine().set("GPUCAP_HOLD", "1").set("GPUCAP_RESERVE", "256M");
  const Process sleeper = start_sleeper(machine);
  ASSERT_TRUE(TrimRequest(machine, sleeper.pid()).await());
  EXPECT_EQ(machine.bytes_of(sleeper.pid()), kLive + 256 * MiB);
}

TEST(Trim, NeitherKindHappensDuringACapture) {
  const Machine machine = Machine().set("GPUCAP_IDLE", "2s");
  Process process = machine.start([] {
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    open_context();
    OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    fill_caches();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    pause_at("capturing");
    OK(cuStreamEndCapture(stream, &graph));
    pause_at("captured");
  });
  ASSERT_TRUE(process.await("capturing"));
  const TrimRequest request(machine, process.pid());
  ASSERT_TRUE(eventually([&] { return request.state() == gpucap::state::TrimState::capturing; }));
  let_rounds_pass();
  EXPECT_FALSE(request.is_done());
  EXPECT_EQ(machine.bytes_of(process.pid()), kAll);
  process.resume();
  ASSERT_TRUE(request.await());
  EXPECT_EQ(machine.bytes_of(process.pid()), kLive);
  EXPECT_TRUE(process.wait().passed());
}

TEST(Trim, AContextDoesNotEndBeneathIt) {
  const Machine machine;
  Process process = machine.start([] {
    static std::atomic<bool> has_begun = false, has_ended = false;
    open_context();
    gpucap_add_release_callback(
        [](int, uint64_t, void*) { has_begun = true, usleep(100'000), has_ended = true; }, nullptr);
    std::cout << "ready" << std::endl;
    ASSERT_TRUE(eventually([] { return has_begun.load(); }));
    OK(cuDevicePrimaryCtxReset(0));
    EXPECT_TRUE(has_ended);
  });
  ASSERT_TRUE(process.await("ready"));
  const TrimRequest request(machine, process.pid());
  EXPECT_TRUE(process.wait().passed());
}

TEST(Idle, CachesGoBackAfterTheTimeAndSilently) {
  const Machine machine = Machine().set("GPUCAP_IDLE", "1s");
  Process sleeper = start_sleeper(machine);
  EXPECT_TRUE(comes_to_hold(machine, sleeper, kLive));
  const Outcome out = sleeper.wait();
  EXPECT_TRUE(out.passed());
  EXPECT_EQ(out.err, "");
}

enum class Work : uint8_t { launches, allocations, one_long_kernel };

TEST(Idle, ABusyJobIsTrimmedOnlyWhenThatIsAskedFor) {
  const Machine machine = Machine().set("GPUCAP_IDLE", "2s").set("GPUSIM_DEVICES", "24G");
  const auto keep_busy = [](Work work) {
    open_context();
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    OK(cuModuleLoadData(&module, "gpusim: code=0"));
    OK(cuModuleGetFunction(&kernel, module, "kernel"));
    if (work == Work::one_long_kernel) gpusim_fail("cuStreamQuery", CUDA_ERROR_NOT_READY, 1, 0);
    fill_caches();
    OK(cuCtxSynchronize());
    std::cout << "working" << std::endl;
    for (CUdeviceptr block = 0;; usleep(20'000)) {
      if (work == Work::launches) cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, {}, {}, {});
      if (work == Work::allocations && cuMemAlloc(&block, 2 * MiB) == 0) cuMemFree(block);
    }
  };
  std::vector<Process> jobs;
  for (const Work work : {Work::launches, Work::allocations, Work::one_long_kernel})
    ASSERT_TRUE(jobs.emplace_back(machine.start(keep_busy, work)).await("working"));
  let_rounds_pass();
  for (const Process& job : jobs) {
    EXPECT_GE(machine.bytes_of(job.pid()), kAll) << &job - jobs.data();
    ASSERT_TRUE(TrimRequest(machine, job.pid()).await());
    EXPECT_LT(machine.bytes_of(job.pid()), kLive + 16 * MiB) << &job - jobs.data();
  }
}

TEST(Idle, ItGivesWayToAWaitingJobLongBeforeItsTime) {
  for (const bool has_setting : {true, false}) {
    const Machine machine;
    const Process sleeper = start_sleeper(machine.with("GPUCAP_IDLE", has_setting ? "1h" : ""));
    Member waiter(machine.with("GPUCAP_WAIT", has_setting ? "10m" : "4s"));
    EXPECT_EQ(waiter.take(4 * GiB), has_setting ? 0 : CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(machine.bytes_of(sleeper.pid()), has_setting ? kLive : kAll);
  }
}

TEST(Idle, AJobThatHasWorkedForLongKeepsItsCacheThroughAPause) {
  const Machine machine;
  Process trainer = machine.with("GPUCAP_IDLE", "1h").start([] {
    fill_caches();
    for (CUdeviceptr block = 0, step = 0; step < 180; ++step, usleep(100'000)) {
      OK(cuMemAlloc(&block, 2 * MiB));
      OK(cuMemFree(block));
    }
    pause_at("saving a checkpoint");
    EXPECT_EQ(take(4 * GiB), CUDA_ERROR_OUT_OF_MEMORY);
  });
  Member waiter(machine.with("GPUCAP_WAIT", "10m"));
  ASSERT_TRUE(trainer.await("saving a checkpoint"));
  waiter.tell("take", 4 * GiB);
  let_rounds_pass();
  EXPECT_EQ(machine.bytes_of(trainer.pid()), kAll);

  // The pause goes on, so it gives way after all, and says so when it misses the memory.
  EXPECT_EQ(waiter.answer(), 0);
  const Outcome out = trainer.wait();
  EXPECT_TRUE(out.passed());
  EXPECT_TRUE(contains(out.err, "gave 5.00 GiB of cache back")) << out;
  EXPECT_TRUE(contains(out.err, "GPUCAP_IDLE=never"));
}

TEST(Idle, ItGivesWayToAQueuedJobOnlyForItsOwnDevice) {
  const Machine machine = Machine().set("GPUCAP_IDLE", "1h");
  const Process sleeper = start_sleeper(machine);
  const gpucap::SharedFolder folder(settings_of(machine), gpucap::SharedFolder::IfMissing::leave);
  const auto queue_for = [&](const gpucap::Uuid& uuid) {
    gpucap::Notice job = gpucap::Notice::about_this_process();
    job.devices = {{.uuid = uuid, .wanted = 4 * GiB}};
    return folder.create("waiting-1", encode(job), gpucap::SharedFolder::Lock::of_open_file);
  };
  const gpucap::Descriptor elsewhere(queue_for({1, 2, 3}));
  let_rounds_pass();
  EXPECT_EQ(machine.bytes_of(sleeper.pid()), kAll);
  const gpucap::Descriptor here(
      queue_for(notices(machine, gpucap::kFiguresNotice).at(0).devices.at(0).uuid));
  // As root, it can be another user's.
  std::ignore = fchown(here.get(), 12345, 12345);
  EXPECT_TRUE(comes_to_hold(machine, sleeper, kLive));
}

}  // namespace
