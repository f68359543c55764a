// Descriptors, the log's failures, and the process-wide state that a host owns.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <filesystem>

#include "host_safety/cuda_host.h"

namespace {

// Reports at one stack are counted rather than repeated, so each of these is a new place.
template <int kPlace>
int fail_at() {
  return ask_too_much() + allocate_and_free(8 * MiB);
}

TEST(Descriptors, HostClosesAndReusesThemAll) {
  Machine machine = capped();
  machine.set("GPUCAP_LOG", machine.path("log")).set("GPUCAP_GROUP", "g");
  compare(
      machine,
      [](const std::string& data) {
        ordinary_work();
        for (int fd = 3; fd < 64; ++fd) close(fd);
        write_file(data, "the host's data");
        for (int fd = 3; fd < 20; ++fd) SHOW(open(data.c_str(), O_RDWR));
        SHOW(fail_at<1>());
        expect_cap();
        for (int fd = 3; fd < 20; ++fd) EXPECT_EQ(lseek(fd, 0, SEEK_CUR), 0) << fd;
        EXPECT_EQ(read_file(data), "the host's data");
      },
      machine.path("data"));
  EXPECT_TRUE(contains(read_file(machine.path("log")), "refused 2.00 GiB"));
}

TEST(Descriptors, DataFileInPlaceOfStandardErrorGetsNoReport) {
  const Machine machine = capped();
  for (const int flags : {O_RDWR, O_WRONLY | O_APPEND | O_CLOEXEC}) {
    compare(
        machine,
        [](const std::string& data, int flags) {
          close(STDERR_FILENO);
          ordinary_work();
          ASSERT_EQ(open(data.c_str(), flags | O_CREAT, 0600), STDERR_FILENO);
          expect_cap();
          EXPECT_EQ(read_file(data), "");
        },
        machine.path("data"), flags);
  }
}

TEST(Descriptors, NoneToSpare) {
  SKIP_IF_SANITIZED("the sanitizer needs descriptors of its own");
  Machine machine = capped().unset("GPUSIM_CARD");
  EXPECT_TRUE(reported(compare(machine.set("GPUCAP_LOG", machine.path("log")), [] {
    const rlimit none = {3, 3};
    setrlimit(RLIMIT_NOFILE, &none);
    open_context();
    SHOW(fail_at<1>());
    expect_cap();
  })));
}

TEST(Descriptors, NoneLeaksAcrossExec) {
  Machine machine = capped();
  machine.set("GPUCAP_LOG", machine.path("log")).set("GPUCAP_GROUP", "g");
  compare(machine, [] {
    ordinary_work();
    unsetenv("LD_PRELOAD");
    execlp("ls", "ls", "/proc/self/fd", nullptr);
    FAIL() << "no ls";
  });
  EXPECT_TRUE(contains(read_file(machine.path("log")), "refused"));
}

void expect_no_signal_pending() {
  sigset_t pending;
  sigpending(&pending);
  EXPECT_TRUE(sigisemptyset(&pending));
}

TEST(Log, FullDiskFallsBackToStandardError) {
  EXPECT_TRUE(reported(compare(capped().set("GPUCAP_LOG", "/dev/full"), [] { ordinary_work(); })));
}

TEST(Log, FileSizeLimitRaisesNoSignal) {
  Machine machine = capped().unset("GPUSIM_CARD");
  write_file(machine.path("log"), std::string(64 * KiB, '\n'));
  EXPECT_TRUE(reported(compare(machine.set("GPUCAP_LOG", machine.path("log")), [] {
    const rlimit limit = {64 * KiB, 64 * KiB};
    setrlimit(RLIMIT_FSIZE, &limit);
    ordinary_work();
    expect_no_signal_pending();
  })));
}

TEST(Log, PipeWithNoReaderDoesNotBlock) {
  Machine machine = capped().timeout(30);
  mkfifo(machine.path("log").c_str(), 0600);
  EXPECT_TRUE(
      reported(compare(machine.set("GPUCAP_LOG", machine.path("log")), [] { ordinary_work(); })));
}

TEST(Log, ClosedPipeRaisesNoSigpipeAndTakesNoneOfTheHosts) {
  compare(capped(), [] {
    int ends[2];
    ASSERT_EQ(pipe(ends), 0);
    dup2(ends[1], STDERR_FILENO);
    open_context();
    SHOW(fail_at<2>());
    pollfd report = {ends[0], POLLIN, 0};
    EXPECT_EQ(poll(&report, 1, 0), under_gpucap()) << "reports do go to this pipe";
    close(ends[0]);
    ordinary_work();
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    SHOW(fail_at<1>());
    expect_no_signal_pending();
    raise(SIGPIPE);
    expect_cap();
    sigpending(&signals);
    EXPECT_TRUE(sigismember(&signals, SIGPIPE));
  });
}

std::string process_state() {
  std::ostringstream state;
  const mode_t mask = umask(0);
  umask(mask);
  state << mask << ' ' << setlocale(LC_ALL, nullptr) << ' ' << fegetround() << ' '
        << std::filesystem::current_path() << ' ' << fcntl(STDERR_FILENO, F_GETFL) << '\n';
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    state << reinterpret_cast<void*>(action.sa_handler) << ' ' << action.sa_flags << ' '
          << sigismember(&blocked, number) << '\n';
  }
  for (char** entry = environ; *entry; ++entry) state << *entry << '\n';
  return state.str();
}

#ifdef __SANITIZE_THREAD__
constexpr size_t kThreadsAdded = 2;  // it starts a thread of its own with the first other one
#else
constexpr size_t kThreadsAdded = 1;
#endif

size_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(ProcessState, UmaskLocaleSignalsAndEnvironmentAreUntouchedAndOneThreadIsAdded) {
  Machine machine = capped().set("GPUCAP_LOG_LEVEL", "debug").set("GPUCAP_WAIT", "1s");
  compare(machine.set("GPUCAP_LOG", machine.path("log")), [] {
    umask(0027);
    setlocale(LC_ALL, "C.UTF-8");
    fesetround(FE_UPWARD);
    std::signal(SIGINT, [](int) {});
    const std::string before = process_state();
    const size_t threads_before = count_threads();
    ordinary_work();
    expect_cap();
    gpusim_set_neighbour(nullptr, 0, 7500 * MiB);
    SHOW(allocate_and_free(400 * MiB));
    gpusim_set_neighbour(nullptr, 0, 0);
    EXPECT_EQ(process_state(), before);
    EXPECT_EQ(count_threads(), threads_before + (under_gpucap() ? kThreadsAdded : 0));
  });
  EXPECT_TRUE(contains(read_file(machine.path("log")), "refused"));
}

TEST(ProcessState, ErrnoSurvivesEveryKindOfCall) {
  // The log and the state directory both fail, which gives gpucap errors of its own.
  Machine machine = capped().unset("GPUSIM_CARD").set("GPUCAP_LOG", "/dev/null/log");
  EXPECT_TRUE(reported(compare(machine.set("GPUCAP_STATE_DIR", "/dev/null/state"), [] {
    int (*const calls[])() = {[] { return open_context(), 0; },
                              [] { return allocate_and_free(8 * MiB); },
                              [] { return dlclose(dlopen("libcuda.so.1", RTLD_NOW)); },
                              [] { return dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") ? 0 : 1; },
                              create_and_destroy_handle,
                              ask_too_much};
    for (const auto call : calls) {
      errno = EDOM;
      const int status = call(), error = errno;
      SHOW(status);
      SHOW(error);
    }
  })));
}

}  // namespace
