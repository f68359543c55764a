// The part of the Membership that works out who shares each limit on a device.
#include <set>

#include "base/clock.h"
#include "base/guards.h"
#include "base/text.h"
#include "share/membership.h"
#include "share/overrides.h"
#include "share/record_copy.h"

namespace gpucap {

std::optional<record::Key> Membership::key_in(const Seat& seat, const SeatedLimit& each) {
  if (!each.limit.is_shared()) return std::nullopt;
  if (&seat == each.seat) return record::Key{each.name_key};
  if (!each.limit.joint_folder.empty() || seat.folder.use == Folder::Use::showing ||
      seat.folder.use == Folder::Use::joint)
    return std::nullopt;
  // All of a user's processes are under the machine's quota, even one that has yet to learn of it.
  return record::Key{each.name_key, each.limit.giver == Giver::machine ? record::Key::kThisFolder
                                                                       : each.seat->folder.key()};
}

bool Membership::counts_in(const Seat& seat) const {
  return std::ranges::any_of(limits_,
                             [&](const auto& each) { return key_in(seat, each).has_value(); });
}

std::vector<const record::Slot*> Membership::others_in(const Seat& seat) const {
  std::vector<const record::Slot*> others;
  for (const auto& file : seat.files) {
    for (const record::Slot& slot : file->slots()) {
      const uint64_t token = slot.token;
      if (token && token != head_.token && slot.is(record::Role::process)) others.push_back(&slot);
    }
  }
  return others;
}

void Membership::check_on_requests_in_flight() {
  refresh(RecordFile::Search::quick);
  const NoCancel no_cancel;
  const std::lock_guard locked(mutex_);
  const Millis soon = steady_now() + kTimeForRequest;
  for (const Seat& seat : seats_) {
    if (!counts_in(seat) || seat.files.empty()) continue;
    const RecordFile& file = *seat.files.back();
    for (record::Slot& slot : file.slots()) limit_wait_if_stopped(slot, file.owners(), soon);
  }
}

// Adds those who are only in another folder, since the limit's own is full or has been emptied.
void Membership::add_sharers_elsewhere(const SeatedLimit& each, const Uuid* scope,
                                       std::vector<Sharer>& sharers) const {
  std::set<uint64_t> counted;
  for (const Sharer& sharer : sharers) counted.insert(sharer.slot->token);
  for (const Seat& seat : seats_) {
    const auto key = key_in(seat, each);
    if (!key || &seat == each.seat) continue;
    std::vector<const record::Slot*> missed = others_in(seat);
    std::erase_if(missed, [&](const record::Slot* slot) { return counted.contains(slot->token); });
    for (const Sharer& sharer : find_sharers(missed, *key, scope)) {
      sharers.push_back(sharer);
      counted.insert(sharer.slot->token);
    }
  }
}

DeviceShare::Bound Membership::bind(const SeatedLimit& each, int ordinal,
                                    std::span<const record::Slot* const> others) {
  const Limit& limit = each.limit;
  const record::DeviceEntry& own = devices_[ordinal];
  const Uuid* scope = scope_of(limit.kind, own.uuid);
  std::vector<Sharer> sharers = find_sharers(others, {each.name_key}, scope);
  add_sharers_elsewhere(each, scope, sharers);
  Overrides given;
  for (const Seat& seat : seats_) {
    const auto key = &seat == each.seat ? record::Key{each.name_key} : key_in(seat, each);
    if (!key) continue;
    for (const auto& file : seat.files)
      given = find_overrides(file->header(), override_key(*key), own.uuid, given);
  }

  const Cap asked = limit.on(ordinal, own.total, &own.uuid);
  DeviceShare::Bound bound = {cap_in_force(asked, sharers, given, own.total), limit.is_shared()};
  publish_size(each, ordinal, bound.cap);
  bool members_disagree = false;
  for (const Sharer& sharer : sharers) {
    bound.others.push_back(sharer.device);
    members_disagree |= sharer.size != size_to_publish(asked);
  }
  if (members_disagree && !given.latest && limit.kind == LimitKind::group &&
      !has_looked_[ordinal]) {
    log_.notice(LogLevel::warn,
                strf("the members of group %s disagree on the cap for GPU %d; the lowest, %s, "
                     "applies to all",
                     limit.name.c_str(), ordinal, format_size(bound.cap.bytes).c_str()));
  }
  for (const record::DeviceEntry& device : devices_) {
    if (!scope && device.total && &device != &own) bound.others.push_back(&device);
  }
  return bound;
}

// Where a limit is not counted, nobody can work its size out, so the slot says it.
void Membership::publish_size(const SeatedLimit& each, int ordinal, const Cap& cap) {
  if (is_quota(cap.kind) || static_cast<size_t>(ordinal) >= record::kDevices) return;
  for (const Seat& seat : seats_) {
    if (&seat == each.seat || key_in(seat, each) || seat.files.empty()) continue;
    for (record::LimitEntry& entry : seat.files.back()->own().limits) {
      if (entry.name_key == each.name_key) entry.size[ordinal] = size_to_publish(cap);
    }
  }
}

std::unique_ptr<DeviceShare> Membership::share_of(int ordinal) {
  const NoCancel no_cancel;
  auto share = std::make_unique<DeviceShare>();
  const std::lock_guard locked(mutex_);
  share->bounds.resize(limits_.size());
  share->entries = {&devices_[ordinal]};
  for (const Seat& seat : seats_) {
    const bool counts = counts_in(seat);
    for (const auto& file : seat.files) {
      share->files.push_back({file, file->header().epoch});
      if (&seat == &seats_.front()) std::swap(share->files.front(), share->files.back());
      if (static_cast<size_t>(ordinal) >= record::kDevices) continue;
      const auto place = counts ? share->entries.begin() : share->entries.end();
      share->entries.insert(place, &file->own().devices[ordinal]);
      share->counted_entries += counts;
    }
  }
  // The slots are read after all the epochs, so that no change goes unnoticed.
  for (Seat& seat : seats_) {
    const bool counts = counts_in(seat);
    std::vector<const record::Slot*> others;
    if (counts) others = others_in(seat);
    const size_t of_own_user = others.size();
    if (counts && seat.folder.use == Folder::Use::joint) {
      share->spans_users = true;
      std::vector<ino_t> own;
      own.reserve(seat.files.size());
      for (const auto& file : seat.files) own.push_back(file->inode());
      const size_t earlier = share->copies.size();
      seat.other_users.copy(seat.folder, own, share->copies);
      for (size_t i = earlier; i < share->copies.size(); ++i) others.push_back(&share->copies[i]);
    }
    for (size_t i = 0; i < limits_.size(); ++i) {
      if (limits_[i].seat != &seat) continue;
      const Limit& limit = limits_[i].limit;
      const size_t count = !limit.is_shared()           ? 0
                           : limit.joint_folder.empty() ? of_own_user
                                                        : others.size();
      share->bounds[i] = bind(limits_[i], ordinal, std::span(others).first(count));
    }
  }
  has_looked_.set(ordinal);
  return share;
}

std::vector<LimitUse> look_at_limits(const Configuration& configuration, int ordinal,
                                     const Uuid& uuid, Bytes total) {
  const NoCancel no_cancel;
  std::vector<LimitUse> uses;
  for (const Limit& limit : configuration.limits()) {
    LimitUse& use = uses.emplace_back(LimitUse{limit.on(ordinal, total, &uuid)});
    if (!limit.is_shared()) continue;
    const uint64_t name_key = name_key_of(limit, 0);
    Overrides given;
    const Folder folder = folder_of(limit, configuration.settings());
    std::deque<record::Slot> copies;
    for (const RecordCopy& record : open_records(Descriptor(open_folder(folder.path)).get())) {
      const bool is_own = record.status().st_uid == geteuid();
      if (is_own || !limit.joint_folder.empty()) record.copy_living(record::Role::process, copies);
      if (is_own && !given.latest) given = record.overrides_in_force(name_key, uuid);
    }
    std::vector<const record::Slot*> slots;
    slots.reserve(copies.size());
    for (const record::Slot& copy : copies) slots.push_back(&copy);
    const auto sharers = find_sharers(slots, {name_key}, scope_of(limit.kind, uuid));
    use.cap = cap_in_force(use.cap, sharers, given, total);
    for (const Sharer& sharer : sharers) use.others += sharer.device->held.bytes();
  }
  return uses;
}

}  // namespace gpucap
