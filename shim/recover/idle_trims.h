// A cache that was given back under GPUCAP_IDLE may go to a neighbour. If the process then finds
// the device full, its report must say so.
#pragma once

#include "base/quantity.h"

namespace gpucap {

void note_idle_trim(int device, Bytes released);

}  // namespace gpucap
