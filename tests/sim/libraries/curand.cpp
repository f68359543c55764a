#include "client/handle.h"

constexpr gpusim::Library kLibrary{.name = "CURAND",
                                   .default_cost = 8 * gpusim::kMiB,
                                   .when_short = 102,
                                   .when_unusable = 203,
                                   .when_invalid = 101};

HANDLE_FUNCTIONS(kLibrary, curandCreateGenerator, curandDestroyGenerator, curandGetProperty, int);
