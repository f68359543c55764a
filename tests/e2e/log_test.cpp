// Where reports go, how many there are, and what they hold.
#include <malloc.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "common.h"

// Outside the unnamed namespace, as a program's own functions would be.
namespace loader {

CUresult hoard(uint64_t bytes) { return take(bytes); }
CUresult nibble(uint64_t bytes) { return take(bytes); }

// Reaches `call` through one of 2^`depth` different stacks.
void through(unsigned site, int depth, const std::function<void()>& call) {
  if (depth == 0) return call();
  if (site & 1) {  // NOLINT(bugprone-branch-clone): the two return addresses differ
    through(site >> 1, depth - 1, call);
  } else {
    through(site >> 1, depth - 1, call);
  }
}

}  // namespace loader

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
  machine.set("GPUCAP_LOG", machine.path("%h-%p.log"));
  const Outcome out = machine.run([] { refuse_once(), _exit(0); });
  EXPECT_EQ(out.err, "");
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  const std::string path = machine.path(host + ("-" + std::to_string(out.pid)) + ".log");
  EXPECT_EQ(logged(read_file(path), "alloc_failed").size(), 1);
  machine.with("GPUCAP_LOG", path).run(refuse_once);
  EXPECT_EQ(logged(read_file(path), "alloc_failed").size(), 2);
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
      {" INFO", "start alloc_failed handle_recovered summary "}};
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

template <class Scenario>
std::vector<Event> reports_of(Scenario scenario) {
  const Outcome out = capped("1G").run(scenario);
  EXPECT_TRUE(out.passed());
  return logged(out.err, "alloc_failed");
}

// As PyTorch does: a refusal, a flush of its cache, and the same request again.
void recover_by_flushing() {
  CUdeviceptr cache = 0, block = 0;
  OK(cuMemAlloc(&cache, 500 * MiB));
  REFUSED(take(400 * MiB));
  OK(cuMemFree(cache));
  OK(cuMemAlloc(&block, 400 * MiB));
  OK(cuMemFree(block));
}

TEST(Flood, AStackIsReportedOnceAndThenCounted) {
  const Outcome out = capped("1G").run([] {
    open_context();
    for (int i = 0; i < 1000; ++i) recover_by_flushing();
  });
  EXPECT_EQ(logged(out.err, "alloc_failed").size(), 1);
  EXPECT_LE(logged(out.err).size(), 4);
  EXPECT_EQ(logged(out.err).back().number("repeats"), 999);
}

TEST(Flood, AnotherCauseAtTheSameStackIsReported) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    gpusim_set_neighbour(nullptr, 0, 7 * GiB + 512 * MiB);
    for (const uint64_t size : {2 * GiB, 500 * MiB}) REFUSED(take(size));
  });
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(reports[0]["cause"] + " " + reports[1]["cause"], "cap device_full");
}

TEST(Flood, ABackOffThatEndsInSuccessCostsOneReport) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    uint64_t size = 64 * GiB;
    if (take(size) == 0) return;
    while (take(size = size / 10 * 9) != 0) {
    }
  });
  ASSERT_EQ(reports.size(), 1);
  EXPECT_EQ(reports[0].number("requested"), 64 * GiB);
}

TEST(Flood, OnlyTheFirstFiveRecoveredRefusalsAreReportedButTheFatalOneAlwaysIs) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    for (unsigned site = 0; site < 20; ++site) through(site, 5, recover_by_flushing);
    for (int attempt = 0; attempt < 2; ++attempt) take(3 * GiB);
    _exit(0);
  });
  ASSERT_EQ(reports.size(), 6);
  EXPECT_EQ(reports[4].number("requested"), 400 * MiB);
  EXPECT_EQ(reports[5].number("requested"), 3 * GiB);
}

TEST(Flood, ALastRefusalWithNoRetryIsNotLost) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    for (unsigned site = 0; site < 20; ++site) through(site, 5, recover_by_flushing);
    take(3 * GiB);
  });
  ASSERT_EQ(reports.size(), 6);
  EXPECT_EQ(reports[5].number("requested"), 3 * GiB);
}

TEST(Flood, AFailedRetryIsReportedAfreshAtAKnownStackButNotInALoop) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    for (int i = 0; i < 500; ++i) {
      take(2 * GiB);
      if (i < 3) take(MiB);
    }
  });
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(reports[0]["final"], "");
  EXPECT_EQ(reports[1]["final"], "true");
}

TEST(Flood, AProbeThatFailsForAnotherReasonIsNoFailure) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle handle = 0;
    for (const int status : {1, 800, 801}) {
      gpusim_fail("cuMemCreate", status, 1, 1);
      EXPECT_EQ(cuMemCreate(&handle, 2 * MiB, &properties, 0), status);
    }
  });
  EXPECT_EQ(reports.size(), 0);
}

TEST(Holders, AreTheSitesWithTheMostLiveMemory) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    CUdeviceptr gone = 0;
    OK(cuMemAlloc(&gone, 700 * MiB));
    OK(cuMemFree(gone));
    for (int i = 0; i < 30; ++i) OK(loader::nibble(MiB));
    for (int i = 0; i < 12; ++i) OK(loader::hoard(50 * MiB));
    for (int i = 0; i < 100; ++i) OK(take(MiB / 2));
    REFUSED(take(100 * MiB));
  });
  const Event& event = reports.at(0);
  EXPECT_EQ(event.number("holders/0/bytes"), 600 * MiB);
  EXPECT_EQ(event.number("holders/0/blocks"), 12);
  EXPECT_HAS(event["holders/0/stack/1/symbol"], "loader::hoard");
  EXPECT_EQ(event.number("holders/1/bytes"), 30 * MiB);
  EXPECT_HAS(event["holders/1/stack/1/symbol"], "loader::nibble");
  EXPECT_EQ(event["holders/2/bytes"], "");
}

TEST(Holders, BookkeepingIsBoundedAndFlat) {
  // Prints the heap's size with 100,000 blocks from 10,000 sites, new ones in each round.
  const auto scenario = [] {
    open_context();
    std::vector<CUdeviceptr> blocks(100'000);
    for (unsigned round = 0; round < 3; ++round) {
      for (unsigned i = 0; i < blocks.size(); ++i)
        through(round * 10'000 + i / 10, 15, [&] { OK(cuMemAlloc(&blocks[i], MiB)); });
      std::printf("%zu ", mallinfo2().uordblks + mallinfo2().hblkhd);
      for (const CUdeviceptr block : blocks) OK(cuMemFree(block));
    }
  };
  if (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace"))
    GTEST_SKIP() << "a sanitizer replaces the heap that this measures";
  const auto measure = [&](const Machine& machine) {
    const Outcome out = machine.run(scenario);
    EXPECT_TRUE(out.passed());
    std::array<int64_t, 3> sizes{};
    std::istringstream(out.out) >> sizes[0] >> sizes[1] >> sizes[2];
    return sizes;
  };
  const Machine machine = capped("120G", "GPUSIM_DEVICES=128G");
  const auto with = measure(machine), without = measure(machine.without_gpucap());
  EXPECT_GT(with[0], without[0]);
  for (size_t round = 0; round < 3; ++round) EXPECT_LT(with[round] - without[round], 32 * MiB);
  EXPECT_LT(with[2] - with[1], static_cast<int64_t>(MiB));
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
