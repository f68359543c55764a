#include "explain/tensor_profile.h"

#include <algorithm>

#include "base/clock.h"
#include "python/python_stack.h"

namespace gpucap {
namespace {

constexpr size_t kMostProfiledSites = 8000;
// Reading another thread's stack takes system calls.
constexpr Millis kBorrowInterval = 20;

}  // namespace

// `stack` is the calling thread's if it is null.
uint32_t TensorProfile::site_for(uint64_t hash, const std::vector<PythonFrame>* stack) {
  if (const uint32_t* known = site_numbers_.find(hash | 1)) return *known;
  if (sites_.size() >= kMostProfiledSites) return 0;
  sites_.push_back({.stack = stack ? *stack : python_stack()});
  return site_numbers_[hash | 1] = sites_.size() - 1;
}

uint32_t TensorProfile::current_site(bool is_new_peak) {
  if (const uint64_t hash = python_stack_hash()) {
    may_have_moved_on_ = true;
    return site_for(hash, nullptr);
  }
  if (may_have_moved_on_ && (is_new_peak || steady_now() - borrowed_at_ >= kBorrowInterval)) {
    const std::vector<PythonFrame> stack = python_stack();
    borrowed_site_ = stack.empty() ? 0 : site_for(hash_of(stack), &stack);
    borrowed_at_ = steady_now();
    may_have_moved_on_ = false;
  }
  return borrowed_site_;
}

void TensorProfile::note(const TensorChange& change) {
  reserved_ = change.reserved;
  most_reserved_ = std::max(most_reserved_, reserved_);
  if (change.size == 0 || change.address == 0) return;
  history_.record(steady_now(), change.live);
  change.size > 0 ? note_allocation(change) : note_free(change);
}

void TensorProfile::note_allocation(const TensorChange& change) {
  const uint32_t site = current_site(change.live > peak());
  const Phase phase = change.is_in_backward ? Phase::backward
                      : change.is_cast      ? Phase::cast
                                            : sites_[site].phase;
  const TensorLife life = kinds_.begin_life(change.size, change.outline, phase);
  tensors_[change.address] = {.number = ++allocations_, .site = site, .life = life};
  if (!is_trace_cut_short()) {
    trace_.push_back(static_cast<int32_t>(allocations_));
    traced_lives_.push_back(life);
  }
  if (!rises_.note(allocations_, change.live, site)) return;
  allocation_at_peak_ = allocations_;
  freed_since_peak_.clear();
}

void TensorProfile::note_free(const TensorChange& change) {
  std::optional<Tensor> tensor = tensors_.take(change.address);
  if (!tensor) return;
  kinds_.end_life(tensor->life, change.is_in_backward);
  update_trace(*tensor);
  if (tensor->number <= allocation_at_peak_) freed_since_peak_.push_back(*tensor);
  if (!is_trace_cut_short()) trace_.push_back(-static_cast<int32_t>(tensor->number));
}

void TensorProfile::note_state(const std::vector<Claim>& state) {
  for (const Claim& claim : state) {
    Tensor* tensor = claim.memory.key ? tensors_.find(claim.memory.key) : nullptr;
    if (!tensor) continue;
    kinds_.name(tensor->life, claim.kind, claim.memory.size);
    update_trace(*tensor);
  }
  kinds_.end_look();
}

void TensorProfile::update_trace(const Tensor& tensor) {
  if (tensor.number <= traced_lives_.size()) traced_lives_[tensor.number - 1] = tensor.life;
}

std::string TensorProfile::trace() const {
  std::string text;
  for (const int32_t step : trace_) {
    if (!text.empty()) text += ' ';
    if (step < 0) {
      text += std::to_string(step);
      continue;
    }
    const TensorLife& life = traced_lives_[step - 1];
    const Bytes units = round_up(life.size, kTraceUnit) / kTraceUnit;
    text += std::to_string(std::min<Bytes>(units, INT32_MAX));
    text.append(kinds_.power_of(life), '*');
  }
  return text;
}

std::vector<Holder> TensorProfile::holders(size_t most) const {
  using Place = std::pair<uint32_t, TensorKind>;
  std::map<Place, SiteTotal> totals;
  const auto count = [&](const Tensor& tensor) {
    totals[{tensor.site, kinds_.kind_of(tensor.life)}].add(tensor.life.size);
  };
  std::ranges::for_each(freed_since_peak_, count);
  for (const auto& [address, tensor] : tensors_.cells()) {
    if (address && tensor.number <= allocation_at_peak_) count(tensor);
  }
  std::vector<std::pair<Place, SiteTotal>> sorted(totals.begin(), totals.end());
  std::ranges::stable_sort(sorted, std::greater(), [](auto& each) { return each.second.bytes; });

  std::vector<Holder> holders;
  std::map<TensorKind, SiteTotal> rest;
  for (const auto& [place, total] : sorted) {
    const auto& [site, kind] = place;
    if (site == 0 || holders.size() == most) {
      rest[kind].add(total.bytes, total.blocks);
      continue;
    }
    holders.push_back({.bytes = total.bytes,
                       .blocks = total.blocks,
                       .python = sites_[site].stack,
                       .kind = kind_name(kind)});
  }
  for (const auto& [kind, total] : rest) {
    holders.push_back({.bytes = total.bytes,
                       .blocks = total.blocks,
                       .kind = kind_name(kind),
                       .what = "tensors of other lines"});
  }
  return holders;
}

}  // namespace gpucap
