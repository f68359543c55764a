#include "core/ledger.h"

#include <gtest/gtest.h>

#include <random>
#include <unordered_map>

#include "core/mappings.h"

namespace gpucap {
namespace {

class LedgerTest : public testing::Test {
 protected:
  void configure(Bytes cap, std::optional<Bytes> reserve = 0) {
    ledger.with(0, [&](Account& account) {
      account.configure({8 * kGiB, {cap, "test"}, reserve});
    });
  }
  static Request request(Bytes size, Kind kind = Kind::plain, bool for_handle = false) {
    Request request{0, kind, size, 1};
    request.for_handle = for_handle;
    request.readings = 1;
    return request;
  }
  bool take(uint64_t key, const Request& request, PoolReading pool = {}) {
    const Grant grant = ledger.admit(request);
    return grant.verdict == Verdict::granted && ledger.commit(request, grant, key, pool);
  }
  void give(uint64_t key) { ledger.finish_free(key, ledger.detach(Space::address, key), true); }
  Bytes used() { return ledger.usage(0).used; }
  void read(const Account::Mark& mark, Bytes bytes) {
    ledger.with(0, [&](Account& account) { account.apply_reading(mark, bytes, false); });
  }
  Account::Mark mark() {
    return ledger.with(0, [](Account& account) { return account.mark(); });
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

TEST_F(LedgerTest, OnlyHandlesMayUseTheReserve) {
  configure(4 * kGiB, std::nullopt);
  EXPECT_FALSE(take(kGiB, request(3586 * kMiB)));
  ASSERT_TRUE(take(kGiB, request(3584 * kMiB)));
  ASSERT_TRUE(take(8 * kGiB, request(300 * kMiB, Kind::plain, true)));
  EXPECT_EQ(ledger.usage(0).unused_reserve, 212 * kMiB);
  EXPECT_FALSE(take(9 * kGiB, request(kPage)));
  give(8 * kGiB);
  EXPECT_EQ(ledger.usage(0).unused_reserve, 512 * kMiB);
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
  ledger.with(0, [](Account& account) {
    account.configure({8 * kGiB, {8 * kGiB, ""}, std::nullopt});
  });
  EXPECT_EQ(ledger.usage(0).visible_free(8 * kGiB), 7680 * kMiB);
  EXPECT_TRUE(take(kGiB, request(64 * kGiB)));
}

TEST_F(LedgerTest, AnOverlappedReadingNeverInventsOverhead) {
  configure(4 * kGiB);
  read(mark(), 300 * kMiB);
  const Account::Mark before = mark();
  ASSERT_TRUE(take(kGiB, request(kGiB)));
  give(kGiB);
  read(before, 300 * kMiB + kGiB);
  EXPECT_EQ(used(), 300 * kMiB);
  read(before, 400 * kMiB + kGiB);
  EXPECT_EQ(used(), 400 * kMiB) << "growth beyond all that overlapped is real";
}

TEST_F(LedgerTest, ADoubtAtTheCapOutlastsAnOverlappedReading) {
  configure(2 * kPage);
  const Account::Mark overlapped = mark();
  ASSERT_TRUE(take(1, request(kKiB, Kind::array)));
  read(overlapped, kPage);
  Request next = request(kPage);
  EXPECT_EQ(ledger.admit(next).verdict, Verdict::read_first);
  next.readings = kMostReadings;
  EXPECT_EQ(ledger.admit(next).verdict, Verdict::granted) << "busy threads must not starve it";
}

TEST_F(LedgerTest, ReadingsAreFewOnTheWayUpAndNoneInALoop) {
  configure(4 * kGiB);
  int readings = 0;
  const auto allocate = [&](uint64_t key) {
    Request next = request(kPage);
    next.readings = 0;
    Grant grant = ledger.admit(next);
    if (grant.verdict == Verdict::read_first) {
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
  ASSERT_TRUE(take(kGiB, request(kMiB, Kind::pooled), {ledger.draw_ticket(), 32 * kMiB}));
  ledger.update_pool(1, {stale, 0});
  ledger.drop_context(1);
  ledger.finish_closing(1, ledger.close_pool(1), true);
  EXPECT_EQ(used(), 32 * kMiB);
  EXPECT_TRUE(ledger.pools(0).empty());
  give(kGiB);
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
