#include <nlohmann/json.hpp>

#include "cli.h"

namespace cli {
namespace {

class EnvIn : public testing::TestWithParam<std::string> {};

TEST_P(EnvIn, CapsWhatTheShellStartsAndCanBeReadTwice) {
  REQUIRE_PROGRAM(GetParam());
  const std::string group = R"(it's $a `b` "c" \\ \)";
  const Machine machine = bare_machine().with("JOB", job_path()).with("GPUCAP_LIMIT_0", "7G");
  const bool fish = GetParam() == "fish";
  write_log(
      machine,
      command(machine, {"env", "--limit=1G", "--group", group, "--format", fish ? "fish" : "sh"})
          .out,
      "lines");
  const Outcome outcome =
      shell(machine.with("LD_PRELOAD", "libm.so.6"),
            std::string(fish ? "source lines; source lines;" : "set -eu; . ./lines; . ./lines;") +
                "printenv LD_PRELOAD GPUCAP_GROUP; \"$JOB\" alloc=2000",
            GetParam());
  EXPECT_EQ(outcome.out, "libm.so.6:" + library_path() + "\n" + group + "\nalloc 2000: 2\n")
      << outcome;
}

INSTANTIATE_TEST_SUITE_P(Shells, EnvIn, testing::Values("sh", "bash", "zsh", "fish"),
                         [](const auto& info) { return info.param; });

TEST(Env, WorksWithoutItsQuotes) {
  EXPECT_EQ(shell(bare_machine(),
                  "eval $(gpucap env --limit 1G --hold); printenv LD_PRELOAD GPUCAP_{HOLD,LIMIT}")
                .out,
            library_path() + "\n1\n1G\n");
}

TEST(Env, JsonIsAKernelsWholeEnvironment) {
  Machine machine = bare_machine();
  const auto variables =
      nlohmann::json::parse(command(machine, {"env", "--limit=1G", "--format=json"}).out);
  for (const auto& [name, value] : variables.items()) machine.set(name, value);
  EXPECT_EQ(machine.run_command({job_path(), "alloc=2000"}).out, "alloc 2000: 2\n");
}

TEST(Env, PrintsNothingToEvaluateForABadSetting) {
  const Outcome outcome = command(bare_machine(), {"env", "--fraction", "50"});
  EXPECT_TRUE(refused(outcome, 2, "50%"));
  EXPECT_EQ(outcome.out, "");
  EXPECT_TRUE(refused(command(bare_machine(), {"env", "--format", "csh"}), 2, "sh, fish, json"));
}

}  // namespace
}  // namespace cli
