// The cap that a profile advises for a framework that sizes its pool to the cap. It depends on the
// framework's variables and on how its pool began, so the job works it out, and not the command.
#pragma once

#include "frameworks/framework.h"
#include "ledger/usage.h"

namespace gpucap {

// `extent` is how much of the pool was used, with the gaps between its tensors.
Bytes cap_for_pool(const Usage& usage, const Framework& framework, const PoolFacts& pool,
                   Bytes extent);

}  // namespace gpucap
