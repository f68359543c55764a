// Memory that another process or API owns. Importing it charges nothing.
#include <unistd.h>
#include <cstring>

#include "driver/state.h"

namespace gpusim {
namespace {

// What an IPC handle or a pool's export data holds.
struct Ticket {
  uint64_t pid;
  uint64_t id;
  uint64_t size;
  auto operator<=>(const Ticket&) const = default;
};

struct Opened {
  Ticket ticket;
  int count;
};

struct Imports {
  std::map<CUdeviceptr, Opened> opened;
  Handles<CUexternalMemory, uint64_t> external;
};

CUresult export_block(void* out, CUdeviceptr address, Kind kind) {
  const auto* found = block_around(address);
  if (!out || !found || found->second.kind != kind) return CUDA_ERROR_INVALID_VALUE;
  const Ticket ticket{static_cast<uint64_t>(getpid()), found->second.id, found->second.size};
  std::memset(out, 0, CU_IPC_HANDLE_SIZE);
  std::memcpy(out, &ticket, sizeof ticket);
  return CUDA_SUCCESS;
}

CUresult import_block(CUdeviceptr* out, uint64_t bytes) {
  const CUdeviceptr address = out && bytes ? state().pages.take(round_up(bytes, kPage)) : 0;
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  return put(out, add_block(address, {Kind::imported, bytes, current()->device, current()}));
}

Ticket ticket_in(const void* data) {
  Ticket ticket;
  std::memcpy(&ticket, data, sizeof ticket);
  return ticket;
}

CUresult open_handle(CUdeviceptr* out, CUipcMemHandle handle, unsigned) {
  const Ticket ticket = ticket_in(&handle);
  if (ticket.pid == static_cast<uint64_t>(getpid())) return CUDA_ERROR_INVALID_CONTEXT;
  for (auto& [address, opened] : the<Imports>().opened) {
    if (opened.ticket != ticket || !block_around(address)) continue;
    ++opened.count;
    return put(out, address);
  }
  TRY(import_block(out, ticket.size));
  the<Imports>().opened[*out] = {ticket, 1};
  return CUDA_SUCCESS;
}

}  // namespace

ALIAS_ENTRY(cuIpcOpenMemHandle, 4010, kContext, open_handle);
ALIAS_ENTRY(cuIpcOpenMemHandle_v2, 11000, kContext, open_handle);

ENTRY(cuIpcGetMemHandle, 4010, kContext, CUipcMemHandle* out, CUdeviceptr address) {
  return export_block(out, address, Kind::plain);
}

ENTRY(cuIpcCloseMemHandle, 4010, kContext, CUdeviceptr address) {
  const auto found = the<Imports>().opened.find(address);
  if (found == the<Imports>().opened.end()) return CUDA_ERROR_INVALID_VALUE;
  if (--found->second.count) return CUDA_SUCCESS;
  the<Imports>().opened.erase(found);
  return free_pointer(address);
}

ENTRY(cuMemPoolExportPointer, 11020, kInit, CUmemPoolPtrExportData* out, CUdeviceptr address) {
  return export_block(out, address, Kind::pool);
}

ENTRY(cuMemPoolImportPointer, 11020, kContext, CUdeviceptr* out, CUmemoryPool pool,
      CUmemPoolPtrExportData* data) {
  return pool && data ? import_block(out, ticket_in(data).size) : CUDA_ERROR_INVALID_VALUE;
}

ENTRY(cuImportExternalMemory, 10000, kContext, CUexternalMemory* out,
      const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* memory) {
  return memory ? put(out, the<Imports>().external.add(memory->size)) : CUDA_ERROR_INVALID_VALUE;
}

ENTRY(cuExternalMemoryGetMappedBuffer, 10000, kContext, CUdeviceptr* out, CUexternalMemory memory,
      const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  const uint64_t* size = the<Imports>().external.find(memory);
  if (!size) return CUDA_ERROR_INVALID_HANDLE;
  if (!buffer || buffer->offset + buffer->size > *size) return CUDA_ERROR_INVALID_VALUE;
  return import_block(out, buffer->size);
}

ENTRY(cuDestroyExternalMemory, 10000, kContext, CUexternalMemory memory) {
  return the<Imports>().external.all.erase(memory) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

}  // namespace gpusim
