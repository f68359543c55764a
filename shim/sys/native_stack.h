// Native stacks: return addresses, innermost first.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/event.h"
#include "sys/helper_thread.h"

namespace gpucap {

inline constexpr size_t kNativeDepth = 80;

// Opens libunwind on first need. On a helper, since the loader may be busy with a constructor that
// is waiting for this thread.
void load_libunwind(HelperThread& helper);

// The unwinder linked into gpucap must have run once before an exception or a cancellation that
// the host's unwinder drives passes through a hook.
void prime_unwinder();

// The calling thread's stack for a report, without gpucap's frames.
std::vector<uintptr_t> capture_stack();

// A stack, and where each of its return addresses lay. When the same thread is back at the same
// depth with the same words in those places, it is the same stack: a few nanoseconds a frame, where
// unwinding takes a microsecond.
class StackMemo {
 public:
  // `anchor` is the caller's frame address, and the caller is the same for both functions.
  void record(const void* anchor);
  [[nodiscard]] bool is_current(const void* anchor) const;

  [[nodiscard]] uint64_t hash() const { return hash_; }
  [[nodiscard]] std::vector<uintptr_t> addresses() const;  // without gpucap's frames

 private:
  const void *anchor_ = nullptr, *thread_ = nullptr;
  uint64_t hash_ = 0;
  size_t count_ = 0;
  std::array<uint32_t, kNativeDepth> offsets_;
  std::array<uintptr_t, kNativeDepth> addresses_;
};

std::vector<NativeFrame> name_frames(std::span<const uintptr_t> addresses);

}  // namespace gpucap
