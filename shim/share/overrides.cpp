#include "share/overrides.h"

#include "base/clock.h"
#include "base/hash.h"

namespace gpucap {

uint64_t serial_now() { return precise_now(CLOCK_REALTIME); }

uint64_t override_key(record::Key key) {
  return key.folder == record::Key::kThisFolder ? key.name : mix_hash(key.name, key.folder) | 1;
}

Bytes size_of(const record::Override& override, Bytes total) {
  const double share = std::min(static_cast<double>(override.share_in_billionths) / 1e9, 1.0);
  total = std::min(total, kHuge);
  return share > 0 ? static_cast<Bytes>(share * static_cast<double>(total))
                   : std::min(override.bytes.bytes(), total);
}

Overrides find_overrides(const record::Header& header, uint64_t name_key, const Uuid& uuid,
                         Overrides found) {
  for (const record::Override& each : std::span(header.all_overrides, header.override_count())) {
    if (!each.serial || each.name_key != name_key || (each.uuid != uuid && each.uuid != Uuid{}))
      continue;
    const auto keep_if_later = [&](std::optional<record::Override>& kept) {
      if (!kept || each.serial > kept->serial) kept = each;
    };
    keep_if_later(found.latest);
    if (each.is_ceiling()) keep_if_later(found.ceiling);
  }
  return found;
}

// It takes a free entry before it frees those that it replaces, so a reader always finds one.
bool add_override(record::Header& header, const record::Override& override) {
  const auto is_same = [&](const record::Override& each) {
    return each.name_key == override.name_key && each.uuid == override.uuid &&
           each.is_ceiling() == override.is_ceiling();
  };
  for (const record::Override& each : header.all_overrides) {
    if (is_same(each) && each.serial >= override.serial) return true;
  }
  auto* entry = std::ranges::find_if(header.all_overrides, [&](record::Override& each) {
    return each.name_key.replace(0, override.name_key);
  });
  if (entry == std::end(header.all_overrides)) return false;
  entry->uuid = override.uuid;
  entry->bytes = uint64_t{override.bytes};
  entry->share_in_billionths = uint64_t{override.share_in_billionths};
  entry->rank = uint64_t{override.rank};
  header.overrides_taken.raise_to(entry - header.all_overrides + 1);
  entry->serial = uint64_t{override.serial};
  for (record::Override& each : header.all_overrides) {
    const uint64_t serial = each.serial;
    if (serial && serial < override.serial && is_same(each) && each.serial.replace(serial, 0))
      each.name_key = 0;
  }
  header.epoch.advance();
  return true;
}

void copy_overrides(const record::Header& from, uint64_t key_there, record::Header& header,
                    uint64_t name_key) {
  for (record::Override given : std::span(from.all_overrides, from.override_count())) {
    if (!given.serial || given.name_key != key_there) continue;
    given.name_key = name_key;
    add_override(header, given);
  }
}

void remove_overrides(record::Header& header, uint64_t name_key, uint64_t serial) {
  for (record::Override& each : std::span(header.all_overrides, header.override_count())) {
    const uint64_t its = each.serial;
    if (!its || its >= serial || each.name_key != name_key || !each.serial.replace(its, 0))
      continue;
    each.name_key = 0;
    header.epoch.advance();
  }
}

void keep_only_ceilings(record::Header& header, uint64_t name_key) {
  for (record::Override& each : std::span(header.all_overrides, header.override_count())) {
    if (each.name_key != name_key) continue;
    if (each.is_ceiling()) {
      each.rank = record::Override::kOnlyCeiling;
    } else if (const uint64_t serial = each.serial; serial && each.serial.replace(serial, 0)) {
      each.name_key = 0;
    }
    header.epoch.advance();
  }
}

}  // namespace gpucap
