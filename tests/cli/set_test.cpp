#include "cli.h"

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

TEST(Set, LoweringFreesNothingAndRefusesNewRequests) {
  const Machine machine = bare_machine();
  Process job = start_job(machine, {}, {"alloc=2000", "pause", "alloc=2"});
  const Outcome outcome = set(machine, job, {"--limit", "1 gb"});
  EXPECT_TRUE(has(outcome.out, "(was none)"));
  EXPECT_TRUE(has(outcome.out, "Nothing is freed"));
  EXPECT_EQ(machine.bytes_of(job.pid()), 2300 * MiB);
  EXPECT_TRUE(has(job.wait().out, "alloc 2: 2"));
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
