#include "live/new_cap.h"

#include <cmath>

#include "share/overrides.h"

namespace gpucap::cli {
namespace {

// Returns a serial that is later than any there.
std::uint64_t drop_unused_overrides(const RecordFile& file) {
  record::Header& header = file.header();
  std::uint64_t serial = serial_now();
  for (const record::Override& earlier : header.all_overrides) {
    const std::uint64_t its_key = earlier.name_key;
    const auto is_under_it = [&](const record::Slot& slot) {
      return slot.token && std::ranges::any_of(slot.limits_in_use(), [&](const auto& limit) {
               return override_key(limit.key()) == its_key;
             });
    };
    serial = std::max(serial, earlier.serial + 1);  // in case the clock has been put back
    if (its_key && std::ranges::none_of(file.slots(), is_under_it))
      remove_overrides(header, its_key, serial);
  }
  return serial;
}

}  // namespace

bool give_cap(const RecordFile& file, std::uint64_t name_key, const CapSetting& cap,
              const Uuid& uuid, bool is_from_root) {
  record::Override given = {};
  given.name_key = name_key;
  given.serial = drop_unused_overrides(file);
  given.uuid = uuid;
  given.bytes = cap.limit.value_or(0);
  given.share_in_billionths = static_cast<std::uint64_t>(std::ceil(cap.fraction.value_or(0) * 1e9));
  given.rank = is_from_root ? record::Override::kFromRoot : record::Override::kFromOwner;
  return add_override(file.header(), given);
}

void repeat_in_machine_folder(const RecordFile& file, const Slots& members,
                              std::uint64_t name_key) {
  const auto second = RecordFile::open(machine_folder()).file;
  if (!second) return;
  for (const record::Slot& slot : second->slots()) {
    const auto limits = slot.limits_in_use();
    const auto limit = std::ranges::find(limits, name_key, &record::LimitEntry::name_key);
    if (limit == limits.end() || limit->kind != LimitKind::group ||
        !std::ranges::count(members, slot.token, &record::Slot::token))
      continue;
    drop_unused_overrides(*second);
    return copy_overrides(file.header(), name_key, second->header(), override_key(limit->key()));
  }
}

}  // namespace gpucap::cli
