// Merging, the verdict and source lines.
#include <algorithm>

#include "cli.h"

namespace cli {
namespace {

using gpucap::Event;
using gpucap::render_json;

Event from_rank(int rank) {
  Event event = refusal();
  event.rank = rank;
  event.pid += rank;
  event.time += rank;
  return event;
}

TEST(Report, MergesRanksThatFailAtOnePlace) {
  const Machine machine = bare_machine();
  Event elsewhere = from_rank(2);
  elsewhere.python[0].line = 99;
  elsewhere.time -= 5000;
  write_log(machine, render_json(from_rank(0)), "0.log");
  write_log(machine, render_json(from_rank(1)), "1.log");
  write_log(machine, render_json(elsewhere), "2.log");
  const Outcome outcome = shell(machine, "gpucap report *.log ./0.log");
  EXPECT_EQ(support::count(outcome.out, "train.py:57 step"), 1);
  EXPECT_TRUE(has(outcome.out, "2 times, in rank 0, rank 1"));
  EXPECT_LT(outcome.out.find("train.py:99"), outcome.out.find("train.py:57"));
  EXPECT_TRUE(has(outcome.out, "3 events from 3 processes"));
}

TEST(Report, TheFinalFailureIsTheVerdictAmongHundredsOfOthers) {
  const Machine machine = bare_machine();
  std::string log;
  for (int i = 0; i < 300; ++i) {
    Event event = from_rank(i);
    event.python[0].line = i;
    event.final = i == 7;
    log += render_json(event);
  }
  EXPECT_TRUE(has(command(machine, {"report", write_log(machine, log)}).out, "verdict  rank 7:"));
}

TEST(Report, ATryAndItsRetryAreOneReportUnderOnePythonLine) {
  const Machine machine = bare_machine();
  for (const bool python : {true, false}) {
    Event first = refusal();
    if (!python) first.python.clear();
    Event retry = first;
    retry.final = true;
    retry.stack[0].offset += 16;
    const std::string log = write_log(machine, render_json(first) + render_json(retry));
    EXPECT_EQ(support::count(command(machine, {"report", log}).out, "gpucap[4121]"),
              python ? 1 : 2);
  }
}

TEST(Report, CountsRepeatsOnce) {
  const Machine machine = bare_machine();
  std::string log;
  for (const int repeats : {0, 10, 25}) {
    Event event = refusal();
    event.repeats = repeats;
    log += render_json(event);
  }
  write_log(machine, log);
  const std::string text = shell(machine, "gpucap report log | tr -s ' '").out;
  EXPECT_TRUE(has(text, "28 times, in pid 4121"));
  EXPECT_TRUE(has(text, "4.00 GiB 28 node7"));
}

std::string job_line(const std::string& comment) {
  const std::string source = support::read_file(SOURCE_DIR "/job.cpp");
  const auto end = source.begin() + source.find("// line of the " + comment);
  return "job.cpp:" + std::to_string(std::count(source.begin(), end, '\n') + 1) + "\n";
}

std::string report_of_run(const Machine& machine, const std::string& job) {
  return shell(machine.with("JOB", job), R"(
    gpucap run --limit 2G --reserve 0 --log log --log-format json "$JOB" hoard=1600 alloc=500 &&
      gpucap report log)")
      .out;
}

TEST(Report, ResolvesARealRunToSourceLines) {
  for (const char* job : {"cli_job", "cli_job_fixed"}) {
    const std::string text = report_of_run(bare_machine(), job_path(job));
    const size_t native = text.find("  native ");
    ASSERT_NE(native, std::string::npos) << text;
    EXPECT_TRUE(has(text.substr(0, native), job_line("hoarder")));
    EXPECT_TRUE(has(text.substr(native), "allocate.h:"));
    EXPECT_TRUE(has(text.substr(native), job_line("request")));
  }
}

TEST(Report, GivesNoLinesFromARebuiltProgram) {
  const Machine machine = bare_machine().with("A", job_path()).with("B", job_path("cli_job_fixed"));
  ASSERT_TRUE(shell(machine, "cp \"$A\" job").passed());
  EXPECT_TRUE(has(report_of_run(machine, "./job"), "job.cpp:"));
  const Outcome outcome = shell(machine, "cp \"$B\" job && gpucap report log");
  EXPECT_TRUE(refused(outcome, 0, "job is not the build that ran"));
  EXPECT_FALSE(has(outcome.out, "job.cpp:"));
}

TEST(Report, DoesNotOpenAModuleThatIsAPipe) {
  const Machine machine = bare_machine().timeout(30);
  Event event = refusal();
  event.stack[0].module = machine.path("pipe");
  write_log(machine, render_json(event));
  EXPECT_TRUE(has(shell(machine, "mkfifo pipe && gpucap report log").out, "grow() (pipe)"));
}

TEST(Report, GivesAHealthyRunTheCapThatWouldHaveSufficed) {
  const Outcome outcome = shell(bare_machine().with("JOB", job_path()), R"(
    gpucap run --limit 4G --reserve 0 --log-level info --log-format json "$JOB" alloc=724 2>&1 |
      gpucap report - | tr -s ' ')");
  EXPECT_TRUE(has(outcome.out, " 1.00 GiB 4.00 GiB 0 1.00 GiB "));
  EXPECT_TRUE(has(outcome.out, "no allocation or handle creation failed"));
}

TEST(Report, CountsARealRunsRefusalsAndGivesItsPeak) {
  const Machine machine = bare_machine();
  const Outcome job = command(
      machine, {"run", "--limit=2G", "--reserve=0", "--log", machine.path("log"),
                "--log-level=info", "--log-format=json", job_path(), "hoard=1000", "alloc=900",
                "alloc=902", "alloc=904", "alloc=904", "alloc=906", "alloc=908"});
  ASSERT_EQ(support::count(job.out, ": 2\n"), 6) << job;
  EXPECT_TRUE(has(shell(machine, "gpucap report log | tr -s ' '").out,
                  std::to_string(job.pid) + " 0 " + gpucap::format_size(machine.peak_of(job.pid)) +
                      " 2.00 GiB 6 "));
  EXPECT_FALSE(has(shell(machine, "gpucap report log").out, "SUFFICIENT"));
}

}  // namespace
}  // namespace cli
