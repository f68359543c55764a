// Every allocator of the driver, behind one signature.
#pragma once

#include "common.h"

using Free = std::function<CUresult()>;

struct Allocator {
  const char* name;
  // Asks for about `size` bytes on `device`, whose context is current.
  CUresult (*allocate)(int device, uint64_t size, Free& free);
};

const std::vector<Allocator>& allocators();
CUmemAllocationProp physical_on(CUmemLocation location);
CUmemPoolProps pool_on(CUmemLocation location);
// Makes the default pool keep what is freed, as PyTorch does.
CUmemoryPool hoarding_pool(int device = 0);
// Gives back the device's idle pool and graph memory.
void settle(int device = 0);
