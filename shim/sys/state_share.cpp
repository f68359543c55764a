#include "sys/state_share.h"

namespace gpucap {
namespace {

// An override outlives the member that it was given to.
void adopt(state::Override& own, const state::Override* newest) {
  if (!newest || newest->serial <= own.serial) return;
  own.value = newest->value.load();
  own.serial = newest->serial.load();
}

}  // namespace

StateShare::StateShare(const StateFile& file, size_t ordinal, const Uuid& uuid,
                       const Policy& policy)
    : Share(file.layout().epoch),
      layout_(file.layout()),
      slot_(file.own()),
      entry_(slot_.devices[ordinal]),
      ordinal_(ordinal),
      policy_(policy),
      group_(slot_.group_name()) {
  entry_.uuid = uuid;
  // One member's typo stops that member alone.
  const bool counts = !policy.cap.source.empty() && policy.cap.bytes > 0;
  entry_.configured = counts ? policy.cap.bytes : state::kNoCap;
  entry_.total = policy.total;
  ++layout_.epoch;
}

void StateShare::look_again(Cap& cap) {
  const uint64_t epoch = layout_.epoch;
  view_ = view_cap(layout_, slot_, ordinal_);
  cap = policy_.cap;
  if (view_.override) {
    cap = {std::min(view_.cap, policy_.total), "given by gpucap set"};
    if (view_.general && view_.general != &slot_.override) adopt(slot_.override, view_.general);
    if (view_.override != view_.general) adopt(entry_.override, view_.override);
  } else if (view_.cap < cap.bytes || (cap.source.empty() && view_.cap == cap.bytes)) {
    cap = {view_.cap, "the lowest among its members"};
  }
  seen_ = epoch;
}

Bytes StateShare::others(Cap& cap) {
  if (outdated()) [[unlikely]]
    look_again(cap);
  Bytes sum = 0;
  for (const CapView::Peer& peer : view_.peers) {
    const Bytes claim = peer.entry->claim;
    if (peer.slot->token == peer.token) sum += std::min(claim, kHuge);
  }
  return sum;
}

void StateShare::publish(Bytes claim, Bytes used, Bytes peak) {
  entry_.claim.store(claim, std::memory_order_release);
  entry_.used.store(used, std::memory_order_relaxed);
  entry_.peak.store(peak, std::memory_order_relaxed);
}

}  // namespace gpucap
