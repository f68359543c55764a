// Contexts, code and local memory pass no allocator, so they are measured: as the driver's figure
// for the process less what is tracked, or, where NVML cannot give that, as an estimate.
#pragma once

#include "cuda/process.h"

namespace gpucap {

// The device just before a context is made.
struct Baseline {
  std::optional<std::vector<NvmlProcess>> processes;
  std::optional<DeviceMemory> memory;
};
Baseline take_baseline(Process& process, Device& device);

// Charges a new context, and returns its cost.
Bytes measure_context(Process& process, Device& device, CUcontext context, const Baseline& before);
void unmeasure_context(Process& process, Device& device, Bytes cost, bool was_last);

// Reads the pools too.
void read_overhead(Process& process, Device& device);
// Does nothing and returns false if there have been many readings of late, and nothing is in doubt.
bool read_overhead_sparingly(Process& process, Device& device);

// The other processes on the device, largest first.
std::vector<Neighbour> neighbours(Process& process, Device& device);

}  // namespace gpucap
