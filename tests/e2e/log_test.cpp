// Where reports go, and what they hold.
#include <fcntl.h>
#include <pwd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sstream>

#include "callers.h"

namespace {

using loader::through;

const auto refuse_once = [] {
  open_context();
  OK(loader::hoard(500 * MiB));
  REFUSED(loader::nibble(2 * GiB));
};

TEST(Log, AHealthyRunPrintsNothing) {
  const Outcome out = machine_with("GPUCAP_LIMIT=2G GPUCAP_HOLD=1").run([] {
    open_context();
    OK(take(GiB));
    OK(create_cudnn());
  });
  EXPECT_TRUE(out.passed());
  EXPECT_EQ(out.out + out.err, "");
}

TEST(Log, ARefusalHasTheDocumentedKeys) {
  const Outcome out = capped("", "GPUCAP_FRACTION=0.25").run(refuse_once);
  const Event event = only(out.err, "alloc_failed");
  const std::pair<const char*, uint64_t> figures[] = {
      {"schema", 1},    {"pid", out.pid},       {"status", 2},
      {"device", 0},    {"requested", 2 * GiB}, {"used", 800 * MiB},
      {"cap", 2 * GiB}, {"peak", 800 * MiB},    {"shortfall", 800 * MiB}};
  for (const auto& [key, value] : figures) EXPECT_EQ(event.number(key), value) << key;
  EXPECT_NEAR(event.number("time"), time(nullptr), 600);
  EXPECT_EQ(event["cause"], "cap");
  EXPECT_EQ(event["api"], "cuMemAlloc_v2");
  EXPECT_EQ(event["uuid"], gpusim_uuid(0));
  EXPECT_HAS(event["message"], "GPUCAP_FRACTION=0.25");
  EXPECT_HAS(event["stack/0/module"], "e2e_test");
  EXPECT_NE(event["stack/0/build_id"], "");
  EXPECT_GT(event.number("stack/0/offset"), 0);
  EXPECT_EQ(event["stack/1/symbol"], "loader::nibble(unsigned long)");
  EXPECT_EQ(event.line.find("libgpucap"), std::string::npos);
}

TEST(Log, ATextReportSaysItAllOnOneScreen) {
  const Outcome out = machine_with("GPUCAP_LIMIT=2G").run([] {
    open_context();
    for (unsigned site = 0; site < 20; ++site) through(site, 30, [] { loader::hoard(25 * MiB); });
    through(0, 30, [] { loader::nibble(2 * GiB); });
  });
  EXPECT_TRUE(out.err.starts_with("gpucap[" + std::to_string(out.pid) +
                                  "]: refused 2.00 GiB on GPU 0: over this process's cap of 2.00 "
                                  "GiB (GPUCAP_LIMIT=2G)\n"))
      << out.err;
  for (const char* part :
       {"\n  in use ", "20 blocks + 300 MiB context", "972 MiB would have fitted", "\n  held by ",
        "\n  native ", "loader::nibble", "\n  try "}) {
    EXPECT_HAS(out.err, part);
  }
  EXPECT_LE(count(out.err, "\n"), 24) << out.err;
  std::istringstream lines(out.err);
  for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 132) << line;
}

TEST(Log, IsAppendedToItsFileBeforeTheCallReturns) {
  Machine machine = capped("1G");
  machine.set("GPUCAP_LOG", machine.path("%u-%h-%p.log"));
  const Outcome out = machine.run([] { refuse_once(), _exit(0); });
  EXPECT_EQ(out.err, "");
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  const passwd* entry = getpwuid(geteuid());
  const std::string user = entry ? entry->pw_name : std::to_string(geteuid());
  const std::string path = machine.path(user + "-" + host + "-" + std::to_string(out.pid) + ".log");
  EXPECT_EQ(logged(read_file(path), "alloc_failed").size(), 1);
  machine.with("GPUCAP_LOG", path).run(refuse_once);
  EXPECT_EQ(logged(read_file(path), "alloc_failed").size(), 2);
}

// As a shell's `>file` and `7>file` do: not appended to, and not closed on exec.
TEST(Log, ARedirectedStreamKeepsBothTheReportAndTheProgramsOutput) {
  const Machine machine = capped("1G");
  const std::string file = machine.path("out");
  ASSERT_EQ(symlink("/dev/stdout", machine.path("link").c_str()), 0);
  const std::pair<std::string, int> names[] = {{"/dev/stdout", 1},
                                               {"/dev/fd/1", 1},
                                               {"/proc/self/fd/1", 1},
                                               {"-", 1},
                                               {"stdout", 1},
                                               {"STDOUT", 1},
                                               {"/proc/%p/fd/1", 1},
                                               {file, 1},
                                               {"/dev/fd/2", 2},
                                               {machine.path("link"), 1},
                                               {"/proc/self/fd/2", 2},
                                               {"stderr", 2},
                                               {file, 2},
                                               {"/dev/fd/7", 7},
                                               {"/proc/self/fd/7", 7}};
  for (const auto& [name, fd] : names) {
    SCOPED_TRACE(name);
    Machine redirected = machine.with("GPUCAP_LOG", name).with("OUT", file);
    redirected.launcher({"sh", "-c", "exec \"$@\" " + std::to_string(fd) + ">\"$OUT\"", "sh"});
    const auto scenario = [](int stream) {
      dprintf(stream, "before\n");
      refuse_once();
      dprintf(stream, "after\n");
    };
    EXPECT_TRUE(redirected.run(scenario, fd).passed());
    const std::string text = read_file(file);
    EXPECT_TRUE(text.starts_with("before\n{\"schema\":")) << text;
    EXPECT_HAS(text, "}\nafter\n");
  }
}

TEST(Log, ADataFileInPlaceOfTheNamedDescriptorIsLeftAlone) {
  for (const int fd : {1, 7}) {
    const Machine machine = capped("1G", "GPUCAP_LOG=/dev/fd/" + std::to_string(fd));
    const auto scenario = [](const std::string& data, int number) {
      dup3(open(data.c_str(), O_WRONLY | O_CREAT, 0600), number, O_CLOEXEC);
      refuse_once();
      _exit(0);
    };
    const Outcome out = machine.run(scenario, machine.path("data"), fd);
    EXPECT_EQ(read_file(machine.path("data")), "");
    EXPECT_EQ(logged(out.err, "alloc_failed").size(), 1);
  }
}

TEST(Log, ItsNameChoosesJsonUnlessAFormatIsGiven) {
  for (const std::string name : {"a.json", "a.jsonl", "a.NDJSON", "a.jsonl.txt"}) {
    for (const std::string format : {"", "text"}) {
      Machine machine = machine_with("GPUCAP_LIMIT=1G").with("GPUCAP_LOG_FORMAT", format);
      machine.set("GPUCAP_LOG", machine.path(name)).run(refuse_once);
      const bool json = format.empty() && !name.ends_with("txt");
      EXPECT_TRUE(read_file(machine.path(name)).starts_with(json ? "{" : "gpucap[")) << name;
    }
  }
}

TEST(Log, EachEventHasTheCommandAndStartTime) {
  const auto scenario = [](const std::string& /*long_argument*/) {
    const pid_t child = fork();
    refuse_once();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
  };
  const Outcome out = capped("1G", "GPUCAP_LOG_LEVEL=info").run(scenario, std::string(5000, 'x'));
  std::map<uint64_t, uint64_t> started;
  for (const Event& event : logged(out.err)) {
    EXPECT_HAS(event["command"], "e2e_test");
    EXPECT_LE(event["command"].size(), 1024);
    EXPECT_NEAR(event.number("started") / 1000.0, event.number("time"), 120);
    const auto first = started.emplace(event.number("pid"), event.number("started")).first;
    EXPECT_EQ(first->second, event.number("started"));
  }
  EXPECT_EQ(started.size(), 2);
}

TEST(Log, AnUnwritableFileFallsBackWithOneLine) {
  const Machine machine = machine_with("GPUCAP_LIMIT=1G");
  for (const std::string& path : {machine.path("missing/log"), machine.path(""), {"/dev/full"}}) {
    const Outcome out = machine.with("GPUCAP_LOG", path).run([] { refuse_once(), take(3 * GiB); });
    EXPECT_TRUE(out.passed());
    EXPECT_EQ(count(out.err, "GPUCAP_LOG=" + path), 1) << out.err;
    EXPECT_EQ(count(out.err, "]: refused "), 2) << out.err;
  }
}

TEST(Log, EachLevelAddsItsEvents) {
  const auto scenario = [] {
    refuse_once();
    gpusim_set_neighbour(nullptr, 0, 8 * GiB - gpusim_process_bytes(0));
    OK(create_cublas());
  };
  const std::pair<const char*, const char*> levels[] = {
      {"off", ""},
      {"error", "alloc_failed "},
      {"", "alloc_failed handle_recovered "},
      {"warn", "alloc_failed handle_recovered "},
      {" INFO", "start peak alloc_failed handle_recovered summary "}};
  for (const auto& [level, expected] : levels) {
    const Machine machine = capped("2G", "GPUCAP_RESERVE=128M GPUCAP_HOLD=1");
    std::string kinds;
    for (const Event& event : logged(machine.with("GPUCAP_LOG_LEVEL", level).run(scenario).err))
      kinds += event["event"] + " ";
    EXPECT_EQ(kinds, expected) << level;
  }
  EXPECT_HAS(capped("1G", "GPUCAP_LOG_LEVEL=debug").run([] { create_cublas(); }).err,
             "redirected cublasCreate_v2");
}

TEST(Log, ManyWritersAreNeverInterleaved) {
  constexpr unsigned kWriters = 6, kReports = 12;
  const auto scenario = [] {
    open_context();
    for (unsigned site = 0; site < 3; ++site) through(site, 8, [] { take(2 * MiB); });
    pause_at("ready");
    for (unsigned site = 0; site < kReports; ++site)
      through(site, 8, [=] { take(GiB + site * MiB); });
  };
  for (const std::string format : {"json", "text"}) {
    Machine machine = capped("1G", "GPUCAP_LOG_FORMAT=" + format);
    machine.set("GPUCAP_LOG", machine.path("log"));
    std::vector<Process> writers;
    writers.reserve(kWriters);
    for (unsigned i = 0; i < kWriters; ++i) writers.push_back(machine.start(scenario));
    for (const Process& writer : writers) ASSERT_TRUE(writer.await("ready"));
    for (const Process& writer : writers) writer.resume();
    for (Process& writer : writers) EXPECT_TRUE(writer.wait().passed());
    const std::string log = read_file(machine.path("log"));
    if (format == "json") {
      EXPECT_EQ(logged(log, "alloc_failed").size(), kWriters * kReports);
      continue;
    }
    // The same layout every time, so whole reports make a pattern that repeats exactly.
    std::string labels;
    std::istringstream lines(log);
    for (std::string line; std::getline(lines, line);) labels += line.substr(0, 6);
    const std::string first = labels.substr(0, labels.find("gpucap", 1));
    EXPECT_EQ(count(labels, first), kWriters * kReports);
    EXPECT_EQ(labels.size(), first.size() * kWriters * kReports);
  }
}

TEST(Summary, GivesThePeakAndACapThatSuffices) {
  const auto job = [](uint64_t size) {
    open_context();
    CUdeviceptr block = 0;
    OK(cuMemAlloc(&block, size));
    OK(create_cublas());
    OK(cuMemAllocAsync(&block, 40 * MiB, nullptr));
    OK(cuMemAllocAsync(&block, 10 * MiB, nullptr));
    OK(take(1000));
    OK(create_cudnn());
  };
  for (const char* settings : {"", "GPUCAP_RESERVE=0", "GPUCAP_RESERVE=1G", "GPUCAP_HOLD=1"}) {
    for (const uint64_t size : {100 * MiB, 1501 * MiB, 5 * GiB}) {
      SCOPED_TRACE(settings + (" " + std::to_string(size / MiB)));
      const Machine machine =
          machine_with(settings).set("GPUCAP_LOG_LEVEL", "info").set("GPUCAP_LOG_FORMAT", "json");
      const Event summary = only(machine.run(job, size).err, "summary");
      EXPECT_EQ(summary.number("peak"), machine.card_peak());
      const std::string message = summary["message"];
      const size_t at = message.find("GPUCAP_LIMIT=") + 13;
      const std::string advised = message.substr(at, message.find(' ', at) - at);
      EXPECT_TRUE(machine.with("GPUCAP_LIMIT", advised).run(job, size).passed()) << advised;
      const uint64_t cap = summary.number("sufficient_cap");
      EXPECT_TRUE(machine.with("GPUCAP_LIMIT", std::to_string(cap)).run(job, size).passed());
      if (contains(settings, "HOLD")) continue;
      const std::string less = std::to_string(cap - 128 * MiB);
      EXPECT_FALSE(machine.with("GPUCAP_LIMIT", less).run(job, size).passed());
    }
  }
}

}  // namespace
