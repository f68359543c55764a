// Which frameworks the host has loaded, and which of them is asking.
#pragma once

#include <span>

#include "cuda/process.h"

namespace gpucap {

Frameworks loaded_frameworks(Process& process);

// The frameworks whose own allocator is on this stack.
Frameworks requesters(std::span<const uintptr_t> stack);

}  // namespace gpucap
