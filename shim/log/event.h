// One entry of the log. docs/api.md describes each field under its JSON key.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/quantity.h"

namespace gpucap {

inline constexpr int kEventSchema = 1;

struct NativeFrame {
  std::string module;
  uint64_t offset = 0;  // the return address less the module's load bias
  std::string build_id, symbol;
  std::string source;  // "file:line"; only `gpucap report` knows it
};

struct PythonFrame {
  std::string file;
  int line = 0;
  std::string function;
  std::string cell = {};  // "In[2]", if the file is a notebook's cell
};

// A part of a process's memory, known by the stack that allocated it or by what keeps it alive.
struct Holder {
  Bytes bytes = 0;
  uint64_t blocks = 0;  // or tensors
  std::vector<NativeFrame> stack = {};
  std::vector<PythonFrame> python = {};
  std::string name = {};  // "meter.history"
  std::string kind = {};  // "weights"
  std::string what = {};  // "a list of 25 tensors"
};

// What the blocks from one call site add up to, before the site is turned into a Holder's stacks.
struct SiteTotal {
  uint64_t site = 0;
  Bytes bytes = 0;
  uint64_t blocks = 0;

  void add(Bytes more_bytes, uint64_t more_blocks = 1) {
    bytes += more_bytes;
    blocks += more_blocks;
  }
};

inline std::vector<SiteTotal> largest_first(const std::map<uint64_t, SiteTotal>& totals) {
  std::vector<SiteTotal> sorted(totals.size());
  std::ranges::transform(totals, sorted.begin(), [](const auto& entry) { return entry.second; });
  std::ranges::sort(sorted, std::greater(), &SiteTotal::bytes);
  return sorted;
}

struct Neighbour {
  int64_t pid = 0;
  Bytes bytes = 0;
  std::string user, command;
};

using Variables = std::map<std::string, std::string>;

// One way to cure a failure.
struct Fix {
  std::string kind, text;
  Variables env = {};  // to add for the next run, where they alone cure it
};

struct Release {
  std::string what;
  Bytes bytes = 0;
};

struct LoadedLibrary {
  std::string path, version;
};

struct UsagePoint {
  Millis time = 0;  // since the epoch
  Bytes used = 0;
};

// What a profile records of a caching allocator, from which the command works out the cap that the
// job needs.
struct CacheRecord {
  Bytes live = 0;   // in tensors, at their peak
  Bytes fixed = 0;  // all that is not the cache, with the unused reserve
  // A number for each step, with spaces between them: a tensor's size in units of kTraceUnit or,
  // for a free, minus the number of its allocation, counting from 1. The size of a tensor that
  // would grow with the batch is followed by a * for each power of it, up to three.
  std::string trace = {};
  bool is_cut_short = false;  // the run had more steps than that
  bool maps_pages = false;    // so it leaves no gaps between tensors
};
inline constexpr Bytes kTraceUnit = 512;

struct Event {
  std::string event, cause, message;
  Millis time = 0;  // since the epoch
  int64_t pid = 0;
  std::string host, api, uuid, setting, group, limit, advice, growth;
  std::string command;
  std::optional<int64_t> started;  // tells apart two processes that had one pid
  std::optional<int64_t> rank, status, device;
  std::optional<Bytes> requested, used, cap, peak, released, blocks, overhead, reserve, device_free,
      device_total, shortfall, sufficient_cap, peak_with_cache, repeats;
  bool overhead_estimated = false;
  bool final = false;
  std::vector<std::string> evidence;
  std::vector<Fix> fixes;           // the best first; `advice` has their texts
  std::vector<NativeFrame> stack;   // innermost first
  std::vector<PythonFrame> python;  // innermost first
  std::vector<Holder> holders;
  std::vector<Neighbour> neighbours;
  std::vector<Release> releases;
  std::vector<LoadedLibrary> libraries;
  std::vector<UsagePoint> history;
  std::vector<UsagePoint> tensor_history;  // a profile's: the live tensors' part of `history`
  std::optional<CacheRecord> cache;
  std::optional<double> batch_scale;  // only the command knows it, from `cache`
};

inline Event message_event(const char* kind, std::string message) {
  Event event;
  event.event = kind;
  event.message = std::move(message);
  return event;
}

// Both end in a newline.
std::string render_text(const Event& event);
std::string render_json(const Event& event);

}  // namespace gpucap
