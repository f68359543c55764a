// Who shares a limit, and how large it is. The library, the queue, ps and set all ask here.
#pragma once

#include <vector>

#include "share/folders.h"
#include "share/overrides.h"

namespace gpucap {

// The first half of a limit's key. A process's own cap is named after its token.
uint64_t name_key_of(const Limit& limit, uint64_t token);
// A quota with no name counts all who have a slot in its folder, even if they have no quota. So
// each slot lists this one, without a size.
Limit quota_of_everyone(const Folder& folder);
// Fills in an entry but for its sizes.
void describe_limit(const Limit& limit, record::Key key, record::LimitEntry& entry);

// The slot's entry for that limit, or null if it is not under it.
const record::LimitEntry* entry_for(const record::Slot& slot, record::Key key);

// One device of one process that is under a limit.
struct Sharer {
  const record::Slot* slot;
  const record::DeviceEntry* device;
  Bytes size;  // that it gives the limit there, or kNoSize
};

// Of a process that has several of the slots, the first counts. With no `uuid`, all devices do.
std::vector<Sharer> find_sharers(std::span<const record::Slot* const> slots, record::Key key,
                                 const Uuid* uuid);
// The devices that a limit covers, as seen from one of them.
inline const Uuid* scope_of(LimitKind kind, const Uuid& uuid) {
  return kind == LimitKind::total_quota ? nullptr : &uuid;
}

// What an entry says of a cap. One member's typo stops that member alone.
Bytes size_to_publish(const Cap& cap);

// `own` as the other members of a group and `gpucap set` have changed it. Each process brings its
// own quota, so a quota stays as it is.
Cap cap_in_force(Cap own, std::span<const Sharer> sharers, const Overrides& given, Bytes total);

}  // namespace gpucap
