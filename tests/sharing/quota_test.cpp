#include "member.h"
#include "published.h"
#include "support/events.h"

namespace {

constexpr int kRefused = CUDA_ERROR_OUT_OF_MEMORY;

Machine plain() { return Machine().set("GPUCAP_RESERVE", "0").set("GPUSIM_DEVICES", "8G,8G"); }
Machine under_quota() { return plain().set("GPUCAP_QUOTA", "4G"); }

nlohmann::json refusal_of(const Member& member) {
  return events(member.process.err(), "alloc_failed").at(0);
}

TEST(Quota, HoldsAUsersProcessesTogetherOnEachDevice) {
  for (const std::string quota : {"", "4G", "50%"}) {
    const Machine machine = plain().set("GPUCAP_QUOTA", quota);
    Member a(machine), b(machine);
    EXPECT_EQ(a.take(3 * GiB), 0);
    EXPECT_EQ(b.total(), quota.empty() ? 8 * GiB : 4 * GiB);
    EXPECT_EQ(b.take(GiB - 2 * kContext), 0);
    EXPECT_EQ(b.take(2 * MiB), quota.empty() ? 0 : kRefused);
    EXPECT_EQ(machine.card_peak() <= 4 * GiB, !quota.empty());
    EXPECT_EQ(b.ask("context", 1), 0);
    EXPECT_EQ(b.take(3 * GiB), 0);
  }
}

TEST(Quota, CountsProcessesThatHaveNoneButNeverStopsThem) {
  const Machine machine = under_quota();
  Member exempt(machine.with("GPUCAP_QUOTA", "")), held(machine);
  EXPECT_EQ(exempt.take(3 * GiB), 0);
  EXPECT_EQ(held.take(GiB), kRefused);
  EXPECT_EQ(exempt.take(3 * GiB), 0);
}

TEST(Quota, OneOfTheWholeDeviceRefusesNothing) {
  for (const char* quota : {"100%", "8G", "24G"}) {
    Member member(Machine().set("GPUCAP_RESERVE", "").set("GPUCAP_QUOTA", quota));
    EXPECT_EQ(member.take(8 * GiB - kContext), 0) << quota;
    EXPECT_EQ(member.ask("managed", 4 * GiB), 0) << quota;
  }
}

TEST(Quota, ALowerOneBindsOnlyTheProcessThatHasIt) {
  const Machine machine = under_quota();
  Member long_job(machine), modest(machine.with("GPUCAP_QUOTA", "1G"));
  EXPECT_EQ(long_job.take(3 * GiB), 0);
  EXPECT_EQ(modest.take(2 * MiB), kRefused);
}

// The second is more than one device has.
TEST(Quota, ATotalOneIsSummedOverDevicesAndProcesses) {
  for (const uint64_t quota : {7 * GiB, 12 * GiB}) {
    const Machine machine = plain().set("GPUCAP_QUOTA_TOTAL", std::to_string(quota));
    Member a(machine), b(machine.with("CUDA_VISIBLE_DEVICES", "1"));
    EXPECT_EQ(a.total(), std::min(quota, 8 * GiB));
    EXPECT_EQ(a.take(5 * GiB), 0);
    EXPECT_EQ(b.ask("free"), quota - 5 * GiB - 2 * kContext);
    EXPECT_EQ(a.ask("context", 1), 0);
    const uint64_t room = quota - 5 * GiB - 3 * kContext;
    EXPECT_EQ(a.take(room + 2 * MiB), kRefused);
    EXPECT_TRUE(contains(a.process.err(), "for all GPUs together")) << a.process.err();
    EXPECT_EQ(b.take(room), 0);
    EXPECT_EQ(b.take(2 * MiB), kRefused);
    EXPECT_EQ(machine.card_peak(0) + machine.card_peak(1), quota);
  }
}

TEST(Quota, OneForEachDeviceAndATotalOneBothHold) {
  Member member(under_quota().set("GPUCAP_QUOTA_TOTAL", "6G"));
  EXPECT_EQ(member.take(4 * GiB), kRefused);
  EXPECT_EQ(member.take(3 * GiB), 0);
  EXPECT_EQ(member.ask("context", 1), 0);
  EXPECT_EQ(member.take(3 * GiB), kRefused);
  EXPECT_EQ(member.take(3 * GiB - 2 * kContext), 0);
}

TEST(Quota, NamedTenantsHaveOneEachInsideTheUsers) {
  const Machine machine = plain().set("GPUCAP_QUOTA", "3G");
  write_file(machine.path("gpucap.conf"), "GPUCAP_QUOTA = 6G\n");
  const std::string long_name(100, 'x');
  const Machine one = machine.with("GPUCAP_QUOTA_NAME", long_name + "1");
  Member a(one), same(one), b(machine.with("GPUCAP_QUOTA_NAME", long_name + "2")),
      c(machine.with("GPUCAP_QUOTA_NAME", "c"));
  EXPECT_EQ(a.take(2 * GiB), 0);
  EXPECT_EQ(same.take(GiB), kRefused);
  EXPECT_TRUE(contains(same.process.err(), "x1's quota of 3.00 GiB")) << same.process.err();
  EXPECT_EQ(b.take(2 * GiB), 0);
  EXPECT_EQ(c.take(2 * GiB), kRefused);
  EXPECT_TRUE(contains(c.process.err(), "your quota of 6.00 GiB")) << c.process.err();
}

TEST(Quota, CountsThoseWithItsNameOrFolderThatHaveNoQuota) {
  for (const std::string variable : {"GPUCAP_QUOTA_NAME", "GPUCAP_QUOTA_DIR"}) {
    const Machine machine = plain();
    const Machine tenant =
        machine.with(variable, variable.ends_with("DIR") ? machine.path("quota") : "tenant");
    Member unlimited(tenant), held(tenant.with("GPUCAP_QUOTA", "3G"));
    EXPECT_EQ(unlimited.take(2 * GiB), 0);
    EXPECT_EQ(held.take(GiB), kRefused) << variable;
    EXPECT_EQ(unlimited.take(2 * GiB), 0);
    EXPECT_EQ(unlimited.process.err(), "");
  }
}

TEST(Quota, ThoseWithNoQuotaAreNotHeldToEachOthersManagedMemory) {
  for (const char* variable : {"GPUCAP_QUOTA_NAME", "GPUCAP_GROUP"}) {
    const Machine tenant = plain().with(variable, "tenant");
    Member spilling(tenant), other(tenant.with("GPUCAP_RESERVE", "256M"));
    EXPECT_EQ(spilling.ask("managed", 12 * GiB), 0);
    EXPECT_EQ(other.take(GiB), 0) << variable;
  }
}

TEST(Quota, NothingOfTheUsersRaisesOneFromAFile) {
  Machine machine = plain();
  write_file(machine.path("gpucap.conf"), "GPUCAP_QUOTA = 2G\n");
  write_file(machine.path("more.conf"), "GPUCAP_QUOTA = 8G\nGPUCAP_LIMIT = 8G\n");
  Member holder(machine);
  EXPECT_EQ(holder.take(GiB), 0);
  const std::pair<std::string, std::string> ways[] = {
      {"GPUCAP_QUOTA", "100%"},      {"GPUCAP_QUOTA_NAME", "mine"},
      {"GPUCAP_LIMIT", "8G"},        {"GPUCAP_FRACTION_0", "1"},
      {"GPUCAP_GROUP", "mine"},      {"GPUCAP_CONFIG", machine.path("more.conf")},
      {"GPUCAP_WITHIN", "QUOTA=8G"}, {"GPUCAP_MANAGED", "ignore"}};
  for (const auto& [name, value] : ways) {
    Member member(machine.with(name, value));
    EXPECT_EQ(member.take(GiB), kRefused) << name;
    EXPECT_EQ(member.ask("managed", GiB), kRefused) << name;
    EXPECT_EQ(member.take(GiB - 2 * kContext), 0) << name;
    member.kill();
  }

  set_all(machine, 8 * GiB);
  EXPECT_EQ(holder.total(), 2 * GiB);
  EXPECT_EQ(holder.take(GiB), kRefused);
}

TEST(Quota, ADeadProcesssShareGoesToTheNextRequest) {
  for (const char* quota : {"4G", ""}) {
    const Machine machine = under_quota();
    Member dying(machine.with("GPUCAP_QUOTA", quota)), survivor(machine);
    EXPECT_EQ(dying.take(3 * GiB), 0);
    EXPECT_EQ(survivor.take(GiB), kRefused);
    dying.kill();
    EXPECT_EQ(survivor.take(4 * GiB - kContext), 0);
  }
}

TEST(Quota, AReportSaysWhichLimitRefusedAndWhereItWasSet) {
  const Machine machine = plain().set("GPUCAP_LOG_FORMAT", "json");
  write_file(machine.path("gpucap.conf"), "# mine\nGPUCAP_QUOTA = 5G\n");
  const Machine grouped = machine.with("GPUCAP_GROUP", "job").set("GPUCAP_LIMIT", "3G");
  Member first(grouped), second(grouped), capped(machine.with("GPUCAP_LIMIT", "1G")),
      roomy(machine.with("GPUCAP_LIMIT", "4G"));
  EXPECT_EQ(first.take(2 * GiB), 0);
  EXPECT_EQ(second.take(GiB), kRefused);
  EXPECT_EQ(capped.take(GiB), kRefused);
  EXPECT_EQ(roomy.take(2 * GiB), kRefused);

  EXPECT_EQ(refusal_of(second)["limit"], "group");
  EXPECT_EQ(refusal_of(second)["setting"], "GPUCAP_LIMIT=3G");
  EXPECT_EQ(refusal_of(capped)["limit"], "process");
  const nlohmann::json by_quota = refusal_of(roomy);
  const std::string place = "GPUCAP_QUOTA=5G in " + machine.path("/gpucap.conf:2");
  EXPECT_EQ(by_quota["limit"], "quota");
  EXPECT_EQ(by_quota["cap"], 5 * GiB);
  EXPECT_EQ(by_quota["setting"], place);
  EXPECT_TRUE(contains(by_quota["message"], "over your quota of 5.00 GiB (" + place)) << by_quota;
  EXPECT_TRUE(contains(by_quota["evidence"].dump(), "under that quota hold 2.88 GiB")) << by_quota;
}

TEST(Quota, ABadOneRefusesEverythingAndNamesItsLine) {
  const Machine machine = plain();
  write_file(machine.path("gpucap.conf"), "\r\nGPUCAP_QUOTA = lots\r\n");
  Member member(machine);
  EXPECT_EQ(member.take(2 * MiB), kRefused);
  EXPECT_TRUE(contains(member.process.err(), "gpucap.conf:2: GPUCAP_QUOTA=lots: write a size"))
      << member.process.err();
  set_all(machine, 8 * GiB);
  EXPECT_EQ(member.take(2 * MiB), kRefused);
}

TEST(Quota, ABadOneIsToldOnStandardErrorEvenIfThereIsALog) {
  const Machine machine = plain().set("GPUCAP_LOG_FORMAT", "json");
  write_file(machine.path("gpucap.conf"), "GPUCAP_QUOTA = 50\nGPUCAP_LOG = " + machine.path("log"));
  Member member(machine);
  EXPECT_EQ(member.take(2 * MiB), kRefused);
  EXPECT_EQ(count(member.process.err(), "\n"), 1U);
  EXPECT_TRUE(contains(member.process.err(), "gpucap.conf:1: GPUCAP_QUOTA=50"));
  EXPECT_EQ(events(read_file(machine.path("log")), "config_error").size(), 1U);
}

TEST(Quota, TheUsersFileIsFoundAfterTheEnvironmentIsEmptied) {
  const Machine machine = plain();
  write_file(machine.path("gpucap.conf"), "GPUCAP_QUOTA = 2G\n");
  const Outcome out = machine.run([] {
    for (const char* name : {"LD_PRELOAD", "HOME", "XDG_CONFIG_HOME"}) unsetenv(name);
    open_context();
    EXPECT_EQ(take(2 * GiB), kRefused);
  });
  EXPECT_TRUE(out.passed());
}

}  // namespace
