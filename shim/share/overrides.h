// The sizes that `gpucap set` has given to limits. They lie in the header of the user's record in
// the state folder, so they do not depend on any one member of a group. A group's are also in the
// machine's folder, so they outlast a logout.
#pragma once

#include "share/record.h"

namespace gpucap {

// By the wall clock, since a record can outlast a boot.
uint64_t serial_now();

// The `name_key` of a limit's overrides, in a record where its slots have that key.
uint64_t override_key(record::Key key);

Bytes size_of(const record::Override& override, Bytes total);

// The latest for that limit and device, or `earlier` if that is later.
const record::Override* find_override(const record::Header& header, uint64_t name_key,
                                      const Uuid& uuid, const record::Override* earlier = nullptr);

// Adds it, unless there is a later one for the same limit and device. False if there is no room.
bool add_override(record::Header& header, const record::Override& override);
// Adds those that another record has for one limit, under the key that it has here.
void copy_overrides(const record::Header& from, uint64_t key_there, record::Header& header,
                    uint64_t name_key);
// Removes those for the limit that were given before `serial`.
void remove_overrides(record::Header& header, uint64_t name_key, uint64_t serial);
// Takes the sizes out of those for the limit.
void keep_only_ceilings(record::Header& header, uint64_t name_key);

}  // namespace gpucap
