#include <driver_types.h>

#include "answer.h"

ANSWER(cudaFuncGetAttributes, (cudaFuncAttributes * out), *out = {}, out->maxThreadsPerBlock = 1024,
       out->ptxVersion = out->binaryVersion = 80, out->numRegs = 32);
ANSWER(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks), *blocks = 2);
ANSWER(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int* blocks), *blocks = 2);
ANSWER(cudaGraphGetNodes, (void*, void*, size_t* count), *count = 1);
