// Handle creation: the reserve is open to it, and a failure for lack of memory is retried after
// each release.
#pragma once

#include <functional>

#include "cuda/libraries.h"
#include "cuda/process.h"

namespace gpucap {

// Returns the library's own status.
Status create_handle(Process& process, const Library& library, const char* api,
                     const std::function<Status()>& create);

}  // namespace gpucap
