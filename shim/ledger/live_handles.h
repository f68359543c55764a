// The library handles, contexts, streams, modules and blocks of pinned host memory that exist now,
// so that a report can name a leak of them.
#pragma once

#include <map>
#include <mutex>

#include "log/event.h"

namespace gpucap {

// The kinds that are no library's. A kind is known by its address.
inline constexpr char kContextKind[] = "context", kStreamKind[] = "stream",
                      kModuleKind[] = "module", kPinnedKind[] = "pinned block";

class LiveHandles {
 public:
  struct Handle {
    int device = -1;  // pinned memory is on none, and no cap covers it
    uint64_t context_id;
    uint64_t site = 0;  // the call site that made it
    Bytes bytes;
  };
  struct Total {
    const char* kind;  // "cuBLAS handle"
    uint64_t count = 0;
    Bytes bytes = 0;
    SiteTotal busiest_site = {};
  };

  // Adds to the size of a handle that is listed already.
  void add(const char* kind, uint64_t value, const Handle& handle);
  void remove(const char* kind, uint64_t value);
  void drop_context(uint64_t context_id);
  std::vector<uint64_t> values(const char* kind, uint64_t context_id);
  SiteTotal total(const char* kind);
  // Of the kind that holds the most on the device, among those of which there are many.
  static constexpr uint64_t kMany = 8;
  std::optional<Total> largest(int device);

 private:
  std::mutex mutex_;
  std::map<std::pair<const char*, uint64_t>, Handle> handles_;
};

}  // namespace gpucap
