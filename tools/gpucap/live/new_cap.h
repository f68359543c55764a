// What `gpucap set` does in a record.
#pragma once

#include "live/slots.h"
#include "share/record_file.h"

namespace gpucap::cli {

// Gives the limit a new cap, which has one of a fraction and a size, on that device or on all.
// False if the record has no room for it.
bool give_cap(const RecordFile& file, std::uint64_t name_key, const CapSetting& cap,
              const Uuid& uuid = {}, Bytes ceiling = 0);

// Puts the size that these processes now have into their slots in the machine's folder. They do
// that too, but not while they are stopped, and the state folder may be emptied meanwhile.
void repeat_in_machine_folder(const Slots& processes, record::Key key);

}  // namespace gpucap::cli
