// Unwinding through hooks, small stacks, callbacks, forks and the loader's lock.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <thread>

#include "host_safety/cuda_host.h"

namespace {

struct Noisy {
  ~Noisy() { std::puts("destructor ran"); }
};

// Returns what the thread exited with.
void* on_thread(void (*work)(), size_t stack = MiB) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  EXPECT_EQ(pthread_attr_setstacksize(&attributes, stack), 0);
  const auto start = [](void* work) -> void* {
    reinterpret_cast<void (*)()>(work)();
    return nullptr;
  };
  pthread_t thread;
  void* result = nullptr;
  const int error = pthread_create(&thread, &attributes, start, reinterpret_cast<void*>(work));
  EXPECT_EQ(error ? error : pthread_join(thread, &result), 0);
  pthread_attr_destroy(&attributes);
  return result;
}

enum class Escape { exception, bad_alloc, exit, cancel };
Escape escape;

void leave() {
  std::puts("leaving");
  if (escape == Escape::exception) throw std::runtime_error("from beneath the hook");
  if (escape == Escape::bad_alloc) throw std::bad_alloc();
  if (escape == Escape::exit) pthread_exit(nullptr);
  pthread_cancel(pthread_self());
  pthread_testcancel();
}

template <int (*kCall)()>
void call_and_leave() {
  const Noisy noisy;
  open_context();
  try {
    kCall();
    std::puts("returned");
  } catch (const std::exception& error) {
    std::printf("caught %s, with %d uncaught\n", error.what(), std::uncaught_exceptions());
  }
}

int allocate_half() { return allocate_and_free(500 * MiB); }

int allocate_some() { return allocate_and_free(400 * MiB); }

CUdeviceptr kept;
int free_kept() { return cuMemFree(kept); }

void expect_clean_escape(Escape how) {
  const Outcome out = compare_among(
      capped(), {gpucap_library(), fixture("chain_a")},
      [](Escape how) {
        escape = how;
        open_context();
        run_beneath_hooks(leave);
        SHOW(on_thread(call_and_leave<allocate_half>) == PTHREAD_CANCELED);
        SHOW(on_thread(call_and_leave<create_and_destroy_handle>) == PTHREAD_CANCELED);
        run_beneath_hooks([] {});
        // This fits only if the abandoned request was rolled back.
        SHOW(allocate_half());
        // Now that it is routine, the request takes the quick way.
        SHOW(cuMemAlloc(&kept, MiB));
        run_beneath_hooks(leave);
        SHOW(on_thread(call_and_leave<allocate_some>) == PTHREAD_CANCELED);
        SHOW(on_thread(call_and_leave<free_kept>) == PTHREAD_CANCELED);
        run_beneath_hooks([] {});
        SHOW(free_kept());
        SHOW(allocate_half());
        expect_cap();
        expect_nothing_on_the_books();
      },
      how);
  EXPECT_EQ(count(out.out, "destructor ran"), 4U) << out;
  EXPECT_FALSE(contains(out.out, "returned")) << out;
}

TEST(Unwinding, Exception) { expect_clean_escape(Escape::exception); }
TEST(Unwinding, HostsOwnBadAlloc) { expect_clean_escape(Escape::bad_alloc); }
TEST(Unwinding, PthreadExit) { expect_clean_escape(Escape::exit); }

TEST(Unwinding, Cancellation) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer aborts on a cancelled thread's frames, with or without gpucap";
#endif
  expect_clean_escape(Escape::cancel);
}

TEST(Unwinding, HooksAddNoCancellationPoint) {
  // The simulator's shared card has cancellation points of its own.
  const Machine machine = capped().unset("GPUSIM_CARD").set("GPUCAP_LOG_LEVEL", "debug");
  const Outcome out = compare(machine.with("GPUCAP_HOLD", "1"), [] {
    static int statuses[5], reached;
    open_context();
    cuDevicePrimaryCtxRelease(0);
    const auto work = [] {
      const Noisy noisy;
      size_t free = 0, total = 0;
      pthread_cancel(pthread_self());
      open_context();
      statuses[reached++] = cuMemGetInfo(&free, &total);
      statuses[reached++] = allocate_half();
      statuses[reached++] = create_and_destroy_handle();
      statuses[reached++] = ask_too_much();
      statuses[reached++] = cuDevicePrimaryCtxReset(0);
      pthread_testcancel();
    };
    EXPECT_EQ(on_thread(work), PTHREAD_CANCELED);
    EXPECT_EQ(reached, 5);
    for (const int status : statuses) SHOW(status);
  });
  EXPECT_TRUE(reported(out));
}

TEST(Stacks, FirstUseAndReportFitIn64KiB) {
  SKIP_IF_SANITIZED("frames and thread-local storage are many times their size");
  for (const char* format : {"text", "json"}) {
    const Outcome out = compare(capped().set("GPUCAP_LOG_FORMAT", format), [] {
      on_thread(ordinary_work, std::max<size_t>(64 * KiB, PTHREAD_STACK_MIN));
    });
    EXPECT_TRUE(contains(out.err, "ordinary_work")) << out;
  }
}

// A preload's thread-local storage comes out of every thread's stack.
TEST(Stacks, SmallestThreadStillStarts) {
  SKIP_IF_SANITIZED("frames and thread-local storage are many times their size");
  compare(capped(), [] { on_thread([] { std::puts("ran"); }, PTHREAD_STACK_MIN); });
}

TEST(Callbacks, MayThrowExitOrAllocate) {
  const Outcome out = compare(capped(), [] {
    static CUdeviceptr cache;
    open_context();
    SHOW(cuMemAlloc(&cache, 500 * MiB));
    const gpucap_release_fn callbacks[] = {
        [](int, uint64_t, void*) { throw std::runtime_error("no"); },
        [](int, uint64_t, void*) { throw 7; },
        [](int, uint64_t, void*) { allocate_half(), create_and_destroy_handle(); },
        [](int, uint64_t, void*) { cuMemFree(cache); },
        [](int, uint64_t, void*) { pthread_exit(nullptr); }};
    for (const auto callback : callbacks) gpucap_add_release_callback(callback, nullptr);
    SHOW(allocate_half());
    SHOW(std::uncaught_exceptions());
    expect_nothing_on_the_books();
  });
  EXPECT_TRUE(contains(out.err, "from release callbacks")) << out;
}

int status_of_child(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Fork, ThousandTimesWhileThreadsAllocate) {
  const Outcome out = compare(capped().timeout(400).set("GPUCAP_LOG", "/dev/null"), [] {
    open_context();
    std::atomic<bool> done = false;
    std::vector<std::thread> threads;
    for (const size_t size : {KiB, 8 * MiB, 1024 * GiB}) {
      threads.emplace_back([&, size] {
        open_context();
        while (!done) {
          for (int i = 0; i < 10; ++i) EXPECT_EQ(allocate_and_free(size), size > GiB ? 2 : 0);
          usleep(200);
        }
      });
    }
    int healthy = 0;
    for (int round = 0; round < 1000; ++round) {
      const pid_t child = fork();
      if (child == 0) {
        // A sanitizer's allocator does not survive a fork among threads.
        _exit(!SANITIZED && allocate_and_free(MiB) != CUDA_ERROR_NOT_INITIALIZED);
      }
      healthy += status_of_child(child) == 0;
    }
    done = true;
    for (std::thread& thread : threads) thread.join();
    SHOW(healthy);
    expect_nothing_on_the_books();
  });
  EXPECT_EQ(out.out, "healthy = 1000\n");
}

TEST(Fork, ChildMadeWithoutHandlersCanExit) {
  SKIP_IF_SANITIZED("the sanitizer needs its own fork handlers");
  compare(capped().set("GPUCAP_LOG_LEVEL", "info").set("GPUCAP_GROUP", "g"), [] {
    ordinary_work();
    const auto child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (child == 0) std::exit(0);
    SHOW(status_of_child(child));
  });
}

TEST(Signals, HandlerMayExitInTheMiddleOfAHook) {
  SKIP_IF_SANITIZED("the sanitizer objects to exit in a handler");
  const Machine machine = capped().set("GPUCAP_LOG_LEVEL", "info").set("GPUCAP_LOG", "/dev/null");
  compare(machine, [] {
    for (int round = 0; round < 100; ++round) {
      const pid_t child = fork();
      if (child == 0) {
        open_context();
        CUdeviceptr keeps_the_page = 0;
        cuMemAlloc(&keeps_the_page, KiB);
        // From here on malloc serves the driver from its thread's cache. Before, it may hold its
        // lock, and exit would then hang in any process that has a second thread.
        for (int i = 0; i < 10; ++i) allocate_and_free(KiB);
        // A second signal ends a child that hangs.
        std::signal(SIGALRM, [](int) {
          sigset_t none;
          sigemptyset(&none);
          sigprocmask(SIG_SETMASK, &none, nullptr);
          std::signal(SIGALRM, SIG_DFL);
          alarm(10);
          std::exit(0);  // NOLINT(bugprone-signal-handler): hosts do
        });
        ualarm(1000 + round, 0);
        for (;;) allocate_and_free(KiB);
      }
      ASSERT_EQ(status_of_child(child), 0) << round;
    }
  });
}

std::atomic<bool> loading, finished;

TEST(Loader, ReportsWhileAnotherThreadIsInDlopen) {
  const Outcome out = compare(capped().timeout(30), [] {
    open_context();
    SHOW(create_and_destroy_handle());
    std::thread loader(
        [] { EXPECT_NE(dlopen(fixture("constructor").c_str(), RTLD_NOW), nullptr); });
    while (!loading) usleep(1000);
    SHOW(ask_too_much());
    gpusim_fail("cublasCreate", 14, 1, 0);
    SHOW(create_and_destroy_handle());
    finished = true;
    loader.join();
  });
  EXPECT_TRUE(reported(out));
  EXPECT_TRUE(contains(out.err, "cuBLAS")) << out;
}

}  // namespace

// The constructor fixture calls it, and so holds the loader's lock until the reports are done.
extern "C" void host_in_constructor() {
  loading = true;
  while (!finished) usleep(1000);
}
