#include "ledger/ledger.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <unordered_map>

#include "ledger/mappings.h"
#include "ledger/strategies.h"

namespace gpucap {
namespace {

class LedgerTest : public testing::Test {
 protected:
  static constexpr uint64_t kOwner = 1;

  void configure(Bytes cap, std::optional<Bytes> reserve = 0) {
    ledger.set_limits(0, {.total = 8 * kGiB, .cap = {cap, "test"}, .reserve = reserve});
  }
  static Request request(Bytes size, Kind kind = Kind::plain, bool for_handle = false) {
    return {
        .kind = kind, .size = size, .owner = kOwner, .for_handle = for_handle, .measurements = 1};
  }
  bool take(uint64_t key, const Request& request, std::optional<Bytes> pool_size = {}) {
    const Grant grant = ledger.admit(request);
    return grant.verdict == Verdict::granted &&
           ledger.commit(request, grant, key, {ledger.draw_ticket(), pool_size});
  }
  void give(uint64_t key) {
    ledger.free(KeySpace::address, key, [] { return 0; });
  }
  Bytes used() { return ledger.usage(0).used; }
  MeasurementStart mark() { return ledger.start_measurement(0); }
  // The driver says that the process holds `bytes`.
  void read(const MeasurementStart& start, Bytes bytes) {
    const Bytes accounted = start.accounted + ledger.progress_since(0, start).granted;
    ledger.finish_measurement(0, start, exact_overhead(bytes, accounted), false);
  }

  Ledger ledger{[] { return Millis{0}; }};
};

TEST_F(LedgerTest, SmallBlocksShareAPageUntilTheLastGoes) {
  configure(kPage);
  ASSERT_TRUE(take(kPage, request(100)));
  ASSERT_TRUE(take(kPage + 512, request(100)));
  EXPECT_EQ(used(), kPage);
  EXPECT_FALSE(take(2 * kPage, request(100))) << "the driver opened a new page after all";
  give(2 * kPage);
  give(kPage);
  EXPECT_EQ(used(), kPage);
  give(kPage + 512);
  EXPECT_EQ(used(), 0U);
  EXPECT_EQ(ledger.usage(0).peak, kPage);
}

TEST_F(LedgerTest, ARequestUnderWayCountsButADoomedOneDoesNot) {
  configure(kGiB);
  EXPECT_EQ(ledger.admit(request(~Bytes{0})).verdict, Verdict::refused);
  const Grant first = ledger.admit(request(600 * kMiB));
  EXPECT_EQ(ledger.admit(request(600 * kMiB)).verdict, Verdict::contended);
  ledger.cancel(request(600 * kMiB), first);
  EXPECT_TRUE(take(kGiB, request(kGiB)));
}

TEST_F(LedgerTest, OverheadThatIsNotYetMeasuredCannotTakeTheReserve) {
  configure(4 * kGiB, kGiB);
  ASSERT_TRUE(take(kGiB, request(3 * kGiB)));
  give(kGiB);
  ledger.add_unmeasured(0, 400 * kMiB);
  // This one is judged against the whole cap, which must not carry over to the next.
  ASSERT_TRUE(take(kGiB, request(8 * kMiB, Kind::plain, true)));
  EXPECT_EQ(ledger.admit(request(3000 * kMiB)).verdict, Verdict::measure_first);
}

TEST_F(LedgerTest, OnlyHandlesMayUseTheReserve) {
  configure(4 * kGiB, std::nullopt);
  EXPECT_FALSE(take(kGiB, request(3586 * kMiB)));
  ASSERT_TRUE(take(kGiB, request(3584 * kMiB)));
  ASSERT_TRUE(take(8 * kGiB, request(300 * kMiB, Kind::plain, true)));
  EXPECT_EQ(ledger.usage(0).unused_reserve(), 212 * kMiB);
  EXPECT_FALSE(take(9 * kGiB, request(kPage)));
  give(8 * kGiB);
  EXPECT_EQ(ledger.usage(0).unused_reserve(), 512 * kMiB);
}

TEST_F(LedgerTest, AHeightReachedBeforeIsNoLicence) {
  configure(kGiB, 256 * kMiB);
  ASSERT_TRUE(take(kGiB, request(256 * kMiB, Kind::plain, true)));
  ASSERT_TRUE(take(2 * kGiB, request(768 * kMiB)));
  give(2 * kGiB);
  ASSERT_TRUE(take(2 * kGiB, request(kPage)));
  give(kGiB);
  EXPECT_FALSE(take(3 * kGiB, request(768 * kMiB))) << "the handle's part is reserved again";
  ASSERT_TRUE(take(3 * kGiB, request(kPage)));
  configure(512 * kMiB);
  EXPECT_FALSE(take(4 * kGiB, request(512 * kMiB))) << "the cap has been lowered";
}

TEST_F(LedgerTest, WithNoCapNothingIsRefused) {
  ledger.set_limits(0, {.total = 8 * kGiB, .cap = {8 * kGiB, ""}, .reserve = {}});
  EXPECT_EQ(ledger.usage(0).free_without_reserve(8 * kGiB), 7680 * kMiB);
  EXPECT_TRUE(take(kGiB, request(64 * kGiB)));
}

TEST_F(LedgerTest, AnOverlappedReadingNeverInventsOverhead) {
  configure(4 * kGiB);
  read(mark(), 300 * kMiB);
  const MeasurementStart before = mark();
  ASSERT_TRUE(take(kGiB, request(kGiB)));
  give(kGiB);
  read(before, 300 * kMiB + kGiB);
  EXPECT_EQ(used(), 300 * kMiB);
  read(before, 400 * kMiB + kGiB);
  EXPECT_EQ(used(), 400 * kMiB) << "growth beyond all that overlapped is real";
}

TEST_F(LedgerTest, AReadingIgnoresBlocksThatOnlyAnOlderOneOverlapped) {
  configure(4 * kGiB);
  read(mark(), 300 * kMiB);
  const MeasurementStart stalled = mark();
  ASSERT_TRUE(take(kGiB, request(100 * kMiB)));
  give(kGiB);
  read(mark(), 300 * kMiB);
  EXPECT_EQ(used(), 300 * kMiB);
  read(stalled, 300 * kMiB);
  EXPECT_EQ(used(), 300 * kMiB);
}

TEST_F(LedgerTest, PossiblyUncountedMemoryAtTheCapOutlastsAnOverlappedReading) {
  configure(2 * kPage);
  const MeasurementStart overlapped = mark();
  ASSERT_TRUE(take(1, request(kKiB, Kind::array)));
  read(overlapped, kPage);
  Request next = request(kPage);
  EXPECT_EQ(ledger.admit(next).verdict, Verdict::measure_first);
  next.measurements = kMostMeasurements;
  EXPECT_EQ(ledger.admit(next).verdict, Verdict::granted) << "busy threads must not starve it";
}

TEST_F(LedgerTest, ReadingsAreFewOnTheWayUpAndNoneInALoop) {
  configure(4 * kGiB);
  int readings = 0;
  const auto allocate = [&](uint64_t key) {
    Request next = request(kPage);
    next.measurements = 0;
    next.device_was_checked = true;
    Grant grant = ledger.admit(next);
    if (grant.verdict == Verdict::measure_first) {
      ++readings;
      read(mark(), used());
      grant = ledger.admit(request(kPage));
    }
    return grant.verdict == Verdict::granted && ledger.commit(next, grant, key);
  };
  for (uint64_t page = 1; page <= 2048; ++page) ASSERT_TRUE(allocate(page * kPage));
  EXPECT_GE(readings, 5);
  EXPECT_LE(readings, 12);
  readings = 0;
  for (int i = 0; i < 100; ++i) {
    give(kPage);
    ASSERT_TRUE(allocate(kPage));
  }
  EXPECT_EQ(readings, 0);
}

TEST_F(LedgerTest, APoolCostsWhatItHoldsAndOutlivesItsDestruction) {
  configure(kGiB);
  const uint64_t stale = ledger.draw_ticket();
  ASSERT_TRUE(take(kGiB, request(kMiB, Kind::pooled), 32 * kMiB));
  ledger.update_pool(1, {stale, 0});
  ledger.drop_context(1);
  ledger.finish_closing(1, ledger.close_pool(1), true);
  EXPECT_EQ(used(), 32 * kMiB);
  EXPECT_TRUE(ledger.pools(0).empty());
  give(kGiB);
  EXPECT_EQ(used(), 0U);
}

TEST_F(LedgerTest, APoolMayBeDestroyedWhileItsLastBlockIsBeingFreed) {
  configure(kGiB);
  ASSERT_TRUE(take(kGiB, request(kMiB, Kind::pooled), 32 * kMiB));
  ledger.free(KeySpace::address, kGiB, [&] {
    ledger.finish_closing(kOwner, ledger.close_pool(kOwner), true);
    return 0;
  });
  EXPECT_EQ(used(), 0U);
}

TEST_F(LedgerTest, ANewPoolUnderAnOldHandleHasNothingOfTheOldOne) {
  configure(kGiB);
  ASSERT_TRUE(take(kGiB, request(kMiB, Kind::pooled), 64 * kMiB));
  const PoolReading of_the_old_pool = {ledger.draw_ticket(), 64 * kMiB};
  const PoolId closed = ledger.close_pool(kOwner);
  ledger.add_pool(kOwner, 0, false);
  ledger.update_pool(kOwner, of_the_old_pool);
  EXPECT_EQ(used(), 64 * kMiB);
  ASSERT_TRUE(take(2 * kGiB, request(kMiB, Kind::pooled), 32 * kMiB));
  ledger.finish_closing(kOwner, closed, true);
  give(kGiB);
  EXPECT_EQ(used(), 32 * kMiB);
  EXPECT_EQ(ledger.pools(0), std::vector{kOwner});
}

TEST_F(LedgerTest, APoolThatTheDriverDidNotDestroyStays) {
  configure(kGiB);
  ASSERT_TRUE(take(kGiB, request(kMiB, Kind::pooled), 32 * kMiB));
  ledger.finish_closing(kOwner, ledger.close_pool(kOwner), false);
  give(kGiB);
  EXPECT_EQ(used(), 32 * kMiB);
  EXPECT_EQ(ledger.pool_device(kOwner), 0);
}

// The walks let go of the lock all the time, while the other thread moves entries and grows the
// table.
TEST_F(LedgerTest, WalksMeetEveryBlockOnceWhileAnotherThreadAllocates) {
  configure(kHuge);
  constexpr uint64_t kBlocks = 500, kSite = 7;
  Request other = request(kPage), own = request(kPage);
  other.owner = kOwner + 1;
  own.site = kSite;
  std::atomic<bool> done{false};
  std::thread churn([&] {
    for (uint64_t round = 1; !done; ++round) {
      const uint64_t count = std::min<uint64_t>(40 * round, 4000);
      for (uint64_t i = 0; i < count; ++i) take((kGiB + round + i) * kPage, other);
      for (uint64_t i = 0; i < count; ++i) give((kGiB + round + i) * kPage);
    }
  });
  for (uint64_t round = 0; round < 50; ++round) {
    for (uint64_t i = 1; i <= kBlocks; ++i) take((round * kBlocks + i) * kPage, own);
    EXPECT_EQ(ledger.site_totals(0).at(0).blocks, kBlocks);
    ledger.drop_context(kOwner);
    EXPECT_TRUE(ledger.site_totals(0).empty());
  }
  done = true;
  churn.join();
  EXPECT_EQ(used(), 0U);
}

TEST_F(LedgerTest, PhysicalMemoryLastsUntilItsLastMapping) {
  configure(kGiB);
  Mappings mappings;
  for (const uint64_t key : {1, 2}) {
    ASSERT_TRUE(take(key, request(kPage, Kind::physical)));
    mappings.add_handle(7, std::make_shared<Physical>(ledger, key));
    mappings.add_mapping({key * kPage, kPage, mappings.take_handle(7)});
  }
  mappings.add_handle(7, mappings.find_address(kPage + 1));
  EXPECT_EQ(used(), 2 * kPage);
  mappings.take_mappings(kPage, 2 * kPage);
  EXPECT_EQ(used(), kPage);
  mappings.take_handle(7);
  EXPECT_EQ(used(), 0U);
}

TEST(FlatMap, AgreesWithTheStandardMap) {
  FlatMap<uint64_t> map;
  std::unordered_map<uint64_t, uint64_t> reference;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable on purpose
  for (uint64_t step = 1; step < 100'000; ++step) {
    const uint64_t key = (random() % 3000 + 1) * 512;
    if (random() % 2) {
      map[key] = reference[key] = step;
    } else {
      const auto node = reference.extract(key);
      ASSERT_EQ(map.take(key).value_or(0), node ? node.mapped() : 0);
    }
  }
  EXPECT_EQ(map.size(), reference.size());
}

TEST(History, KeepsTheWholeRunAndItsPeakInAFixedSpace) {
  History history;
  constexpr Millis kWeek = 7 * 86'400'000L;
  for (Millis now = 0; now < kWeek; now += 1000)
    history.record(now, now == 86'400'000 ? 999 : now % 7);
  const auto points = history.until(kWeek);
  EXPECT_GE(points.size(), 32U);
  EXPECT_LE(points.size(), 128U);
  EXPECT_EQ(points.front().time, 0);
  const auto peak = std::max_element(points.begin(), points.end(),
                                     [](auto& a, auto& b) { return a.used < b.used; });
  EXPECT_EQ(peak->used, 999U);
  EXPECT_NEAR(peak->time, 86'400'000, kWeek / 20.0);
}

}  // namespace
}  // namespace gpucap
