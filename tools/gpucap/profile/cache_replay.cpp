#include "profile/cache_replay.h"

#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "log/event.h"

namespace gpucap::cli {
namespace {

// PyTorch's rules. Small and large tensors have segments of their own. A tensor takes the smallest
// free block that fits, and splits it if the rest is of use. When a new segment does not fit, every
// segment with no tensor in it is released.
class Cache {
 public:
  explicit Cache(Bytes room) : room_(room) {}

  std::optional<uint64_t> allocate(Bytes size) {
    const bool is_small = size <= kMiB;
    FreeBlocks& free = free_[is_small];
    auto best = free.lower_bound({size, 0});
    if (best == free.end()) {
      const Bytes segment = is_small           ? 2 * kMiB
                            : size < 10 * kMiB ? 20 * kMiB
                                               : round_up(size, 2 * kMiB);
      if (reserved_ + segment > room_) release_idle_segments();
      if (reserved_ + segment > room_) return std::nullopt;
      reserved_ += segment;
      // Segments are kept apart, so that no block merges with another segment's.
      blocks_[next_address_] = {.size = segment, .segment_size = segment, .is_small = is_small};
      best = free.insert({segment, next_address_}).first;
      next_address_ += segment + kTraceUnit;
    }
    const uint64_t address = best->second;
    free.erase(best);
    Block& block = blocks_[address];
    const Bytes rest = block.size - size;
    if (rest > (is_small ? 0 : kMiB)) {
      blocks_[address + size] = {
          .size = rest, .segment_size = block.segment_size, .is_small = is_small};
      free.insert({rest, address + size});
      block.size = size;
    }
    block.is_free = false;
    return address;
  }

  void free(uint64_t address) {
    auto block = blocks_.find(address);
    FreeBlocks& free = free_[block->second.is_small];
    block->second.is_free = true;
    const auto merge = [&](auto first, auto second) {
      const bool are_neighbours = first->first + first->second.size == second->first;
      if (!are_neighbours || !first->second.is_free || !second->second.is_free) return false;
      free.erase({first->second.size, first->first});
      free.erase({second->second.size, second->first});
      first->second.size += second->second.size;
      blocks_.erase(second);
      return true;
    };
    if (std::next(block) != blocks_.end()) merge(block, std::next(block));
    if (block != blocks_.begin()) {
      const auto before = std::prev(block);
      if (merge(before, block)) block = before;
    }
    free.insert({block->second.size, block->first});
  }

 private:
  struct Block {
    Bytes size = 0, segment_size = 0;
    bool is_small = false, is_free = true;
  };
  using FreeBlocks = std::set<std::pair<Bytes, uint64_t>>;  // by size, and then by address

  void release_idle_segments() {
    for (FreeBlocks& free : free_) {
      std::erase_if(free, [&](const auto& entry) {
        const auto& [size, address] = entry;
        if (size != blocks_[address].segment_size) return false;
        reserved_ -= size;
        return blocks_.erase(address) == 1;
      });
    }
  }

  Bytes room_, reserved_ = 0;
  uint64_t next_address_ = 0;
  std::map<uint64_t, Block> blocks_;
  FreeBlocks free_[2];
};

}  // namespace

std::optional<TensorTrace> TensorTrace::parse(std::string_view text) {
  TensorTrace trace;
  std::vector<bool> is_live;  // by allocation
  while (!text.empty()) {
    std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    int power = 0;
    for (; word.ends_with('*') && !word.starts_with('-') && power < 3; ++power)
      word.remove_suffix(1);
    int32_t step = 0;
    if (std::from_chars(word.begin(), word.end(), step).ptr != word.end() || step == 0)
      return std::nullopt;
    if (step > 0) {
      is_live.push_back(true);
    } else {
      const size_t freed = -(step + 1);
      if (freed >= is_live.size() || !is_live[freed]) return std::nullopt;
      is_live[freed] = false;
    }
    trace.steps_.push_back({step, power});
  }
  return trace;
}

Bytes TensorTrace::Step::size(double batch_scale) const {
  double growth = 1;
  for (int i = 0; i < power; ++i) growth *= batch_scale;
  // A sum of a million sizes must not overflow.
  return static_cast<Bytes>(std::min(std::ceil(number * growth), 0x1p34)) * kTraceUnit;
}

bool TensorTrace::has_activations() const {
  return std::ranges::any_of(steps_, [](const Step& step) { return step.power > 0; });
}

Bytes TensorTrace::peak(double batch_scale) const {
  std::vector<Bytes> sizes;
  Bytes live = 0, most = 0;
  for (const Step& step : steps_) {
    if (step.number < 0) {
      live -= sizes[-step.number - 1];
    } else {
      live += sizes.emplace_back(step.size(batch_scale));
      most = std::max(most, live);
    }
  }
  return most;
}

bool TensorTrace::fits_in(Bytes room, double batch_scale) const {
  Cache cache(room);
  std::vector<uint64_t> addresses;
  for (const Step& step : steps_) {
    if (step.number < 0) {
      cache.free(addresses[-step.number - 1]);
      continue;
    }
    const auto address = cache.allocate(step.size(batch_scale));
    if (!address) return false;
    addresses.push_back(*address);
  }
  return true;
}

}  // namespace gpucap::cli
