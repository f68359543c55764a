// The course of a call that takes device memory without asking for a size: a load, a launch, a new
// stream. With lazy loading, this is where a full device shows first.
#pragma once

#include "hooks/nesting.h"
#include "hooks/places.h"

namespace gpucap {

struct OverheadCall {
  const char* action;       // completes "could not ..."
  bool loads_code = false;  // it is refused while usage is well past the cap
  Bytes usual = 64 * kMiB;  // a generous figure for what it takes
};

inline constexpr OverheadCall kLoadModule{"load a module", true},
    kLoadKernel{"load a kernel", true, 8 * kMiB}, kLaunch{"launch a kernel"},
    kLaunchGraph{"launch a graph"}, kUploadGraph{"upload a graph"},
    kInstantiateGraph{"instantiate a graph"}, kChangeGraph{"change a graph"},
    kCreateStream{"create a stream", false, 8 * kMiB}, kCreateEvent{"create an event"},
    kCreateTexture{"create a texture or surface"}, kCreatePool{"create a memory pool"},
    kCreateGreenContext{"create a green context"}, kRaiseLimit{"raise a limit"},
    kMapMemory{"map memory"}, kSynchronise{"finish the GPU's work"};

class OverheadCalls {
 public:
  using Call = std::function<Status()>;
  using Undo = std::function<void()>;

  struct Parts {
    CallSites& sites;
    Ledger& ledger;
    LiveHandles& live_handles;
    DeviceRegistry& registry;
    OverheadMeter& meter;
    GrowthWatch& growth;
    Recovery& recovery;
    Reporter& reporter;
    Places& places;
  };
  explicit OverheadCalls(const Parts& parts) : parts_(parts) {}

  // Makes the call, and charges what it took. If that is well past the cap and there is an `undo`,
  // the call is taken back and fails.
  Status make(const char* api, const OverheadCall& kind, const Call& call, const Undo& undo = {});
  // The same for a lookup, which can load code only the first time that `symbol` is asked for.
  Status look_up(const char* api, uint64_t symbol, const Call& call);
  // The same for a call that leaves a new stream or module in `*out`, which is listed under `what`.
  Status create(const char* api, const OverheadCall& kind, const char* what, const void* out,
                const Call& call, const Undo& undo = {});
  // For a call that may give such memory back, which those who share a limit could not find out.
  Status destroy(const Call& call);
  Status unload(const void* module, const Call& call);

  // These are for frequent calls, and measure nothing unless the call runs out of memory. For the
  // first, it has done so already.
  Status retry(const char* api, const OverheadCall& kind, const Call& call);
  Status try_and_retry(const char* api, const OverheadCall& kind, const Call& call) {
    const Status status = call();
    return status == CUDA_ERROR_OUT_OF_MEMORY ? retry(api, kind, call) : status;
  }
  // For a synchronisation that has run out of memory. A second try would only hide that.
  void report_wait(const char* api);

 private:
  class Course;

  const Parts parts_;
  SpinLock lock_;
  FlatMap<bool> looked_up_;  // by symbol and context
};

}  // namespace gpucap
