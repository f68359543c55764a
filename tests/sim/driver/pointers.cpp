// What the driver can say about an address.
#include <span>

#include "driver/state.h"

namespace gpusim {
namespace {

template <class T, class Value>
CUresult answer(void* out, Value value) {
  return put(static_cast<T*>(out), value);
}

bool on_host(const Block& block) {
  return block.kind == Kind::host || block.kind == Kind::registered;
}

// An unknown address is described by an empty block at 0, which makes each answer 0.
CUresult describe(void* out, int attribute, CUdeviceptr address, CUdeviceptr start,
                  const Block& block) {
  const CUdeviceptr first_page = start / kPage * kPage;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer<CUcontext>(out, block.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!start) return answer<unsigned>(out, 0);
      return answer<unsigned>(out, on_host(block) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer<CUdeviceptr>(out, start ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer<CUdeviceptr>(out, on_host(block) || block.kind == Kind::managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return answer<unsigned long long>(out, block.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer<unsigned>(out, block.kind == Kind::managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      if (!start) return answer<int>(out, CU_DEVICE_INVALID);
      return answer<int>(out, block.context ? block.context->ordinal : ordinal_of(block.device));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer<CUdeviceptr>(out, start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer<size_t>(out, block.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return answer<unsigned>(out, start != 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return answer<void*>(out, block.kind == Kind::pool ? block.owner : nullptr);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return answer<size_t>(out, round_up(start + block.size, kPage) - first_page);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return answer<CUdeviceptr>(out, first_page);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return answer<unsigned long long>(out, first_page / kPage);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

ENTRY(cuPointerGetAttribute, 4000, kInit, void* out, int attribute, CUdeviceptr address) {
  const auto* found = block_around(address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  return describe(out, attribute, address, found->first, found->second);
}

ENTRY(cuPointerGetAttributes, 7000, kInit, unsigned count, const int* attributes, void** out,
      CUdeviceptr address) {
  if (!attributes || !out) return CUDA_ERROR_INVALID_VALUE;
  const auto* found = block_around(address);
  for (const int attribute : std::span(attributes, count)) {
    TRY(describe(*out++, attribute, address, found ? found->first : 0,
                 found ? found->second : Block{}));
  }
  return CUDA_SUCCESS;
}

ENTRY(cuMemGetAddressRange_v2, 3020, kContext, CUdeviceptr* base, size_t* size,
      CUdeviceptr address) {
  const auto* found = block_around(address);
  if (!found) return CUDA_ERROR_NOT_FOUND;
  put(base, found->first);
  put(size, found->second.size);
  return CUDA_SUCCESS;
}

}  // namespace gpusim
