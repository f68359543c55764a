// Logs as they really arrive: damaged, mixed with other output, or very large.
#include "cli.h"

namespace cli {
namespace {

class ReportReading : public testing::Test {
 protected:
  Outcome report(const std::string& log) {
    return command(machine, {"report", write_log(machine, log)});
  }
  // The log gives the clean log's report. Returns the notes.
  std::string expect_same_report(const std::string& log) {
    const Outcome outcome = report(log);
    EXPECT_TRUE(outcome.passed());
    EXPECT_EQ(outcome.out, report(line).out);
    return outcome.err;
  }
  std::string with_member(const std::string& member) const {
    return object.substr(0, object.size() - 1) + "," + member + "}\n";
  }

  const Machine machine = bare_machine();
  const std::string line = gpucap::render_json(refusal());
  const std::string object = line.substr(0, line.size() - 1);
};

TEST_F(ReportReading, GivesTheTextThatTheLibraryWouldHaveWritten) {
  const Outcome outcome = report(line);
  EXPECT_TRUE(has(outcome.out, gpucap::render_text(refusal())));
  EXPECT_EQ(outcome.err, "");
}

TEST_F(ReportReading, LineEndingsMarksAndBlankLinesChangeNothing) {
  for (const std::string& log : {object, object + "\r\n", object + "\r", "\xEF\xBB\xBF" + line,
                                 "\xEF\xBB\xBF\r\n \t\n" + line + "\n\n"}) {
    EXPECT_EQ(expect_same_report(log), "");
  }
}

TEST_F(ReportReading, CountsTheProgramsOwnLines) {
  const std::string log = "epoch 1\n{'loss': 0.5}\n{\"event\":\"step\",\"loss\":1}\n" + line +
                          std::string("\0\xff\n", 3) + "[1, 2]\n";
  const std::string notes = expect_same_report(log);
  EXPECT_TRUE(has(notes, "skipped 5 lines"));
  EXPECT_FALSE(has(notes, "refused"));
}

TEST_F(ReportReading, FindsAnEventThatSharesItsLine) {
  for (const std::string& log : {"[rank0]: " + line, "loss {0.5} \"so far " + line,
                                 object + " done\n", "3: {\"message\":" + object + "}\n"}) {
    EXPECT_EQ(expect_same_report(log), "");
  }
}

TEST_F(ReportReading, FindsAnEventAfterHoursOfProgressBar) {
  std::string bar;
  while (bar.size() < 2 * MiB) bar += "\r 50%|#####     | 5/10";
  EXPECT_EQ(expect_same_report(bar + line), "");
}

TEST_F(ReportReading, NamesACutOffLastLine) {
  const std::string notes = expect_same_report(line + object.substr(0, 200));
  EXPECT_TRUE(has(notes, "line 2 refused: its event is cut off"));
  EXPECT_TRUE(has(notes, "skipped 1 line "));
}

TEST_F(ReportReading, FindsAnEventAppendedToACutOffOne) {
  for (size_t cut = 1; cut < object.size(); cut += 37) {
    SCOPED_TRACE(cut);
    expect_same_report(object.substr(0, cut) + line);
  }
}

TEST_F(ReportReading, ReadsANewerSchema) {
  std::string log = with_member(R"("novel":{"deep":[1,{"x":null}]},"rank":null)");
  log.replace(log.find(":1,"), 3, ":2,");
  EXPECT_TRUE(has(expect_same_report(log), "newer gpucap"));
}

TEST_F(ReportReading, RefusesALongLineByItsNumber) {
  const size_t room = MiB + 1 - with_member(R"("pad":"")").size();
  EXPECT_EQ(expect_same_report(with_member(R"("pad":")" + std::string(room, 'x') + '"')), "");
  const std::string over = with_member(R"("pad":")" + std::string(room + 1, 'x') + '"');
  EXPECT_TRUE(
      has(expect_same_report("\n\n" + over + line), "line 3 refused: it is longer than 1 MiB"));
}

TEST_F(ReportReading, RefusesDeepNestingByItsNumber) {
  const auto nested = [&](size_t depth) {
    return with_member("\"x\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']'));
  };
  EXPECT_EQ(expect_same_report(nested(32)), "");
  for (const size_t depth : {33, 400'000}) {
    EXPECT_TRUE(has(expect_same_report(line + nested(depth)),
                    "line 2 refused: it is nested more than 32 deep"));
  }
}

TEST_F(ReportReading, RefusesAValueOfTheWrongKindByItsKey) {
  for (const std::string value : {"-1", "1.5", "1e30", "\"4G\"", "[]"}) {
    EXPECT_TRUE(has(expect_same_report(with_member("\"reserve\":" + value) + line),
                    "line 1 refused: \"reserve\" has"));
  }
  EXPECT_TRUE(has(report(with_member(R"("neighbours":[{"pid":"x"}])")).err, "\"neighbours.pid\""));
}

TEST_F(ReportReading, SaysHowToGetJsonWhenGivenText) {
  const Outcome outcome = report(gpucap::render_text(refusal()));
  EXPECT_TRUE(refused(outcome, 1, "GPUCAP_LOG_FORMAT=json"));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(ReportReading, NeverCallsALogWithUnreadReportsHealthy) {
  gpucap::Event start = refusal();
  start.event = "start";
  const std::string healthy = gpucap::render_json(start);
  EXPECT_TRUE(has(report(healthy).out, "no allocation or handle creation failed"));
  for (const std::string& unread : {object.substr(0, 90), gpucap::render_text(refusal())}) {
    EXPECT_TRUE(has(report(healthy + unread).out, "but some could not be read"));
  }
}

TEST_F(ReportReading, TellsAnEmptyLogFromAWrongFile) {
  EXPECT_TRUE(refused(report(""), 0, "the log is empty"));
  EXPECT_TRUE(refused(report("a,b\n1,2\n"), 1, "not a gpucap log"));
  EXPECT_TRUE(refused(command(machine, {"report", machine.path("none")}), 1, "No such file"));
  EXPECT_TRUE(refused(command(machine, {"report", machine.state_dir()}), 1, "is a folder"));
}

TEST_F(ReportReading, ShowsTerminalEscapesAsText) {
  gpucap::Event event = refusal();
  event.message = event.host = event.group = event.advice = "a\x1b[2J\nb\u009b";
  event.python[0].file = event.message;
  const Outcome outcome = command(
      machine, {"report", write_log(machine, gpucap::render_json(event) + "x\n", "\x1b[2J")});
  EXPECT_TRUE(has(outcome.out, "a\\x1b[2J\\x0ab\\xc2\\x9b:57 step"));
  EXPECT_FALSE(has(outcome.out + outcome.err, "\x1b"));
}

// Each line is a new process failing at a new place, so none can be merged with another.
TEST_F(ReportReading, ReadsALogLargerThanItsMemory) {
  write_log(machine, with_member("\"evidence\":[\"" + std::string(3000, 'x') + "\"]"));
  const Outcome outcome = shell(machine, R"(
    awk '{ split($0, a, /4121|"line":57/)
           for (i = 1; i <= 30000; i++) print a[1] i a[2] "\"line\":" i a[3] }' log |
      (ulimit -d 65536; gpucap report -))");
  EXPECT_TRUE(refused(outcome, 0, "left out 29900 older or milder reports"));
  EXPECT_TRUE(has(outcome.out, "30000 events"));
}

}  // namespace
}  // namespace cli
