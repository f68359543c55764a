// As TensorFlow does: exports NVIDIA's names, and looks the real functions up on demand.
#include <dlfcn.h>

#include <cstdio>

namespace {

template <class... Args>
int forward(const char* library, const char* name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(dlsym(dlopen(library, RTLD_NOW), name))(args...);
}

}  // namespace

extern "C" {

int cudaMalloc(void** out, size_t size) {
  return forward("libcudart.so.12", "cudaMalloc", out, size);
}
int cudaFree(void* block) { return forward("libcudart.so.12", "cudaFree", block); }
int cudaGetLastError() { return forward("libcudart.so.12", "cudaGetLastError"); }
int cublasCreate_v2(void** out) { return forward("libcublas.so.12", "cublasCreate_v2", out); }
int cudnnCreate(void** out) {
  std::fputs("in the stub\n", stderr);
  return forward("libcudnn.so.9", "cudnnCreate", out);
}
}
