#include "live/slots.h"

#include "base/hash.h"
#include "share/overrides.h"

namespace gpucap::cli {
namespace {

uint64_t place_of(uint64_t folder_key, bool spans_users, uint64_t user) {
  return spans_users ? folder_key : mix_hash(folder_key, user);
}

}  // namespace

void spell_out_keys(record::Slot& slot, const Folder& folder) {
  for (record::LimitEntry& limit : slot.limits) {
    if (!limit.name_key) break;
    const bool is_here = limit.folder_key == record::Key::kThisFolder;
    limit.folder_key =
        place_of(is_here ? folder.key() : limit.folder_key, limit.spans_users, slot.user);
  }
}

record::Key spelt_out_key(const Limit& limit, const Folder& counted_in) {
  return {name_key_of(limit, 0),
          place_of(counted_in.key(), !limit.joint_folder.empty(), geteuid())};
}

void apply_sizes_in_force(const record::Header& header, Slots& slots, Folder::Use use) {
  const std::vector<const record::Slot*> all = pointers_to(slots);
  std::map<std::pair<record::Key, Uuid>, std::vector<Sharer>>
      groups;  // as they were before any change
  for (record::Slot& slot : slots) {
    for (record::LimitEntry& limit : slot.limits) {
      if (!limit.name_key) break;
      const bool is_counted =
          limit.folder_key == record::Key::kThisFolder || use == Folder::Use::machine;
      if (!is_counted || is_quota(limit.kind)) continue;
      for (std::size_t ordinal = 0; ordinal < record::kDevices; ++ordinal) {
        const record::DeviceEntry& device = slot.devices[ordinal];
        if (!device.total) continue;
        const auto [sharers, is_new] = groups.try_emplace({limit.key(), device.uuid});
        if (is_new && limit.kind == LimitKind::group)
          sharers->second = find_sharers(all, limit.key(), &device.uuid);
        const bool is_set = limit.size[ordinal] != record::kNoSize;
        const Cap asked = {.bytes = (is_set ? limit.size[ordinal] : device.total).bytes(),
                           .source = is_set ? "its slot" : "",
                           .kind = limit.kind,
                           .giver = limit.giver};
        limit.size[ordinal] = size_to_publish(cap_in_force(
            asked, sharers->second, find_overrides(header, override_key(limit.key()), device.uuid),
            device.total.bytes()));
      }
    }
  }
}

Slots copy_processes(const RecordCopy& record, const Folder& folder) {
  Slots slots;
  record.copy_living(record::Role::process, slots);
  apply_sizes_in_force(record.header(), slots, folder.use);
  for (record::Slot& slot : slots) spell_out_keys(slot, folder);
  return slots;
}

std::vector<const record::Slot*> pointers_to(const Slots& slots) {
  std::vector<const record::Slot*> pointers;
  for (const record::Slot& slot : slots) pointers.push_back(&slot);
  return pointers;
}

const record::LimitEntry* group_of(const record::Slot& slot) {
  for (const record::LimitEntry& limit : slot.limits_in_use()) {
    if (limit.kind == LimitKind::group && limit.giver != Giver::ray) return &limit;
  }
  return nullptr;
}

std::vector<int> devices_in_use(const record::Slot& slot) {
  std::vector<int> ordinals;
  for (std::size_t ordinal = 0; ordinal < record::kDevices; ++ordinal) {
    if (slot.devices[ordinal].total && slot.devices[ordinal].peak)
      ordinals.push_back(static_cast<int>(ordinal));
  }
  return ordinals;
}

}  // namespace gpucap::cli
