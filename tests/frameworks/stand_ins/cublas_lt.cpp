#include "answer.h"

namespace {

struct HeuristicResult {
  uint64_t algorithm[8];
  size_t workspace;
  int status;
  float waves;
  int reserved[4];
};

}  // namespace

ANSWER(cublasLtMatmulDescCreate, (void** out), *out = token());
ANSWER(cublasLtMatrixLayoutCreate, (void** out), *out = token());
ANSWER(cublasLtMatmulPreferenceCreate, (void** out), *out = token());
ANSWER(cublasLtMatmulAlgoGetHeuristic,
       (void*, void*, void*, void*, void*, void*, void*, int, HeuristicResult* results, int* count),
       *results = {}, *count = 1);
