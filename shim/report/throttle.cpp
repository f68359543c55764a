#include "report/throttle.h"

#include <utility>

#include "base/hash.h"

namespace gpucap {
namespace {

// Long enough for a framework to collect garbage and flush its cache.
constexpr Millis kImmediate = 10'000;
constexpr size_t kMostStacks = 16384, kMostThreads = 256;

uint64_t key_of(const Occurrence& failure) {
  uint64_t key = failure.python;
  for (const uintptr_t address : failure.native) key = mix_hash(key, address);
  return mix_hash(key, failure.kind);
}

// A loop's first call and its later ones are often two places in one function.
bool backs_off(const Occurrence& before, const Occurrence& now) {
  if (now.size == 0 || now.size >= before.size || now.python != before.python ||
      now.kind != before.kind || now.native.size() != before.native.size()) {
    return false;
  }
  size_t differing = 0;
  for (size_t i = 0; i < now.native.size(); ++i) differing += now.native[i] != before.native[i];
  return differing <= 1 && now.now - before.now < kImmediate;
}

}  // namespace

bool is_milestone(uint64_t count) {
  while (count > 100 && count % 10 == 0) count /= 10;
  return count == 100;
}

bool ReportThrottle::Episode::retried_by(Millis now, Bytes size) const {
  return size && size == last.size && now - last.now < (open ? kImmediate : last.piece ? 1000 : 0);
}

bool ReportThrottle::is_retry(uint64_t thread, Millis now, Bytes size) {
  const Locked locked(lock_);
  const auto found = episodes_.find(thread);
  return found != episodes_.end() && found->second.retried_by(now, size);
}

ReportThrottle::Episode& ReportThrottle::episode_of(uint64_t thread) {
  if (episodes_.size() >= kMostThreads)
    std::erase_if(episodes_, [](const auto& entry) { return !entry.second.withheld; });
  return episodes_[thread];
}

ReportThrottle::Decision ReportThrottle::on_failure(const Occurrence& failure) {
  const Locked locked(lock_);
  if (seen_.size() >= kMostStacks) seen_.clear();
  Episode& episode = episode_of(failure.thread);
  const bool retry = failure.retried || episode.retried_by(failure.now, failure.size);
  const bool step = episode.open && backs_off(episode.last, failure);
  const auto [entry, is_new] = seen_.try_emplace(key_of(failure));
  Seen& seen = entry->second;

  Decision decision;
  if (retry && (!seen.last_final || failure.now - *seen.last_final >= kFinalInterval)) {
    decision.final = true;
    seen.last_final = failure.now;
  } else if (step || !is_new) {
    decision.action = is_milestone(++seen.repeats) ? Decision::milestone : Decision::count;
    ++unreported_;
  } else if (failure.size && recovered_ >= kRecoveredReports) {
    decision.action = Decision::withhold;
  }
  decision.repeats = seen.repeats;

  if (!step) {
    // The final report replaces the one withheld for the first try.
    if (!decision.final) decision.overdue = std::move(episode.withheld);
    episode.withheld.reset();
    episode.reported = decision.action == Decision::report && !decision.final;
  }
  episode.last = failure;
  episode.open = true;
  episode.own_tries = 0;
  return decision;
}

int ReportThrottle::on_own_try(const Occurrence& failure) {
  const Locked locked(lock_);
  Episode& episode = episode_of(failure.thread);
  episode.own_tries = episode.retried_by(failure.now, failure.size) ? episode.own_tries + 1 : 1;
  episode.last = failure;
  episode.open = true;
  episode.reported = false;
  return episode.own_tries;
}

void ReportThrottle::withhold(uint64_t thread, Event event) {
  const Locked locked(lock_);
  episodes_[thread].withheld = std::move(event);
}

std::optional<Event> ReportThrottle::on_success(uint64_t thread, Millis now, Bytes size) {
  const Locked locked(lock_);
  const auto found = episodes_.find(thread);
  if (found == episodes_.end() || !found->second.open) return std::nullopt;
  Episode& episode = found->second;
  episode.open = false;
  std::optional<Event> withheld = std::exchange(episode.withheld, std::nullopt);
  if (size > episode.last.size || now - episode.last.now >= kImmediate) return withheld;
  recovered_ += episode.reported;
  unreported_ += withheld.has_value();
  return std::nullopt;
}

std::vector<Event> ReportThrottle::take_withheld() {
  const Locked locked(lock_);
  std::vector<Event> events;
  for (auto& [thread, episode] : episodes_) {
    if (episode.withheld) events.push_back(*std::exchange(episode.withheld, std::nullopt));
  }
  return events;
}

uint64_t ReportThrottle::unreported() {
  const Locked locked(lock_);
  return unreported_;
}

}  // namespace gpucap
