#include "share/other_users.h"

#include <set>

#include "base/clock.h"

namespace gpucap {
namespace {

// A process that runs has made a deleted record anew by then.
constexpr Millis kTimeToRejoin = 10'000;

}  // namespace

void OtherUsers::copy(const Folder& folder, const std::vector<ino_t>& own,
                      std::deque<record::Slot>& copies) {
  const Owners owners;
  const Millis now = steady_now();
  std::map<ino_t, Reading> fresh;
  std::set<uint64_t> tokens;
  for (const RecordCopy& record : open_records(Descriptor(open_folder(folder.path)).get())) {
    if (std::ranges::count(own, record.status().st_ino)) continue;
    Reading& reading = fresh[record.status().st_ino] = {now, {}};
    record.copy_living(record::Role::process, reading.slots);
    for (const record::Slot& slot : reading.slots) tokens.insert(slot.token);
  }
  for (auto& [inode, reading] : readings_) {
    if (fresh.contains(inode)) continue;
    // Those in another PID namespace cannot be asked about, and the dead must not be charged.
    const bool is_recent = now - reading.time < kTimeToRejoin;
    std::erase_if(reading.slots, [&](const record::Slot& slot) {
      return tokens.contains(slot.token) || !owners.is_alive(slot, std::nullopt) ||
             (!is_recent && owners.by_pid(slot) == Owners::State::unknown);
    });
    if (!reading.slots.empty()) fresh[inode] = std::move(reading);
  }
  readings_ = std::move(fresh);
  for (const auto& [inode, reading] : readings_) {
    for (const record::Slot& slot : reading.slots)
      limit_wait_if_stopped(copies.emplace_back(slot), owners, 0);
  }
}

}  // namespace gpucap
