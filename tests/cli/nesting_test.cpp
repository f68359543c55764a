// What `gpucap run` and `gpucap env` do inside limits that they have inherited.
#include "cli.h"

namespace cli {
namespace {

constexpr const char* kQuotaProfile = "eval \"$(gpucap env --limit 6G --group quota)\"; ";

Machine with_job() { return bare_machine().with("JOB", job_path()).with("GPUCAP_RESERVE", "0"); }

Process start_paused(const Machine& machine, const std::string& script) {
  Process job = machine.start_command({"bash", "-c", script});
  EXPECT_TRUE(job.await("pause"));
  return job;
}

TEST(Nesting, APoliteCapBindsOnlyItsOwnCommand) {
  // With --group, the cap is asked for the group itself.
  for (const auto& [flags, long_jobs_status] :
       std::map<std::string, std::string>{{"", "0"}, {"--group quota", "2"}}) {
    const Machine machine = with_job();
    Process long_job =
        start_paused(machine, kQuotaProfile + std::string("exec $JOB alloc=1000 pause alloc=2000"));
    Process polite = start_paused(machine, kQuotaProfile + ("exec gpucap run --limit 2G " + flags) +
                                               " $JOB alloc=100 alloc=2000 pause");
    EXPECT_EQ(polite.out(), "alloc 100: 0\nalloc 2000: 2\npause\n");
    EXPECT_TRUE(has(long_job.wait().out, "alloc 2000: " + long_jobs_status)) << flags;
  }
}

TEST(Nesting, TheCommandsProcessesShareItsCap) {
  const std::string pair =
      R"( sh -c 'mkfifo $$; "$JOB" alloc=1000 pause <$$ |
                 { exec 3>$$; read -r first; echo "$first"; "$JOB" alloc=1000; }')";
  EXPECT_EQ(shell(with_job(), kQuotaProfile + ("gpucap run --limit 2G" + pair)).out,
            "alloc 1000: 0\nalloc 1000: 2\n");
}

TEST(Nesting, TheCommandStaysInsideTheGroupsCap) {
  const Machine machine = with_job();
  const Process member =
      start_paused(machine, kQuotaProfile + std::string("exec $JOB alloc=4500 pause"));
  for (const std::string flags : {"--limit 2G", "--fraction 0.25", "--limit 2G --group auto",
                                  "--limit 3G gpucap run --limit 2G", "--limit 7G"}) {
    const Outcome outcome =
        shell(machine, kQuotaProfile + ("gpucap run " + flags) + " $JOB alloc=1500 alloc=500");
    EXPECT_EQ(outcome.out, "alloc 1500: 2\nalloc 500: 0\n") << flags;
    EXPECT_TRUE(has(outcome.err, "group quota's cap of 6.00 GiB")) << flags;
    EXPECT_FALSE(has(outcome.err, "replaces")) << flags;
    EXPECT_EQ(support::contains(outcome.err, "stays inside the lower cap"), flags == "--limit 7G");
  }
  EXPECT_EQ(shell(machine,
                  kQuotaProfile + std::string("gpucap run --group own --limit 2G $JOB alloc=1500"))
                .out,
            "alloc 1500: 0\n");
}

TEST(Nesting, UnderSlurmTheAdviceIsMoreShardsAndAnotherGroupStaysInside) {
  // As the prolog sets them.
  const Machine machine = with_job()
                              .with("GPUCAP_GROUP", "slurm-42.0")
                              .with("GPUCAP_FRACTION", "2/8")
                              .with("GPUCAP_WITHIN", "GROUP=slurm-42.0 FRACTION=2/8 BY=slurm");
  for (const std::string flags :
       {"", "env GPUCAP_FRACTION=1", "--fraction 1", "--group mine", "--group mine --fraction 1"}) {
    const Outcome outcome = shell(machine, "gpucap run " + flags + " $JOB alloc=3000");
    EXPECT_EQ(outcome.out, "alloc 3000: 2\n") << flags;
    EXPECT_TRUE(has(outcome.err, "a higher number of shards (--gres=shard:N)")) << flags;
    EXPECT_FALSE(has(outcome.err, "leaves it")) << flags;
  }
  EXPECT_TRUE(has(shell(machine, "GPUCAP_LIMIT=1G gpucap run $JOB alloc=1000").err,
                  "a higher GPUCAP_LIMIT"));
}

TEST(Nesting, TheAdviceNamesTheFlagOnlyWhereItGaveTheCap) {
  const Machine machine = with_job();
  for (const auto& [start, advice] :
       {std::pair("gpucap run --limit 1G", "GPUCAP_LIMIT (gpucap run --limit),"),
        {"gpucap run --group mine --fraction 0.125", "GPUCAP_FRACTION (gpucap run --fraction),"},
        {"gpucap run --device-limit 0=1G", "GPUCAP_LIMIT_0 (gpucap run --device-limit),"},
        {"gpucap run --limit 2G env GPUCAP_LIMIT=1G", "GPUCAP_LIMIT,"}}) {
    const std::string report = shell(machine, std::string(start) + " $JOB alloc=1000").err;
    EXPECT_TRUE(has(report, std::string("a higher ") + advice));
  }
}

TEST(Nesting, WhatWouldHaveFittedDiffersFromWhatWasRefused) {
  const std::string report = shell(with_job(), "gpucap run --limit 2G $JOB alloc=1752").err;
  EXPECT_TRUE(has(report, "refused 1.71 GiB"));
  EXPECT_TRUE(has(report, "1748 MiB would have fitted"));
}

TEST(Nesting, AGroupThatSpansSlurmJobsLeavesEachItsOwnShare) {
  const Machine machine = with_job();
  const auto in_job = [&](const std::string& group, const std::string& share) {
    return machine.with("GPUCAP_GROUP", group)
        .with("GPUCAP_FRACTION", share)
        .with("GPUCAP_WITHIN", "GROUP=" + group + " FRACTION=" + share + " BY=slurm");
  };
  const Process small =
      start_paused(in_job("slurm-1", "1/8"), "exec gpucap run --group train $JOB alloc=256 pause");
  const Outcome large =
      shell(in_job("slurm-2", "6/8"), "gpucap run --group train $JOB alloc=3000 alloc=3000");
  EXPECT_EQ(large.out, "alloc 3000: 0\nalloc 3000: 2\n");
  EXPECT_FALSE(has(large.err, "disagree"));
}

TEST(Nesting, AGroupThatWasExportedByHandIsNotLoweredEither) {
  const Machine machine = with_job().with("GPUCAP_GROUP", "a b;c").with("GPUCAP_FRACTION", "2/3");
  Process long_job = start_paused(machine, "exec $JOB alloc=1000 pause alloc=2000");
  const Process polite = start_paused(machine, "exec gpucap run --limit 1G $JOB alloc=100 pause");
  const Outcome outcome = long_job.wait();
  EXPECT_TRUE(has(outcome.out, "alloc 2000: 0"));
  EXPECT_EQ(outcome.err + polite.err(), "");
}

TEST(Nesting, ALoginShellDoesNotRaiseAJobsCap) {
  for (const std::string profile :
       {"--fraction 0.75", "--limit 6G", "--limit 6G --group quota", "--device-fraction 0=1"}) {
    const Machine machine = with_job();
    write_log(machine, "eval \"$(" + gpucap_path() + " env " + profile + ")\"", ".bash_profile");
    const std::string login = " bash -lc '$JOB alloc=3000 alloc=1000'";
    EXPECT_EQ(shell(machine, login).out, "alloc 3000: 0\nalloc 1000: 0\n") << profile;
    for (const std::string flags :
         {"--fraction 0.25", "--limit 2G --group auto", "--fraction 0.25 gpucap run --wait 1s"}) {
      const Outcome outcome = shell(machine, "gpucap run " + flags + login);
      EXPECT_EQ(outcome.out, "alloc 3000: 2\nalloc 1000: 0\n") << profile << " " << flags;
      EXPECT_FALSE(has(outcome.err, "replaces"));
    }
  }
}

TEST(Nesting, AProfileSaysThatItReplacesACapThatRunDidNotGive) {
  const Machine machine = with_job().with("GPUCAP_FRACTION", "0.25");
  EXPECT_TRUE(
      has(command(machine, {"env", "--fraction=0.75"}).err, "replaces GPUCAP_FRACTION=0.25"));
  EXPECT_EQ(command(machine, {"env", "--fraction=0.25"}).err, "");
}

TEST(Nesting, ACapFlagOverridesAFileThatDisablesGpucap) {
  const Machine machine = with_job().with("GPUCAP_CONFIG", "conf");
  write_log(machine, "GPUCAP_DISABLE=1\nGPUCAP_LIMIT=1G", "conf");
  const std::string elsewhere = " sh -c 'cd /; $JOB alloc=2000 alloc=100'";
  EXPECT_EQ(shell(machine, "gpucap run" + elsewhere).out, "alloc 2000: 0\nalloc 100: 0\n");
  EXPECT_EQ(shell(machine, "gpucap run --limit 1G" + elsewhere).out,
            "alloc 2000: 2\nalloc 100: 0\n");
}

TEST(Nesting, TheDoctorNamesTheCapThatAJobWasStartedWith) {
  EXPECT_TRUE(has(shell(with_job(), "gpucap run --limit 2G env GPUCAP_LIMIT=4G gpucap doctor").out,
                  "held to 2.00 GiB, which the job was started with"));
}

TEST(Nesting, ASecondRunStillReplacesAProcesssOwnCap) {
  EXPECT_EQ(shell(with_job(), "gpucap run --limit 1G gpucap run --limit 4G $JOB alloc=3000").out,
            "alloc 3000: 0\n");
}

TEST(Nesting, NoFlagRaisesAQuota) {
  const Machine machine = with_job();
  const std::string tight = write_log(machine, "GPUCAP_QUOTA = 25%", "tight");
  const std::string loose = write_log(machine, "GPUCAP_QUOTA = 7G", "loose");
  EXPECT_EQ(shell(machine, "gpucap run --quota 7G $JOB alloc=3000").out, "alloc 3000: 0\n");
  for (const Machine& limited :
       {machine.with("GPUCAP_QUOTA", "2G"), machine.with("GPUCAP_QUOTA_TOTAL", "2G"),
        machine.with("GPUCAP_CONFIG", tight)}) {
    for (const std::string& launcher : std::vector<std::string>{
             "gpucap run --quota 7G --quota-total 7G --config " + loose,
             "gpucap run --limit 7G --group own --quota-name another",
             "eval \"$(gpucap env --quota 7G --quota-total 7G --config " + loose + ")\";"}) {
      EXPECT_EQ(shell(limited, launcher + " $JOB alloc=3000 alloc=1000").out,
                "alloc 3000: 2\nalloc 1000: 0\n")
          << launcher;
    }
  }
  EXPECT_EQ(shell(machine, "gpucap run --quota 2G env GPUCAP_QUOTA=7G $JOB alloc=3000").out,
            "alloc 3000: 2\n");
}

TEST(Nesting, ABadQuotaInAFileStartsNoJobButStillCapsAShell) {
  const Machine machine = with_job();
  const Machine bad =
      machine.with("GPUCAP_CONFIG", write_log(machine, "\nGPUCAP_QUOTA = lots", "a"));
  EXPECT_TRUE(refused(command(bad, {"run", "true"}), 2, machine.path("a") + ":2"));
  EXPECT_EQ(shell(bad, "eval \"$(gpucap env)\"; $JOB alloc=100").out, "alloc 100: 2\n");

  const Machine slip = machine.with("GPUCAP_CONFIG", write_log(machine, "GPUCAP_WAIT = soon", "b"));
  EXPECT_TRUE(refused(command(slip, {"run", "true"}), 0, machine.path("b") + ":1"));
}

TEST(Nesting, TheDoctorProvesAQuotaAndNamesItsFile) {
  const Machine machine = with_job();
  const std::string file = write_log(machine, "GPUCAP_QUOTA = 3G", "settings");
  const Outcome outcome = command(machine, {"doctor", "--config", file});
  EXPECT_TRUE(has(outcome.out, "a quota of 3.00 GiB on each device (GPUCAP_QUOTA=3G in " + file));
  EXPECT_TRUE(has(outcome.out, "was refused by the cap"));
  EXPECT_TRUE(outcome.passed());
}

TEST(Nesting, TheDoctorFailsAFileThatWouldStopOtherUsers) {
  const Machine machine = with_job();
  for (const std::string section :
       {"[group daemon]\nGPUCAP_QUOTA = 2G", "[user daemon]\nGPUCAP_QUOTA = 2",
        "[user daemon]\nGPUCAP_QOUTA = 2G"}) {
    const std::string file = write_log(machine, "GPUCAP_QUOTA = 3G\n" + section, "conf");
    const Outcome outcome = command(machine, {"doctor", "--config", file});
    EXPECT_TRUE(has(outcome.out, "FAIL  settings  for other users, " + file)) << section;
    EXPECT_TRUE(has(outcome.out, "Every GPU allocation is refused")) << section;
    EXPECT_FALSE(outcome.passed()) << section;
  }
  const std::string harmless =
      write_log(machine, "GPUCAP_QUOTA = 3G\n[user daemon]\nGPUCAP_IDLE = soon", "conf");
  EXPECT_TRUE(command(machine, {"doctor", "--config", harmless}).passed());
}

TEST(Nesting, TheDoctorFindsMistakesInOtherUsersSections) {
  const Machine machine = with_job();
  const std::string file = write_log(
      machine, "GPUCAP_QUOTA = 3G\n[user daemon]\nGPUCAP_QUOTA = lots\n[unix-group studnets]",
      "conf");
  const Outcome outcome = command(machine, {"doctor", "--config", file});
  EXPECT_TRUE(has(outcome.out, "for other users, " + file + ":3"));
  EXPECT_TRUE(has(outcome.out, "studnets, and there is no such group"));
  EXPECT_FALSE(has(outcome.out, "daemon, and there is no such"));
  EXPECT_FALSE(has(outcome.out, "again"));
  write_log(machine, "GPUCAP_QUOTA = 3G\n#[user root]\nGPUCAP_QUOTA = 100%", "conf");
  EXPECT_TRUE(has(command(machine, {"doctor", "--config", file}).out,
                  file + ":3 sets GPUCAP_QUOTA again, and overrides " + file + ":1"));
}

}  // namespace
}  // namespace cli
