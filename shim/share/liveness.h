// Whether a slot's owner is alive.
//
// The owner locks the byte of the file whose number is the slot's. That is a lock of the open file,
// which the mapping keeps alive, so the kernel drops it exactly when the process dies or execs.
// /proc helps out where the lock cannot be asked for, or may have been lost.
#pragma once

#include <sys/types.h>

#include <bitset>
#include <optional>

#include "share/record.h"

namespace gpucap {

// Returns 0 or the error. It never waits.
int lock_slot(int fd, size_t index);
// True if it is in doubt.
bool is_locked(int fd, size_t index);
// The locks of a file that cannot be opened, from the kernel's list. That takes some milliseconds.
std::bitset<record::kSlots> listed_locks(ino_t inode);

// Fills in whose slot it is, but for the token.
void describe_this_process(record::Head& head);

// Asks about other processes, from the PID namespace that it was made in.
class Owners {
 public:
  Owners();

  enum class State : uint8_t { unknown, ended, running, stopped };
  // By the pid alone, which takes one system call and no descriptor. It is never `stopped`, and a
  // `running` process may be another that has been given the pid.
  [[nodiscard]] State by_pid(const record::Head& head) const;
  [[nodiscard]] State by_proc(const record::Head& head) const;
  // `has_lock` is empty if that could not be found out.
  [[nodiscard]] bool is_alive(const record::Head& head, std::optional<bool> has_lock) const;

 private:
  uint64_t pid_namespace_;
};

// A context may take long, but not a process that is stopped in the middle of making one. What
// that has in flight counts as held from `latest` on.
void limit_wait_if_stopped(record::Slot& slot, const Owners& owners, Millis latest);

}  // namespace gpucap
