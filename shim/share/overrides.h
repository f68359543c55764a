// The sizes that `gpucap set` has given to limits. They lie in the header of the user's record in
// the state folder, so they do not depend on any one member of a group. A group's are also in the
// machine's folder, so they outlast a logout.
#pragma once

#include <optional>

#include "share/record.h"

namespace gpucap {

// By the wall clock, since a record can outlast a boot.
uint64_t serial_now();

// The `name_key` of a limit's overrides, in a record where its slots have that key.
uint64_t override_key(record::Key key);

Bytes size_of(const record::Override& override, Bytes total);

// Those that bear on one limit on one device.
struct Overrides {
  std::optional<record::Override> latest = {};
  std::optional<record::Override> ceiling = {};  // the latest from root
};
// `found` has those of other records.
Overrides find_overrides(const record::Header& header, uint64_t name_key, const Uuid& uuid,
                         Overrides found = {});

// Adds it, unless its giver has a later one for the same limit and device. False if there is no
// room.
bool add_override(record::Header& header, const record::Override& override);
// Adds those that another record has for one limit, under the key that it has here.
void copy_overrides(const record::Header& from, uint64_t key_there, record::Header& header,
                    uint64_t name_key);
// Removes those for the limit that were given before `serial`.
void remove_overrides(record::Header& header, uint64_t name_key, uint64_t serial);
// Removes the owner's for the limit, and leaves root's as ceilings.
void keep_only_ceilings(record::Header& header, uint64_t name_key);

}  // namespace gpucap
