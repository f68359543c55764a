#include "frameworks/tensorflow_watch.h"

#include <map>
#include <utility>

#include "base/clock.h"
#include "base/guards.h"
#include "base/proc_files.h"
#include "base/redirect.h"
#include "base/spin_lock.h"
#include "python/python_api.h"

namespace gpucap {
namespace {

// Operations that are under way run to their end first, and each may try for ten seconds.
constexpr Millis kLongestWayToPython = 60'000;

// In errors that come from optional requests.
constexpr const char* kWordsForNoMemory[] = {"No algorithm worked", "No valid config found",
                                             "RESOURCE_EXHAUSTED",  "Resource exhausted",
                                             "Out of memory",       "Failed to allocate"};

struct FailedRequest {
  void* allocator;
  Bytes size;
  Millis time;
  bool is_final;  // the allocator has tried again, and given up

  [[nodiscard]] bool is_recent() const { return steady_now() - time < kLongestWayToPython; }
};

struct DevicePool {
  int device;
  Bytes size;
  Bytes first = ~Bytes{0}, end = 0, largest = 0;  // blocks' addresses and size, under a profile
};

struct Watch {
  SpinLock lock;
  std::map<void*, DevicePool> pools;  // by allocator; the host's memory has allocators too
  std::optional<FailedRequest> failed;
};

std::atomic<Watch*> the_watch{nullptr};
std::atomic<const PoolListener*> the_listener{nullptr};
std::atomic<void*> real_extend{nullptr}, real_retry{nullptr}, real_message{nullptr},
    real_find{nullptr}, get_code{nullptr};
constinit thread_local bool is_trying_again = false;
constinit thread_local void* latest_allocator = nullptr;

// The allocator's classes moved from the namespace tensorflow to tsl in 2.11.
std::string symbol_of(const std::string& member) {
  const std::string name = "_ZN3tsl" + member;
  return find_anywhere(name.c_str()) ? name : "_ZN10tensorflow" + member;
}

bool redirect_member(const char* member, void* replacement, std::atomic<void*>& original) {
  return redirect_import("libtensorflow_framework", symbol_of(member).c_str(), replacement,
                         original);
}

// From its name, "GPU_1_bfc". TensorFlow numbers only the devices that the program has left
// visible.
std::optional<int> own_number_of(void* allocator) {
  // A std::string of either ABI begins with a pointer to its text. One so short owns no memory.
  struct String : NoCopy {
    const char* text;
    char rest[24];
  };
  void* function = find_anywhere(symbol_of("12BFCAllocator4NameB5cxx11Ev").c_str());
  if (!function) function = find_anywhere(symbol_of("12BFCAllocator4NameEv").c_str());
  if (!function) return {};
  const String name = reinterpret_cast<String (*)(void*)>(function)(allocator);
  const std::string_view text = name.text;
  return text.starts_with("GPU_") ? std::optional<int>(number_in(text.substr(4))) : std::nullopt;
}

// A request can fail for work whose result is never used, and an error can be read long after.
bool is_due_to(const FailedRequest& request, const void* status, std::string_view text) {
  constexpr int kUnknown = 2, kResourceExhausted = 8, kInternal = 13;  // of TF_Code
  const auto is_in_text = [&](const char* words) { return text.find(words) != text.npos; };
  if (is_in_text("device:CPU:0 by allocator")) return false;
  if (request.is_recent() && std::ranges::any_of(kWordsForNoMemory, is_in_text)) return true;
  if (!request.is_final) return false;
  const int code = reinterpret_cast<int (*)(const void*)>(get_code.load())(status);
  return code == kResourceExhausted || is_in_text("Dst tensor is not initialized") ||
         (request.is_recent() && (code == kUnknown || code == kInternal));
}

void look_at_error(const void* status, std::string_view text) {
  Watch& watch = *the_watch;
  const Locked locked(watch.lock);
  if (!watch.failed || !is_due_to(*watch.failed, status, text)) return;
  const FailedRequest failed = *watch.failed;
  watch.failed.reset();
  PoolError error = {.size = failed.size};
  if (const auto pool = watch.pools.find(failed.allocator); pool != watch.pools.end()) {
    const auto is_beside = [&](const auto& other) {
      return other.second.device == pool->second.device;
    };
    error.device = pool->second.device;
    if (std::ranges::count_if(watch.pools, is_beside) > 1) error.share = pool->second.size;
  }
  const Unlocked unlocked(watch.lock);
  error.own_number = own_number_of(failed.allocator);
  if (error.device || error.own_number) (*the_listener)(kTensorflow, error);
}

const char* on_message(const void* status) {
  const char* text = reinterpret_cast<decltype(&on_message)>(real_message.load())(status);
  if (text) as_guest([&] { look_at_error(status, text); });
  return text;
}

void note_failure(const FailedRequest& request) {
  Watch& watch = *the_watch;
  const Locked locked(watch.lock);
  const bool has_final = watch.failed && watch.failed->is_final && watch.failed->is_recent();
  if (request.is_final || !has_final) watch.failed = request;
}

void* on_retry(void* retrier, void* attempt, int patience, size_t alignment, size_t size) {
  const Scoped inside(is_trying_again, true);
  void* block = reinterpret_cast<decltype(&on_retry)>(real_retry.load())(retrier, attempt, patience,
                                                                         alignment, size);
  if (!block) as_guest([&] { note_failure({latest_allocator, size, steady_now(), true}); });
  return block;
}

constexpr const char* kRetry = "14AllocatorRetry11AllocateRawESt8functionIFPvmmbEEimm";

// This searches large tables, so it waits for the first request that fails.
void watch_failures() {
  static constinit std::atomic<bool> is_done{false};
  if (is_done.exchange(true)) return;
  redirect_member(kRetry, reinterpret_cast<void*>(on_retry), real_retry);
  const auto is_tensorflows = [](const Module& module) {
    return std::string_view(module.loaded_name()).find("tensorflow") != std::string_view::npos;
  };
  redirect_import(is_tensorflows, "TF_Message", reinterpret_cast<void*>(on_message), real_message);
}

bool on_extend(void* allocator, size_t alignment, size_t size) {
  PoolGrowth growth = {.needed = size, .is_pressing = is_trying_again};
  const Scoped inside(pool_growth, &growth);
  const bool has_grown =
      reinterpret_cast<decltype(&on_extend)>(real_extend.load())(allocator, alignment, size);
  latest_allocator = allocator;
  as_guest([&] {
    if (Watch& watch = *the_watch; growth.device) {
      const Locked locked(watch.lock);
      DevicePool& pool = watch.pools[allocator];
      pool.device = *growth.device;
      pool.size += has_grown ? growth.size : 0;
    }
    if (has_grown) return;
    watch_failures();
    note_failure({allocator, size, steady_now(), false});
  });
  return has_grown;
}

void* on_find(void* allocator, int bin, size_t rounded, size_t size, uint64_t freed_before) {
  void* block = reinterpret_cast<decltype(&on_find)>(real_find.load())(allocator, bin, rounded,
                                                                       size, freed_before);
  if (!block) return block;
  as_guest([&] {
    Watch& watch = *the_watch;
    const Locked locked(watch.lock);
    const auto known = watch.pools.find(allocator);
    if (known == watch.pools.end()) return;
    DevicePool& pool = known->second;
    const auto address = reinterpret_cast<Bytes>(block);
    pool.first = std::min(pool.first, address);
    pool.end = std::max(pool.end, address + rounded);
    pool.largest = std::max<Bytes>(pool.largest, rounded);
  });
  return block;
}

}  // namespace

// Without Python, a program may have no use for an error's text.
bool watch_tensorflow_pool(const PoolListener* listener) {
  static constinit std::atomic<bool> is_watched{false};
  the_listener = listener;
  if (!running_python()) return false;
  auto fresh = the_watch ? nullptr : std::make_unique<Watch>();
  if (Watch* none = nullptr; !fresh || !the_watch.compare_exchange_strong(none, fresh.get()))
    return is_watched;
  std::ignore = fresh.release();
  get_code = find_anywhere("TF_GetCode");
  return is_watched = get_code && find_anywhere(symbol_of(kRetry).c_str()) &&
                      redirect_member("12BFCAllocator6ExtendEmm",
                                      reinterpret_cast<void*>(on_extend), real_extend);
}

void follow_tensorflow_extent() {
  static constinit std::atomic<bool> is_done{false};
  if (!the_watch || is_done.exchange(true)) return;
  redirect_member("12BFCAllocator12FindChunkPtrEimmm", reinterpret_cast<void*>(on_find), real_find);
}

// A tensor takes all of the pool's free end if the rest would be less than itself, and small.
Bytes tensorflow_extent(int device) {
  constexpr Bytes kLargestUnsplitRest = 128 * kMiB;
  if (!the_watch) return 0;
  Watch& watch = *the_watch;
  const Locked locked(watch.lock);
  Bytes extent = 0;
  for (const auto& [allocator, pool] : watch.pools) {
    if (pool.device == device)
      extent += saturating_sub(pool.end, pool.first) + std::min(pool.largest, kLargestUnsplitRest);
  }
  return extent;
}

}  // namespace gpucap
