#include "client/handle.h"

constexpr gpusim::Library kLibrary{.name = "CUSPARSE",
                                   .default_cost = 16 * gpusim::kMiB,
                                   .when_short = 2,
                                   .when_unusable = 1,
                                   .when_invalid = 3};

HANDLE_FUNCTIONS(kLibrary, cusparseCreate, cusparseDestroy, cusparseGetProperty);
