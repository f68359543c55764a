#include "share/liveness.h"

#include "base/descriptor.h"
#include "base/proc_files.h"
#include "base/text.h"

namespace gpucap {
namespace {

constexpr int kGetOpenFileLock = 36, kSetOpenFileLock = 37;    // F_OFD_*, not in glibc 2.17
constexpr size_t kState = 3, kThreads = 20, kStackStart = 28;  // fields of /proc/PID/stat

struct flock byte_range(size_t index, short type) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(index);
  lock.l_len = 1;
  return lock;
}

// A new PID namespace keeps its parent's /proc until it mounts its own.
bool proc_has_own_pids() {
  char pid[16] = {};
  return readlink("/proc/self", pid, sizeof pid - 1) > 0 && std::to_string(getpid()) == pid;
}

}  // namespace

int lock_slot(int fd, size_t index) {
  struct flock lock = byte_range(index, F_WRLCK);
  return fcntl(fd, kSetOpenFileLock, &lock) == 0 ? 0 : errno;
}

// Only a writer's lock counts, since any reader could take the other kind.
bool is_locked(int fd, size_t index) {
  struct flock lock = byte_range(index, F_RDLCK);
  return fcntl(fd, kGetOpenFileLock, &lock) != 0 || lock.l_type != F_UNLCK;
}

// A line is "7: OFDLCK ADVISORY WRITE -1 00:1a:INODE FIRST_BYTE LAST_BYTE". The device is not
// compared, since stat gives another one on btrfs and overlayfs.
std::bitset<record::kSlots> listed_locks(ino_t inode) {
  constexpr size_t kKind = 1, kFile = 5, kFirstByte = 6;
  const std::string ending = ":" + std::to_string(inode);
  std::bitset<record::kSlots> locked;
  // The list comes a page at a time, and one reading can miss a lock while others come and go.
  for (int reading = 0; reading < 3; ++reading) {
    for (const std::string& line : split(read_all("/proc/locks"), "\n")) {
      const std::vector<std::string> fields = split(line, " ");
      if (fields.size() <= kFirstByte || fields[kKind] != "OFDLCK") continue;
      const uint64_t index = number_in(fields[kFirstByte]);
      if (fields[kFile].ends_with(ending) && index < locked.size()) locked.set(index);
    }
  }
  return locked;
}

void describe_this_process(record::Head& head) {
  head.pid = getpid();
  head.session = getsid(0);
  head.pid_namespace = own_pid_namespace();
  const std::vector<std::string> fields = read_process_status("self");
  if (fields.size() <= kStackStart) return;
  head.start_ticks = number_in(fields[kStartTimeField]);
  head.stack_start = number_in(fields[kStackStart]);
}

Owners::Owners() : pid_namespace_(own_pid_namespace()) {}

Owners::State Owners::by_pid(const record::Head& head) const {
  const auto pid = static_cast<pid_t>(head.pid);
  if (pid <= 0 || !pid_namespace_ || head.pid_namespace != pid_namespace_) return State::unknown;
  return getpgid(pid) < 0 && errno == ESRCH ? State::ended : State::running;
}

Owners::State Owners::by_proc(const record::Head& head) const {
  if (const State state = by_pid(head); state != State::running) return state;
  if (!proc_has_own_pids()) return State::unknown;
  const std::string pid = std::to_string(head.pid);
  const std::vector<std::string> fields = read_process_status(pid);
  if (fields.size() <= kStackStart)
    return has_only_ended_main_thread(pid, 0) ? State::ended : State::unknown;
  // A main thread that has ended before the others shows as a zombie too. Other users see no stack.
  const uint64_t stack_start = number_in(fields[kStackStart]);
  if ((fields[kState] == "Z" && number_in(fields[kThreads]) <= 1) ||
      (head.start_ticks && number_in(fields[kStartTimeField]) != head.start_ticks) ||
      (head.stack_start && stack_start && stack_start != head.stack_start))
    return State::ended;
  return fields[kState] == "T" || fields[kState] == "t" ? State::stopped : State::running;
}

bool Owners::is_alive(const record::Head& head, std::optional<bool> has_lock) const {
  if (has_lock && !head.may_lose_lock) return *has_lock;
  const State state = by_proc(head);
  if (state != State::unknown) return state != State::ended;
  return has_lock.value_or(true) ||
         (by_pid(head) == State::running && head.session &&
          getsid(static_cast<pid_t>(head.pid)) == static_cast<pid_t>(head.session));
}

void limit_wait_if_stopped(record::Slot& slot, const Owners& owners, Millis latest) {
  for (record::DeviceEntry& device : slot.devices) {
    if (!slot.token || device.claimed <= device.held || device.due.time() <= latest) continue;
    if (const uint64_t due = device.due; owners.by_proc(slot) == Owners::State::stopped)
      device.due.replace(due, latest);
  }
}

}  // namespace gpucap
