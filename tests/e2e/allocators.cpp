#include "allocators.h"

namespace {

CUmemLocation on(int device) { return {CU_MEM_LOCATION_TYPE_DEVICE, device}; }

// Its second locality domain, in CUDA 13.4's terms.
CUmemLocation in_domain_of(int device) { return {static_cast<CUmemLocationType>(6), 256 + device}; }

CUresult plain(int /*device*/, uint64_t size, Free& free) {
  CUdeviceptr block = 0;
  const CUresult status = cuMemAlloc(&block, size);
  free = [=] { return cuMemFree(block); };
  return status;
}

// Rows of 520 bytes take 1024, so the width alone would undercount by half.
CUresult pitched(int /*device*/, uint64_t size, Free& free) {
  CUdeviceptr block = 0;
  size_t pitch = 0;
  const CUresult status = cuMemAllocPitch(&block, &pitch, 520, size / 1024 + 1, 4);
  free = [=] { return cuMemFree(block); };
  return status;
}

CUresult managed(int /*device*/, uint64_t size, Free& free) {
  CUdeviceptr block = 0;
  const CUresult status = cuMemAllocManaged(&block, size, CU_MEM_ATTACH_GLOBAL);
  free = [=] { return cuMemFree(block); };
  return status;
}

CUresult array(int /*device*/, uint64_t size, Free& free) {
  const CUDA_ARRAY_DESCRIPTOR shape{1000, size / 16384 + 1, CU_AD_FORMAT_FLOAT, 4};
  CUarray made = nullptr;
  const CUresult status = cuArrayCreate(&made, &shape);
  free = [=] { return cuArrayDestroy(made); };
  return status;
}

CUresult array_3d(int /*device*/, uint64_t size, Free& free) {
  const CUDA_ARRAY3D_DESCRIPTOR shape{130, 64, size / 65536 + 1, CU_AD_FORMAT_HALF, 2, 0};
  CUarray made = nullptr;
  const CUresult status = cuArray3DCreate(&made, &shape);
  free = [=] { return cuArrayDestroy(made); };
  return status;
}

CUresult mipmap(int /*device*/, uint64_t size, Free& free) {
  const CUDA_ARRAY3D_DESCRIPTOR shape{1024, size / 21845 + 1, 0, CU_AD_FORMAT_FLOAT, 4, 0};
  CUmipmappedArray made = nullptr;
  const CUresult status = cuMipmappedArrayCreate(&made, &shape, 4);
  free = [=] { return cuMipmappedArrayDestroy(made); };
  return status;
}

CUresult default_pool(int /*device*/, uint64_t size, Free& free) {
  CUdeviceptr block = 0;
  const CUresult status = cuMemAllocAsync(&block, size, nullptr);
  free = [=] { return cuMemFreeAsync(block, nullptr); };
  return status;
}

CUresult per_thread(int device, uint64_t size, Free& free) {
  static auto* const allocate =
      lookup<decltype(cuMemAllocFromPoolAsync)>("libcuda.so.1", "cuMemAllocFromPoolAsync_ptsz");
  static auto* const release =
      lookup<decltype(cuMemFreeAsync)>("libcuda.so.1", "cuMemFreeAsync_ptsz");
  CUdeviceptr block = 0;
  const CUresult status = allocate(&block, size, hoarding_pool(device), nullptr);
  free = [=] { return release(block, nullptr); };
  return status;
}

template <auto kPlace>
CUresult own_pool(int device, uint64_t size, Free& free) {
  const CUmemPoolProps properties = pool_on(kPlace(device));
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  EXPECT_EQ(cuMemPoolCreate(&pool, &properties), 0);
  const CUresult status = cuMemAllocFromPoolAsync(&block, size, pool, nullptr);
  // The pool's memory lasts until its last block is freed.
  EXPECT_EQ(cuMemPoolDestroy(pool), 0);
  free = [=] { return cuMemFree(block); };
  return status;
}

CUresult domain_pool(int device, uint64_t size, Free& free) {
  CUmemLocation location = in_domain_of(device);
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  EXPECT_EQ(cuMemGetDefaultMemPool(&pool, &location, CU_MEM_ALLOCATION_TYPE_PINNED), 0);
  const CUresult status = cuMemAllocFromPoolAsync(&block, size, pool, nullptr);
  free = [=] { return cuMemFreeAsync(block, nullptr); };
  return status;
}

// As llama.cpp does, it releases the handle as soon as it is mapped.
template <auto kPlace>
CUresult mapped(int device, uint64_t size, Free& free) {
  size = (size + 2 * MiB - 1) / (2 * MiB) * (2 * MiB);
  const CUmemAllocationProp properties = physical_on(kPlace(device));
  CUmemGenericAllocationHandle handle = 0;
  if (const CUresult status = cuMemCreate(&handle, size, &properties, 0)) return status;
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAddressReserve(&address, size, 0, 0, 0), 0);
  EXPECT_EQ(cuMemMap(address, size, 0, handle, 0), 0);
  free = [=] { return cuMemUnmap(address, size); };
  return cuMemRelease(handle);
}

CUresult launch_and_destroy(CUresult status, CUgraph graph) {
  CUgraphExec executable = nullptr;
  if (status == 0) {
    EXPECT_EQ(cuGraphInstantiate(&executable, graph, 0), 0);
    status = cuGraphLaunch(executable, nullptr);
    EXPECT_EQ(cuGraphExecDestroy(executable), 0);
  }
  EXPECT_EQ(cuGraphDestroy(graph), 0);
  return status;
}

CUresult graph_node(int device, uint64_t size, Free& free) {
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUDA_MEM_ALLOC_NODE_PARAMS parameters{};
  parameters.poolProps = pool_on(on(device));
  parameters.bytesize = size;
  EXPECT_EQ(cuGraphCreate(&graph, 0), 0);
  const CUresult status = cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &parameters);
  free = [block = parameters.dptr] { return cuMemFree(block); };
  return launch_and_destroy(status, graph);
}

CUresult any_node(int device, uint64_t size, Free& free) {
  static auto* const add = lookup<decltype(cuGraphAddNode)>("libcuda.so.1", "cuGraphAddNode_v3");
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
  parameters.alloc = {pool_on(on(device)), nullptr, 0, size, 0};
  EXPECT_EQ(cuGraphCreate(&graph, 0), 0);
  const CUresult status = add(&node, graph, nullptr, nullptr, 0, &parameters);
  free = [block = parameters.alloc.dptr] { return cuMemFree(block); };
  return launch_and_destroy(status, graph);
}

constexpr auto kMode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

CUresult begin_anew(CUstream stream, uint64_t /*size*/) {
  return cuStreamBeginCapture(stream, kMode);
}

CUresult begin_into_graph(CUstream stream, uint64_t /*size*/) {
  CUgraph graph = nullptr;
  EXPECT_EQ(cuGraphCreate(&graph, 0), 0);
  return cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, kMode);
}

// Were both captures counted, the graph would seem to need twice its memory.
CUresult begin_again(CUstream stream, uint64_t size) {
  static auto* const recapture =
      lookup<CUresult(CUstream, CUstreamCaptureMode, CUgraph, void*, void*)>(
          "libcuda.so.1", "cuStreamBeginRecaptureToGraph");
  CUgraph graph = nullptr;
  CUdeviceptr block = 0;
  EXPECT_EQ(begin_anew(stream, size), 0);
  cuMemAllocAsync(&block, size, stream);
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), 0);
  return recapture(stream, kMode, graph, nullptr, nullptr);
}

template <auto kBegin>
CUresult captured(int /*device*/, uint64_t size, Free& free) {
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUdeviceptr block = 0;
  EXPECT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), 0);
  EXPECT_EQ(kBegin(stream, size), 0);
  const CUresult status = cuMemAllocAsync(&block, size, stream);
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), 0);
  EXPECT_EQ(cuStreamDestroy(stream), 0);
  free = [=] { return cuMemFree(block); };
  return launch_and_destroy(status, graph);
}

}  // namespace

const std::vector<Allocator>& allocators() {
  static const std::vector<Allocator> all = {{"Plain", plain},
                                             {"Pitched", pitched},
                                             {"Managed", managed},
                                             {"Array", array},
                                             {"Array3D", array_3d},
                                             {"Mipmap", mipmap},
                                             {"Pool", default_pool},
                                             {"PerThread", per_thread},
                                             {"OwnPool", own_pool<on>},
                                             {"OwnDomainPool", own_pool<in_domain_of>},
                                             {"DomainPool", domain_pool},
                                             {"Mapped", mapped<on>},
                                             {"MappedInDomain", mapped<in_domain_of>},
                                             {"GraphNode", graph_node},
                                             {"AnyNode", any_node},
                                             {"Captured", captured<begin_anew>},
                                             {"CapturedIntoGraph", captured<begin_into_graph>},
                                             {"Recaptured", captured<begin_again>}};
  return all;
}

CUmemAllocationProp physical_on(CUmemLocation location) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = location;
  return properties;
}

CUmemPoolProps pool_on(CUmemLocation location) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location;
  return properties;
}

CUmemoryPool hoarding_pool(int device) {
  CUmemoryPool pool = nullptr;
  cuuint64_t all = UINT64_MAX;
  EXPECT_EQ(cuDeviceGetDefaultMemPool(&pool, device), 0);
  EXPECT_EQ(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all), 0);
  return pool;
}

void settle(int device) {
  CUmemoryPool pool = nullptr;
  OK(cuCtxSynchronize());
  OK(cuDeviceGetDefaultMemPool(&pool, device));
  OK(cuMemPoolTrimTo(pool, 0));
  OK(cuDeviceGraphMemTrim(device));
}
