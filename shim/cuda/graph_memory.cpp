#include "cuda/graph_memory.h"

#include "cuda/admission.h"
#include "cuda/pools.h"

namespace gpucap {
namespace {

Request request_for(int device, const GraphPlans::Demand& demand) {
  const Bytes least = demand.peak - (demand.launched ? demand.live : 0);
  return {device, Kind::pooled, least, graph_pool(device), demand.total};
}

// Holds room on every device of the plan from `next` on, and uploads once all of it is held.
Status upload_within(Process& process, const char* api, CUgraphExec graph, CUstream stream,
                     const GraphPlans::Plan& plan, GraphPlans::Plan::const_iterator next) {
  if (next == plan.end()) return driver.cuGraphUpload(graph, stream);
  const uint64_t pool = graph_pool(next->first);
  return allocate(
      process, api, request_for(next->first, next->second),
      [&] {
        const Status status = upload_within(process, api, graph, stream, plan, std::next(next));
        return Allocated{status, 0, 0, read_pool(process, pool)};
      },
      [&](uint64_t) {
        await_stream_briefly(process, stream);
        trim_pool(process, pool);
      });
}

}  // namespace

CUgraph graph_captured_by(CUstream stream) {
  // The legacy stream is never captured.
  if (!stream || stream == CU_STREAM_LEGACY) return nullptr;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  if (driver.cuStreamGetCaptureInfo_v3) {
    driver.cuStreamGetCaptureInfo_v3(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr);
  } else {
    driver.cuStreamGetCaptureInfo_v2(stream, &status, nullptr, &graph, nullptr, nullptr);
  }
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr;
}

Status add_graph_allocation(Process& process, const char* api, CUgraph graph, int device,
                            Bytes size, const CUdeviceptr* address,
                            const std::function<Status()>& add) {
  size = std::min(size, kHuge);
  const GraphPlans::Demand demand = process.graphs.plan(graph)[device].with(size);
  // A node cannot be taken back, so the question is settled before it is made.
  const Status room = allocate(
      process, api, request_for(device, demand),
      [&] {
        return Allocated{CUDA_SUCCESS, 0, 0, read_pool(process, graph_pool(device))};
      },
      [](uint64_t) {});
  if (room != CUDA_SUCCESS) return room;
  const Status status = uncharged(process, api, size, add());
  if (status == CUDA_SUCCESS) process.graphs.add_allocation(graph, *address, device, size);
  return status;
}

Status upload_graph(Process& process, const char* api, CUgraphExec graph, CUstream stream) {
  const GraphPlans::Plan plan = process.graphs.plan(graph);
  // A launch under capture runs nothing.
  if (plan.empty() || capturing_graph(process, stream)) return CUDA_SUCCESS;
  return upload_within(process, api, graph, stream, plan, plan.begin());
}

void read_graph_memory(Process& process, CUgraphExec graph) {
  for (const auto& [device, demand] : process.graphs.plan(graph)) {
    process.ledger.update_pool(graph_pool(device), read_pool(process, graph_pool(device)));
  }
}

}  // namespace gpucap
