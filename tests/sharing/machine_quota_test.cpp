// The quota of /etc/gpucap.conf, and the machine's folder. tests/server has the same with real
// users.
#include <nvml.h>
#include <sys/resource.h>

#include <deque>
#include <filesystem>

#include "member.h"
#include "published.h"

namespace {

constexpr int kRefused = CUDA_ERROR_OUT_OF_MEMORY;

// The members share a mount namespace with its own /etc, /run, /var/tmp and a small /dev/shm.
class MachinesQuota : public testing::Test {
 protected:
  void SetUp() override {
    if (!mounter_.await("mounted")) GTEST_SKIP() << "mount namespaces are not allowed here";
    machine_.launcher({"nsenter", "--target", std::to_string(mounter_.pid()), "--user", "--mount",
                       "--preserve-credentials"});
    edit("GPUCAP_QUOTA = 4G\n");
  }

  static Process mount_folders(const Machine& machine) {
    return machine.without_gpucap()
        .launcher({"unshare", "--user", "--map-root-user", "--mount"})
        .start_command({"sh", "-ec", R"(
          for folder in /dev/shm /run /var/tmp; do mount -t tmpfs -o size=1m none $folder; done
          mkdir "$0" && mount --bind "$0" /etc && echo mounted && read -r line)",
                        machine.path("etc")});
  }

  void edit(const std::string& text) const { write_file(machine_.path("etc/gpucap.conf"), text); }
  void shell(const std::string& script) const {
    machine_.without_gpucap().run_command({"sh", "-c", script});
  }
  void expect_it_holds() const {
    Member a(machine_), b(machine_);
    EXPECT_EQ(a.take(3 * GiB), 0);
    EXPECT_EQ(b.take(GiB), kRefused);
    EXPECT_EQ(b.take(GiB - 2 * kContext), 0);
  }

  Machine machine_ = Machine().set("GPUCAP_RESERVE", "0").unset("GPUCAP_STATE_DIR");
  Process mounter_ = mount_folders(machine_);
};

TEST_F(MachinesQuota, IsCountedInOnePlaceWhateverTheUsersFoldersAre) {
  edit("GPUCAP_QUOTA = 1G\n[user 0]\nGPUCAP_QUOTA = 4G\n[user 12345]\nGPUCAP_QUOTA = 8G\n");
  Member a(machine_.with("GPUCAP_STATE_DIR", machine_.state_dir())),
      b(machine_.with("GPUCAP_STATE_DIR", machine_.path("elsewhere"))), c(machine_);
  EXPECT_EQ(a.take(2 * GiB), 0);
  EXPECT_EQ(c.take(GiB), 0);
  EXPECT_EQ(b.ask("free"), GiB - 3 * kContext);
  EXPECT_EQ(b.take(GiB), kRefused);
  EXPECT_TRUE(contains(b.process.err(), "GPUCAP_QUOTA=4G in /etc/gpucap.conf:3"));
  EXPECT_EQ(a.ask("free"), GiB - 3 * kContext);
}

TEST_F(MachinesQuota, HoldsWhenSharedMemoryIsFull) {
  shell("cat /dev/zero >/dev/shm/filler");
  expect_it_holds();
}

TEST_F(MachinesQuota, HoldsWhenTheStateFolderIsUnusable) {
  shell("mkdir -m 777 /dev/shm/gpucap-0");
  expect_it_holds();
}

TEST_F(MachinesQuota, CountsAStoppedJobThroughALogout) {
  Member a(machine_);
  EXPECT_EQ(a.take(3 * GiB), 0);
  a.stop();
  shell("rm -rf /dev/shm/*");
  EXPECT_EQ(Member(machine_).take(GiB), kRefused);
}

class MachinesFolder : public MachinesQuota {
 protected:
  [[nodiscard]] Machine in_group(const char* cap) const {
    edit("");
    return machine_.with("GPUCAP_GROUP", "sweep").set("GPUCAP_LIMIT", cap);
  }
};

TEST_F(MachinesFolder, GivesAGroupTheLowestCapOfItsLivingMembers) {
  shell("cat /dev/zero >/dev/shm/filler");
  Member low(in_group("2G")), high(in_group("4G")), third(in_group("4G"));
  EXPECT_EQ(low.take(GiB), 0);
  EXPECT_EQ(high.take(GiB), kRefused);
  EXPECT_EQ(third.total(), 2 * GiB);
  low.kill();
  EXPECT_EQ(high.take(4 * GiB - 2 * kContext), 0);
}

TEST_F(MachinesFolder, KeepsAStoppedGroupsNewCapThroughALogoutUntilItsLastMemberEnds) {
  const Machine machine = in_group("4G").set("GPUSIM_DEVICES", "8G,8G");
  for (const uint64_t cap : {2 * GiB, 6 * GiB}) {
    Member stopped(machine);
    EXPECT_EQ(stopped.total(), 4 * GiB);
    stopped.stop();
    const auto set = [](uint64_t bytes) {
      using namespace gpucap;
      const std::string folder = "/dev/shm/gpucap-0";
      const auto file = RecordFile::open({folder}).file;
      const uint64_t key = name_key_of({.kind = LimitKind::group, .name = "sweep"}, 0);
      ASSERT_TRUE(cli::give_cap(*file, key, {std::nullopt, bytes}));
      cli::repeat_in_machine_folder(*file, listed_in(folder), key);
    };
    ASSERT_TRUE(machine.without_gpucap().run(set, cap).passed());
    shell("rm -rf /dev/shm/*");
    Member newcomer(machine);
    EXPECT_EQ(newcomer.ask("free"), cap - 2 * kContext);
    stopped.kill();
    EXPECT_EQ(newcomer.ask("context", 1), 0);
    EXPECT_EQ(newcomer.total(), cap);
    newcomer.kill();
  }
}

TEST_F(MachinesQuota, AMistakeLeavesTheOtherLinesAndCostsOneLine) {
  for (const std::string mistake : {"GPUCAP_QUOTA_TOTAL = 20", "GPUCAP_QOUTA = 1G\nwhat?",
                                    "GPUCAP_LIMIT = lots", "GPUCAP_WAIT = soon"}) {
    edit("GPUCAP_QUOTA = 4G\n" + mistake + "\n");
    Member member(machine_);
    EXPECT_EQ(member.take(3 * GiB), 0) << mistake;
    const std::string said = member.process.err();
    EXPECT_EQ(count(said, "\n"), 1U) << said;
    EXPECT_PRED2(contains, said, "administrator");
    EXPECT_EQ(member.take(GiB), kRefused) << mistake;
  }
  EXPECT_EQ(Member(machine_.with("GPUCAP_LIMIT", "20")).take(2 * MiB), kRefused);
}

TEST_F(MachinesQuota, OnlyItsOwnFileAndTheVariableLiftIt) {
  write_file(machine_.path("gpucap.conf"), "GPUCAP_DISABLE = 1\n");
  EXPECT_EQ(Member(machine_).take(5 * GiB), kRefused);

  Member escaped(machine_.with("GPUCAP_DISABLE", "1"));
  EXPECT_EQ(escaped.take(5 * GiB), 0);
  EXPECT_EQ(count(escaped.process.err(), "\n"), 1U);
  EXPECT_PRED2(contains, escaped.process.err(), "outside the machine's quota");
  escaped.kill();

  edit("GPUCAP_QUOTA = 4G\n[user 0]\nGPUCAP_DISABLE = 1\n");
  Member exempt(machine_);
  EXPECT_EQ(exempt.take(5 * GiB), 0);
  EXPECT_EQ(exempt.process.err(), "");
}

TEST_F(MachinesQuota, AnEditReachesRunningJobs) {
  edit("");
  Member a(machine_), b(machine_);
  const auto comes_to_see = [&](uint64_t total) {
    return eventually([&] { return a.total() == int64_t(total) && b.total() == int64_t(total); });
  };
  EXPECT_EQ(a.take(3 * GiB), 0);
  edit("GPUCAP_QUOTA = 2G\n");
  ASSERT_TRUE(comes_to_see(2 * GiB));
  EXPECT_EQ(b.take(2 * MiB), kRefused);
  EXPECT_EQ(machine_.card_bytes(), 3 * GiB + 2 * kContext);

  edit("GPUCAP_QUOTA = 6\n");
  sleep(2);  // Nothing shows that the file has been read.
  EXPECT_EQ(b.take(2 * MiB), kRefused);

  edit("GPUCAP_QUOTA = 6G\n");
  ASSERT_TRUE(comes_to_see(6 * GiB));
  EXPECT_EQ(b.take(3 * GiB), kRefused);
  EXPECT_EQ(b.take(2 * GiB), 0);
  edit("");
  ASSERT_TRUE(comes_to_see(8 * GiB));
  EXPECT_EQ(b.take(2 * GiB), 0);
}

TEST_F(MachinesQuota, AnEditReachesJobsWhoseWatcherDoesNotRun) {
  edit("GPUCAP_QUOTA = 6G\n");
  Member reset(machine_), asker(machine_), stopped(machine_), contextless(machine_, false);
  EXPECT_EQ(reset.take(2 * GiB), 0);
  EXPECT_EQ(reset.ask("reset") + asker.ask("reset"), 0);
  EXPECT_EQ(contextless.ask("physical", 2 * MiB), 0);
  stopped.stop();
  sleep(1);  // for the watchers' last round
  edit("GPUCAP_QUOTA = 2G\n");
  sleep(1);  // for the time that an editor is given
  EXPECT_EQ(asker.ask("size"), 2 * GiB);
  EXPECT_EQ(reset.ask("context"), 0);
  EXPECT_EQ(reset.take(2 * GiB), kRefused);
  EXPECT_EQ(contextless.ask("physical", 2 * GiB), kRefused);
  stopped.tell("take", 2 * GiB);
  stopped.process.signal(SIGCONT);
  EXPECT_EQ(stopped.answer(), kRefused);
}

TEST_F(MachinesQuota, HoldsWhileAnEditorHasRemovedOrEmptiedItsFile) {
  Member job(machine_), contextless(machine_, false);
  EXPECT_EQ(contextless.ask("physical", 2 * MiB), 0);
  const std::string path = machine_.path("etc/gpucap.conf");
  for (const bool removes : {true, true, false}) {
    usleep(500'000);  // Each save is one of its own.
    const auto began = std::chrono::steady_clock::now();
    removes ? void(std::filesystem::remove(path)) : edit("");
    const auto answers = std::pair(job.take(4 * GiB), contextless.ask("physical", 4 * GiB));
    edit("GPUCAP_QUOTA = 4G\n");
    if (std::chrono::steady_clock::now() - began > std::chrono::milliseconds(350))
      GTEST_SKIP() << "this machine is too busy to save a file in time";
    EXPECT_EQ(answers.first, kRefused);
    EXPECT_EQ(answers.second, kRefused);
  }
  std::filesystem::remove(path);
  EXPECT_TRUE(eventually([&] { return contextless.ask("size") == 8 * GiB; }));
}

// A link to an old empty file looks like a file that a slow disk is emptying.
TEST_F(MachinesQuota, HoldsWhileItsFileIsEmptyAndHasItsOldTime) {
  const std::string path = machine_.path("etc/gpucap.conf");
  write_file(path + ".empty", "");
  Member job(machine_);
  usleep(500'000);
  std::filesystem::create_symlink("gpucap.conf.empty", path + ".link");
  write_file(path + ".new", "GPUCAP_QUOTA = 4G\n");
  const auto began = std::chrono::steady_clock::now();
  std::filesystem::rename(path + ".link", path);
  job.tell("take", 4 * GiB);
  usleep(300'000);
  std::filesystem::rename(path + ".new", path);
  if (std::chrono::steady_clock::now() - began > std::chrono::milliseconds(1900))
    GTEST_SKIP() << "this machine is too busy to save a file in time";
  EXPECT_EQ(job.answer(), kRefused);
}

TEST_F(MachinesQuota, AnEditReachesAJobThatWasOutOfDescriptors) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs a pipe to check a type";
#endif
  Member job(machine_);
  const rlimit few = {256, 256};
  ASSERT_EQ(prlimit(job.process.pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  job.ask("exhaust");
  edit("GPUCAP_QUOTA = 2G\n");
  usleep(500'000);  // for the time that an editor is given
  EXPECT_EQ(job.take(4 * GiB), kRefused);
  EXPECT_EQ(job.total(), 4 * GiB);
  job.ask("close");
  EXPECT_TRUE(eventually([&] { return job.total() == 2 * GiB; }));
}

TEST_F(MachinesQuota, AJobThatWasStoppedDoesNotReuseTheRoomOfItsOldQuota) {
  std::deque<Member> jobs;  // Each races with its own watcher.
  while (jobs.size() < 4) {
    Member& job = jobs.emplace_back(machine_);
    EXPECT_EQ(job.take(2 * GiB) + job.ask("give", 0), 0);
  }
  for (Member& job : jobs) {
    EXPECT_EQ(job.take(2 * GiB) + job.ask("give", 1), 0);
    job.stop();
  }
  edit("GPUCAP_QUOTA = 2G\n");
  sleep(4);  // An edit has five seconds to reach a job.
  for (Member& job : jobs) {
    job.tell("take", 2 * GiB);
    job.process.signal(SIGCONT);
    EXPECT_EQ(job.answer(), kRefused);
  }
}

void expect_nvml_shows(uint64_t total, uint64_t used) {
  const auto nvml = [](const char* name) { return lookup("libnvidia-ml.so.1", name); };
  nvmlDevice_t device = nullptr;
  nvmlMemory_t memory = {};
#define CALL(name, ...) OK(reinterpret_cast<decltype(&name)>(nvml(#name))(__VA_ARGS__))
  CALL(nvmlInit_v2);
  CALL(nvmlDeviceGetHandleByIndex_v2, 0, &device);
  CALL(nvmlDeviceGetMemoryInfo, device, &memory);
#undef CALL
  EXPECT_EQ(memory.total, total);
  EXPECT_EQ(memory.used, used);
}

TEST_F(MachinesQuota, AMonitorSeesTheRealDeviceAndNoReserve) {
  const Machine machine = machine_.with("GPUCAP_RESERVE", "");
  Member colleague(machine.without_gpucap());
  EXPECT_EQ(colleague.take(3200 * MiB), 0);
  EXPECT_TRUE(machine
                  .run([] {
                    expect_nvml_shows(8 * GiB, 3500 * MiB);
                    size_t total = 0;
                    OK(cuInit(0));
                    OK(cuDeviceTotalMem(&total, 0));
                    EXPECT_EQ(total, 4 * GiB);
                    expect_nvml_shows(8 * GiB, 3500 * MiB);
                    open_context();
                    expect_nvml_shows(4 * GiB, kContext + 512 * MiB);
                  })
                  .passed());
  EXPECT_TRUE(
      machine.with("GPUCAP_LIMIT", "2G").run([] { expect_nvml_shows(2 * GiB, 0); }).passed());
}

}  // namespace
