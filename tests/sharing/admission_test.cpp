// What is in flight makes a request wait, and only what is held refuses it.
#include <sys/resource.h>

#include <deque>
#include <thread>

#include "member.h"
#include "published.h"

namespace {

constexpr int kRefused = CUDA_ERROR_OUT_OF_MEMORY;

Machine under_quota() { return Machine().set("GPUCAP_RESERVE", "0").set("GPUCAP_QUOTA", "4G"); }

bool has_request_in_flight(const Machine& machine) {
  return std::ranges::any_of(listed(machine), [](const gpucap::record::Slot& slot) {
    return slot.devices[0].claimed > slot.devices[0].held;
  });
}

void fill_pool(uint64_t bytes, uint64_t kept) {
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  open_context();
  OK(cuDeviceGetMemPool(&pool, 0));
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept));
  OK(cuMemAllocAsync(&block, bytes, nullptr));
  OK(cuMemFreeAsync(block, nullptr));
  OK(cuCtxSynchronize());
}

TEST(Admission, AJobThatReusesItsPoolRefusesNobody) {
  const Machine machine = under_quota();
  const Process reuser = machine.start([] {
    fill_pool(2 * GiB, 2 * GiB);
    std::cout << "reusing" << std::endl;
    for (CUdeviceptr block = 0;;) {
      OK(cuMemAllocAsync(&block, 1536 * MiB, nullptr));
      OK(cuMemFreeAsync(block, nullptr));
    }
  });
  ASSERT_TRUE(reuser.await("reusing"));
  const Outcome asker = machine.run([] {
    open_context();
    for (CUdeviceptr block = 0, round = 0; round < 3000; ++round) {
      OK(cuMemAlloc(&block, 100 * MiB));
      OK(cuMemFree(block));
    }
  });
  EXPECT_TRUE(asker.passed());
  EXPECT_TRUE(reuser.running());
  EXPECT_EQ(asker.err + reuser.err(), "");
}

TEST(Admission, WhatAPoolGivesBackAtASynchronisationIsTheOthers) {
  for (const char* owners_quota : {"4G", ""}) {
    const Machine machine = under_quota();
    const Process idle = machine.with("GPUCAP_QUOTA", owners_quota).start([] {
      fill_pool(3 * GiB, 0), pause_at("idle");
    });
    ASSERT_TRUE(idle.await("idle"));
    EXPECT_EQ(Member(machine).take(3 * GiB), 0);
  }
}

TEST(Admission, WhatDestroyedStreamsAndGraphsTookIsTheOthers) {
  for (const auto& [cost, owners_quota] :
       {std::pair("GPUSIM_STREAM_COST", "4G"), {"GPUSIM_GRAPH_COST", ""}}) {
    const Machine machine = under_quota().set(cost, "8M");
    const Process idle = machine.with("GPUCAP_QUOTA", owners_quota).start([] {
      open_context();
      CUgraph graph = nullptr;
      OK(cuGraphCreate(&graph, 0));
      std::vector<std::pair<CUstream, CUgraphExec>> made(127);
      for (auto& [stream, executable] : made) {
        OK(cuStreamCreate(&stream, 0));
        OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
      }
      OK(cuCtxSetCurrent(nullptr));
      for (const auto& [stream, executable] : made) {
        OK(cuStreamDestroy(stream));
        OK(cuGraphExecDestroy(executable));
      }
      pause_at("idle");
    });
    ASSERT_TRUE(idle.await("idle"));
    EXPECT_GT(machine.card_peak(), GiB);
    EXPECT_EQ(Member(machine).take(4 * GiB - 2 * kContext), 0) << cost;
  }
}

// Without NVML's figure for the process, nothing would correct that.
TEST(Admission, WhatANeighbourTakesDuringADestroyIsNotCharged) {
  const Machine machine = under_quota().set("GPUSIM_NVML", "no-usage");
  Member neighbour(machine.without_gpucap());
  Process job = machine.with("GPUSIM_TIMES", "cuStreamDestroy*=1000ms").start([] {
    open_context();
    CUstream stream = nullptr;
    OK(cuStreamCreate(&stream, 0));
    std::thread destroyer([&] { OK(cuStreamDestroy(stream)); });
    EXPECT_TRUE(eventually([] { return gpusim_calls("cuStreamDestroy*") > 0; }));
    pause_at("destroying");
    destroyer.join();
    EXPECT_EQ(take(3 * GiB), 0);
  });
  ASSERT_TRUE(job.await("destroying"));
  EXPECT_EQ(neighbour.take(3 * GiB), 0);
  EXPECT_TRUE(job.wait().passed());
}

TEST(Admission, WhatOthersOnceHeldDoesNotHideANewPeak) {
  const Machine machine = under_quota();
  Member a(machine), b(machine);
  EXPECT_EQ(b.take(3000 * MiB), 0);
  EXPECT_EQ(a.take(100 * MiB), 0);
  EXPECT_EQ(b.ask("give", 0), 0);
  EXPECT_EQ(a.ask("grow", 1500 * MiB), 0);
  EXPECT_EQ(a.take(3000 * MiB), kRefused);
  EXPECT_EQ(a.take(2400 * MiB - 2 * kContext - 4 * MiB), 0);
}

// The device has no room for the first request, and takes its time to say so.
TEST(Admission, ARequestWaitsForOneThatIsGoingToFail) {
  const Machine machine = under_quota().set("GPUSIM_DEVICES", "3G");
  const Outcome outcome =
      machine.with("GPUCAP_QUOTA", "")
          .set("GPUCAP_QUOTA_TOTAL", "4G")
          .set("GPUSIM_TIMES", "cuMemAlloc*=300ms")
          .run([] {
            open_context();
            std::thread doomed([] {
              open_context();
              EXPECT_EQ(take(3 * GiB), kRefused);
            });
            EXPECT_TRUE(eventually([] { return gpusim_calls("cuMemAlloc*") > 0; }));
            EXPECT_EQ(take(2 * GiB), 0);
            doomed.join();
          });
  EXPECT_TRUE(outcome.passed());
}

TEST(Admission, AProcessThatIsStoppedInMidRequestBlocksNobodyForLong) {
  const Machine machine = under_quota();
  Member slow(machine.with("GPUSIM_TIMES", "cuMemAlloc*=5s")), other(machine);
  slow.tell("take", 3 * GiB);
  ASSERT_TRUE(eventually([&] { return has_request_in_flight(machine); }));
  slow.stop();
  EXPECT_EQ(other.take(GiB), kRefused);
  EXPECT_EQ(other.take(GiB - 2 * kContext), 0);
  slow.kill();
  EXPECT_EQ(other.take(3 * GiB), 0);
}

TEST(Admission, OnlyOneContextPassesASharedLimit) {
  for (const Machine& machine :
       {under_quota(), Machine().set("GPUCAP_GROUP", "g").set("GPUCAP_LIMIT", "4G")}) {
    std::deque<Member> members;
    while (members.size() < 27)
      members.emplace_back(machine.with("GPUSIM_CONTEXT_DELAY_MS", "20"), false);
    for (Member& member : members) member.tell("context");
    uint64_t made = 0;
    for (Member& member : members) {
      made += member.answer() == 0;
      if (member.answer() == 0) continue;
      EXPECT_EQ(member.answer(), kRefused);
      EXPECT_PRED2(contains, member.process.err(), "could not create a context");
      EXPECT_PRED2(contains, member.process.err(), " of 4.00 GiB (GPUCAP_");
      EXPECT_PRED2(contains, member.process.err(), "fewer processes");
    }
    EXPECT_EQ(made, 4 * GiB / kContext + 1);
    EXPECT_EQ(machine.card_peak(), made * kContext);
    members.clear();
    EXPECT_EQ(Member(machine, false).ask("context"), 0);
  }
}

TEST(Admission, ThreadsThatRaceToTheLastContextAllGetIt) {
  const Machine machine = under_quota().set("GPUSIM_CONTEXT_DELAY_MS", "50");
  Member holder(machine);
  EXPECT_EQ(holder.take(4 * GiB - kContext - 2 * MiB), 0);
  const auto race = [] {
    const std::jthread second([] { open_context(); });
    open_context();
  };
  EXPECT_TRUE(machine.run(race).passed());
}

TEST(Admission, TheDeadAreLetGoWhateverTheLivingHaveDoneToThemselves) {
  for (const char* deed : {"become", "exhaust"}) {
    if (deed == std::string("become") && geteuid() != 0) continue;
#ifdef __SANITIZE_ADDRESS__
    if (deed == std::string("exhaust")) GTEST_SKIP() << "UBSan needs a pipe to check a type";
#endif
    const Machine machine = under_quota().launcher({"prlimit", "--nofile=256"});
    Member dying(machine), survivor(machine);
    EXPECT_EQ(dying.take(3 * GiB), 0);
    survivor.ask(deed, 54321);
    EXPECT_EQ(survivor.take(GiB), kRefused) << deed;
    dying.kill();
    EXPECT_EQ(survivor.take(3 * GiB), 0) << deed;
  }
}

// Whichever comes first, the books must end with just what the device holds.
TEST(Admission, ARetainThatRacesTheLastReleaseLeavesTheBooksRight) {
  const auto race = [] {
    open_context();
    OK(take(3 * GiB));
    std::jthread releaser([] { OK(cuDevicePrimaryCtxRelease(0)); });
    ASSERT_TRUE(eventually([] { return gpusim_process_bytes(0) == 0; }));
    open_context();
    releaser.join();
    OK(take(4 * GiB - kContext));
    EXPECT_EQ(take(2 * MiB), kRefused);
  };
  EXPECT_TRUE(
      under_quota().set("GPUSIM_TIMES", "cuDevicePrimaryCtxGetState=300ms").run(race).passed());
}

}  // namespace
