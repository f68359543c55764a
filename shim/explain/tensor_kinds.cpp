#include "explain/tensor_kinds.h"

namespace gpucap {
namespace {

// How much larger than its tensor a block of this size may be. PyTorch rounds a size up, and does
// not split a small rest off a large block.
Bytes slack_of(Bytes block) { return block > kMiB ? kMiB : kTraceUnit - 1; }

bool has_between(const std::set<Bytes>& sizes, Bytes least, Bytes most) {
  return sizes.lower_bound(least) != sizes.upper_bound(most);
}

bool is_unnamed(const TensorLife& tensor) {
  return tensor.phase == Phase::outside_model && !tensor.known_kind;
}

}  // namespace

// An optimizer's step may run the model itself, by a closure.
Phase phase_on(const std::vector<PythonFrame>& stack) {
  for (const PythonFrame& frame : stack) {
    if (frame.function == "_call_impl" || frame.function == "closure") return Phase::forward;
    if (frame.file.find("/torch/optim/") != std::string::npos) return Phase::optimizer;
  }
  return Phase::outside_model;
}

TensorLife TensorKinds::begin_life(Bytes size, Outline outline, Phase phase) {
  backward_passes_ += phase == Phase::backward && latest_phase_ != Phase::backward;
  if (phase != Phase::backward && latest_phase_ == Phase::backward) powers_.begin_step();
  latest_phase_ = phase;
  has_run_model_ |= phase == Phase::forward || phase == Phase::backward;
  if (phase == Phase::outside_model) unnamed_ += size;
  const bool may_hold_samples =
      phase == Phase::forward || (phase == Phase::outside_model && has_run_model_);
  return {.size = size,
          .outline = outline,
          .phase = phase,
          .noted_power = powers_.note_tensor(outline, may_hold_samples),
          .first_pass = backward_passes_};
}

void TensorKinds::end_life(TensorLife& tensor, bool is_in_backward) {
  if (is_unnamed(tensor)) unnamed_ -= tensor.size;
  tensor.is_freed = true;
  tensor.is_freed_in_backward = is_in_backward;
  tensor.last_pass = backward_passes_;
  if (is_unnamed(tensor) && !has_run_model_) tensor.known_kind = TensorKind::other;
  const bool was_saved_for_backward = is_unnamed(tensor) && is_in_backward;
  // What the loop makes outside the model and drops again is an input, however long it is staged.
  const Bytes least = saturating_sub(tensor.size, slack_of(tensor.size));
  const bool was_input = is_unnamed(tensor) && tensor.first_pass > 0 && outlives_its_step(tensor) &&
                         !has_between(weight_sizes_, least, tensor.size);
  if (was_saved_for_backward || was_input ||
      (tensor.phase == Phase::forward && !outlives_its_step(tensor)))
    activation_sizes_.insert(tensor.size);
}

bool TensorKinds::wants_look(Bytes peak) const {
  return latest_phase_ != Phase::outside_model &&
         unnamed_ > unnamed_after_look_ + unnamed_after_look_ / 4 + peak / 20;
}

void TensorKinds::name(TensorLife& tensor, TensorKind kind, Bytes exact_size) {
  if (is_unnamed(tensor)) unnamed_ -= tensor.size;
  tensor.known_kind = kind;
  if (kind != TensorKind::weights) return;
  weight_sizes_.insert(exact_size);
  powers_.note_weight(tensor.outline);
}

// A step's results often last until the next step has replaced them.
bool TensorKinds::outlives_its_step(const TensorLife& tensor) const {
  return (tensor.is_freed ? tensor.last_pass : backward_passes_) - tensor.first_pass > 1;
}

TensorKind TensorKinds::kind_of(const TensorLife& tensor) const {
  if (tensor.known_kind) return *tensor.known_kind;
  if (tensor.phase == Phase::optimizer) return TensorKind::optimizer;
  if (!has_run_model_) return TensorKind::other;
  const Bytes slack = slack_of(tensor.size), least = saturating_sub(tensor.size, slack);
  const bool has_weights_size = has_between(weight_sizes_, least, tensor.size);
  const bool is_result_of_backward =
      tensor.phase == Phase::backward && !tensor.is_freed_in_backward;
  if (is_result_of_backward && (has_weights_size || weight_sizes_.empty()))
    return TensorKind::gradients;
  if (has_between(activation_sizes_, least, tensor.size + slack)) return TensorKind::activations;
  if (outlives_its_step(tensor)) return TensorKind::other;
  // Under mixed precision, a weight's copy and that copy's gradient have half of its size.
  const bool is_like_weight =
      has_weights_size || has_between(weight_sizes_, 2 * least, 2 * tensor.size);
  if (!is_like_weight || tensor.phase == Phase::forward) return TensorKind::activations;
  return tensor.phase == Phase::backward ? TensorKind::gradients
         : tensor.phase == Phase::cast   ? TensorKind::weights
                                         : TensorKind::other;
}

int TensorKinds::power_of(const TensorLife& tensor) const {
  if (kind_of(tensor) != TensorKind::activations) return 0;
  return powers_.power_of(tensor.outline, tensor.noted_power);
}

}  // namespace gpucap
