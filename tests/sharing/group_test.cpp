#include "member.h"
#include "published.h"

namespace {

constexpr int kRefused = CUDA_ERROR_OUT_OF_MEMORY;

Machine capped() { return Machine().set("GPUCAP_LIMIT", "2G").set("GPUCAP_RESERVE", "0"); }
Machine grouped() { return capped().set("GPUCAP_GROUP", "job"); }

TEST(Group, SharesOneCapContextsIncluded) {
  for (const bool together : {false, true}) {
    const Machine machine = together ? grouped() : capped();
    Member a(machine), b(machine);
    EXPECT_EQ(a.take(GiB), 0);
    EXPECT_EQ(b.ask("free"), together ? GiB - 2 * kContext : 2 * GiB - kContext);
    EXPECT_EQ(b.take(GiB - 2 * kContext), 0);
    EXPECT_EQ(b.take(2 * MiB), together ? kRefused : 0);
    EXPECT_EQ(machine.card_peak() <= 2 * GiB, together);
    EXPECT_EQ(contains(b.process.err(), "group job's cap"), together);
  }
}

TEST(Group, KnowsADeviceWhateverItsNumber) {
  const Machine machine = grouped().set("GPUSIM_DEVICES", "8G,8G");
  Member first(machine), reordered(machine.with("CUDA_VISIBLE_DEVICES", "1,0"));
  EXPECT_EQ(first.take(GiB), 0);
  EXPECT_EQ(reordered.take(GiB), 0);
  EXPECT_EQ(reordered.ask("context", 1), 0);
  EXPECT_EQ(reordered.take(GiB), kRefused);
}

TEST(Group, OtherNamesAreOtherGroupsButLetterCaseIsNot) {
  const Machine machine = grouped();
  Member a(machine), same(machine.with("GPUCAP_GROUP", " 'JOB'")),
      other(machine.with("GPUCAP_GROUP", "job2"));
  EXPECT_EQ(a.take(GiB), 0);
  EXPECT_EQ(same.take(GiB), kRefused);
  EXPECT_EQ(other.take(GiB), 0);
}

TEST(Group, MembersThatDisagreeGetTheLowest) {
  const Machine machine = grouped();
  Member high(machine.with("GPUCAP_LIMIT", "4G")), low(machine),
      none(machine.with("GPUCAP_LIMIT", ""));
  for (Member* member : {&high, &low, &none}) EXPECT_EQ(member->total(), 2 * GiB);
  EXPECT_EQ(high.take(2 * GiB), kRefused);
  EXPECT_EQ(count(low.process.err(), "disagree"), 1U);
}

TEST(Group, TheLowestCapBindsWhoeverCameFirstAndGoesWithItsMember) {
  for (const bool lower_is_first : {true, false}) {
    const Machine machine = grouped(), higher = machine.with("GPUCAP_LIMIT", "4G");
    Member first(lower_is_first ? machine : higher), second(lower_is_first ? higher : machine);
    Member &low = lower_is_first ? first : second, &high = lower_is_first ? second : first;
    EXPECT_EQ(low.take(GiB), 0);
    EXPECT_EQ(high.take(GiB - 2 * kContext + 2 * MiB), kRefused);
    EXPECT_EQ(high.take(GiB - 2 * kContext), 0);
    low.kill();
    EXPECT_EQ(high.take(3 * GiB + kContext), 0);
  }
}

TEST(Group, TheDevicesSizeForgetsADeadMembersCap) {
  const Machine machine = grouped();
  Member low(machine), high(machine.with("GPUCAP_LIMIT", "4G"));
  EXPECT_EQ(high.ask("size"), 2 * GiB);
  low.kill();
  EXPECT_EQ(high.ask("size"), 4 * GiB);
}

TEST(Group, ANewcomerSeesTheCapInForceBeforeItsContext) {
  const Machine machine = grouped();
  const Member first(machine);
  Member newcomer(machine.with("GPUCAP_LIMIT", "4G"), false);
  EXPECT_EQ(newcomer.ask("size"), 2 * GiB);
  for (const uint64_t cap : {GiB, 6 * GiB}) {
    set_all(machine, cap);
    EXPECT_EQ(newcomer.ask("size"), cap);
  }
}

TEST(Group, ADeadMembersShareGoesToTheNextRequest) {
  const Machine machine = grouped();
  Member dying(machine), survivor(machine);
  EXPECT_EQ(dying.take(GiB), 0);
  dying.ask("fork");  // a child that lives on must not keep the share
  dying.process.signal(SIGSTOP);
  EXPECT_EQ(survivor.take(GiB), kRefused);
  ::kill(dying.process.pid(), SIGKILL);
  while (dying.process.running()) usleep(1000);
  EXPECT_EQ(survivor.take(2 * GiB - kContext), 0);
}

TEST(Group, ExecGivesUpTheShareThoughThePidLivesOn) {
  const Machine machine = grouped();
  Member leaving(machine), staying(machine);
  EXPECT_EQ(leaving.take(GiB), 0);
  leaving.tell("exec");
  ASSERT_TRUE(leaving.process.await("replaced"));
  EXPECT_EQ(staying.take(2 * GiB - kContext), 0);
}

TEST(Group, MembersWithTheSamePidInTwoNamespacesAreTwo) {
  const std::vector<std::string> unshare = {"unshare", "--user", "--map-current-user",
                                            "--pid",   "--fork", "--kill-child"};
  if (!Machine().without_gpucap().launcher(unshare).run_command({"true"}).passed())
    GTEST_SKIP() << "PID namespaces are not allowed here";
  // LeakSanitizer needs a /proc of the process's own namespace.
  const Machine machine = grouped()
                              .launcher(unshare)
                              .set("GPUSIM_NVML", "host-pids")
                              .set("LSAN_OPTIONS", "detect_leaks=0");
  Member a(machine), b(machine);
  EXPECT_EQ(a.take(GiB), 0);
  EXPECT_EQ(b.ask("free"), GiB - 2 * kContext);
  EXPECT_TRUE(a.process.wait().passed());
  EXPECT_EQ(b.take(2 * GiB - kContext), 0);
}

TEST(Set, RaisesLowersAndImposesACap) {
  const Machine machine = Machine().set("GPUCAP_RESERVE", "0");
  Member member(machine);
  EXPECT_EQ(member.take(2 * GiB), 0);
  set_all(machine, GiB);
  EXPECT_EQ(member.take(2 * MiB), kRefused);
  EXPECT_EQ(machine.card_bytes(), 2 * GiB + kContext) << "lowering frees nothing";
  set_all(machine, gpucap::CapSetting{0.5, std::nullopt});
  EXPECT_EQ(member.total(), 4 * GiB);
  EXPECT_EQ(member.take(GiB), 0);
  set_all(machine, GiB, 1);
  EXPECT_EQ(member.total(), 4 * GiB) << "that was for another device";
}

TEST(Set, AGroupsNewCapOutlivesTheMembersItWasGivenTo) {
  for (const auto device : {std::optional<int>(), std::optional(0)}) {
    const Machine machine = grouped();
    Member first(machine);
    set_all(machine, 3 * GiB, device);
    Member later(machine.with("GPUCAP_LIMIT", "1G"));
    first.kill();
    EXPECT_EQ(later.total(), 3 * GiB);
    later.kill();
    EXPECT_EQ(Member(machine).total(), 2 * GiB) << "the group has ended";
  }
}

TEST(Set, AGroupsCapForOneDeviceIsKeptByMembersThatDoNotUseIt) {
  const Machine machine = grouped().set("GPUSIM_DEVICES", "8G,8G");
  const Machine on_second = machine.with("CUDA_VISIBLE_DEVICES", "1");
  Member user(on_second);
  set_all(machine, GiB, 0);
  Member keeper(machine);
  user.kill();
  EXPECT_EQ(keeper.total(), 2 * GiB);
  EXPECT_EQ(Member(on_second).total(), GiB);
  EXPECT_EQ(keeper.ask("context", 1), 0);
  EXPECT_EQ(keeper.total(), GiB);
}

TEST(Group, OneMembersTypoStopsThatMemberAlone) {
  const Machine machine = grouped();
  Member sound(machine), broken(machine.with("GPUCAP_LIMIT", "4096"));
  EXPECT_EQ(broken.take(2 * MiB), kRefused);
  EXPECT_EQ(sound.take(GiB), 0);
}

}  // namespace
