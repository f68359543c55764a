#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace gpusim {

// Free address ranges, handed out best fit and lowest first, so that a freed address comes back.
class Extents {
 public:
  // Ranges never merge across a multiple of `boundary`.
  explicit Extents(uint64_t boundary) : boundary_(boundary) {}
  Extents(uint64_t start, uint64_t size) { insert(start, size); }

  // 0 if nothing fits.
  uint64_t take(uint64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) return 0;
    const auto [length, start] = *fit;
    remove(start, length);
    if (length > size) insert(start + size, length - size);
    return start;
  }

  // Returns the size of the free range that this one became part of.
  uint64_t give(uint64_t start, uint64_t size) {
    const auto next = by_start_.lower_bound(start);
    const uint64_t end = start + size;
    const uint64_t after = next != by_start_.end() && next->first == end ? next->second : 0;
    if (next != by_start_.begin() && start % boundary_) {
      const auto [before, length] = *std::prev(next);
      if (before + length == start) {
        remove(before, length);
        start = before;
        size += length;
      }
    }
    if (after && end % boundary_) {
      remove(end, after);
      size += after;
    }
    insert(start, size);
    return size;
  }

  void remove(uint64_t start, uint64_t size) {
    by_start_.erase(start);
    by_size_.erase({size, start});
  }

 private:
  void insert(uint64_t start, uint64_t size) {
    by_start_.emplace(start, size);
    by_size_.emplace(size, start);
  }

  uint64_t boundary_ = UINT64_MAX;
  std::map<uint64_t, uint64_t> by_start_;
  std::set<std::pair<uint64_t, uint64_t>> by_size_;
};

}  // namespace gpusim
