// The beginning and the end of stream captures. A context's end is one too; see
// hooks/context_calls.cpp.
#include "hooks/handlers.h"

namespace gpucap {
namespace {

// An invalidated capture ends with an error, and some errors end nothing.
template <typename Call>
Status end(Process& process, CUstream stream, bool yields_graph, const Call& call) {
  Captures& captures = process.registry.captures;
  if (!captures.maybe_any()) return call();
  CUgraph graph = captures.graph_of(stream);
  const StreamId id(stream, process.places.place_of(stream).context);
  const Status status = call();
  if (status != CUDA_SUCCESS && captures.is_capturing(stream)) return status;
  // A stream that has only joined another's capture ends nothing.
  if (captures.remove(id) && (status != CUDA_SUCCESS || !yields_graph))
    process.graph_plans.assign(graph, nullptr);
  return status;
}

}  // namespace

// Every node is made again, so the plan starts afresh.
Status begin_recapture(
    Real<CUstream, CUstreamCaptureMode, CUgraph, CUgraphRecaptureCallback, void*> real,
    CUstream stream, CUstreamCaptureMode mode, CUgraph graph, CUgraphRecaptureCallback callback,
    void* data) {
  const Status status = begin_capture(real, stream, mode, graph, callback, data);
  if (status == CUDA_SUCCESS) real.process().graph_plans.assign(graph, nullptr);
  return status;
}

Status end_capture(Real<CUstream, CUgraph*> real, CUstream stream, CUgraph* out) {
  return end(real.process(), real.resolve(stream), true, [&] { return real(stream, out); });
}

Status stream_destroy(Real<CUstream> real, CUstream stream) {
  Process& process = real.process();
  process.live_handles.remove(kStreamKind, reinterpret_cast<uint64_t>(stream));
  process.queued_work.await_stream_queries();
  return end(process, stream, false,
             [&] { return process.overhead_calls.destroy([&] { return real(stream); }); });
}

}  // namespace gpucap
