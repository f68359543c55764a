// The part of the Membership that takes slots, fills them in, and keeps them.
#include "share/membership.h"

#include "base/clock.h"
#include "base/guards.h"
#include "base/hash.h"
#include "base/text.h"
#include "share/overrides.h"

namespace gpucap {
namespace {

constexpr Millis kTimeBetweenTries = 5000;

std::string sharers_of(const Limit& limit) {
  return is_quota(limit.kind) ? "its quota" : "group " + limit.name;
}

bool has_token(const RecordFile& file, uint64_t token) {
  return std::ranges::count(file.slots(), token, &record::Slot::token) > 0;
}

}  // namespace

Membership::Seat& Membership::seat_in(const Folder& folder) {
  const auto known =
      std::ranges::find(seats_, folder.path, [](const Seat& seat) { return seat.folder.path; });
  if (known == seats_.end()) return seats_.emplace_back(Seat{folder});
  if (known->folder.use != Folder::Use::joint && folder.use == Folder::Use::joint)
    known->folder = folder;
  return *known;
}

void Membership::follow_limits() {
  const NoCancel no_cancel;
  {
    const std::lock_guard locked(mutex_);
    if (!head_.token) {
      describe_this_process(head_);
      user_and_root_ = {geteuid(), stamp_of_root()};
      head_.since = wall_now();
      head_.token = mix_hash(mix_hash(head_.pid_namespace, head_.pid), precise_now()) | 1;
    }
    const Settings& settings = configuration_.settings();
    seat_in(state_folder(settings));
    std::vector<SeatedLimit> limits;
    for (const Limit& limit : configuration_.limits())
      limits.push_back(
          {limit, &seat_in(folder_of(limit, settings)), name_key_of(limit, head_.token)});
    if (settings.state_dir.empty() && std::ranges::any_of(limits, [](const SeatedLimit& each) {
          return each.limit.is_shared() && each.limit.joint_folder.empty();
        }))
      seat_in(machine_folder());
    seat_in(shared_folder(settings));
    limits_ = std::move(limits);
    rewrite_slots();
  }
  refresh(RecordFile::Search::quick);
  republish_();
}

void Membership::add_device(int ordinal, const Uuid& uuid, Bytes total) {
  if (static_cast<size_t>(ordinal) >= record::kDevices) {
    log_.warn_once(
        strf("GPU %d keeps this process's own cap: groups, gpucap ps and gpucap set "
             "cover the first %zu devices",
             ordinal, record::kDevices));
  }
  const std::lock_guard locked(mutex_);
  devices_[ordinal].uuid = uuid;
  devices_[ordinal].total = total;
  rewrite_slots();
}

void Membership::forget_override() {
  const std::lock_guard locked(mutex_);
  if (seats_.empty()) return;
  for (const auto& file : seats_.front().files)
    keep_only_ceilings(file->header(), name_key_of({}, head_.token));
}

void Membership::leave() {
  const std::lock_guard locked(mutex_);
  has_left_ = true;
  for (const Seat& seat : seats_) std::ranges::for_each(seat.files, &RecordFile::leave);
}

void Membership::publish(
    const std::function<void(record::Head&, std::span<record::DeviceEntry>)>& change) {
  const std::lock_guard locked(mutex_);
  change(head_, devices_);
  for (const Seat& seat : seats_) {
    for (const auto& file : seat.files) write_details(file->own());
  }
}

std::shared_ptr<RecordFile> Membership::state_record() {
  const std::lock_guard locked(mutex_);
  return seats_.empty() || seats_.front().files.empty() ? nullptr : seats_.front().files.back();
}

// Filling slots in

void Membership::write_limits(const Seat& seat, record::Slot& slot) const {
  const auto key = [&](uint64_t name, const Seat& counted_in) {
    return record::Key{name,
                       &counted_in == &seat ? record::Key::kThisFolder : counted_in.folder.key()};
  };
  size_t count = 0;
  const auto write = [&](const Limit& limit, uint64_t name, const Seat& counted_in) {
    if (count == record::kLimits) return;
    record::LimitEntry& entry = slot.limits[count++];
    for (size_t i = 0; i < record::kDevices; ++i) {
      const record::DeviceEntry& device = devices_[i];
      entry.size[i] =
          device.total ? size_to_publish(limit.on(i, device.total, &device.uuid)) : record::kNoSize;
    }
    describe_limit(limit, key(name, counted_in), entry);
  };
  for (const Seat& each : seats_) {
    const Limit everyone = quota_of_everyone(each.folder);
    if (each.folder.use != Folder::Use::showing) write(everyone, name_key_of(everyone, 0), each);
  }
  for (const SeatedLimit& each : limits_) write(each.limit, each.name_key, *each.seat);
  if (count < record::kLimits) {
    slot.limits[count].name_key = 0;
  } else {
    log_.warn_once("this process is under too many limits, and the outer ones do not count it");
  }
}

void Membership::write_details(record::Slot& slot) const {
  const auto copy = [](record::Word& to, uint64_t from) {
    if (to != from) to = from;  // a page that is left clean need not be written to its disk
  };
  using record::DeviceEntry, record::Head;
  for (const auto field : {&Head::pid, &Head::session, &Head::pid_namespace, &Head::start_ticks,
                           &Head::stack_start, &Head::nvml_pid, &Head::since, &Head::trim_state})
    copy(slot.*field, head_.*field);
  for (size_t i = 0; i < record::kDevices; ++i) {
    if (!slot.devices[i].total) slot.devices[i].uuid = devices_[i].uuid;
    for (const auto field : {&DeviceEntry::cache, &DeviceEntry::held_while_waiting,
                             &DeviceEntry::wanted_since, &DeviceEntry::wanted, &DeviceEntry::total})
      copy(slot.devices[i].*field, devices_[i].*field);
  }
}

void Membership::rewrite_slots() const {
  for (const Seat& seat : seats_) {
    for (const auto& file : seat.files) {
      write_limits(seat, file->own());
      write_details(file->own());
      file->note_change();
    }
  }
}

// Keeping them

bool Membership::is_sharer(const Seat& seat, const record::Slot& slot) const {
  return slot.is(record::Role::process) &&
         std::ranges::any_of(limits_, [&](const SeatedLimit& each) {
           const auto key = key_in(seat, each);
           return key && entry_for(slot, *key);
         });
}

// Under another user or root, a process would make records that its sharers cannot use.
bool Membership::must_join(const Seat& seat) const {
  return steady_now() >= seat.next_try && (seat.files.empty() || seat.files.back()->is_deleted()) &&
         user_and_root_ == std::pair(geteuid(), stamp_of_root());
}

bool Membership::needs_mending() {
  const std::lock_guard locked(mutex_);
  return std::ranges::any_of(
      seats_, [&](const Seat& seat) { return seat.files.size() > 1 || must_join(seat); });
}

void Membership::warn_of(Seat& seat, const std::string& problem) {
  if (std::exchange(seat.has_warned, true)) return;
  const auto shared = std::ranges::find_if(limits_, [&](const SeatedLimit& each) {
    const auto counts_it = [&](const Seat& other) {
      return &other != &seat && key_in(other, each) && !other.files.empty() && !must_join(other);
    };
    return each.seat == &seat && each.limit.is_shared() && std::ranges::none_of(seats_, counts_it);
  });
  const bool shares = shared != limits_.end();
  if (!seat.files.empty()) {
    if (!shares) return;
    return log_.notice(LogLevel::warn, "the record was deleted and cannot be made again: " +
                                           problem + ". Members of " + sharers_of(shared->limit) +
                                           " that start from now on will not count this process");
  }
  // A default folder that only shows figures to others is not worth a warning.
  const bool is_state = &seat == &seats_.front();
  const bool is_shown = seat.folder.use == Folder::Use::showing;
  if (!shares && !is_state && !is_shown) return;
  const bool matters = shares || is_state || !configuration_.settings().shared_dir.empty();
  log_.notice(
      matters ? LogLevel::warn : LogLevel::info,
      "cannot use " + problem + ". " +
          (shares ? "This process keeps its own cap, but does not count the others in " +
                        sharers_of(shared->limit)
           : is_state ? "This process keeps its cap, but gpucap set and trim will not find it"
                      : "Other users will not see this process's limits"));
}

std::string Membership::join(Seat& seat) {
  const NoFork no_fork;
  const auto [file, problem] = RecordFile::join(seat.folder);
  if (!file) {
    seat.next_try = steady_now() + kTimeBetweenTries;
    return problem;
  }
  file->own().is_in_state_folder = &seat == &seats_.front();
  write_limits(seat, file->own());
  write_details(file->own());
  seat.files.push_back(file);
  return {};
}

// A cap from `gpucap set` ends with the last member.
void Membership::drop_ended_overrides(const Seat& seat) const {
  const RecordFile& file = *seat.files.back();
  if (file.own().token) return;
  const uint64_t now = serial_now();
  file.reap(RecordFile::Search::quick, [&](const auto& slot) { return is_sharer(seat, slot); });
  for (const SeatedLimit& each : limits_) {
    const record::Key key = key_in(seat, each).value_or(record::Key{each.name_key});
    const auto is_member = [&](const record::Slot& slot) {
      return slot.token && entry_for(slot, key);
    };
    if (file.header().override_count() && std::ranges::none_of(file.slots(), is_member))
      remove_overrides(file.header(), override_key(key), now);
  }
}

// Until then it moves with the members to a new record, from a deleted one or the other folder's.
void Membership::announce(const Seat& seat) const {
  const RecordFile& file = *seat.files.back();
  if (file.own().token) return;
  file.announce(head_.token);
  for (const SeatedLimit& each : limits_) {
    const auto key_of = [&](const Seat& in) {
      return override_key(key_in(in, each).value_or(record::Key{each.name_key}));
    };
    for (const Seat& source : seats_) {
      if (&source != &seat && !(key_in(source, each) && key_in(seat, each))) continue;
      for (const auto& other : source.files) {
        if (other.get() != &file)
          copy_overrides(other->header(), key_of(source), file.header(), key_of(seat));
      }
    }
  }
}

// Returns whether it has left any.
bool Membership::leave_deleted(Seat& seat) {
  const std::shared_ptr<RecordFile> newest = seat.files.back();
  if (!newest->own().token) return false;
  return std::erase_if(seat.files, [&](const auto& file) {
    const auto is_left_behind = [&](const record::Slot& slot) {
      return slot.token && is_sharer(seat, slot) && !has_token(*newest, slot.token);
    };
    if (file == newest || std::ranges::any_of(file->slots(), is_left_behind)) return false;
    file->leave();
    return true;
  });
}

// A new slot is announced only once it has the process's figures, and a deleted record is left only
// after that. So the others never miss what the process holds.
void Membership::refresh(RecordFile::Search search) {
  const NoCancel no_cancel;
  std::unique_lock locked(mutex_);
  if (has_left_) return;
  const auto republish = [&] {
    locked.unlock();
    republish_();
    locked.lock();
  };
  std::vector<Seat*> joined;
  std::vector<std::pair<Seat*, std::string>> problems;
  for (Seat& seat : seats_) {
    // A state folder that is unusable is no place for the shared one either.
    const Seat& state = seats_.front();
    if (seat.folder.path == state.folder.path + "/shared" && state.files.empty()) continue;
    if (!must_join(seat)) continue;
    const std::string problem = join(seat);
    problem.empty() ? joined.push_back(&seat) : void(problems.emplace_back(&seat, problem));
  }
  for (const auto& [seat, problem] : problems) warn_of(*seat, problem);
  if (!joined.empty()) republish();
  for (const Seat* seat : joined) drop_ended_overrides(*seat);
  for (const Seat* seat : joined) announce(*seat);

  bool has_left_any = false;
  for (Seat& seat : seats_) {
    if (counts_in(seat)) {
      for (const auto& file : seat.files)
        file->reap(search, [&](const record::Slot& slot) { return is_sharer(seat, slot); });
    }
    if (seat.files.size() > 1) has_left_any |= leave_deleted(seat);
  }
  if (has_left_any) republish();
}

}  // namespace gpucap
