#include "ledger/live_handles.h"

namespace gpucap {

void LiveHandles::add(const char* kind, uint64_t value, const Handle& handle) {
  const std::lock_guard locked(mutex_);
  const auto [entry, is_new] = handles_.try_emplace({kind, value}, handle);
  if (!is_new) entry->second.bytes += handle.bytes;
}

void LiveHandles::remove(const char* kind, uint64_t value) {
  const std::lock_guard locked(mutex_);
  handles_.erase({kind, value});
}

void LiveHandles::drop_context(uint64_t context_id) {
  const std::lock_guard locked(mutex_);
  std::erase_if(handles_, [&](const auto& entry) { return entry.second.context_id == context_id; });
}

std::vector<uint64_t> LiveHandles::values(const char* kind, uint64_t context_id) {
  std::vector<uint64_t> found;
  const std::lock_guard locked(mutex_);
  for (const auto& [key, handle] : handles_) {
    if (key.first == kind && handle.context_id == context_id) found.push_back(key.second);
  }
  return found;
}

SiteTotal LiveHandles::total(const char* kind) {
  const std::lock_guard locked(mutex_);
  SiteTotal sum;
  for (const auto& [key, handle] : handles_) {
    if (key.first == kind) sum.add(handle.bytes);
  }
  return sum;
}

std::optional<LiveHandles::Total> LiveHandles::largest(int device) {
  std::map<const char*, Total> kinds;
  std::map<std::pair<const char*, uint64_t>, SiteTotal> sites;
  const std::lock_guard locked(mutex_);
  for (const auto& [key, handle] : handles_) {
    if (handle.device != device) continue;
    SiteTotal& site = sites[{key.first, handle.site}];
    site = {.site = handle.site, .bytes = site.bytes + handle.bytes, .blocks = site.blocks + 1};
    Total& total = kinds.try_emplace(key.first, Total{key.first}).first->second;
    ++total.count;
    total.bytes += handle.bytes;
    if (site.blocks > total.busiest_site.blocks) total.busiest_site = site;
  }
  std::optional<Total> largest;
  for (const auto& [kind, total] : kinds) {
    if (total.count < kMany) continue;
    if (!largest || total.bytes > largest->bytes) largest = total;
  }
  return largest;
}

}  // namespace gpucap
