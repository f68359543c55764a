#include <csignal>

#include "live.h"

namespace cli {
namespace {

Outcome set(const Machine& machine, const Process& job, Words flags) {
  flags.insert(flags.begin(), {"set", std::to_string(job.pid())});
  return command(machine, flags);
}

TEST(Set, RaisesARunningCap) {
  const Machine machine = bare_machine();
  Process job =
      start_job(machine, {"--limit=1G"}, {"alloc=2000", "pause", "alloc=2000", "alloc=2000"});
  const Outcome outcome = set(machine, job, {"--fraction", "50%"});
  EXPECT_TRUE(has(outcome.out, "the cap is now 4.00 GiB (was 1.00 GiB)"));
  EXPECT_TRUE(has(outcome.out, "TensorFlow and JAX keep"));
  EXPECT_EQ(job.wait().out, "alloc 2000: 2\npause\nalloc 2000: 0\nalloc 2000: 2\n");
  EXPECT_EQ(machine.peak_of(job.pid()), 2300 * MiB);
}

TEST(Set, LoweringLeavesLiveDataAndRefusesNewRequests) {
  const Machine machine = bare_machine();
  Process job = start_job(machine, {}, {"alloc=2000", "pause", "alloc=2"});
  const Outcome outcome = set(machine, job, {"--limit", "1 gb"});
  EXPECT_TRUE(has(outcome.out, "(was none)"));
  EXPECT_TRUE(has(outcome.out, "had nothing to give back"));
  EXPECT_TRUE(has(outcome.out, "refused until that falls by more than 1.25 GiB"));
  EXPECT_EQ(machine.bytes_of(job.pid()), 2300 * MiB);
  EXPECT_TRUE(has(job.wait().out, "alloc 2: 2"));
}

TEST(Set, OnlyACapBelowPresentUseTakesTheCacheBack) {
  const Machine machine = bare_machine();
  Process job = start_job(machine, {}, {"alloc=212", "cache=2048", "pause", "alloc=100"});
  EXPECT_FALSE(has(set(machine, job, {"--limit=3G"}).out, "back"));
  EXPECT_EQ(machine.bytes_of(job.pid()), 2560 * MiB);
  const Outcome outcome = set(machine, job, {"--limit=1G"});
  EXPECT_TRUE(has(outcome.out, "gave 2.00 GiB back"));
  EXPECT_TRUE(has(outcome.out, "Device 0 now has 512 MiB in use, which is within the cap"));
  EXPECT_EQ(machine.bytes_of(job.pid()), 512 * MiB);
  EXPECT_TRUE(has(job.wait().out, "alloc 100: 0"));
}

TEST(Set, SaysWhatItDidToAJobThatGotNoContext) {
  const Machine machine = bare_machine().set("GPUCAP_QUOTA", "1G");
  const Process filler = start_job(machine, {}, {"alloc=724", "pause"});
  const Process job = start_job(machine, {}, {"alloc=2", "pause"});
  EXPECT_EQ(machine.bytes_of(job.pid()), 0U);
  EXPECT_TRUE(has(set(machine, job, {"--limit=500M"}).out, "holds nothing on any device yet"));
}

TEST(Set, RaisesNoQuota) {
  const Machine machine = bare_machine();
  Process job = start_job(machine.with("GPUCAP_QUOTA", "2G"), {"--limit=1G"},
                          {"alloc=2", "pause", "alloc=1500", "alloc=1500"});
  EXPECT_FALSE(has(set(machine, job, {"--limit=1500M"}).out, "quota"));
  EXPECT_TRUE(has(set(machine, job, {"--limit=6G"}).out, "A quota of 2.00 GiB is lower"));
  EXPECT_TRUE(refused(command(machine, {"set", "--group=\x1Fquota", "--limit=6G"}), 1,
                      "no running process"));
  EXPECT_TRUE(has(job.wait().out, "alloc 1500: 0\nalloc 1500: 2\n"));
}

TEST(Set, ReachesAGroupThatLiesAroundAnother) {
  const Machine machine = bare_machine();
  Process job = start_in_two_groups(machine, {"alloc=724", "pause", "alloc=2000", "alloc=3000"});
  EXPECT_TRUE(has(command(machine, {"set", "--group=inner", "--limit=7G"}).out,
                  "Group outer's cap of 3.00 GiB is lower"));
  EXPECT_TRUE(has(command(machine, {"set", "--group=outer", "--limit=5G"}).out,
                  "the cap is now 5.00 GiB (was 3.00 GiB), with 1.00 GiB in use"));
  EXPECT_TRUE(has(job.wait().out, "alloc 2000: 0\nalloc 3000: 2\n"));
}

TEST(Set, AGroupsCapOnOneDeviceOutlivesTheMembersThatUseIt) {
  const Machine machine = bare_machine().with("GPUSIM_DEVICES", "8G,8G");
  const Words member{"--limit=4G", "--group=g"};
  Process on_one = start_job(machine, member, {"device=1", "alloc=2", "pause"});
  const Process elsewhere =
      start_job(machine.with("CUDA_VISIBLE_DEVICES", "0"), member, {"alloc=2", "pause"});
  const auto later = [&] {
    return start_job(machine.with("CUDA_VISIBLE_DEVICES", "1"), member, {"alloc=2000", "pause"})
        .wait();
  };
  EXPECT_TRUE(has(later().out, "alloc 2000: 0"));
  elsewhere.signal(SIGSTOP);  // So it cannot pick the cap up by itself.
  EXPECT_TRUE(command(machine, {"set", "--group=g", "--limit=1G", "--device=1"}).passed());
  on_one.wait();
  EXPECT_TRUE(has(later().out, "alloc 2000: 2"));
  EXPECT_EQ(row_of(machine, elsewhere)["cap"], 4 * GiB);
}

TEST(Set, FindsAProcessInAnotherStateFolder) {
  const Machine machine = bare_machine();
  const auto start_in = [&](const std::string& folder) {
    return start_job(machine, {"--limit=1G", "--group=g", "--state-dir", machine.path(folder)},
                     {"alloc=2", "pause", "alloc=2000"});
  };
  Process first = start_in("first");
  const Words raise{"set", "--group=g", "--limit=4G"};
  EXPECT_TRUE(command(machine, raise).passed());
  Process second = start_in("second");
  EXPECT_TRUE(refused(command(machine, raise), 1, "choose one with GPUCAP_STATE_DIR"));
  EXPECT_TRUE(command(machine.with("GPUCAP_STATE_DIR", machine.path("first")), raise).passed());
  EXPECT_TRUE(has(first.wait().out, "alloc 2000: 0"));
  EXPECT_TRUE(has(second.wait().out, "alloc 2000: 2"));
}

TEST(Set, LoweringReachesASteadyLoop) {
  const Machine machine = bare_machine();
  Process job = start_job(machine, {"--limit=2G"}, {"churn", "churn", "pause", "churn"});
  EXPECT_TRUE(has(set(machine, job, {"--limit=600M"}).out, "the cap is now 600 MiB"));
  EXPECT_EQ(job.wait().out, "churn: 0\nchurn: 0\npause\nchurn: 2\n");
}

TEST(Set, ChangesOneDevice) {
  const Machine machine = bare_machine().with("GPUSIM_DEVICES", "8G,8G");
  Process job = start_job(
      machine, {"--limit=1G"},
      {"alloc=2", "device=1", "alloc=2", "pause", "alloc=2000", "device=0", "alloc=2000"});
  EXPECT_TRUE(refused(set(machine, job, {"--limit=4G", "--device=2"}), 1, "it uses 0, 1"));
  const Outcome outcome = set(machine, job, {"--limit=4G", "--device=1"});
  EXPECT_TRUE(has(outcome.out, "device 1:"));
  EXPECT_FALSE(has(outcome.out, "device 0:"));
  EXPECT_TRUE(has(job.wait().out, "alloc 2000: 0\nalloc 2000: 2\n"));
}

TEST(Set, AGroupsNewCapHoldsForLaterMembersToo) {
  const Machine machine = bare_machine();
  const Words member{"--limit=1G", "--group=sweep"};
  Process first = start_job(machine, member, {"alloc=100", "pause", "alloc=2000"});
  EXPECT_TRUE(refused(set(machine, first, {"--limit=4G"}), 1, "gpucap set --group sweep"));
  EXPECT_TRUE(refused(command(machine, {"set", "--group=swep", "--limit=4G"}), 1, "are sweep"));
  EXPECT_TRUE(command(machine, {"set", "--group=Sweep", "--limit=4G"}).passed());
  const Process later = start_job(machine, member, {"alloc=2000", "pause"});
  EXPECT_TRUE(has(later.out(), "alloc 2000: 0"));
  EXPECT_TRUE(has(first.wait().out, "alloc 2000: 2"));
  EXPECT_EQ(machine.card_peak(), 2700 * MiB);
}

TEST(Set, SaysWhyAProcessCannotBeSet) {
  const Machine machine = bare_machine();
  Process outside = machine.start_command({job_path(), "alloc=2", "pause"});
  ASSERT_TRUE(outside.await("pause"));
  EXPECT_TRUE(refused(set(machine, outside, {"--limit=1G"}), 1, "not started under gpucap"));
  outside.wait();
  EXPECT_TRUE(refused(set(machine, outside, {"--limit=1G"}), 1, "no such process"));
  const Process idle = start_job(machine, {}, {"pause"});
  EXPECT_TRUE(refused(set(machine, idle, {"--limit=1G"}), 1, "has not used a GPU yet"));
}

TEST(Set, ABadRequestChangesNothing) {
  const Machine machine = bare_machine();
  Process job = start_job(machine, {"--limit=1G"}, {"alloc=2", "pause", "alloc=500", "alloc=500"});
  for (const auto& [flags, reason] : std::map<Words, std::string>{
           {{}, "either --limit or --fraction"},
           {{"--limit=4G", "--fraction=0.5"}, "either --limit or --fraction"},
           {{"--limit=4G", "--group=g"}, "either a PID or --group"},
           {{"--limit=4096"}, "did you mean 4096M?"},
           {{"--limit=0"}, "0 is not a cap"},
           {{"--limit=0.5"}, "use --fraction"},
           {{"--fraction=4G"}, "did you mean --limit?"},
           {{"--limit=4G", "--device=-1"}, "not a device's number"}}) {
    EXPECT_TRUE(refused(set(machine, job, flags), 2, reason));
  }
  EXPECT_TRUE(refused(command(machine, {"set", "sweep", "--limit=1G"}), 2, "needs --group"));
  EXPECT_TRUE(has(job.wait().out, "alloc 500: 0\nalloc 500: 2\n"));
}

}  // namespace
}  // namespace cli
