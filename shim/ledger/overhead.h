// Contexts, code and local memory pass no allocator. They are the overhead: the driver's figure for
// the process, less the holdings. measure/ gets that figure, and this keeps the result.
//
// Invariant: a measurement never mistakes an allocation or a free for overhead. Other threads go on
// calling the driver while it is taken, so the figure may or may not include their blocks. The most
// that they held meanwhile is therefore subtracted, and a measurement that overlapped any call may
// raise the overhead but never lower it.
#pragma once

#include <algorithm>
#include <optional>

#include "base/quantity.h"

namespace gpucap {

// Only an undisturbed measurement confirms the holdings, so one request may need several.
inline constexpr int kMostMeasurements = 16;

// Nobody knows what a load will take before it is made, so usage may pass the cap by this much
// before one fails.
inline constexpr Bytes kOverheadTolerance = 32 * kMiB;

// How high a request takes usage.
struct Levels {
  Bytes own = 0;
  Bytes with_others = 0;  // who share a limit

  void raise_to(Levels other) {
    *this = {std::max(own, other.own), std::max(with_others, other.with_others)};
  }
  void lower_to(Levels other) {
    *this = {std::min(own, other.own), std::min(with_others, other.with_others)};
  }
};

// The books as they were just before the driver was asked for its figure.
struct MeasurementStart {
  Bytes accounted;  // what the figure may include that is not overhead
  Bytes unmeasured;
  uint64_t changes;
  bool quiet;  // no call was under way
};

// What has happened since then.
struct MeasurementProgress {
  Bytes granted;  // the most by which the holdings have been above `accounted`
  bool undisturbed;
};

class Overhead {
 public:
  [[nodiscard]] Bytes bytes() const { return bytes_; }
  [[nodiscard]] bool is_estimate() const { return is_estimate_; }
  // The part that appeared while handles were being created.
  [[nodiscard]] Bytes of_handles() const { return of_handles_; }

  void set(Bytes bytes, bool is_estimate) {
    bytes_ = bytes;
    is_estimate_ = is_estimate;
    of_handles_ = std::min(of_handles_, bytes);
  }
  void add(Bytes bytes) { bytes_ += bytes; }
  void add_estimate(Bytes bytes) { set(bytes_ + bytes, true); }
  void remove(Bytes bytes) { set(saturating_sub(bytes_, bytes), is_estimate_); }
  void count_as_handles(Bytes bytes) { of_handles_ = std::min(of_handles_ + bytes, bytes_); }

  // The most that it is thought to have grown since it was measured.
  [[nodiscard]] Bytes unmeasured() const { return unmeasured_; }
  void add_unmeasured(Bytes bytes) { unmeasured_ = std::min(unmeasured_ + bytes, kHuge); }

  [[nodiscard]] Bytes granted() const { return granted_; }

  // These bracket each driver call that allocates or frees.
  void begin_call(Bytes granted = 0) {
    granted_ += granted;
    ++calls_under_way_;
  }
  void end_call() {
    --calls_under_way_;
    ++changes_;
  }
  void note_change() { ++changes_; }
  // While this stays the same, the books are exact. It is empty while they may not be.
  [[nodiscard]] std::optional<uint64_t> steady_mark() const {
    return calls_under_way_ || may_be_too_high_ ? std::nullopt : std::optional(changes_);
  }

  [[nodiscard]] bool is_being_measured() const { return measurements_under_way_; }
  // Meanwhile, for each change in what the driver's figure may include that is not overhead.
  void note_accounted(Bytes bytes) {
    most_accounted_ = std::max(most_accounted_, bytes);
    least_accounted_ = std::min(least_accounted_, bytes);
  }

  MeasurementStart start_measurement(Bytes accounted) {
    if (measurements_under_way_++ == 0) most_accounted_ = least_accounted_ = accounted;
    return {accounted, unmeasured_, changes_, calls_under_way_ == 0};
  }
  // The highest figure is kept since the oldest measurement under way, so it can predate `start`.
  [[nodiscard]] MeasurementProgress since(const MeasurementStart& start) const {
    if (start.quiet && calls_under_way_ == 0 && start.changes == changes_)
      return {.granted = 0, .undisturbed = true};
    return {.granted = saturating_sub(most_accounted_, start.accounted), .undisturbed = false};
  }
  // A disturbed one may have missed as much as the holdings have moved.
  void end_measurement(const MeasurementStart& start, Bytes level, bool undisturbed) {
    measurements_under_way_ -= measurements_under_way_ > 0;
    last_measured_at_ = level;
    may_be_too_high_ = !undisturbed;
    const Bytes doubt = undisturbed ? 0 : most_accounted_ - least_accounted_;
    unmeasured_ = saturating_sub(unmeasured_, saturating_sub(start.unmeasured, doubt));
  }

  // Whether to measure before a request takes usage to `levels`, even if the device shows no
  // change. That happens at a new peak beyond halfway from the last measurement to the limit, so
  // about ten times on the way there and never in a steady loop. It also happens if memory that may
  // be uncounted would pass the limit.
  [[nodiscard]] bool needs_measurement(Levels levels, Bytes limit, Bytes possibly_uncounted,
                                       int measurements) const {
    possibly_uncounted += unmeasured_;
    if (!is_new_peak(levels) && !possibly_uncounted) return false;
    const Bytes level = levels.with_others;
    const bool past_halfway = is_new_peak(levels) && level > (last_measured_at_ + limit) / 2;
    if (past_halfway && measurements == 0) return true;
    return level + possibly_uncounted > limit && measurements < kMostMeasurements;
  }
  // What the others once held must not hide a peak of the process's own.
  [[nodiscard]] bool is_new_peak(Levels levels) const {
    return levels.own > checked_up_to_.own || levels.with_others > checked_up_to_.with_others;
  }
  // The highest levels at which a request has passed these checks.
  void note_checked(Levels levels) { checked_up_to_.raise_to(levels); }
  // For a request that has failed after all, which says nothing of the levels below its own.
  void forget_checks_above(Levels levels) { checked_up_to_.lower_to(levels); }
  [[nodiscard]] Levels checked_up_to() const { return checked_up_to_; }

 private:
  Bytes bytes_ = 0, of_handles_ = 0, granted_ = 0, unmeasured_ = 0;
  Levels checked_up_to_;
  Bytes last_measured_at_ = 0;
  Bytes most_accounted_ = 0, least_accounted_ = 0;
  uint64_t changes_ = 0, calls_under_way_ = 0, measurements_under_way_ = 0;
  bool is_estimate_ = false, may_be_too_high_ = false;
};

}  // namespace gpucap
