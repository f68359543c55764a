// Recognises a stack that has been walked before.
#pragma once

#include <cstdint>
#include <vector>

namespace gpucap {

// A stack, and where each of its return addresses lay. When the same words are at the same
// distances from the running frame, it is the same stack: a few nanoseconds a frame, where a walk
// takes hundreds.
class StackMemo {
 public:
  // `anchor` is the caller's frame address, and the caller is the same for both functions.
  void record(const void* anchor);
  [[nodiscard]] bool is_current(const void* anchor) const;

  [[nodiscard]] uint64_t hash() const { return hash_; }
  // Innermost first, without gpucap's frames.
  [[nodiscard]] const std::vector<uintptr_t>& addresses() const { return addresses_; }

 private:
  // Why the words can be read again, when the stack that they were on may be gone.
  enum class Safety : uint8_t {
    // They lie in the thread's own stack.
    thread_stack,
    // They are all that a walk read on its way to a fibre's first frame. Each word that still
    // matches shows that the frame which holds the next one exists.
    whole_chain,
    // Nothing shows that they can, so the kernel reads them.
    none,
  };
  struct Word {
    uintptr_t offset, value;  // from the anchor; so is the value of a pointer into the stack
    bool is_stack_address;
  };

  std::vector<Word> words_;
  std::vector<uintptr_t> addresses_;
  uintptr_t anchor_ = 0, highest_offset_ = 0;
  uint64_t hash_ = 0;
  Safety safety_ = Safety::none;
};

}  // namespace gpucap
