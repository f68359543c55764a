// What a process publishes for other users.
#include <filesystem>

#include "member.h"
#include "published.h"

namespace {

namespace fs = std::filesystem;
using gpucap::kFiguresNotice;
using gpucap::LimitKind;

// The first device of a member's notice, or an empty one.
gpucap::NoticeDevice published_by(const Machine& machine, const Member& member) {
  for (const gpucap::Notice& notice : notices(machine, kFiguresNotice)) {
    if (notice.pid == static_cast<uint64_t>(member.process.pid())) return notice.devices.at(0);
  }
  return {};
}

TEST(Notice, HasTheFiguresAndEachLimitAndForgetsDeadSharers) {
  const Machine machine =
      Machine().set("GPUCAP_LIMIT", "2G").set("GPUCAP_GROUP", "job").set("GPUCAP_QUOTA", "4G");
  Member member(machine), other(machine.with("GPUCAP_GROUP", "other"));
  EXPECT_EQ(member.take(GiB), 0);
  EXPECT_EQ(member.take(GiB), CUDA_ERROR_OUT_OF_MEMORY);
  ASSERT_TRUE(eventually([&] { return published_by(machine, member).refusals == 1; }));
  const gpucap::NoticeDevice device = published_by(machine, member);
  EXPECT_EQ(device.used, GiB + kContext);
  ASSERT_EQ(device.limits.size(), 2U);
  const auto fields = [](const gpucap::NoticeLimit& limit) {
    return std::tuple(limit.kind, limit.name, limit.bytes, limit.used);
  };
  EXPECT_EQ(fields(device.limits[0]), fields({LimitKind::group, "job", 2 * GiB, GiB + kContext}));
  EXPECT_EQ(fields(device.limits[1]), fields({LimitKind::quota, "", 4 * GiB, GiB + 2 * kContext}));

  other.kill();
  EXPECT_TRUE(eventually([&] {
    const auto limits = published_by(machine, member).limits;
    return !limits.empty() && limits.back().used == GiB + kContext;
  }));
}

TEST(Notice, OnlyItsOwnerCanWriteItAndAnyoneCanPostBesideIt) {
  Machine machine;
  machine.set("GPUCAP_SHARED_DIR", machine.path("public"))
      .launcher({"sh", "-c", R"(umask 077 && exec "$@")", "sh"});
  Member member(machine);
  EXPECT_EQ(fs::status(machine.path("public")).permissions(), fs::perms(01777));
  EXPECT_EQ(fs::directory_iterator(machine.path("public"))->status().permissions(),
            fs::perms(0644));
  EXPECT_TRUE(member.process.wait().passed());
  EXPECT_TRUE(fs::is_empty(machine.path("public")));
}

TEST(Notice, EndsWithItsOwnerThoughAForkedChildLivesOn) {
  const Machine machine;
  Member member(machine);
  member.ask("fork");
  EXPECT_EQ(notices(machine, kFiguresNotice).size(), 1U);
  ::kill(member.process.pid(), SIGKILL);
  EXPECT_TRUE(eventually([&] { return notices(machine, kFiguresNotice).empty(); }));
}

TEST(Notice, AFolderThatCannotBeUsedCostsOneLineAndNothingElse) {
  Machine machine = Machine().set("GPUCAP_LIMIT", "1G");
  fs::create_directory(machine.path("target"));
  fs::create_directory_symlink(machine.path("target"), machine.path("link"));
  Member member(machine.set("GPUCAP_SHARED_DIR", machine.path("link/")));
  EXPECT_EQ(member.take(256 * MiB), 0);
  const std::string warning = member.process.err();
  EXPECT_EQ(count(warning, "\n"), 1U) << warning;
  EXPECT_TRUE(contains(warning, "link: it is a symlink")) << warning;
  EXPECT_TRUE(fs::is_empty(machine.path("target")));
  EXPECT_EQ(member.take(GiB), CUDA_ERROR_OUT_OF_MEMORY);
}

}  // namespace
