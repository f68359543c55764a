// Host memory that the process has pinned. No cap covers it: it is counted only for reports.
#pragma once

#include <map>
#include <mutex>

#include "base/event.h"

namespace gpucap {

class PinnedMemory {
 public:
  void add(const void* address, Bytes size, uint64_t context_id) {
    const std::lock_guard locked(mutex_);
    blocks_[address] = {size, context_id};
  }
  void remove(const void* address) {
    const std::lock_guard locked(mutex_);
    blocks_.erase(address);
  }
  void drop_context(uint64_t context_id) {
    const std::lock_guard locked(mutex_);
    std::erase_if(blocks_,
                  [&](const auto& entry) { return entry.second.context_id == context_id; });
  }
  SiteTotal total() {
    const std::lock_guard locked(mutex_);
    SiteTotal sum;
    for (const auto& [address, block] : blocks_) sum.add(block.size);
    return sum;
  }

 private:
  struct Pinned {
    Bytes size;
    uint64_t context_id;
  };

  std::mutex mutex_;
  std::map<const void*, Pinned> blocks_;
};

}  // namespace gpucap
