// Reads from a tensor's shape with which power of the batch size it would grow. Most grow in
// proportion, but a loss may compare each sample with each other one, or with each pair.
//
// One run shows only numbers, so each goes by its first use in a step. The rows of a matrix count
// samples, and what follows a tensor's first dimension counts features or tokens. A batch that
// happens to equal such a width is thus taken to grow in proportion. Not thread-safe.
#pragma once

#include <set>

#include "frameworks/framework.h"

namespace gpucap {

class BatchPowers {
 public:
  void begin_step();
  // Returns the power, at least 1, as far as the step has shown it.
  uint8_t note_tensor(const Outline& outline, bool may_hold_samples);
  void note_weight(const Outline& outline);

  // Weights are known only after the first tensors of their width have been made.
  [[nodiscard]] int power_of(const Outline& outline, int noted_power) const;

 private:
  std::set<uint32_t> sample_counts_, widths_;  // in this step
  std::set<uint32_t> widths_of_weights_;
};

}  // namespace gpucap
