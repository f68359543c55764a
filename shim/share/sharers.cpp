#include "share/sharers.h"

#include <set>

#include "base/hash.h"
#include "base/text.h"

namespace gpucap {

uint64_t name_key_of(const Limit& limit, uint64_t token) {
  const uint64_t key =
      limit.kind == LimitKind::process ? mix_hash(token, static_cast<uint64_t>(limit.giver))
      : limit.kind == LimitKind::group ? hash_bytes("group " + to_upper(limit.name))
                                       : hash_bytes("quota " + limit.name);
  return std::max<uint64_t>(key, 1);
}

Limit quota_of_everyone(const Folder& folder) {
  return {.kind = LimitKind::quota,
          .joint_folder = folder.use == Folder::Use::joint ? folder.path : ""};
}

void describe_limit(const Limit& limit, record::Key key, record::LimitEntry& entry) {
  entry.kind = limit.kind;
  entry.giver = limit.giver;
  entry.spans_users = !limit.joint_folder.empty();
  entry.name[limit.name.copy(entry.name, kMaxGroupName)] = 0;
  entry.folder_key = key.folder;
  entry.name_key = key.name;
}

const record::LimitEntry* entry_for(const record::Slot& slot, record::Key key) {
  const auto limits = slot.limits_in_use();
  const auto found = std::ranges::find(limits, key, &record::LimitEntry::key);
  return found == limits.end() ? nullptr : &*found;
}

std::vector<Sharer> find_sharers(std::span<const record::Slot* const> slots, record::Key key,
                                 const Uuid* uuid) {
  std::vector<Sharer> sharers;
  std::set<std::pair<uint64_t, uint64_t>> counted;
  for (const record::Slot* slot : slots) {
    const record::LimitEntry* limit = entry_for(*slot, key);
    if (!limit || !counted.emplace(slot->user, slot->token).second) continue;
    for (size_t ordinal = 0; ordinal < record::kDevices; ++ordinal) {
      const record::DeviceEntry& device = slot->devices[ordinal];
      if (device.total && (!uuid || device.uuid == *uuid))
        sharers.push_back({slot, &device, limit->size[ordinal]});
    }
  }
  return sharers;
}

Bytes size_to_publish(const Cap& cap) {
  return cap.is_set() && (cap.bytes > 0 || cap.kind != LimitKind::group) ? cap.bytes
                                                                         : record::kNoSize;
}

Cap cap_in_force(Cap own, std::span<const Sharer> sharers, const Overrides& given, Bytes total) {
  if (is_quota(own.kind) || own.is_barred) return own;
  const auto changed = [&](Bytes bytes, const char* source) {
    own.bytes = std::min(bytes, total);
    own.source = source;
    own.variable.clear();
    return own;
  };
  const Bytes most = given.ceiling ? size_of(*given.ceiling, total) : kHuge;
  if (given.latest && given.latest->rank == record::Override::kOnlyCeiling) {
    if (own.bytes > most) return changed(most, "given by gpucap set");
  } else if (given.latest) {
    const Bytes bytes = std::min(size_of(*given.latest, total), most);
    if (user_may_raise(own.giver) || given.ceiling || !own.is_set() || bytes < own.bytes)
      return changed(bytes, "given by gpucap set");
  }
  Bytes lowest = record::kNoSize;
  for (const Sharer& sharer : sharers) lowest = std::min(lowest, sharer.size);
  const bool is_lower = lowest < own.bytes || (lowest == own.bytes && !own.is_set());
  return is_lower ? changed(lowest, "the lowest among its members") : own;
}

}  // namespace gpucap
