#include "core/card.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace gpusim {
namespace {

// F_OFD_GETLK and F_OFD_SETLK, which the headers of glibc 2.17 lack.
constexpr int kTestLock = 36;
constexpr int kSetLock = 37;

std::atomic<Card*> own_card;
[[gnu::used]] Card* inherited_card;  // so that a leak checker still finds it

[[gnu::constructor]] void leave_card_at_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    if (Card* card = own_card.exchange(nullptr)) inherited_card = card;
  });
}

struct flock lock_of(unsigned index) {
  struct flock lock {};
  lock.l_type = F_WRLCK;
  lock.l_start = index;
  lock.l_len = 1;
  return lock;
}

// 0 if the pids under /proc are not this namespace's.
uint64_t own_pid_namespace() {
  char self[16] = {};
  struct stat info {};
  const bool usable = readlink("/proc/self", self, sizeof self - 1) > 0 &&
                      std::atoi(self) == getpid() && stat("/proc/self/ns/pid", &info) == 0;
  return usable ? info.st_ino : 0;
}

// A dying process drops its locks one by one, so others may see it dead just before this card does.
// Its address space goes before any of them.
bool is_exiting(const Account& other, const Account& self) {
  if (!self.pid_namespace || other.pid_namespace != self.pid_namespace) return false;
  char path[32];
  char target;
  std::snprintf(path, sizeof path, "/proc/%d/exe", other.pid.load());
  const int saved = errno;
  const bool gone = readlink(path, &target, 1) < 0 && errno == ENOENT;
  errno = saved;
  return gone;
}

void raise_to(std::atomic<uint64_t>& peak, uint64_t value) {
  uint64_t seen = peak;
  while (seen < value && !peak.compare_exchange_weak(seen, value)) {
  }
}

}  // namespace

Card::Card(const char* path) {
  std::snprintf(path_, sizeof path_, "%s", path);
  const int fd = *path ? open_file() : -1;
  if (*path && (fd < 0 || ftruncate(fd, sizeof(Books)) != 0)) die("cannot open the card", path);
  void* map = mmap(nullptr, sizeof(Books), PROT_READ | PROT_WRITE,
                   *path ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
  if (map == MAP_FAILED) die("cannot map the card", path);
  if (*path) close(fd);
  books_ = static_cast<Books*>(map);
}

Card::~Card() { munmap(books_, sizeof(Books)); }

Card& Card::mine() {
  Card* card = own_card;
  if (card) return *card;
  const char* path = std::getenv("GPUSIM_CARD");
  auto* fresh = new Card(path ? path : "");
  if (own_card.compare_exchange_strong(card, fresh)) return *fresh;
  delete fresh;
  return *card;
}

int Card::open_file() const { return open(path_, O_RDWR | O_CREAT | O_CLOEXEC, 0666); }

// A mapping keeps the lock in place of a descriptor: the host cannot close it, a forked child does
// not inherit it, and exec drops it.
bool Card::claim(unsigned index) const {
  if (!*path_) return true;
  const int fd = open_file();
  if (fd < 0) die("cannot open the card", path_);
  struct flock lock = lock_of(index);
  const bool locked = fcntl(fd, kSetLock, &lock) == 0;
  if (locked) madvise(mmap(nullptr, 1, PROT_NONE, MAP_SHARED, fd, 0), 1, MADV_DONTFORK);
  close(fd);
  return locked;
}

Account& Card::own_account() {
  for (unsigned tries = 0; !own_; ++tries) {
    if (tries == 2 * kAccounts) die("too many processes on the card", path_);
    const uint64_t ticket = ++books_->tickets;
    const unsigned index = (ticket - 1) % kAccounts;
    Account& account = books_->accounts[index];
    if (account.open) reap();
    if (account.open || !claim(index)) continue;
    for (int d = 0; d < kMaxDevices; ++d) {
      account.bytes[d] = account.peak[d] = account.contexts[d] = 0;
    }
    if (const uint64_t extra = number_setting("GPUSIM_DEVICE_EXTRA", 0)) books_->extra = extra;
    account.pid = getpid();
    account.pid_namespace = *path_ ? own_pid_namespace() : 0;
    Account* none = nullptr;
    if (own_.compare_exchange_strong(none, &account)) account.open = ticket;
  }
  return *own_;
}

Account* Card::end() { return begin() + std::min<uint64_t>(books_->tickets, kAccounts); }

void Card::reap() {
  int fd = -1;
  for (Account& account : *this) {
    uint64_t ticket = account.open;
    if (!ticket || &account == own_) continue;
    if (fd < 0) fd = open_file();
    struct flock lock = lock_of(&account - begin());
    if (fcntl(fd, kTestLock, &lock) == 0 && lock.l_type == F_UNLCK) {
      account.open.compare_exchange_strong(ticket, 0);
    }
  }
  if (fd >= 0) close(fd);
}

uint64_t Card::sum(int device) {
  uint64_t processes = 0;
  for (const Account& account : *this) processes += account.open ? account.bytes[device].load() : 0;
  return processes + neighbour(device) + (processes ? books_->extra.load() : 0);
}

uint64_t Card::used(int device) {
  reap();
  return sum(device);
}

uint64_t Card::free_bytes(int index) {
  return device(index).bytes - std::min(used(index), device(index).bytes);
}

bool Card::charge(int index, uint64_t bytes) {
  const uint64_t size = device(index).bytes;
  if (bytes > size || (sum(index) + bytes > size && used(index) + bytes > size)) return false;
  Account& self = own_account();
  const uint64_t now = self.bytes[index] += bytes;
  const uint64_t total = sum(index);
  if (total > size && used(index) > size) {
    refund(index, bytes);
    return false;
  }
  raise_to(self.peak[index], now);
  if (total > peak(index)) raise_peak(index);
  return true;
}

void Card::refund(int device, uint64_t bytes) {
  own_account().bytes[device] -= bytes;
  ++books_->refunds;
}

// A peak is evidence against a cap, so it must be a total that really was: read with no refund in
// between, and of processes that were still alive afterwards.
void Card::raise_peak(int index) {
  struct Share {
    const Account* account;
    uint64_t bytes;
  };
  std::vector<Share> shares;
  uint64_t refunds;
  do {
    refunds = books_->refunds;
    shares.clear();
    for (const Account& account : *this) {
      if (account.open) shares.push_back({&account, account.bytes[index]});
    }
  } while (refunds != books_->refunds);
  reap();
  uint64_t total = neighbour(index) + books_->extra;
  for (const auto& [account, bytes] : shares) {
    if (account == own_ || (account->open && !is_exiting(*account, *own_))) total += bytes;
  }
  raise_to(peak(index), std::min(total, device(index).bytes));
}

Local& local() {
  static Local figures;
  return figures;
}

void settle() {
  if (auto* hook = local().settle.load()) hook();
}

}  // namespace gpusim
