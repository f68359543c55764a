#include "live/new_cap.h"

#include <cmath>

#include "share/overrides.h"

namespace gpucap::cli {

bool give_cap(const RecordFile& file, std::uint64_t name_key, const CapSetting& cap,
              const Uuid& uuid, Bytes ceiling) {
  record::Header& header = file.header();
  std::uint64_t serial = serial_now();
  for (const record::Override& earlier : header.all_overrides) {
    const std::uint64_t its_key = earlier.name_key;
    const auto is_under_it = [&](const record::Slot& slot) {
      return slot.token && entry_for(slot, {its_key});
    };
    serial = std::max(serial, earlier.serial + 1);  // in case the clock has been put back
    if (its_key && std::ranges::none_of(file.slots(), is_under_it))
      remove_overrides(header, its_key, serial);
  }
  record::Override given = {};
  given.name_key = name_key;
  given.serial = serial;
  given.uuid = uuid;
  given.bytes = cap.limit.value_or(0);
  given.share_in_billionths = static_cast<std::uint64_t>(std::ceil(cap.fraction.value_or(0) * 1e9));
  given.ceiling = ceiling;
  return add_override(header, given);
}

void repeat_in_machine_folder(const Slots& processes, record::Key key) {
  const auto file = RecordFile::open(machine_folder()).file;
  if (!file) return;
  for (const auto& [process, device, size] : find_sharers(pointers_to(processes), key, nullptr)) {
    for (record::Slot& slot : file->slots()) {
      if (slot.token != process->token) continue;
      for (record::LimitEntry& limit : slot.limits) {
        if (limit.name_key == key.name) limit.size[device - process->devices] = size;
      }
    }
  }
  file->note_change();
}

}  // namespace gpucap::cli
