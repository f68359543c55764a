// Which of many failures get a report.
#include <unistd.h>

#include "callers.h"

namespace {

using loader::through;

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

}  // namespace
