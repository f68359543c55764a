#include "cli.h"

namespace cli {
namespace {

Machine capped_machine() {
  return bare_machine().with("LD_PRELOAD", library_path()).with("GPUCAP_FRACTION", "0,5");
}

// The doctor fails, says `finding`, and has a fix for each failure.
void expect_failure(const Machine& machine, const std::string& finding, Words flags = {}) {
  flags.insert(flags.begin(), "doctor");
  const Outcome outcome = command(machine, flags);
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_TRUE(
      has(outcome.out.substr(std::min(outcome.out.find("FAIL"), outcome.out.size())), finding));
  EXPECT_GE(support::count(outcome.out, "fix: "), support::count(outcome.out, "FAIL"));
}

TEST(Doctor, ProvesACapAndMeasuresHandles) {
  Machine machine =
      capped_machine().with("GPUSIM_CUBLAS_COST", "36M").with("GPUSIM_CUDNN_COST", "264M");
  const Outcome outcome = command(machine.set("GPUCAP_LOG", machine.path("log")), {"doctor"});
  EXPECT_TRUE(outcome.passed());
  for (const char* part : {"a cap of 50% on each device", "for CUDA up to 13.0", "cap 4.00 GiB",
                           "was refused by the cap", "costs 36 MiB", "cuDNN     9.10.2",
                           "costs 264 MiB", "would be capped."}) {
    EXPECT_TRUE(has(outcome.out, part));
  }
  EXPECT_EQ(outcome.err + support::read_file(machine.path("log")), "");
  EXPECT_LT(machine.card_peak(), GiB);
  EXPECT_EQ(machine.card_bytes(), 0);
}

TEST(Doctor, ProvesTheShareOfARayTask) {
  const Machine machine = bare_machine().with("LD_PRELOAD", library_path());
  const Outcome outcome = command(machine.with("RAY_GPUCAP_NUM_GPUS", "0.25"), {"doctor"});
  EXPECT_TRUE(outcome.passed());
  EXPECT_TRUE(has(outcome.out, "cap 2.00 GiB"));
  expect_failure(machine.with("RAY_GPUCAP_NUM_GPUS", "1"), "no cap is set");
}

TEST(Doctor, AQuotaThatIsUsedUpIsAWorkingCap) {
  const Machine machine = bare_machine().with("GPUCAP_QUOTA", "2G");
  const Process job = start_job(machine, {"--reserve=0"}, {"alloc=1500", "pause"});
  const Outcome outcome = command(machine.with("LD_PRELOAD", library_path()), {"doctor"});
  EXPECT_TRUE(has(outcome.out, "those who share it have used it up")) << outcome;
  EXPECT_TRUE(has(outcome.out, "a job started here would be capped, but")) << outcome;
}

TEST(Doctor, WarnsWhenHandlesExceedWhatAFrameworksPoolWouldLeave) {
  const auto says = [](const char* cudnn, Words flags) {
    flags.insert(flags.begin(), "doctor");
    const Outcome outcome = command(
        bare_machine().with("GPUSIM_CUBLAS_COST", "316M").with("GPUSIM_CUDNN_COST", cudnn), flags);
    EXPECT_TRUE(outcome.passed());
    return outcome.out;
  };
  EXPECT_FALSE(has(says("264M", {"--limit=2G"}), "warn"));
  EXPECT_TRUE(has(says("264M", {"--limit=1G"}), "would keep only 128 MiB"));
  EXPECT_TRUE(has(says("264M", {"--limit=4G", "--reserve=500M"}), "would keep only 500 MiB"));
  const std::string costly = says("430M", {"--limit=4G"});
  EXPECT_TRUE(has(costly, "take 746 MiB, but TensorFlow and JAX would keep only 640 MiB"));
  EXPECT_TRUE(has(costly, "GPUCAP_RESERVE=1344M"));
  EXPECT_FALSE(has(says("430M", {"--limit=4G", "--reserve=1344M"}), "warn"));
}

TEST(Doctor, WarnsOfAnIntegratedGpu) {
  EXPECT_FALSE(has(command(capped_machine(), {"doctor"}).out, "vLLM"));
  const Outcome outcome = command(capped_machine().with("GPUSIM_INTEGRATED", "1"), {"doctor"});
  EXPECT_TRUE(outcome.passed());
  EXPECT_TRUE(has(outcome.out, "vLLM and llama.cpp size themselves from host memory"));
}

TEST(Doctor, TriesTheFlagsOfRun) {
  const Outcome outcome = command(bare_machine(), {"doctor", "--limit", "2G", "--hold"});
  EXPECT_TRUE(outcome.passed());
  EXPECT_TRUE(has(outcome.out, "cap 2.00 GiB"));
}

TEST(Doctor, FailsWhenAJobWouldNotBeCapped) {
  expect_failure(capped_machine().unset("LD_PRELOAD"), "is not in LD_PRELOAD");
  expect_failure(capped_machine().with("LD_PRELOAD", "/absent/libgpucap.so"), "could not load");
  expect_failure(capped_machine().with("GPUCAP_DISABLE", "1"), "unset GPUCAP_DISABLE");
  expect_failure(capped_machine().unset("GPUCAP_FRACTION"), "no cap is set");
  expect_failure(capped_machine().with("GPUCAP_FRACTION", "50"), "did you mean 50%?");
  expect_failure(bare_machine().with("GPUSIM_DEVICES", "8G,8G"),
                 "GPU 1     Simulated GPU has no cap", {"--device-limit=0=2G"});
}

TEST(Doctor, AcceptsATotalQuotaThatIsLargerThanOneDevice) {
  const Machine machine =
      capped_machine().unset("GPUCAP_FRACTION").set("GPUCAP_QUOTA_TOTAL", "10G");
  const auto says = [](const Machine& under, const char* text) {
    const Outcome outcome = command(under, {"doctor"});
    EXPECT_TRUE(outcome.passed());
    return has(outcome.out, text);
  };
  EXPECT_TRUE(says(machine, "would have a whole GPU"));
  for (const char* lower : {"GPUCAP_QUOTA", "GPUCAP_QUOTA_TOTAL", "GPUCAP_LIMIT"})
    EXPECT_TRUE(says(machine.with(lower, "4G"), "was refused by the cap")) << lower;
}

TEST(Doctor, FailsWhenTheCapLeavesNoRoom) {
  expect_failure(bare_machine(), "over this process's cap of 100 MiB", {"--limit=100M"});
}

TEST(Doctor, NamesADriverProblem) {
  expect_failure(capped_machine().driver("no-driver"), "install NVIDIA's driver");
  expect_failure(capped_machine().with("CUDA_VISIBLE_DEVICES", "7"), "CUDA_VISIBLE_DEVICES");
  expect_failure(capped_machine().with("GPUSIM_COMPUTE_MODE", "prohibited"), "PROHIBITED");
}

TEST(Doctor, NamesALibraryThatIsTooNewForTheDriver) {
  expect_failure(capped_machine().with("GPUSIM_DRIVER_VERSION", "12040"),
                 "is for CUDA 13, and the driver for 12.4 at most");
}

TEST(Doctor, OutlivesADriverThatEndsItsProcess) {
  expect_failure(capped_machine().with("GPUSIM_DEVICES", "nonsense"), "it ended the process");
}

TEST(Doctor, WarnsOfWhatLeavesTheCapStanding) {
  const Machine machine = capped_machine().driver("no-nvml");
  const Outcome outcome = command(machine.with("GPUCAP_LOG", machine.path("absent/log"))
                                      .with("GPUCAP_STATE_DIR", write_log(machine, ""))
                                      .with("GPUCAP_LIMIT_3", "1G"),
                                  {"doctor"});
  EXPECT_TRUE(outcome.passed());
  for (const char* topic : {"NVML", "log", "state", "settings"}) {
    EXPECT_TRUE(has(outcome.out, std::string("warn  ") + topic));
  }
}

TEST(Doctor, WarnsOfALogThatAnotherUserHasMadeInAFolderForAll) {
  const Machine machine = capped_machine();
  if (!shell(machine, "mkdir -m 1777 all && touch all/log && chown 12345 all/log").passed())
    GTEST_SKIP() << "only root can make another user's file";
  EXPECT_TRUE(has(command(machine.with("GPUCAP_LOG", machine.path("all/log")), {"doctor"}).out,
                  "another user"));
}

TEST(Doctor, SpendsNothingOfARunningGroupsBudget) {
  const Machine machine = bare_machine();
  const Process member = start_job(machine, {"--limit=2G", "--group=g"}, {"alloc=1700", "pause"});
  EXPECT_TRUE(command(machine, {"doctor", "--limit=2G", "--group=g"}).passed());
}

TEST(Doctor, OnlyWarnsOfAQuotaThatIsUsedUp) {
  const Machine machine = bare_machine();
  const Process member = start_job(machine, {"--quota=2G"}, {"alloc=1748", "pause"});
  const Outcome outcome = command(machine, {"doctor", "--quota=2G"});
  EXPECT_TRUE(outcome.passed());
  EXPECT_TRUE(has(outcome.out, "those who share it have used it up"));
}

TEST(Doctor, ChecksAPythonEnvironmentsOwnLibraries) {
  REQUIRE_PROGRAM("python3");
  const Machine machine = capped_machine();
  ASSERT_TRUE(shell(machine, R"(
    python3 -m venv --without-pip "it's [a] venv" && cd it*/lib/python*/site-packages &&
      mkdir -p nvidia/{cublas,cudnn}/lib torch-2.5.1.dist-info &&
      cp "$LD_LIBRARY_PATH/libcublas.so.12" nvidia/cublas/lib &&
      cp "$LD_LIBRARY_PATH/libcudnn.so.8" nvidia/cudnn/lib)")
                  .passed());
  const std::string venv = machine.path("it's [a] venv");
  for (const std::string& python : {venv, venv + "/bin/python"}) {
    const Outcome outcome = command(machine, {"doctor", "--python", python});
    EXPECT_TRUE(outcome.passed());
    EXPECT_TRUE(has(outcome.out, "torch 2.5.1"));
    EXPECT_TRUE(has(outcome.out, "cuBLAS    12.8.4 (" + venv));
    EXPECT_TRUE(has(outcome.out, "cuDNN     8.9.7 (" + venv));
  }
  shell(machine, "truncate -s 10 it*/lib/python*/site-packages/nvidia/cudnn/lib/*");
  expect_failure(machine, "reinstall the package", {"--python", venv});
  expect_failure(machine, "did not run as Python", {"--python", machine.path("absent")});
}

}  // namespace
}  // namespace cli
