#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace gpucap {

// Adds `value` to a running hash.
constexpr uint64_t mix_hash(uint64_t hash, uint64_t value) {
  return std::rotl((hash ^ value) * 0x9E37'79B9'7F4A'7C15, 29);
}

// Other processes and later releases must get the same, which std::hash does not promise.
constexpr uint64_t hash_bytes(std::string_view bytes) {
  uint64_t hash = 1;
  for (const unsigned char byte : bytes) hash = mix_hash(hash, byte);
  return hash;
}

}  // namespace gpucap
