// What hooks leave for the process's exit.
#pragma once

#include "driver/nvidia.h"

namespace gpucap {

// Takes the status of a context's creation, and returns it. After a success, the process is
// measured once more when it exits.
Status watch_for_exit(Status status);

}  // namespace gpucap
