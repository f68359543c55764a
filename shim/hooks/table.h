// The hook table at run time.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string_view>

#include "hooks/real.h"

namespace gpucap {

// How many different real functions one hook can stand for at a time: copies of a library, layers
// of a driver, and addresses other than the exported one.
inline constexpr size_t kProviders = 8;

struct Hook {
  const char* name;
  int since;
  Layer layer;
  // The entry point that forwards to this hook's real function number `slot`.
  void* (*entry)(size_t slot);

  [[nodiscard]] constexpr bool per_thread_stream() const {
    return std::string_view(name).ends_with("_ptsz");
  }
};

std::span<const Hook> hooks();
using Providers = std::array<std::atomic<void*>, kProviders>;
Providers& providers_of(const Hook& hook);

// A name without its _v2 and _ptsz.
constexpr std::string_view stem_of(std::string_view name) {
  if (name.ends_with("_ptsz")) name.remove_suffix(5);
  const size_t mark = name.find_last_not_of("0123456789");
  const bool versioned = mark + 1 < name.size() && name.substr(0, mark + 1).ends_with("_v");
  return versioned ? name.substr(0, mark - 1) : name;
}

// False for most names that start with "cu" or "nv" and are not NVIDIA's, at a glance.
bool may_be_hooked(const char* name);
// All variants of `name`'s function, or none.
std::span<const Hook> variants_of(std::string_view name);

}  // namespace gpucap
