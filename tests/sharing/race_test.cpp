// 64 members race for one cap while they are killed and stopped at random points.
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <random>

#include "member.h"

namespace {

constexpr int kMembers = 64;
constexpr uint64_t kCap = 2 * GiB, kSmallContext = 8 * MiB;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kKills = 100;
#else
constexpr int kKills = 1000;
#endif

// In memory shared with the supervisor.
struct Seat {
  std::atomic<pid_t> pid;
  std::atomic<bool> ready, may_start, flat_out;
  std::atomic<int64_t> granted, refused, longest_call_ms;
};

// Members idle between calls, so that two cores are enough. A victim is first set going flat out,
// so that the signal finds it inside a hook.
[[noreturn]] void race(Seat& seat, unsigned seed) {
  std::minstd_rand random(seed);
  while (try_open_context() != 0) usleep(1000);  // it is refused while the cap is all taken
  seat.ready = true;
  while (!seat.may_start) usleep(10'000);
  for (CUdeviceptr held = 0;;) {
    const auto start = std::chrono::steady_clock::now();
    if (held) cuMemFree(held);
    held = 0;
    ++(cuMemAlloc(&held, (32 + random() % 96) * MiB) == CUDA_SUCCESS ? seat.granted : seat.refused);
    const int64_t took = (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1);
    if (!seat.flat_out) seat.longest_call_ms = std::max(seat.longest_call_ms.load(), took);
    for (int i = 0; i < 5 && !seat.flat_out; ++i) usleep(10'000);
  }
}

void seat_member(Seat& seat, unsigned seed) {
  seat.ready = seat.flat_out = false;
  const pid_t pid = fork();
  if (pid < 0) std::abort();  // To signal a pid of -1 is to signal every process.
  if (pid == 0) race(seat, seed);
  seat.pid = pid;
  while (!seat.ready) {
    ASSERT_EQ(waitpid(pid, nullptr, WNOHANG), 0);
    usleep(200);
  }
}

void kill_member(Seat& seat) {
  int status = 0;
  kill(seat.pid, SIGKILL);
  waitpid(seat.pid, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
}

void supervise(int kills) {
  auto* seats = static_cast<Seat*>(mmap(nullptr, kMembers * sizeof(Seat), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::minstd_rand random(kills);
  for (int i = 0; i < kMembers; ++i) seat_member(seats[i], random());
  for (int i = 0; i < kMembers; ++i) seats[i].may_start = true;
  // A stopped member stays stopped until its seat's turn comes again.
  std::vector<bool> stopped(kMembers);
  for (int killed = 0; killed < kills;) {
    const size_t index = random() % kMembers;
    Seat& victim = seats[index];
    const int64_t calls = victim.granted + victim.refused;
    victim.flat_out = true;
    while (!stopped[index] && victim.granted + victim.refused == calls) usleep(200);
    stopped[index] = !stopped[index] && random() % 8 == 0;
    if (stopped[index]) {
      kill(victim.pid, SIGSTOP);
      continue;
    }
    kill_member(victim);
    seat_member(victim, random());
    ++killed;
  }
  int64_t granted = 0, refused = 0, longest = 0;
  for (int i = 0; i < kMembers; ++i) {
    kill_member(seats[i]);
    granted += seats[i].granted;
    refused += seats[i].refused;
    longest = std::max(longest, seats[i].longest_call_ms.load());
  }
  std::cout << granted << " granted, " << refused << " refused, longest call " << longest
            << " ms\n";
  EXPECT_GT(granted, kills);
  EXPECT_LT(longest, 1000);
  ASSERT_EQ(try_open_context(), 0);
  EXPECT_EQ(take(kCap - kSmallContext), 0) << "every dead member's share is back";
}

Machine racing() {
  return Machine()
      .set("GPUSIM_DEVICES", "16G")
      .set("GPUSIM_CONTEXT_COST", "8M")
      .set("GPUCAP_LIMIT", "2G")
      .set("GPUCAP_RESERVE", "0")
      .set("GPUCAP_LOG_LEVEL", "off")
      .timeout(500);
}

TEST(Race, WithoutAGroupTheMembersPassTheCapTogether) {
  const Machine machine = racing();
  EXPECT_TRUE(machine.run([] { supervise(10); }).passed());
  EXPECT_GT(machine.card_peak(), 2 * kCap);
}

// The one member that is joining may add its context.
void expect_cap_holds(const Machine& machine, int kills) {
  const Outcome outcome = machine.run([](int count) { supervise(count); }, kills);
  EXPECT_TRUE(outcome.passed());
  std::cout << outcome.out;
  EXPECT_LE(machine.card_peak(), kCap + kSmallContext);
  EXPECT_GT(machine.card_peak(), kCap - 32 * MiB);
}

TEST(Race, NoGrantPassesTheCapAndNoSurvivorStalls) {
  expect_cap_holds(racing().set("GPUCAP_GROUP", "race"), kKills);
}

TEST(Race, NoGrantPassesAQuotaAroundAGroup) {
  Machine machine = racing().set("GPUCAP_LIMIT", "3G").set("GPUCAP_GROUP", "race");
  expect_cap_holds(machine.set("GPUCAP_QUOTA", "2G"), kKills / 4);
}

}  // namespace
