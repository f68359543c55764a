#include "watch/watcher.h"

#include <sys/stat.h>

#include "base/text.h"
#include "driver/activity.h"
#include "os/clock.h"
#include "state/shared_folder.h"

namespace gpucap {
namespace {

constexpr Millis kRound = 500;
// A sleeping process's cache can grow again, as when a notebook deletes a variable.
constexpr Millis kTimeBetweenTrims = 10'000;
constexpr size_t kMostWaitersRead = 32;

// How long a process must have done no work before it gives way to a waiting job. One that has
// worked for long is likely to be training, and pauses for checkpoints and data.
Millis longest_likely_pause(Millis time_at_work) {
  return std::clamp<Millis>(time_at_work / 3, 2000, 120'000);
}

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
  set_trim_state(state::TrimState::ready);
}

void Watcher::set_trim_state(state::TrimState state) const {
  if (StateFile* file = memberships_.own().file()) file->own().trim_state = state;
}

// A release that is under way must end before the host's libraries are torn down.
void Watcher::stop() {
  if (is_stopped_.exchange(true)) return;
  if (wait_until(steady_now() + 1000, [&] { return !is_in_round_; })) publisher_.withdraw();
}

bool Watcher::has_seen_work() const { return is_active || has_seen_work_; }

bool Watcher::is_needed() const {
  return !is_stopped_ && !parts_.registry.devices_with_context().empty() && !is_last_thread();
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
      if (goes_on || is_stopped_) return;
      // The last context may have ended during the round, and nobody is left to answer.
      set_trim_state(state::TrimState::unsupported);
      publisher_.publish(steady_now() - last_work_);
    });
    is_in_round_ = false;
  }
}

void Watcher::make_round() {
  note_activity();
  if (memberships_.is_stale()) parts_.accounts.refresh_memberships();
  answer_trim_request();
  trim_if_idle();
  publisher_.read_caches(steady_now() - last_work_);
  publisher_.publish(steady_now() - last_work_);
}

void Watcher::note_activity() {
  Bytes granted = 0;
  for (const Device* device : parts_.registry.devices())
    granted += parts_.ledger.usage(device->ordinal).granted;
  if (is_active) has_seen_work_ = true;
  const bool has_allocated = std::exchange(granted_, granted) != granted;
  if (!is_active.exchange(false) && !has_allocated) return;
  last_work_ = steady_now();
  time_at_work_ += kRound;
}

void Watcher::answer_trim_request() {
  StateFile* file = memberships_.own().file();
  if (!file) return;
  state::Slot& slot = file->own();
  const uint32_t asked = slot.trims_asked;
  const Trimmer::Outcome outcome =
      asked == slot.trims_done ? Trimmer::Outcome::done : trim(Trimmer::Request::asked, "as asked");
  slot.trim_state = outcome == Trimmer::Outcome::capturing ? state::TrimState::capturing
                                                           : state::TrimState::ready;
  if (outcome == Trimmer::Outcome::done) slot.trims_done = asked;
}

void Watcher::trim_if_idle() {
  const Millis patience = parts_.configuration.settings().idle, now = steady_now();
  const Millis quiet = now - last_work_;
  if (!patience || quiet < kRound / 2) return;
  if (last_trim_ > last_work_ && now - last_trim_ < kTimeBetweenTrims) return;
  if (quiet >= patience) {
    trim(Trimmer::Request::if_idle,
         "after " + format_duration(quiet) + " with no GPU work (GPUCAP_IDLE)");
  } else if (quiet >= longest_likely_pause(time_at_work_) && is_anyone_waiting()) {
    trim(Trimmer::Request::if_idle, "for a waiting job (GPUCAP_IDLE)");
  }
}

bool Watcher::is_anyone_waiting() const {
  const SharedFolder folder(parts_.configuration.settings(), SharedFolder::IfMissing::leave);
  const std::vector<std::string> names = folder.names();
  const std::vector<Device*> devices = parts_.registry.devices_with_context();
  for (const std::string_view kind : {kBlockedNotice, kWaitingNotice}) {
    for (const Notice& waiter : folder.read_all(names, kind, kMostWaitersRead)) {
      if (std::ranges::any_of(devices, [&](auto* device) { return waiter.device(device->uuid); }))
        return true;
    }
  }
  return false;
}

Trimmer::Outcome Watcher::trim(Trimmer::Request request, const std::string& reason) {
  const Trimmer::Outcome outcome = trimmer_.trim(request, reason);
  if (outcome == Trimmer::Outcome::busy) last_work_ = steady_now();
  if (outcome == Trimmer::Outcome::done) {
    last_trim_ = steady_now();
    publisher_.forget_caches();
  }
  return outcome;
}

}  // namespace gpucap
