#include "sys/native_stack.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cstring>
#include <map>

#include "core/flat_map.h"
#include "sys/guards.h"
#include "sys/loader.h"
#include "sys/modules.h"
#include "sys/symbol_file.h"

namespace gpucap {
namespace {

// libunwind checks addresses by reading and writing a pipe that it opens once and keeps. If the
// host has closed those descriptors and reused the numbers, libunwind would corrupt the host's
// files. So this notes the pipe, and gives libunwind up for good as soon as anything about it is in
// doubt.
class Libunwind {
 public:
  void load(HelperThread& helper) {
    constexpr Millis kPatience = 200;
    // libunwind frees its per-thread cache after ThreadSanitizer has torn the thread down.
    if (tried_.exchange(true) || find_anywhere("__tsan_init")) return;
    const auto work = [this](HelperThread::Job& job) {
      job.begin();
      if (void* library = open_privately("libunwind.so.8")) {
        backtrace_ = reinterpret_cast<Backtrace>(libc_dlsym(library, "unw_backtrace"));
      }
    };
    helper.run(work, kPatience, kPatience);
  }

  // Returns the number of frames, or 0 when another unwinder must do it.
  int backtrace(void** frames, int most) {
    const Backtrace unwind = backtrace_;
    if (!unwind || busy_.exchange(true)) return 0;
    const Finally done([&] { busy_ = false; });
    const Ends before = next_descriptors();
    if (before[0] < 0 || (inode_ && pipe_inode(ends_) != inode_)) return give_up();
    const int count = unwind(frames, most);
    if (next_descriptors() != before) {
      const bool first = inode_ == 0;
      ends_ = before;
      inode_ = pipe_inode(ends_);
      if (!first || !inode_) give_up();
    }
    return count;
  }

 private:
  using Backtrace = int (*)(void**, int);
  using Ends = std::array<int, 2>;

  static Ends next_descriptors() {
    Ends ends = {-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return ends;
    for (const int end : ends) close(end);
    // A pipe on a standard descriptor that the host has closed would pass for that stream.
    return ends[0] > STDERR_FILENO ? ends : Ends{-1, -1};
  }

  static ino_t pipe_inode(Ends ends) {
    struct stat first = {}, second = {};
    const bool open = fstat(ends[0], &first) == 0 && fstat(ends[1], &second) == 0;
    return open && S_ISFIFO(first.st_mode) && first.st_ino == second.st_ino ? first.st_ino : 0;
  }

  int give_up() {
    backtrace_ = nullptr;
    return 0;
  }

  std::atomic<bool> tried_{false}, busy_{false};
  std::atomic<Backtrace> backtrace_{nullptr};
  Ends ends_ = {};
  ino_t inode_ = 0;
};

constinit Libunwind libunwind;

// Calls `visit(return address, the stack pointer of the frame it returns to)` until that is false.
template <typename Visit>
void walk_frames(Visit visit) {
  const NoFork no_fork;
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        const uintptr_t address = _Unwind_GetIP(context);
        const bool more = address && (*static_cast<Visit*>(data))(address, _Unwind_GetCFA(context));
        return more ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &visit);
}

[[gnu::no_sanitize("address", "thread")]] inline uintptr_t stack_word(uintptr_t at) {
  return *reinterpret_cast<const uintptr_t*>(at);
}

// Where the frame from `low` to `high` keeps its return address, or 0.
uintptr_t find_slot(uintptr_t address, uintptr_t low, uintptr_t high) {
#ifdef __x86_64__
  low = std::max(low, high - sizeof address);
#endif
  for (uintptr_t at = low; at < high && at - low < 1024; at += sizeof address) {
    if (stack_word(at) == address) return at;
  }
  return 0;
}

std::vector<uintptr_t> without_own_frames(std::vector<uintptr_t> addresses) {
  std::erase_if(addresses,
                [](uintptr_t at) { return is_own_address(reinterpret_cast<void*>(at)); });
  addresses.shrink_to_fit();
  return addresses;
}

size_t free_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* low = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &low, &size);
  pthread_attr_destroy(&attributes);
  const size_t left =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(low);
  return left < size ? left : 0;  // a coroutine's stack is of unknown size
}

// The demangler takes stack in proportion to the name, so a name too long for it stays mangled.
std::string demangle(const std::string& name, size_t stack) {
  if (!name.starts_with("_Z") || name.size() * 160 + 8 * kKiB > std::max(stack, 24 * kKiB))
    return name;
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), free);
  return plain ? plain.get() : name;
}

}  // namespace

void load_libunwind(HelperThread& helper) { libunwind.load(helper); }

void prime_unwinder() {
  walk_frames([](uintptr_t, uintptr_t) { return false; });
}

std::vector<uintptr_t> capture_stack() {
  const NoCancel no_cancel;
  const NoFork no_fork;
  std::vector<uintptr_t> addresses(kNativeDepth);
  addresses.resize(
      std::max(libunwind.backtrace(reinterpret_cast<void**>(addresses.data()), kNativeDepth), 0));
  if (addresses.empty()) {
    walk_frames([&](uintptr_t address, uintptr_t) {
      addresses.push_back(address);
      return addresses.size() < kNativeDepth;
    });
  }
  return without_own_frames(std::move(addresses));
}

void StackMemo::record(const void* anchor) {
  const auto base = reinterpret_cast<uintptr_t>(anchor);
  uintptr_t below = base;
  bool checkable = true;
  count_ = hash_ = 0;
  walk_frames([&](uintptr_t address, uintptr_t frame) {
    if (frame <= base && count_ == 0) return true;  // still inside the caller
    const uintptr_t slot =
        frame > below && frame - base < kGiB ? find_slot(address, below, frame) : 0;
    checkable &= slot != 0;
    offsets_[count_] = slot - base;
    addresses_[count_] = address;
    hash_ = mix_hash(hash_, address);
    below = frame;
    return ++count_ < kNativeDepth;
  });
  anchor_ = checkable ? anchor : nullptr;
  thread_ = reinterpret_cast<const void*>(pthread_self());
}

bool StackMemo::is_current(const void* anchor) const {
  if (anchor != anchor_ || thread_ != reinterpret_cast<const void*>(pthread_self())) return false;
  // Innermost first: each match shows that the frame holding the next word exists.
  for (size_t i = 0; i < count_; ++i) {
    if (stack_word(reinterpret_cast<uintptr_t>(anchor) + offsets_[i]) != addresses_[i])
      return false;
  }
  return true;
}

std::vector<uintptr_t> StackMemo::addresses() const {
  return without_own_frames({addresses_.begin(), addresses_.begin() + count_});
}

std::vector<NativeFrame> name_frames(std::span<const uintptr_t> addresses) {
  std::vector<NativeFrame> frames;
  for (const uintptr_t address : addresses) frames.push_back({"?", address, {}, {}, {}});
  std::map<std::string, std::string> heads;
  for_each_module([&](const Module& module) {
    for (size_t i = 0; i < addresses.size(); ++i) {
      // A call that never returns can be a function's last instruction.
      const auto* call = reinterpret_cast<const void*>(addresses[i] - 1);
      if (!module.contains(call)) continue;
      const char* symbol = module.symbol_at(call);
      frames[i] = {
          module.path(), addresses[i] - module.bias(), module.build_id(), symbol ? symbol : "", {}};
      if (!symbol) heads[frames[i].module] = module.head();
    }
    return false;
  });
  for (const auto& [module, head] : heads) name_from_file(module, head, frames);
  const size_t stack = free_stack();
  for (NativeFrame& frame : frames) frame.symbol = demangle(frame.symbol, stack);
  return frames;
}

}  // namespace gpucap
