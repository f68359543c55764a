// Tells a profile's tensors apart as weights, gradients, optimizer state and activations. A look at
// Python names a model's state, but cannot be taken at the peak, which is often inside a backward
// pass. So all other tensors go by when they were made and freed. Not thread-safe.
#pragma once

#include <set>

#include "explain/batch_powers.h"
#include "log/event.h"
#include "python/claims.h"

namespace gpucap {

// What the program was doing when it made a tensor. `cast` is autocast's conversion of an operand.
enum class Phase : uint8_t { outside_model, forward, cast, backward, optimizer };

// For a tensor that is made on this stack, outside a backward pass.
Phase phase_on(const std::vector<PythonFrame>& stack);

struct TensorLife {
  Bytes size;
  Outline outline;
  Phase phase;
  uint8_t noted_power = 1;  // see BatchPowers
  bool is_freed = false, is_freed_in_backward = false;
  std::optional<TensorKind> known_kind = {};
  uint32_t first_pass = 0, last_pass = 0;  // how many backward passes had begun by then
};

class TensorKinds {
 public:
  TensorLife begin_life(Bytes size, Outline outline, Phase phase);
  void end_life(TensorLife& tensor, bool is_in_backward);

  // Whether the model is running, beside much memory that no look has been at.
  [[nodiscard]] bool wants_look(Bytes peak) const;
  // A look names each part of the state that it has found, and then ends.
  void name(TensorLife& tensor, TensorKind kind, Bytes exact_size);
  void end_look() { unnamed_after_look_ = unnamed_; }

  // Activations are all that would grow with the batch. In doubt, a step's tensor counts as one.
  [[nodiscard]] TensorKind kind_of(const TensorLife& tensor) const;
  // The power of the batch size with which a tensor would grow, or 0.
  [[nodiscard]] int power_of(const TensorLife& tensor) const;

 private:
  [[nodiscard]] bool outlives_its_step(const TensorLife& tensor) const;

  std::set<Bytes> weight_sizes_, activation_sizes_;
  BatchPowers powers_;
  Phase latest_phase_ = Phase::outside_model;
  bool has_run_model_ = false;
  uint32_t backward_passes_ = 0;
  Bytes unnamed_ = 0, unnamed_after_look_ = 0;  // in live tensors that were made outside the model
};

}  // namespace gpucap
