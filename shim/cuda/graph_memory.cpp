#include "cuda/graph_memory.h"

#include "cuda/admission.h"
#include "cuda/pools.h"

namespace gpucap {
namespace {

Request request_for(int device, const GraphPlans::Demand& demand) {
  return {device,       Kind::pooled,
          demand.peak,  graph_pool(device),
          demand.total, demand.launched ? demand.live : 0};
}

// Holds room on every device of the plan from `next` on, and calls `upload` once all of it is held.
// The promises that are made stay in `promises`.
Status hold_room(Process& process, const char* api, CUstream stream, const GraphPlans::Plan& plan,
                 GraphPlans::Plan::const_iterator next, std::vector<Request>& promises,
                 const std::function<Status()>& upload) {
  if (next == plan.end()) return upload();
  const Request request = request_for(next->first, next->second);
  const Status status = allocate(
      process, api, Request(request),
      [&] {
        const Status inner =
            hold_room(process, api, stream, plan, std::next(next), promises, upload);
        return Allocated{inner, 0, 0, read_pool(process, request.owner)};
      },
      [&](uint64_t) {
        process.ledger.end_promise(request);
        if (stream) await_stream_briefly(process, stream);
        trim_pool(process, request.owner);
      });
  if (status == CUDA_SUCCESS) promises.push_back(request);
  return status;
}

// Runs `use` if the plan fits, while its room is still promised.
Status with_room(Process& process, const char* api, CUstream stream, const GraphPlans::Plan& plan,
                 const std::function<Status()>& upload, const std::function<Status()>& use) {
  std::vector<Request> promises;
  const Finally finish([&] {
    for (const Request& request : promises) {
      process.ledger.update_pool(request.owner, read_pool(process, request.owner));
      process.ledger.end_promise(request);
    }
  });
  const Status status = hold_room(process, api, stream, plan, plan.begin(), promises, upload);
  return status == CUDA_ERROR_OUT_OF_MEMORY ? status : use();
}

}  // namespace

CUgraph graph_captured_by(CUstream stream) {
  // The legacy stream is never captured.
  if (!stream || stream == CU_STREAM_LEGACY) return nullptr;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  driver.cuStreamGetCaptureInfo_v2(stream, &status, nullptr, &graph, nullptr, nullptr);
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr;
}

Status add_graph_allocation(Process& process, const char* api, CUgraph graph, int device,
                            Bytes size, const CUdeviceptr* address,
                            const std::function<Status()>& add) {
  size = std::min(size, kHuge);
  const GraphPlans::Demand demand = process.graphs.plan(graph)[device].with(size);
  // A node cannot be taken back, so the question is settled before it is made.
  const Status status = with_room(
      process, api, nullptr, {{device, demand}}, [] { return CUDA_SUCCESS; },
      [&] { return uncharged(process, api, size, add()); });
  if (status == CUDA_SUCCESS) process.graphs.add_allocation(graph, *address, device, size);
  return status;
}

Status use_graph(Process& process, const char* api, CUgraphExec graph, CUstream stream,
                 const std::function<Status()>& use) {
  const GraphPlans::Plan plan = process.graphs.plan(graph);
  // A launch under capture runs nothing.
  if (plan.empty() || capturing_graph(process, stream)) return use();
  return with_room(
      process, api, stream ? stream : CU_STREAM_LEGACY, plan,
      [&] { return driver.cuGraphUpload(graph, stream); }, use);
}

}  // namespace gpucap
