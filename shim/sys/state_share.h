// Connects one device's account to the process's slot in the state file.
#pragma once

#include "core/account.h"
#include "sys/state_control.h"

namespace gpucap {

class StateShare final : public Share {
 public:
  // Publishes the device, with the cap from the process's own settings.
  StateShare(const StateFile& file, size_t ordinal, const Uuid& uuid, const Policy& policy);

  Bytes others(Cap& cap) override;
  [[nodiscard]] bool in_group() const override { return !group_.empty(); }
  void raise(Bytes claim) override { entry_.claim = claim; }
  void publish(Bytes claim, Bytes used, Bytes peak) override;
  void count_refusal() override { ++entry_.refusals; }

  // As of the last call of others().
  [[nodiscard]] bool members_disagree() const { return view_.members_disagree; }

 private:
  void look_again(Cap& cap);

  state::Layout& layout_;
  state::Slot& slot_;
  state::DeviceEntry& entry_;
  size_t ordinal_;
  Policy policy_;
  std::string group_;

  CapView view_;
};

}  // namespace gpucap
