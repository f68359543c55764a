// What `gpucap set` does in a record.
#pragma once

#include "live/slots.h"
#include "share/record_file.h"

namespace gpucap::cli {

// Gives the limit a new cap, which has one of a fraction and a size, on that device or on all.
// False if the record has no room for it.
bool give_cap(const RecordFile& file, std::uint64_t name_key, const CapSetting& cap,
              const Uuid& uuid = {}, bool is_from_root = false);

// Copies what a group has been given to the other folder that counts it, if there is one.
void repeat_in_machine_folder(const RecordFile& file, const Slots& members, std::uint64_t name_key);

}  // namespace gpucap::cli
