#include "share/record_copy.h"

#include "share/sharers.h"

namespace gpucap {
namespace {

template <typename Part>
Part read_part(int fd, size_t offset) {
  Part part;
  return pread(fd, &part, sizeof part, offset) == sizeof part ? part : Part{};
}

}  // namespace

RecordCopy::RecordCopy(int folder, const std::string& name)
    : fd_(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)),
      status_(status_of(fd_.get())) {
  if (S_ISREG(status_.st_mode) && !(status_.st_mode & S_IWOTH))
    header_ = read_part<record::Header>(fd_.get(), 0);
}

record::Head RecordCopy::head(size_t index) const {
  auto head = read_part<record::Head>(fd_.get(), record::offset_of_slot(index));
  head.user = status_.st_uid;
  return head;
}

record::Slot RecordCopy::slot(size_t index) const {
  auto slot = read_part<record::Slot>(fd_.get(), record::offset_of_slot(index));
  slot.user = status_.st_uid;
  if (head(index).token != slot.token) slot.token = 0;
  for (record::LimitEntry& limit : slot.limits) {
    if (limit.kind > LimitKind::total_quota) limit.name_key = 0;
  }
  return slot;
}

bool RecordCopy::is_alive(size_t index, const record::Head& head, const Owners& owners) const {
  return head.token && owners.is_alive(head, is_locked(fd_.get(), index));
}

void RecordCopy::copy_living(record::Role role, std::deque<record::Slot>& slots) const {
  const Owners owners;
  for (size_t index = 0; index < header_.slot_count(); ++index) {
    const record::Head seen = head(index);
    if (!seen.is(role) || !is_alive(index, seen, owners)) continue;
    if (slots.emplace_back(slot(index)).token != seen.token) slots.pop_back();
  }
}

Overrides RecordCopy::overrides_in_force(uint64_t name_key, const Uuid& uuid) const {
  const Overrides given = find_overrides(header_, name_key, uuid);
  std::deque<record::Slot> living;
  if (given.latest) copy_living(record::Role::process, living);
  const auto is_member = [&](const record::Slot& slot) { return entry_for(slot, {name_key}); };
  return std::ranges::any_of(living, is_member) ? given : Overrides();
}

std::deque<RecordCopy> open_records(int folder) {
  std::deque<RecordCopy> records;
  for (const std::string& name : record_names(folder)) {
    if (!records.emplace_back(folder, name)) records.pop_back();
  }
  return records;
}

}  // namespace gpucap
