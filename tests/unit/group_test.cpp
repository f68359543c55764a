// The group protocol, between two ledgers of one process that each have a slot in a state file.
#include <gtest/gtest.h>

#include <filesystem>

#include "ledger/ledger.h"
#include "live/control.h"
#include "support/by_name.h"

namespace gpucap {
namespace {

constexpr Bytes kTotal = 8 * kGiB;

struct Joining {
  const char* group;
  Bytes cap;  // kTotal for none
  unsigned char device = 0;
};

class Member {
 public:
  Member(const std::string& folder, const Joining& joining)
      : file(StateFile::join(folder, joining.group).file) {
    const Cap cap = {joining.cap, joining.cap == kTotal ? "" : "test"};
    ledger.set_limits(0, {.total = kTotal, .cap = cap, .reserve = 0});
    ledger.add_limit(0, cap,
                     std::make_unique<GroupLink>(*file, 0, Uuid{joining.device}, kTotal, cap));
  }

  static Request request(Bytes size) { return {.size = size, .measurements = 1}; }
  bool take(Bytes size) {
    const Grant grant = ledger.admit(request(size));
    return grant.verdict == Verdict::granted && ledger.commit(request(size), grant, ++last_key);
  }

  std::unique_ptr<StateFile> file;
  Ledger ledger{[] { return Millis{0}; }};
  uint64_t last_key = 0;
};

class Group : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string folder = testing::TempDir() + "group-XXXXXX";
};

// The first member takes 1 GiB, and then the second joins.
struct Pair {
  const char* name;
  Joining first, second;
  Bytes room_for_second;
};

constexpr Pair kPairs[] = {
    {"MembersShareTheCap", {"a", 3 * kGiB}, {"a", 3 * kGiB}, 2 * kGiB},
    {"AnEarlierLowerCapBinds", {"a", 2 * kGiB}, {"a", 4 * kGiB}, kGiB},
    {"ALaterLowerCapBinds", {"a", 4 * kGiB}, {"a", 2 * kGiB}, kGiB},
    {"AMemberWithNoCapTakesTheGroups", {"a", 3 * kGiB}, {"a", kTotal}, 2 * kGiB},
    {"AnotherGroupDoesNotCount", {"a", 2 * kGiB}, {"b", 3 * kGiB}, 3 * kGiB},
    {"NoGroupIsNotAGroup", {"", 2 * kGiB}, {"", 3 * kGiB}, 3 * kGiB},
    {"AnotherDeviceDoesNotCount", {"a", 2 * kGiB, 1}, {"a", 3 * kGiB, 2}, 3 * kGiB},
};

class GroupPair : public Group, public testing::WithParamInterface<Pair> {};

TEST_P(GroupPair, TheSecondGetsExactlyItsRoom) {
  Member first(folder, GetParam().first);
  ASSERT_TRUE(first.take(kGiB));
  Member second(folder, GetParam().second);
  EXPECT_FALSE(second.take(GetParam().room_for_second + kPage));
  EXPECT_TRUE(second.take(GetParam().room_for_second));
}

INSTANTIATE_TEST_SUITE_P(Rows, GroupPair, testing::ValuesIn(kPairs), ByName());

TEST_F(Group, ARequestUnderWayCountsUntilItIsCancelled) {
  Member first(folder, {"a", 3 * kGiB}), second(folder, {"a", 3 * kGiB});
  const Grant grant = first.ledger.admit(Member::request(2 * kGiB));
  ASSERT_EQ(grant.verdict, Verdict::granted);
  EXPECT_FALSE(second.take(2 * kGiB));
  first.ledger.cancel(Member::request(2 * kGiB), grant);
  EXPECT_TRUE(second.take(2 * kGiB));
}

TEST_F(Group, AMemberThatLeavesTakesItsClaimAndItsCapAlong) {
  Member first(folder, {"a", 2 * kGiB}), second(folder, {"a", 4 * kGiB});
  ASSERT_TRUE(first.take(2 * kGiB));
  EXPECT_FALSE(second.take(kPage));
  first.file->leave();
  EXPECT_TRUE(second.take(4 * kGiB));
}

TEST_F(Group, ABrokenCapStopsOnlyItsOwner) {
  Member broken(folder, {"a", 0}), sound(folder, {"a", kGiB});
  EXPECT_FALSE(broken.take(kPage));
  EXPECT_TRUE(sound.take(kGiB));
}

TEST_F(Group, ACapThatWasSetPassesToLaterMembers) {
  Member first(folder, {"a", kGiB});
  set_cap(*first.file, live_processes(*first.file), {.fraction = {}, .limit = 3 * kGiB}, {});
  Member second(folder, {"a", kGiB});
  first.file->leave();
  EXPECT_FALSE(second.take(3 * kGiB + kPage));
  EXPECT_TRUE(second.take(3 * kGiB));
}

}  // namespace
}  // namespace gpucap
