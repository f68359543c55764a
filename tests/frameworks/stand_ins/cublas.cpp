#include "answer.h"

ANSWER(cublasGetMathMode, (void*, int* mode), *mode = 0);
ANSWER(cublasGetPointerMode_v2, (void*, int* mode), *mode = 0);
ANSWER(cublasGetStream_v2, (void*, void** stream), *stream = nullptr);

extern "C" const char* cublasGetStatusName(int status) {
  return status == 3 ? "CUBLAS_STATUS_ALLOC_FAILED" : "CUBLAS_STATUS_NOT_INITIALIZED";
}

extern "C" const char* cublasGetStatusString(int status) { return cublasGetStatusName(status); }
