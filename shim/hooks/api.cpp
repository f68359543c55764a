// What gpucap.h looks up. These names and their behaviour never change; a new need gets a new name.
#include <cstring>

#include "hooks/process.h"
#include "recover/release_callbacks.h"

namespace gpucap {
namespace {

template <typename Work>
int guarded(const Work& work) {
  const KeepErrno keep;
  int result = GPUCAP_INACTIVE;
  best_effort([&] { result = work(); });
  return result;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Not for programs: it tells a second copy of gpucap in the process that it has nothing to add.
void gpucap_holds_quotas() {}

int gpucap_get_usage_v1(int ordinal, gpucap_usage* out, size_t size) {
  return guarded([&] {
    Process& process = current_process(Reread::yes);
    if (process.settings().disable) return GPUCAP_INACTIVE;
    if (!out) return GPUCAP_INVALID;
    Device* device = process.registry.find(ordinal);
    if (!device) return GPUCAP_NO_DEVICE;
    const Usage usage = process.accounts.fresh_usage(*device);
    const gpucap_usage figures = {
        usage.cap_on_device(),  usage.used,        usage.peak, usage.overhead,
        usage.unused_reserve(), usage.cap.is_set()};
    memset(out, 0, size);
    memcpy(out, &figures, std::min(size, sizeof figures));
    return GPUCAP_OK;
  });
}

int gpucap_add_release_callback_v1(gpucap_release_fn release, void* data) {
  return guarded([&] {
    if (!release) return GPUCAP_INVALID;
    add_callback({release, data});
    return current_process(Reread::yes).settings().disable ? GPUCAP_INACTIVE : GPUCAP_OK;
  });
}

int gpucap_remove_release_callback_v1(gpucap_release_fn release, void* data) {
  return guarded([&] {
    const bool removed = remove_callback({release, data});
    if (current_process(Reread::yes).settings().disable) return GPUCAP_INACTIVE;
    return removed ? GPUCAP_OK : GPUCAP_INVALID;
  });
}
}
#pragma GCC visibility pop

}  // namespace gpucap
