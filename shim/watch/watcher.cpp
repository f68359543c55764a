#include "watch/watcher.h"

#include <sys/stat.h>

#include "driver/activity.h"
#include "measure/device_event.h"

namespace gpucap {
namespace {

constexpr Millis kRound = 500;
// A process that has done no work for this long gives way to a waiting job.
constexpr Millis kShortestIdleness = 2000;
// A sleeping process's cache can grow again, as when a notebook deletes a variable.
constexpr Millis kTimeBetweenTrims = 10'000;
constexpr size_t kMostWaitersRead = 32;

// When the main thread has ended with pthread_exit, a process lives until its last thread ends.
bool is_last_thread() {
  struct stat tasks = {};
  constexpr nlink_t kTwoTasks = 4;  // a folder has two links, and one for each folder in it
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == kTwoTasks &&
         access("/proc/self/exe", F_OK) != 0 && errno == ENOENT;
}

}  // namespace

void Watcher::start() {
  const std::lock_guard locked(starting_);
  if (is_stopped_) return;
  publisher_.publish(0);
  if (is_running_) return;
  const auto entry = [](void* self) -> void* {
    static_cast<Watcher*>(self)->run();
    return nullptr;
  };
  pthread_t thread;
  if (start_thread(thread, entry, this) != 0) return;
  pthread_setname_np(thread, "gpucap");
  pthread_detach(thread);
  is_running_ = true;
  if (StateFile* file = memberships_.own().file()) file->own().trim_state = state::TrimState::ready;
}

// A release that is under way must end before the host's libraries are torn down.
void Watcher::stop() {
  is_stopped_ = true;
  if (wait_until(steady_now() + 1000, [&] { return !is_in_round_; })) publisher_.withdraw();
}

bool Watcher::has_seen_work() const { return is_active || has_seen_work_; }

bool Watcher::is_needed() const {
  const auto has_context = [&](const Device* device) {
    return parts_.registry.has_context(device->ordinal);
  };
  return !is_stopped_ && std::ranges::any_of(parts_.registry.devices(), has_context) &&
         !is_last_thread();
}

void Watcher::run() {
  last_work_ = steady_now();
  for (bool goes_on = true; goes_on;) {
    pause_for(kRound * 1000);
    is_in_round_ = true;
    best_effort([&] {
      if (!is_stopped_) make_round();
      const std::lock_guard locked(starting_);
      goes_on = is_running_ = is_needed();
    });
    is_in_round_ = false;
  }
}

void Watcher::make_round() {
  note_activity();
  if (memberships_.is_any_file_deleted()) parts_.accounts.refresh_memberships();
  answer_trim_request();
  trim_if_idle();
  publisher_.publish(steady_now() - last_work_);
}

void Watcher::note_activity() {
  Bytes granted = 0;
  for (const Device* device : parts_.registry.devices())
    granted += parts_.ledger.usage(device->ordinal).granted;
  if (is_active) has_seen_work_ = true;
  const bool has_allocated = std::exchange(granted_, granted) != granted;
  if (is_active.exchange(false) || has_allocated) last_work_ = steady_now();
}

void Watcher::answer_trim_request() {
  StateFile* file = memberships_.own().file();
  if (!file) return;
  state::Slot& slot = file->own();
  const uint32_t asked = slot.trims_asked;
  const bool is_done = asked == slot.trims_done || trim("as asked");
  slot.trim_state = is_done ? state::TrimState::ready : state::TrimState::capturing;
  if (is_done) slot.trims_done = asked;
}

void Watcher::trim_if_idle() {
  const Millis patience = parts_.configuration.settings().idle, now = steady_now();
  const Millis quiet = now - last_work_;
  if (!patience || quiet < kRound / 2) return;
  if (last_trim_ > last_work_ && now - last_trim_ < kTimeBetweenTrims) return;
  if (quiet >= patience) {
    trim("after " + format_duration(quiet) + " with no GPU work (GPUCAP_IDLE)");
  } else if (quiet >= kShortestIdleness && is_anyone_waiting()) {
    trim("for a waiting job (GPUCAP_IDLE)");
  }
}

bool Watcher::is_anyone_waiting() const {
  const SharedFolder folder(parts_.configuration.settings(), SharedFolder::IfMissing::leave);
  const std::vector<std::string> names = folder.names();
  for (const std::string_view kind : {kBlockedNotice, kWaitingNotice}) {
    for (const Notice& waiter : folder.read_all(names, kind, kMostWaitersRead)) {
      for (const Device* device : parts_.registry.devices()) {
        if (waiter.device(device->uuid) && parts_.registry.has_context(device->ordinal))
          return true;
      }
    }
  }
  return false;
}

bool Watcher::trim(const std::string& reason) {
  if (parts_.registry.captures.any()) return false;
  last_trim_ = steady_now();
  for (const Device* device : parts_.registry.devices()) {
    if (!parts_.registry.has_context(device->ordinal)) continue;
    // No attempt ever succeeds, so every remedy has its turn.
    Failure wish = {.operation = Operation::trim,
                    .api = "",
                    .device = device->ordinal,
                    .status = CUDA_ERROR_OUT_OF_MEMORY,
                    .cause = Cause::cap};
    recovery_.retry_with_remedies(wish, [] {});
    if (wish.releases.empty()) continue;
    Event event = device_event(parts_.ledger, *device, "trimmed");
    event.releases = wish.releases;
    event.released = wish.released();
    event.message =
        strf("gave %s back on GPU %d, ", format_size(wish.released()).c_str(), device->ordinal) +
        reason;
    parts_.log.write(LogLevel::info, std::move(event));
  }
  publisher_.forget_caches();
  return !parts_.registry.captures.any();
}

}  // namespace gpucap
