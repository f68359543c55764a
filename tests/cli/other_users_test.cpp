// ps, set and trim on a machine that root shares with two users, who have no names.
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/proc_files.h"
#include "base/text.h"
#include "live.h"
#include "share/folders.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

constexpr uid_t kFirst = 54321, kSecond = 54322;

// No setting moves the machine's folder, and the real one must not be left to these users. Where
// root cannot mount, it at least owns that folder.
void use_a_private_machine_folder() {
  const gpucap::Folder folder = gpucap::machine_folder();
  close(gpucap::make_and_open(folder));
  if (unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0)
    mount("tmpfs", folder.path.c_str(), "tmpfs", 0, "mode=1777");
}

class OtherUsers : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can start a process as another user";
    use_a_private_machine_folder();
    root_.set("GPUCAP_SHARED_DIR", root_.path("shared"));
    fs::create_directory(root_.path("shared"));
    chmod(root_.path("").c_str(), 01777);
    chmod(root_.path("shared").c_str(), 01777);
    ASSERT_TRUE(command(root_, {"ps"}).passed());
    chmod(root_.card().c_str(), 0666);
    first_ = as(kFirst);
    second_ = as(kSecond);
    if (command(first_, {"--version"}).status != 0)
      GTEST_SKIP() << "other users cannot run the build, or setpriv is missing";
    const Process probe = start_job(first_, {}, {"pause"});
    if (support::read_file("/proc/" + pid_of(probe) + "/maps").empty())
      GTEST_SKIP() << "root lacks CAP_SYS_PTRACE, and so cannot find a private state folder";
  }

  std::string state_of(uid_t uid) const { return root_.path("state-" + std::to_string(uid)); }

  Machine as(uid_t uid) const {
    const std::string id = std::to_string(uid);
    return root_.with("GPUCAP_STATE_DIR", state_of(uid))
        .launcher({"setpriv", "--reuid", id, "--regid", id, "--clear-groups"});
  }

  static Process queue(const Machine& user, const char* limit, const char* awaited) {
    Process job = user.start_command({gpucap_path(), "run", "--queue", limit, job_path(), "pause"});
    EXPECT_TRUE(job.await(awaited));
    return job;
  }

  // Posts a slot as `user`, about `pid` or else about the poster.
  static Process post(const Machine& user, int pid, int nvml_pid) {
    Process poster = user.start(
        [](const std::string& uuid, int about, int listed_as) {
          const auto posted = post_slot(std::getenv("GPUCAP_SHARED_DIR"), [&](auto& slot) {
            if (about != 0) {
              slot.pid = about;
              slot.start_ticks = gpucap::number_in(
                  gpucap::read_process_status(std::to_string(about))[gpucap::kStartTimeField]);
            }
            slot.nvml_pid = listed_as;
            add_device(slot, uuid, 0);
            add_limit(slot, gpucap::LimitKind::process, "", GiB);
          });
          support::pause_at("pause");
        },
        everything(user)["devices"][0]["uuid"].get<std::string>(), pid, nvml_pid);
    EXPECT_TRUE(poster.await("pause"));
    return poster;
  }

  Machine root_ = bare_machine();
  Machine first_ = root_, second_ = root_;
};

TEST_F(OtherUsers, EveryoneSeesEveryonesCapsAndQuotas) {
  const Process job = start_job(first_.with("GPUCAP_QUOTA", "3G"), {"--limit=2G", "--group=g"},
                                {"alloc=724", "pause"});
  const Process namesake = start_job(second_, {"--limit=1G", "--group=g"}, {"alloc=2", "pause"});
  for (const Machine& viewer : {root_, first_, second_}) {
    const json row = row_of(viewer, job);
    EXPECT_EQ(row["user"], "54321");
    EXPECT_EQ(row["used"], GiB);
    EXPECT_EQ(row["cap"], 2 * GiB);
    EXPECT_EQ(row["quota"], 3 * GiB);
    EXPECT_EQ(row["group_used"], GiB);
    EXPECT_EQ(rows(viewer).size(), 2);
    EXPECT_TRUE(has(command(viewer, {"ps"}).out, "1.00 GiB of 3.00 GiB on GPU 0"));
  }
  EXPECT_EQ(row_of(second_.with("GPUCAP_SHARED_DIR", root_.path("none")), job)["cap_state"],
            "unknown");
}

TEST_F(OtherUsers, OnlyItsOwnerAndRootSeeANotebooksName) {
  const Process job = start_job(first_.with("JPY_SESSION_NAME", "/work/secret\x1b.ipynb"), {},
                                {"alloc=2", "pause"});
  for (const Machine& viewer : {root_, first_}) {
    EXPECT_EQ(row_of(viewer, job)["notebook"], "/work/secret\x1b.ipynb");
    EXPECT_TRUE(has(command(viewer, {"ps"}).out, R"([secret\x1b.ipynb])"));
    EXPECT_FALSE(has(command(viewer, {"ps", "--prometheus"}).out, "secret"));
  }
  EXPECT_EQ(row_of(second_, job)["notebook"], nullptr);
  EXPECT_EQ(shell(root_, "grep -r secret shared").status, 1);
}

TEST_F(OtherUsers, OnlyRootRaisesASchedulersShare) {
  const Machine in_job = first_.with("GPUCAP_WITHIN", "GROUP=share LIMIT=2G BY=slurm");
  Process job = start_job(in_job, {}, {"alloc=2", "pause", "alloc=3000", "pause2", "alloc=3000"});
  EXPECT_TRUE(refused(command(first_, {"set", "--group=share", "--limit=4G"}), 1, "only root"));
  EXPECT_TRUE(command(first_, {"set", "--group=share", "--limit=1G"}).passed());
  EXPECT_TRUE(command(first_, {"set", "--group=share", "--limit=2G"}).passed());
  job.resume();
  ASSERT_TRUE(job.await("pause2"));
  EXPECT_TRUE(has(job.out(), "alloc 3000: 2"));
  EXPECT_TRUE(command(root_, {"set", "--group=share", "--limit=4G"}).passed());
  EXPECT_TRUE(has(job.wait().out, "alloc 3000: 0"));
}

TEST_F(OtherUsers, RootsCapOutlastsTheMembersOnItsDevice) {
  const Machine root = root_.with("GPUSIM_DEVICES", "8G,8G").set("GPUSIM_CARD", root_.path("two"));
  ASSERT_TRUE(command(root, {"ps"}).passed());
  chmod(root_.path("two").c_str(), 0666);
  const Machine owner =
      first_.with("GPUSIM_DEVICES", "8G,8G").set("GPUSIM_CARD", root_.path("two"));
  const Words member{"--limit=4G", "--group=g"}, raise{"set", "--group=g", "--limit=7G"};
  Process stays = start_job(owner, member, {"alloc=2", "pause", "alloc=5000"});
  Process ends = start_job(owner, member, {"device=1", "alloc=2", "pause"});
  EXPECT_TRUE(command(root, {"set", "--group=g", "--limit=1G", "--device=1"}).passed());
  EXPECT_TRUE(refused(command(owner, raise), 1, "only root"));
  ends.wait();
  EXPECT_TRUE(command(owner, raise).passed());
  Process later = start_job(owner, member, {"device=1", "alloc=2000", "pause"});
  EXPECT_TRUE(has(later.out(), "alloc 2000: 2"));
  EXPECT_TRUE(has(stays.wait().out, "alloc 5000: 0"));
}

TEST_F(OtherUsers, RootsCapHoldsAJobThatHasNoContextYet) {
  const Machine owner = first_.with("GPUCAP_QUOTA", "4G");
  Process filler = start_job(owner, {}, {"alloc=3796", "pause"});
  Process job = start_job(owner, {}, {"alloc=2", "pause", "alloc=2000"});
  ASSERT_EQ(root_.bytes_of(job.pid()), 0U);
  EXPECT_TRUE(command(root_, {"set", pid_of(job), "--limit=1G"}).passed());
  EXPECT_TRUE(refused(command(owner, {"set", pid_of(job), "--limit=3G"}), 1, "only root"));
  filler.wait();
  EXPECT_TRUE(has(job.wait().out, "alloc 2000: 2"));
}

TEST_F(OtherUsers, TheQueueServesTheUserWithTheLeastFirst) {
  std::vector<Process> sweep;
  while (sweep.size() < 8)
    sweep.push_back(queue(first_, "--limit=4G", sweep.size() < 2 ? "pause\n" : "place"));
  Process single = queue(second_, "--limit=4G", "place 1 in");
  const Process another = queue(second_, "--limit=4G", "place 2 in");
  EXPECT_EQ(everything(first_)["queue"][0]["pid"], single.pid());
  sweep[0].wait();
  EXPECT_TRUE(single.await("pause\n"));
  // They are even now, and the first user was served longer ago.
  EXPECT_TRUE(sweep[2].await("place 1 in"));
  sweep[1].wait();
  EXPECT_TRUE(sweep[2].await("pause\n"));
  single.wait();
  EXPECT_TRUE(another.await("pause\n"));
  EXPECT_EQ(sweep[3].out(), "");
}

TEST_F(OtherUsers, AQueuedJobWhoseTurnHasComeKeepsItsClaim) {
  Process running = queue(first_, "--limit=4G", "pause\n");
  const Process large = queue(first_, "--limit=8G", "place 1 in");
  const Process small = queue(second_, "--limit=1G", "place 2 in");
  running.wait();
  EXPECT_TRUE(large.await("pause\n"));
  EXPECT_EQ(small.out(), "");
}

TEST_F(OtherUsers, OnlyRootSetsAndTrimsAnothersProcess) {
  Process job = start_job(first_, {"--limit=2G"}, {"cache=1024", "pause", "alloc=3000"});
  const Words raise{"set", pid_of(job), "--limit=4G"}, trim{"trim", pid_of(job)};
  for (const Words& words : {raise, trim, {"trim", "--all", "--user=54321"}})
    EXPECT_TRUE(refused(command(second_, words), 1, "only 54321 and root can"));
  EXPECT_TRUE(has(command(second_, {"trim", "--all"}).out, "no process to trim"));
  EXPECT_EQ(root_.bytes_of(job.pid()), 1324 * MiB);

  EXPECT_TRUE(has(command(root_, trim).out, "(54321) gave 1.00 GiB back"));
  job.signal(SIGSTOP);
  EXPECT_TRUE(has(command(root_, trim).out, "is stopped"));
  job.signal(SIGCONT);
  EXPECT_TRUE(has(command(root_, raise).out, "now 4.00 GiB (was 2.00 GiB)"));
  EXPECT_TRUE(has(job.wait().out, "alloc 3000: 0"));
}

TEST_F(OtherUsers, RootNamesTheUserOnlyWhereTwoHaveTheGroup) {
  const Words member{"--limit=2G", "--group=g"}, steps{"cache=1024", "pause"};
  const Process first = start_job(first_, member, steps);
  EXPECT_TRUE(command(root_, {"set", "--group=g", "--limit=3G"}).passed());
  const Process second = start_job(second_, member, steps);
  EXPECT_TRUE(refused(command(root_, {"set", "--group=g", "--limit=4G"}), 1,
                      "54321, 54322; choose one with --user"));
  EXPECT_TRUE(command(root_, {"set", "--group=g", "--limit=4G", "--user=54322"}).passed());
  EXPECT_EQ(row_of(root_, first)["cap"], 3 * GiB);
  EXPECT_EQ(row_of(root_, second)["cap"], 4 * GiB);

  const Process own = start_job(root_, {}, steps);
  EXPECT_TRUE(command(root_, {"trim", "--all", "--user=54321"}).passed());
  EXPECT_EQ(root_.bytes_of(first.pid()), 300 * MiB);
  EXPECT_EQ(root_.bytes_of(second.pid()), 1324 * MiB);
  EXPECT_TRUE(has(command(root_, {"trim", "--all"}).out, "2.00 GiB came back. 3 of 3"));
}

TEST_F(OtherUsers, RootReachesAJobThatHasMountsOfItsOwn) {
  if (shell(root_, "unshare --mount true").status != 0)
    GTEST_SKIP() << "mount namespaces are not available";
  fs::create_directory(state_of(kFirst));
  // The member that is killed leaves its slot behind.
  const Process job = first_.with("JOB", job_path())
                          .launcher({"unshare", "--mount"})
                          .start_command({"bash", "-c", R"(
    mount -t tmpfs -o uid=54321,mode=700 none "$GPUCAP_STATE_DIR"
    run=(setpriv --reuid 54321 --regid 54321 --clear-groups gpucap run --group=g "$JOB")
    "${run[@]}" cache=1024 pause <&0 &
    exec "${run[@]}" alloc=2 pause2)"});
  ASSERT_TRUE(job.await("pause\n"));
  ASSERT_TRUE(job.await("pause2"));
  ASSERT_EQ(kill(job.pid(), SIGKILL), 0);
  ASSERT_TRUE(eventually([&] { return rows(root_).size() == 1; }));
  const Outcome outcome = command(root_, {"trim", "--group=g"});
  EXPECT_TRUE(outcome.passed());
  EXPECT_EQ(support::count(outcome.out, "\n"), 1);
  EXPECT_EQ(root_.card_bytes(), 300 * MiB);
}

TEST_F(OtherUsers, RootReachesAJobThatHasChangedItsRootToo) {
  if (shell(root_, "unshare --mount true").status != 0)
    GTEST_SKIP() << "mount namespaces are not available";
  fs::create_directory(state_of(kFirst));
  const Process job = first_.with("JOB", job_path())
                          .launcher({"unshare", "--mount"})
                          .start_command({"bash", "-ec", R"(
    mount -t tmpfs -o uid=54321,mode=700 none "$GPUCAP_STATE_DIR"
    mount --rbind / /mnt
    exec chroot --userspec=54321:54321 /mnt gpucap run --group=g "$JOB" cache=1024 pause)"});
  ASSERT_TRUE(job.await("pause"));
  EXPECT_TRUE(command(root_, {"trim", "--group=g"}).passed());
  EXPECT_EQ(root_.card_bytes(), 300 * MiB);
}

TEST_F(OtherUsers, RootFollowsNoLinkInPlaceOfAStateFolderOrFile) {
  const Process victim = start_job(root_, {"--limit=2G", "--group=g"}, {"cache=1024", "pause"});
  for (const char* plant : {R"(mv "$OWN" "$OWN.old" && ln -s "$ROOTS" "$OWN")",
                            R"(ln -sf "$ROOTS/record-v2-0" "$OWN/record-v2-54321")"}) {
    fs::remove_all(state_of(kFirst));
    const Process job = start_job(first_, {"--limit=1G", "--group=g"}, {"alloc=2", "pause"});
    job.signal(SIGSTOP);
    ASSERT_TRUE(shell(first_.with("OWN", state_of(kFirst)).with("ROOTS", root_.state_dir()), plant)
                    .passed());
    command(root_, {"set", "--group=g", "--user=54321", "--limit=5G"});
    EXPECT_EQ(command(root_, {"trim", pid_of(job)}).status, 1);
    EXPECT_EQ(row_of(root_, victim)["cap"], 2 * GiB);
    EXPECT_EQ(row_of(root_, victim)["user"], "root");
    EXPECT_EQ(root_.bytes_of(victim.pid()), 1324 * MiB);
  }
}

TEST_F(OtherUsers, ALinkInPlaceOfARecordIsNotFollowed) {
  const Process poster = post(root_, 0, 0);
  const std::string record = root_.path("shared/" + Machine::record_name());
  EXPECT_EQ(rows(root_).size(), 1);
  fs::rename(record, root_.path("private"));
  ASSERT_TRUE(shell(first_, "ln -s ../private " + record).passed());
  EXPECT_EQ(rows(root_), json::array());
  EXPECT_TRUE(fs::exists(root_.path("private")));
}

TEST_F(OtherUsers, ASlotCannotSpeakForOrHideAnothersProcess) {
  const Process job = first_.start_command({job_path(), "alloc=724", "pause"});
  ASSERT_TRUE(job.await("pause"));
  const Process impostor = post(second_, job.pid(), job.pid());
  const Process hider = post(second_, 0, job.pid());
  const json list = rows(root_);
  ASSERT_EQ(list.size(), 2) << list;
  EXPECT_EQ(list[0]["pid"], job.pid());
  EXPECT_EQ(list[0]["user"], "54321");
  EXPECT_EQ(list[0]["used"], GiB);
  EXPECT_EQ(list[0]["cap"], nullptr);
  EXPECT_EQ(list[1]["pid"], hider.pid());
  EXPECT_EQ(list[1]["user"], "54322");
}

TEST_F(OtherUsers, AUserWhoStopsRootsChildDelaysItOnlyForAWhile) {
  // A capture keeps the child waiting for long enough to be found.
  const Process job = start_job(first_, {}, {"alloc=2", "capture", "pause"});
  const Process other = start_job(second_, {}, {"cache=1024", "pause"});
  Process trim = root_.start_command({gpucap_path(), "trim", "--all"});
  const std::string children = "/proc/" + pid_of(trim) + "/task/" + pid_of(trim) + "/children";
  if (!fs::exists(children)) GTEST_SKIP() << "this kernel does not list a process's children";
  ASSERT_TRUE(eventually([&] {
    for (const std::string& child : gpucap::split(support::read_file(children), " ")) {
      if (has(support::read_file("/proc/" + child + "/status"), "Uid:\t54321\t54321\t54321"))
        return kill(std::stoi(child), SIGSTOP) == 0;
    }
    return false;
  }));
  const Outcome outcome = trim.wait();
  EXPECT_TRUE(refused(outcome, 1, "started as 54321 was stopped or killed"));
  EXPECT_TRUE(has(outcome.out, "(54322) gave 1.00 GiB back"));
}

}  // namespace
}  // namespace cli
