#include "client/handle.h"

constexpr gpusim::Library kLibrary{.name = "CUSOLVER",
                                   .default_cost = 32 * gpusim::kMiB,
                                   .when_short = 2,
                                   .when_unusable = 1,
                                   .when_invalid = 3};

HANDLE_FUNCTIONS(kLibrary, cusolverDnCreate, cusolverDnDestroy, cusolverGetProperty);
