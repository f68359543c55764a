// The runtime's allocators and copies.
#include <driver_types.h>

#include "runtime/api.h"

namespace gpusim {
namespace {

int allocate(CUdeviceptr* out, size_t bytes) {
  TRY(put(out, 0));
  return bytes ? DRIVER(cuMemAlloc_v2, 3020)(out, bytes) : 0;
}

int allocate_host(void** out, size_t bytes, unsigned flags) {
  TRY(put(out, nullptr));
  return bytes ? DRIVER(cuMemHostAlloc, 2020)(out, bytes, flags) : 0;
}

int allocate_array(CUarray* out, const cudaChannelFormatDesc* format, cudaExtent extent,
                   unsigned flags) {
  if (!format) return CUDA_ERROR_INVALID_VALUE;
  const unsigned channels = !!format->x + !!format->y + !!format->z + !!format->w;
  const CUarray_format element = format->x == 8    ? CU_AD_FORMAT_UNSIGNED_INT8
                                 : format->x == 16 ? CU_AD_FORMAT_UNSIGNED_INT16
                                                   : CU_AD_FORMAT_UNSIGNED_INT32;
  const CUDA_ARRAY3D_DESCRIPTOR shape{extent.width, extent.height, extent.depth,
                                      element,      channels,      flags};
  return DRIVER(cuArray3DCreate_v2, 3020)(out, &shape);
}

int pointer_attributes(cudaPointerAttributes* out, CUdeviceptr address) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  unsigned managed = 0;
  CUpointer_attribute names[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void* values[] = {&out->type, &out->device, &out->devicePointer, &out->hostPointer, &managed};
  TRY(DRIVER(cuPointerGetAttributes, 7000)(5, names, values, address));
  if (managed) out->type = cudaMemoryTypeManaged;
  return 0;
}

}  // namespace

RUNTIME(cudaMalloc, context, (CUdeviceptr * out, size_t bytes), allocate(out, bytes));
RUNTIME(cudaFree, context, (CUdeviceptr address),
        address ? DRIVER(cuMemFree_v2, 3020)(address) : 0);
RUNTIME(cudaMemGetInfo, context, (size_t * free, size_t* total),
        DRIVER(cuMemGetInfo_v2, 3020)(free, total));
RUNTIME(cudaMallocPitch, context, (CUdeviceptr * out, size_t* pitch, size_t width, size_t height),
        DRIVER(cuMemAllocPitch_v2, 3020)(out, pitch, width, height, 4));
RUNTIME(cudaMallocManaged, context, (CUdeviceptr * out, size_t bytes, unsigned flags),
        DRIVER(cuMemAllocManaged, 6000)(out, bytes, flags));
RUNTIME(cudaMallocArray, context,
        (CUarray * out, const cudaChannelFormatDesc* format, size_t width, size_t height,
         unsigned flags),
        allocate_array(out, format, {width, height, 0}, flags));
RUNTIME(cudaMalloc3DArray, context,
        (CUarray * out, const cudaChannelFormatDesc* format, cudaExtent extent, unsigned flags),
        allocate_array(out, format, extent, flags));
RUNTIME(cudaFreeArray, context, (CUarray array), array ? DRIVER(cuArrayDestroy, 2000)(array) : 0);
RUNTIME(cudaPointerGetAttributes, driver, (cudaPointerAttributes * out, CUdeviceptr address),
        pointer_attributes(out, address));

RUNTIME(cudaMallocHost, context, (void** out, size_t bytes), allocate_host(out, bytes, 0));
RUNTIME(cudaHostAlloc, context, (void** out, size_t bytes, unsigned flags),
        allocate_host(out, bytes, flags));
RUNTIME(cudaFreeHost, context, (void* pointer), DRIVER(cuMemFreeHost, 2000)(pointer));
RUNTIME(cudaHostRegister, context, (void* pointer, size_t bytes, unsigned flags),
        DRIVER(cuMemHostRegister_v2, 6050)(pointer, bytes, flags));
RUNTIME(cudaHostUnregister, context, (void* pointer), DRIVER(cuMemHostUnregister, 4000)(pointer));

RUNTIME(cudaMallocAsync, context, (CUdeviceptr * out, size_t bytes, CUstream stream),
        DRIVER(cuMemAllocAsync, 11020)(out, bytes, stream));
RUNTIME(cudaMallocAsync_ptsz, context, (CUdeviceptr * out, size_t bytes, CUstream stream),
        DRIVER_BY(per_thread_stream, cuMemAllocAsync, 11020)(out, bytes, stream));
RUNTIME(cudaMallocFromPoolAsync, context,
        (CUdeviceptr * out, size_t bytes, CUmemoryPool pool, CUstream stream),
        DRIVER(cuMemAllocFromPoolAsync, 11020)(out, bytes, pool, stream));
RUNTIME(cudaFreeAsync, context, (CUdeviceptr address, CUstream stream),
        DRIVER(cuMemFreeAsync, 11020)(address, stream));
RUNTIME(cudaFreeAsync_ptsz, context, (CUdeviceptr address, CUstream stream),
        DRIVER_BY(per_thread_stream, cuMemFreeAsync, 11020)(address, stream));
RUNTIME(cudaDeviceGetDefaultMemPool, driver, (CUmemoryPool * out, int ordinal),
        DRIVER(cuDeviceGetDefaultMemPool, 11020)(out, ordinal));
RUNTIME(cudaDeviceGetMemPool, driver, (CUmemoryPool * out, int ordinal),
        DRIVER(cuDeviceGetMemPool, 11020)(out, ordinal));
RUNTIME(cudaDeviceSetMemPool, driver, (int ordinal, CUmemoryPool pool),
        DRIVER(cuDeviceSetMemPool, 11020)(ordinal, pool));
RUNTIME(cudaMemPoolCreate, driver, (CUmemoryPool * out, const CUmemPoolProps* props),
        DRIVER(cuMemPoolCreate, 11020)(out, props));
RUNTIME(cudaMemPoolDestroy, driver, (CUmemoryPool pool), DRIVER(cuMemPoolDestroy, 11020)(pool));
RUNTIME(cudaMemPoolTrimTo, driver, (CUmemoryPool pool, size_t keep),
        DRIVER(cuMemPoolTrimTo, 11020)(pool, keep));
RUNTIME(cudaMemPoolGetAttribute, driver, (CUmemoryPool pool, CUmemPool_attribute name, void* out),
        DRIVER(cuMemPoolGetAttribute, 11020)(pool, name, out));
RUNTIME(cudaMemPoolSetAttribute, driver, (CUmemoryPool pool, CUmemPool_attribute name, void* value),
        DRIVER(cuMemPoolSetAttribute, 11020)(pool, name, value));
RUNTIME(cudaDeviceGraphMemTrim, driver, (int ordinal),
        DRIVER(cuDeviceGraphMemTrim, 11040)(ordinal));

RUNTIME(cudaMemcpy, context, (CUdeviceptr to, CUdeviceptr from, size_t bytes, int),
        DRIVER(cuMemcpy, 4000)(to, from, bytes));
RUNTIME(cudaMemcpyAsync, context,
        (CUdeviceptr to, CUdeviceptr from, size_t bytes, int, CUstream stream),
        DRIVER(cuMemcpyAsync, 4000)(to, from, bytes, stream));
RUNTIME(cudaMemset, context, (CUdeviceptr to, int value, size_t bytes),
        DRIVER(cuMemsetD8_v2, 3020)(to, value, bytes));
RUNTIME(cudaMemsetAsync, context, (CUdeviceptr to, int value, size_t bytes, CUstream stream),
        DRIVER(cuMemsetD8Async, 3020)(to, value, bytes, stream));

}  // namespace gpusim
