#include "core/flood.h"

#include <gtest/gtest.h>

namespace gpucap {
namespace {

using Decision = Flood::Decision;

Failure at(uintptr_t site, Bytes size, Millis now = 0) {
  return {1, now, size, {100, site, site + 1}, 0, "cap"};
}

TEST(Flood, ABackOffFromTwoPlacesInOneFunctionCostsOneReport) {
  Flood flood;
  EXPECT_EQ(flood.on_failure(at(1, 1000)).action, Decision::report);
  for (Bytes size = 900; size > 100; size -= 100) {
    Failure step = at(1, size);
    ++step.native[1];
    EXPECT_EQ(flood.on_failure(step).action, Decision::count);
  }
  EXPECT_EQ(flood.unreported(), 8U);
}

TEST(Flood, AFailedRetryIsReportedAfreshOnceAMinute) {
  Flood flood;
  std::vector<Millis> finals;
  for (Millis now = 0; now < 130'000; now += 1000) {
    if (flood.on_failure(at(1, 10, now)).final) finals.push_back(now);
  }
  EXPECT_EQ(finals, (std::vector<Millis>{1000, 61'000, 121'000}));
}

TEST(Flood, OnlyTheFirstFiveRecoveredRefusalsAreReported) {
  Flood flood;
  for (uintptr_t site = 0; site < 20; ++site) {
    EXPECT_EQ(flood.on_failure(at(site * 2, 10)).action,
              site < 5 ? Decision::report : Decision::withhold);
    EXPECT_FALSE(flood.on_success(1, 0, 10));
  }
  ASSERT_EQ(flood.on_failure(at(50, 10)).action, Decision::withhold);
  flood.withhold(1, {});
  const Decision retry = flood.on_failure(at(60, 10));
  EXPECT_TRUE(retry.final);
  EXPECT_EQ(retry.action, Decision::report);
  EXPECT_TRUE(flood.take_withheld().empty());

  flood.on_success(1, 0, 1);
  ASSERT_EQ(flood.on_failure(at(70, 20)).action, Decision::withhold);
  flood.withhold(1, {});
  EXPECT_EQ(flood.take_withheld().size(), 1U) << "never recovered from, so due at exit";
}

TEST(Flood, APieceIsRetriedAfterOtherPiecesSucceed) {
  for (const bool piece : {false, true}) {
    Flood flood;
    Failure failure = at(1, 20);
    failure.piece = piece;
    flood.on_failure(failure);
    flood.on_success(1, 1, 20);
    EXPECT_EQ(flood.is_retry(1, 2, 20), piece);
  }
}

}  // namespace
}  // namespace gpucap
