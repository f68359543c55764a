// Copies of the slots in records, in a form that can be compared across folders and users.
#pragma once

#include "share/record_copy.h"
#include "share/sharers.h"

namespace gpucap::cli {

using Slots = std::deque<record::Slot>;

// A record names its own folder by a constant, and takes the user for granted. This spells both out
// in the keys of a slot from that folder.
void spell_out_keys(record::Slot& slot, const Folder& folder);
// The key that a limit of this user's has then.
record::Key spelt_out_key(const Limit& limit, const Folder& counted_in);

// Where a cap is counted, a slot has what its process asks for. This puts in what holds.
void apply_sizes_in_force(const record::Header& header, Slots& slots,
                          Folder::Use use = Folder::Use::state);

// The living processes of a record in that folder, with both done.
Slots copy_processes(const RecordCopy& record, const Folder& folder);

std::vector<const record::Slot*> pointers_to(const Slots& slots);

// The innermost of the slot's groups, or null. A Ray task's is no group of the user's.
const record::LimitEntry* group_of(const record::Slot& slot);

// The ordinals of the devices that the process has ever held anything on.
std::vector<int> devices_in_use(const record::Slot& slot);

}  // namespace gpucap::cli
