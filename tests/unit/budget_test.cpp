// The fast path under a shared limit, beside one other process whose figures the test writes.
#include "ledger/budget.h"

#include <gtest/gtest.h>

#include "base/clock.h"

namespace gpucap {
namespace {

class SharedFastPath : public testing::Test {
 protected:
  static constexpr Bytes kLimit = 4 * kGiB;

  // The first grant of the slow path opens the fast one.
  void share_a_limit(bool spans_users = false, Bytes unmeasured = 0) {
    auto share = std::make_unique<DeviceShare>();
    share->bounds = {{.cap = {kLimit, "test"}, .is_shared = true, .others = {&other}}};
    share->entries = {&own};
    share->counted_entries = 1;
    share->spans_users = spans_users;
    budget.set_limits({.total = 8 * kGiB, .cap = {}, .reserve = 0});
    budget.set_share(std::move(share));
    const Grant grant = budget.offer({}, {kMiB, kMiB}, false, kNotWaiting).grant;
    budget.reserve(grant, 0, {kLimit, kLimit}, unmeasured);
    ASSERT_TRUE(budget.stands(grant, {}));
    budget.settle(grant);
    budget.publish({});
  }

  record::DeviceEntry own = {}, other = {};
  Budget budget;
};

TEST_F(SharedFastPath, GrantsWhatFitsAndShowsTheClaim) {
  share_a_limit();
  other.held = 3 * kGiB;
  EXPECT_TRUE(budget.reserve_on_fast_path(0, kGiB));
  EXPECT_EQ(own.claimed, kGiB);
  EXPECT_GT(own.due.time(), steady_now());
}

TEST_F(SharedFastPath, WithdrawsItsClaimIfAnotherHasTakenTheRoom) {
  share_a_limit();
  other.claimed = 3 * kGiB + 1;
  EXPECT_FALSE(budget.reserve_on_fast_path(0, kGiB));
  EXPECT_EQ(own.claimed, 0U);
  EXPECT_EQ(budget.set_aside(), 0U);
}

TEST_F(SharedFastPath, ShowsNoClaimThatItKnowsToBeDoomed) {
  share_a_limit();
  other.held = 3 * kGiB;
  ASSERT_FALSE(budget.reserve_on_fast_path(0, 2 * kGiB));
  own.claimed = 7;
  EXPECT_FALSE(budget.reserve_on_fast_path(0, 2 * kGiB));
  EXPECT_EQ(own.claimed, 7U);
}

TEST_F(SharedFastPath, LeavesRoomForARequestThatWaits) {
  share_a_limit();
  other.waiting = 3 * kGiB;
  other.turn = precise_now();
  other.waits_until = steady_now() + 600'000;
  EXPECT_FALSE(budget.reserve_on_fast_path(0, 2 * kGiB));
  EXPECT_TRUE(budget.reserve_on_fast_path(0, kGiB));
}

TEST_F(SharedFastPath, LeavesRoomForOverheadThatIsNotYetMeasured) {
  share_a_limit(/*spans_users=*/false, /*unmeasured=*/kGiB);
  other.held = kGiB;
  EXPECT_FALSE(budget.reserve_on_fast_path(0, 2 * kGiB + 1));
  EXPECT_TRUE(budget.reserve_on_fast_path(0, 2 * kGiB));
}

TEST_F(SharedFastPath, NeverTrustsCopiesOfOtherUsersFigures) {
  share_a_limit(/*spans_users=*/true);
  EXPECT_FALSE(budget.reserve_on_fast_path(0, kMiB));
}

}  // namespace
}  // namespace gpucap
