// The last net. A program that asks for the text of an out-of-memory status has most likely just
// met one, perhaps in a call that has no hook.
#include "hooks/handlers.h"

namespace gpucap {
namespace {

void notice_question(Process& process, const char* api, Status status) {
  if (status == CUDA_ERROR_OUT_OF_MEMORY) process.reporter.report_held_refusal();
  const bool is_news =
      process.reporter.error_texts.reveals_failure(status, pthread_self(), steady_now());
  if (!is_news || outer_calls.creation || outer_calls.failed_last_time) return;
  const Device* device = process.contexts.current_device();
  if (const auto in_use = process.registry.devices_with_context(); !device && !in_use.empty())
    device = in_use.front();
  // A program with no context has nothing that could have run out.
  if (!device) return;
  Failure failure = {.operation = Operation::unseen,
                     .api = api,
                     .device = device->ordinal,
                     .status = status,
                     .shortage = Shortage{.device_free = process.registry.free_memory(*device)}};
  process.meter.measure_sparingly(*device);
  report_driver_failure(process.reporter, process.registry.startup, failure);
}

}  // namespace

Status driver_error_text(Real<CUresult, const char**> real, CUresult status, const char** text) {
  const Status result = real(status, text);
  notice_question(real.process(), real.name(), status);
  return result;
}

// The runtime has answered already, and has the driver's code for a lack of memory.
Status runtime_error_text(Real<int> real, int status) {
  notice_question(real.process(), real.name(), status);
  return CUDA_SUCCESS;
}

}  // namespace gpucap
