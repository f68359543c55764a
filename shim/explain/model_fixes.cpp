// Fixes that change how a model is trained or run.
#include <cinttypes>

#include "base/text.h"
#include "explain/fixes.h"
#include "log/frames.h"

namespace gpucap {
namespace {

// All that a smaller batch could save is what is not the model's state.
bool is_mostly_model(const Case& c) {
  const Bytes asked = c.is_in_backward() ? 0 : c.failure.wanted();  // that may be a gradient
  return c.model_state() && 10 * c.model_state() >= 8 * (c.live() + asked);
}

// The request, and what the step under way has made so far.
Bytes of_this_step(const Case& c) {
  Bytes lasting = c.model_state();
  for (const Keeper& keeper : c.keepers()) {
    if (keeper.steps || keeper.is_checkpoint)
      lasting += keeper.advice.empty() ? 0 : keeper.holder.bytes;
  }
  return saturating_sub(c.live(), lasting) + c.failure.wanted();
}

bool works_on_batch(const Case& c) {
  if (c.is_making_model() || c.is_in_optimizer() || is_mostly_model(c) || c.is_copying_data_set() ||
      of_this_step(c) < c.capacity() / 8)
    return false;
  return c.is_in_file({"/torch/nn/", "/torch/autograd/", "/keras/", "/flax/", "/transformers/"}) ||
         c.bytes_of({"activations"}) > c.live() / 10 ||
         c.user_mentions({"BATCH", "GRADIENTTAPE", "VALUE_AND_GRAD", "TRAIN_STEP"});
}

bool is_evaluating(const Case& c) { return c.work.purpose == Work::Purpose::evaluation; }

// A model that is only loaded is in eval mode, and may yet be trained in it.
bool needs_no_backward(const Case& c) {
  if (c.is_in_backward() || c.work.takes_gradients_to_evaluate) return false;
  const bool may_follow = c.mentions({"BACKWARD", "AUTOGRAD"});
  if (!may_follow && (!c.work.has_optimizer || c.work.is_in_eval_mode)) return true;
  const bool has_trained = c.bytes_of({"gradients", "optimizer"}) > 0;
  if (is_evaluating(c)) return !may_follow || has_trained || c.work.is_in_eval_mode;
  return c.work.is_in_eval_mode && has_trained && c.user_mentions({"EVAL"});
}

bool trains_with_large_activations(const Case& c) {
  const bool is_large = c.bytes_of({"activations"}) >= c.live() / 3 ||
                        (c.is_in_backward() && of_this_step(c) >= c.live() / 2);
  return c.facts.look && is_large && works_on_batch(c) && !needs_no_backward(c);
}

Bytes bytes_named(const Case& c, Case::Words parts) {
  Bytes bytes = 0;
  for (const Keeper& keeper : c.keepers())
    bytes += has_any(keeper.holder.name, parts) ? keeper.holder.bytes : 0;
  return bytes;
}

}  // namespace

Offer no_grad(const Case& c) {
  const Bytes activations = c.bytes_of({"activations"});
  if (activations < c.live() / 4 || !activations || !needs_no_backward(c)) return {};
  const Keeper largest = c.keepers().front();
  const bool is_kept = largest.holder.kind == "activations" && !largest.advice.empty();
  // Graphs that a loop keeps are a leak, and have a fix of their own.
  if (is_kept && !c.work.is_in_eval_mode && !is_evaluating(c)) return {};
  return {.text = "run it under torch.no_grad()",
          .frees = activations,
          .because = format_size(activations) + " is kept for a backward pass, and " +
                     (c.work.is_in_eval_mode ? "the model is in eval mode" : "none is in sight")};
}

Offer gather_on_host(const Case& c) {
  if (!c.is_in_function({"evaluation_loop", "prediction_loop"}) ||
      !c.is_in_file({"/transformers/"}))
    return {};
  const Bytes gathered = bytes_named(c, {"all_preds", "preds_host", "all_labels", "all_inputs"});
  if (gathered < c.live() / 4 && !c.is_in_function({"nested_concat"})) return {};
  return {.text =
              "eval_accumulation_steps=1 in TrainingArguments, which moves them to the CPU, or "
              "a preprocess_logits_for_metrics that keeps less",
          .because = "the Trainer gathers every batch's logits on the GPU, whatever the batch size",
          .growth = "the gathered logits grow with each batch",
          .is_last = true};
}

Offer predict_in_slices(const Case& c) {
  if (!c.is_in_function({"predict"}) || !c.is_in_file({"/keras/"}) ||
      bytes_named(c, {"outputs"}) < c.capacity() / 4)
    return {};
  return {.text = "call predict on slices of the data, or predict_on_batch in a loop",
          .because = "predict gathers every batch's outputs on the GPU, whatever the batch size",
          .is_last = true};
}

Offer fewer_tokens(const Case& c) {
  const Bytes cache =
      bytes_named(c, {"past", "kv_cache", "key_cache", "value_cache", "k_cache", "v_cache"});
  const bool is_generating = c.is_in_function({"generate"}) && c.is_in_file({"/torch/nn/"}) &&
                             c.mentions({"TOKEN", "MAX_LEN"});
  if (!is_generating && cache <= c.live() / 4) return {};
  if (is_mostly_model(c) || !c.facts.look) return {};
  return {
      .text = std::string(c.work.batch == 1 ? "fewer tokens"
                                            : "fewer sequences or beams at once, or fewer tokens") +
              " (a shorter prompt, a lower max_new_tokens)",
      .frees = of_this_step(c) + cache,
      .because = cache ? "the cache of keys and values holds " + format_size(cache) +
                             ", and grows with each token"
                       : ""};
}

Offer smaller_batch(const Case& c) {
  if (!works_on_batch(c) || c.work.batch == 1 || !fewer_tokens(c).text.empty()) return {};
  return {"a smaller batch", of_this_step(c)};
}

Offer smaller_input(const Case& c) {
  if (!works_on_batch(c) || c.work.batch != 1 || !fewer_tokens(c).text.empty()) return {};
  return {.text = "shorter sequences or smaller images",
          .frees = of_this_step(c),
          .because = "the batch is 1 already"};
}

Offer accumulate(const Case& c) {
  if (!trains_with_large_activations(c) || c.work.batch == 1) return {};
  return {"gradient accumulation over smaller batches, which keeps the effective batch",
          of_this_step(c)};
}

Offer checkpoint(const Case& c) {
  if (!trains_with_large_activations(c) || c.work.has_checkpointing) return {};
  return {"activation checkpointing (torch.utils.checkpoint, gradient_checkpointing=True)",
          of_this_step(c) - c.failure.wanted()};
}

Offer mixed_precision(const Case& c) {
  if (!trains_with_large_activations(c) || c.work.has_half_precision) return {};
  return {"mixed precision (torch.autocast)", of_this_step(c) / 2};
}

Offer step_one_by_one(const Case& c) {
  const auto is_for_all = [](const PythonFrame& frame) {
    return frame.function.starts_with("_multi_tensor_");
  };
  if (!c.is_in_optimizer() || std::ranges::none_of(c.event.python, is_for_all)) return {};
  return {.text = "foreach=False or fused=True in the optimizer's constructor",
          .because = "the optimizer's step makes a temporary copy of all weights at once"};
}

Offer smaller_optimizer(const Case& c) {
  const Bytes state = c.bytes_of({"optimizer"});
  if (!c.is_in_optimizer() && (state < c.live() / 4 || !state || !is_mostly_model(c))) return {};
  // Its state may be far from complete.
  return {.text = "an optimizer with less state (SGD, Adafactor, 8-bit Adam)",
          .frees = c.is_in_optimizer() ? kHuge : state,
          .because = c.is_in_optimizer()
                         ? "the optimizer is asking, and its needs do not depend on the batch"
                         : ""};
}

Offer smaller_model(const Case& c) {
  if (!c.is_making_model() && !c.is_in_optimizer() && !is_mostly_model(c)) return {};
  return {.text = std::string("a smaller model") +
                  (c.work.has_half_precision ? ", or a quantised one" : ", or lower precision") +
                  (c.is_in_function({"add_weight"}) ? ", or one process for each model of a search"
                                                    : ""),
          .because = c.work.model_to_move || c.is_in_optimizer() ? ""
                     : c.is_making_model() ? "a layer is making its weights, whatever the batch"
                                           : "the model holds most of it, whatever the batch"};
}

Offer smaller_request(const Case& c) {
  const Bytes size = c.failure.wanted();
  if (size < c.capacity() / 4 || c.is_handle() || c.is_making_model() || c.is_in_optimizer() ||
      works_on_batch(c))
    return {};
  // How much is free inside a pool is not known.
  const Bytes room = c.cause == Cause::framework_pool ? 0 : saturating_sub(c.wanted, c.missing);
  const bool has_line = !c.event.stack.empty() || !c.event.python.empty();
  return {
      "ask for " +
          (room ? "at most " + format_size_below(room, size) : "less than " + format_size(size)) +
          (has_line ? " at " + c.failing_line() : "") + ", or do that work in parts",
      c.cause == Cause::framework_pool ? kHuge : size - 1};
}

Offer check_size(const Case& c) {
  constexpr Bytes kWild = 16;
  const Bytes times = c.usage.total ? c.failure.wanted() / c.usage.total : 0;
  // Attention over a long input, or a convolution of a large one, is that large by right.
  const bool is_product = c.is_in_native("bmm") || c.is_in_native("::mm") ||
                          c.is_in_native("attention") || c.is_in_native("convolution");
  if (times < kWild || is_product) return {};
  return {.text = "check the size: an overflow or an unintended broadcast is likely (a guess)",
          .because = strf("the request is %" PRIu64 " times the device's size", times)};
}

}  // namespace gpucap
