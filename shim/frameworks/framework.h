// What gpucap knows about one framework. Each has a file in this folder and a row in table.def.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "base/environment.h"
#include "frameworks/pool_watch.h"
#include "log/event.h"
#include "python/keepers.h"
#include "settings/limits.h"

namespace gpucap {

// How a framework gets its memory, which decides how the reserve for handles applies to it.
enum class MemoryStyle : uint8_t {
  library,  // the reserve is kept for it, so it may always use it
  cache,    // allocates on demand, and gives memory back or leaves a margin: it needs no reserve
  pool,     // takes one large pool, and never gives it back: the reserve is a floor beneath that
};

// Why part of a cache cannot be released, and the variables that would prevent it, the surest
// first.
struct CachePin {
  const char* subject;  // "live tensors pin", which the size follows
  std::vector<Variables> settings;
};

// How a framework's memory on one device divides.
struct CacheFigures {
  std::optional<Bytes> live = {};  // in tensors
  Bytes pinned = 0;                // cache that shares its segment with live tensors
  Bytes idle = 0;                  // the rest of the cache
};

// Is told that the calling thread is about to raise an out-of-memory error. That thread still holds
// the allocator's lock.
using ErrorListener = std::function<void(Bytes size, const CacheFigures& figures)>;

// A tensor's first dimensions. Those that it lacks are 0, as all are if its shape is not known.
struct Outline {
  std::array<uint32_t, 3> sizes = {};
  uint8_t rank = 0;
};

// A tensor has been allocated or, with a negative size, freed. `reserved` includes the cache.
struct TensorChange {
  int device;
  uint64_t address;
  int64_t size;
  Bytes live, reserved;
  bool is_in_backward = false;
  bool is_cast = false;  // it is an operand's copy for mixed precision
  Outline outline = {};
};
using TensorListener = std::function<void(const TensorChange&)>;

// A cache that can be released through Python.
struct PythonCache {
  const char* name = nullptr;  // "PyTorch's cache"
  // Runs with `sys` and `device` defined. It may set `live`, `pinned` and `idle` to the figures
  // after the release. It uses only modules that are already imported.
  const char* release_script = nullptr;
  // The module that holds the cache's lock while it allocates. With that on the stack the cache is
  // left alone: the framework empties it and retries by itself.
  const char* allocator_module = nullptr;
  // The function in which its own threads work for the thread that will get their error.
  const char* worker_function = nullptr;
  int tries = 2;  // how often that allocator asks the driver before it gives up
  // Explains pinned memory, given the stack of the failing call.
  CachePin (*explain_pin)(std::span<const NativeFrame> stack) = nullptr;

  // These need no GIL. The first finds a way to release the cache, which may be empty. The second
  // takes the allocator's lock, so a hook may call it only with that allocator on its stack.
  std::function<void()> (*find_native_release)() = nullptr;
  std::optional<CacheFigures> (*read_figures)(int device) = nullptr;
  // These return false if this release cannot be watched. A listener must last for good.
  bool (*watch_errors)(const ErrorListener* listener) = nullptr;
  bool (*watch_tensors)(const TensorListener* listener) = nullptr;
  // Goes with watch_errors: whether a tensor has been made since the last error.
  bool (*has_got_past_error)() = nullptr;
};

struct Framework;

// Is told that a framework is handing the program an error because its pool is full. The calling
// thread holds none of the allocator's locks.
using PoolListener = std::function<void(const Framework& owner, const PoolError& error)>;

struct SizingQuery {
  bool has_cap;
  std::optional<Bytes> free_after_wait;  // if the job may wait for others, and they hold memory
  int compute_capability;                // its major part
};

// A setting of a framework's own, and the most that the pool could be with it.
struct LargerPool {
  std::string advice;  // where the program has to be changed
  Bytes size = 0;
  Variables env = {};
};

// How a framework sizes its pool.
struct PoolHabits {
  PoolMode (*mode)(const Environment& environment) = nullptr;
  // False for a release that gpucap does not know. The listener must last for good.
  bool (*watch)(const PoolListener* listener) = nullptr;

  // The function whose query of the free memory sizes the pool, if there is one.
  const char* sizing_function = nullptr;
  // May change what that query is shown, and sets the margin.
  void (*answer_sizing)(const SizingQuery& query, PoolSizing& sizing) = nullptr;
  bool (*has_chosen_size)(const PoolStart& start) = nullptr;
  // What a pool that is taken up front must leave of `room`, unless the user has set a reserve.
  Bytes (*floor)(const PoolStart& start, const Cap& cap, Bytes room) = nullptr;
  bool needs_one_region = false;  // a pool that it takes up front cannot safely be added to

  // The limit that the pool would have under another cap, with `free` left of that.
  Bytes (*wanted)(const PoolStart& seen, Bytes cap, Bytes free) = nullptr;
  // A sentence, or nothing. `request` is what did not fit.
  std::string (*explain_size)(const PoolFacts& pool, Bytes request) = nullptr;
  LargerPool (*larger)(const PoolFacts& pool, bool has_cap) = nullptr;

  const char* error_text = nullptr;  // in the name or the text of its Python exception
  // Runs with `sys` and `device` defined, and sets the figures of PoolUse. It also sets `device` if
  // the framework has another number for it.
  const char* use_script = nullptr;
  // For a profile: from the first call on, the second gives how much of a device's pool has ever
  // been in use, with the gaps between its tensors. It gives 0 if that is not known.
  void (*follow_extent)() = nullptr;
  Bytes (*extent)(int device) = nullptr;
};

struct Framework {
  const char* name;
  MemoryStyle style;
  // Its shared libraries. A pattern is the start of a file's name or, with a slash, part of a path.
  std::array<const char*, 8> modules;

  PythonCache cache = {};
  PoolHabits pool = {};
  MakeTensorReader read_tensors = nullptr;  // so that a report can say what keeps them alive
  const char* plan_cache_advice = nullptr;  // where it keeps cuFFT plans for the program
};

#define FRAMEWORK(name) extern const Framework name;
#include "frameworks/table.def"

}  // namespace gpucap
