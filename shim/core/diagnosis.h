// From the facts about a failure to its cause, the evidence, and one next step. Status codes
// mislead both ways, so the failing library's own status is the last thing consulted.
#pragma once

#include <optional>
#include <string>

#include "base/event.h"
#include "core/account.h"

namespace gpucap {

enum class Cause : uint8_t {
  cap,
  device_full,
  earlier_error,
  version_mismatch,
  no_device,
  forked,
  device_busy,
  unknown,
};

const char* name_of(Cause cause);
inline bool is_memory(Cause cause) { return cause == Cause::cap || cause == Cause::device_full; }

struct Frameworks {
  bool pytorch = false, cupy = false, tensorflow = false, jax = false;

  // These take a pool up front and cannot give it back.
  [[nodiscard]] bool keeps_pool() const { return tensorflow || jax; }
};

// An allocation that failed for lack of room.
struct Shortage {
  Bytes size = 0;
  bool by_cap = false;  // otherwise by the device
};

struct Facts {
  std::string action;  // "create a cuBLAS handle"; empty for an allocation
  bool for_handle = false;
  std::optional<int> device;
  Bytes requested = 0;
  std::optional<Shortage> shortage;  // in this call, or one made inside it
  std::optional<Usage> usage;
  std::optional<Bytes> device_free;
  // A library's code passes no allocator, so its failure for lack of room shows only as a fitting
  // status with less than this free. 0 where the status cannot mean that.
  Bytes too_little = 0;

  bool forked = false;  // CUDA was initialised in the parent
  int init_status = 0;  // of the last cuInit
  bool driver_found = true;
  std::string driver_error;  // names init_status
  std::string sticky_error;  // a kernel's error that the context still returns
  bool device_busy = false;  // a context was refused for the compute mode
  std::string compute_mode;
  std::string version_conflict;  // a sentence
  bool mixed_libraries = false;  // the conflict is among the libraries, not with the driver
  std::optional<std::string> visible_devices;

  Frameworks frameworks;
  std::string group;
  bool broken_cap = false, holding = false, waiting = false, growth = false;
  Bytes pinned_cache = 0;  // PyTorch's cache that live tensors keep from being released
  std::vector<std::string> notes;
};

Cause cause_of(const Facts& facts);

// Fills in cause, message, evidence, advice and shortfall. It reads the event's holders and
// neighbours.
void explain(const Facts& facts, Event& event);

}  // namespace gpucap
