// Virtual memory management. A reference is taken off the books before the driver's call and
// dropped after it, since the driver may hand its handle or address to another thread at once.
#include "hooks/handlers.h"

namespace gpucap {

using Handle = CUmemGenericAllocationHandle;

Status address_reserve(Real<CUdeviceptr*, size_t, size_t, CUdeviceptr, unsigned long long> real,
                       CUdeviceptr* out, size_t size, size_t alignment, CUdeviceptr wanted,
                       unsigned long long flags) {
  return real.process().host_calls.after_reserving(real.name(),
                                                   real(out, size, alignment, wanted, flags), size);
}

Status mem_create(Real<Handle*, size_t, const CUmemAllocationProp*, unsigned long long> real,
                  Handle* out, size_t size, const CUmemAllocationProp* properties,
                  unsigned long long flags) {
  Process& process = real.process();
  const Device* device =
      out && size && properties ? process.places.use_device_at(properties->location) : nullptr;
  if (!device)
    return process.host_calls.after_allocating(real.name(), real(out, size, properties, flags),
                                               size);
  if (!process.registry.has_context(device->ordinal)) process.accounts.follow_machines_file();
  // A released handle's value may be reused while its memory is still mapped, so it is not the key.
  const uint64_t key = process.ledger.draw_ticket();
  auto memory = std::make_shared<Physical>(process.ledger, key);
  const Status status = process.allocator.allocate(
      real.name(), {.device = device->ordinal, .kind = Kind::physical, .size = size},
      [&] {
        return Allocated{real(out, size, properties, flags), key};
      },
      // Its size is exact, so it never turns out too large.
      [](uint64_t) {});
  if (status == CUDA_SUCCESS) process.mappings.add_handle(*out, std::move(memory));
  return status;
}

Status mem_release(Real<Handle> real, Handle handle) {
  Mappings& mappings = real.process().mappings;
  const Ledger::Freeing freeing(real.process().ledger);
  const Mappings::Reference memory = mappings.take_handle(handle);
  const Status status = real(handle);
  if (status != CUDA_SUCCESS) mappings.add_handle(handle, memory);
  return status;
}

Status mem_map(Real<CUdeviceptr, size_t, size_t, Handle, unsigned long long> real,
               CUdeviceptr address, size_t size, size_t offset, Handle handle,
               unsigned long long flags) {
  Mappings& mappings = real.process().mappings;
  Mappings::Reference memory = mappings.find_handle(handle);
  const Status status = real.process().overhead_calls.try_and_retry(
      real.name(), kMapMemory, [&] { return real(address, size, offset, handle, flags); });
  if (status == CUDA_SUCCESS) mappings.add_mapping({address, size, std::move(memory)});
  return status;
}

Status mem_unmap(Real<CUdeviceptr, size_t> real, CUdeviceptr address, size_t size) {
  if (HelperThread::is_helper()) real.process().queued_work.await_before_unmap(address);
  Mappings& mappings = real.process().mappings;
  const Ledger::Freeing freeing(real.process().ledger);
  const std::vector<Mappings::Mapping> taken = mappings.take_mappings(address, size);
  const Status status = real(address, size);
  for (const Mappings::Mapping& mapping : taken) {
    if (status != CUDA_SUCCESS) mappings.add_mapping(mapping);
  }
  return status;
}

Status mem_retain(Real<Handle*, void*> real, Handle* out, void* address) {
  Mappings& mappings = real.process().mappings;
  Mappings::Reference memory = mappings.find_address(reinterpret_cast<uint64_t>(address));
  const Status status = real(out, address);
  if (status == CUDA_SUCCESS) mappings.add_handle(*out, std::move(memory));
  return status;
}

Status mem_export(Real<void*, Handle, CUmemAllocationHandleType, unsigned long long> real,
                  void* out, Handle handle, CUmemAllocationHandleType type,
                  unsigned long long flags) {
  const Status status = real(out, handle, type, flags);
  const Mappings::Reference memory = real.process().mappings.find_handle(handle);
  if (status == CUDA_SUCCESS && memory) memory->exported = true;
  return status;
}

}  // namespace gpucap
