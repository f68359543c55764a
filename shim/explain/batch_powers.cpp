#include "explain/batch_powers.h"

namespace gpucap {

void BatchPowers::begin_step() {
  sample_counts_.clear();
  widths_.clear();
}

// Tensors of over three dimensions are left out, since their channels or heads may equal the batch.
uint8_t BatchPowers::note_tensor(const Outline& outline, bool may_hold_samples) {
  const uint32_t rows = outline.sizes[0];
  if (outline.rank < 2 || outline.rank > outline.sizes.size() || rows < 2 || widths_.contains(rows))
    return 1;
  const bool has_samples = sample_counts_.contains(rows);
  uint8_t power = 1;
  for (const uint32_t size : std::span(outline.sizes).subspan(1, outline.rank - 1)) {
    if (has_samples && sample_counts_.contains(size)) {
      ++power;
    } else {
      // The rows of a table of positions have looked like samples until now.
      sample_counts_.erase(size);
      widths_.insert(size);
    }
  }
  if (may_hold_samples && outline.rank == 2 && !widths_.contains(rows)) sample_counts_.insert(rows);
  return power;
}

// A module's square buffer may be a loss's mask, whose size is the batch's.
void BatchPowers::note_weight(const Outline& outline) {
  const auto [rows, columns, depth] = outline.sizes;
  if (rows != columns) widths_of_weights_.insert({rows, columns});
}

int BatchPowers::power_of(const Outline& outline, int noted_power) const {
  const auto [rows, columns, depth] = outline.sizes;
  return widths_of_weights_.contains(rows) || widths_of_weights_.contains(columns) ? 1
                                                                                   : noted_power;
}

}  // namespace gpucap
