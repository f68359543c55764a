// Replays a run's tensors through a model of PyTorch's caching allocator, to see whether they would
// fit in less room. Its cache is no part of what a job needs, but the gaps between its tensors are.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/quantity.h"

namespace gpucap::cli {

class TensorTrace {
 public:
  // Reads the trace of a CacheRecord. Gives nothing for one that no run could have left.
  static std::optional<TensorTrace> parse(std::string_view text);

  [[nodiscard]] bool has_activations() const;
  // These are for a run whose batch is `batch_scale` times as large.
  [[nodiscard]] Bytes peak(double batch_scale) const;
  [[nodiscard]] bool fits_in(Bytes room, double batch_scale = 1) const;

 private:
  struct Step {
    int32_t number;
    int power;  // of the batch size, with which the tensor grows

    [[nodiscard]] Bytes size(double batch_scale) const;
  };

  std::vector<Step> steps_;
};

}  // namespace gpucap::cli
