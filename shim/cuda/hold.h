// GPUCAP_HOLD: the unused reserve is really allocated, so that no neighbour can take it.
#pragma once

#include "cuda/process.h"

namespace gpucap {

// Holds as much as is left of the reserve, or as much of that as the device has.
void adjust_hold(Process& process, Device& device);
void release_hold(Process& process, Device& device);

}  // namespace gpucap
