// How the runtime and the libraries reach the driver. Like NVIDIA's, they link to none of it.
#pragma once

#include <cuda.h>
#include <atomic>

namespace gpusim {

enum class Lookup { legacy_stream, per_thread_stream, exported_name };

// Null if the driver or the function is missing.
void* find_driver_function(const char* name, int version, Lookup lookup);

// Loads and initialises the driver. 35 if it is missing or of an older major version.
int start_driver();

// Makes the device's primary context current, unless a live context already is.
int ensure_context(CUdevice ordinal);
int use_primary_context(CUdevice ordinal);

// Loads a module into the current context. `description` is as in "code=64M local=32M".
int load_function(const char* description, CUfunction* out);

template <class Signature>
struct DriverFunction;

template <class... Params>
struct DriverFunction<CUresult(Params...)> {
  const char* name;
  int version;
  Lookup lookup;
  std::atomic<void*> address = nullptr;

  CUresult operator()(Params... params) {
    if (!address) address = find_driver_function(name, version, lookup);
    if (!address) return CUDA_ERROR_NOT_SUPPORTED;
    return reinterpret_cast<CUresult (*)(Params...)>(address.load())(params...);
  }
};

}  // namespace gpusim

#define GPUSIM_LINK(Signature, name, version, lookup)                               \
  ([]() -> auto& {                                                                  \
    static constinit gpusim::DriverFunction<Signature> link{name, version, lookup}; \
    return link;                                                                    \
  }())

// A callable for the export `name`, asked for as of CUDA `version`.
#define DRIVER(name, version) \
  GPUSIM_LINK(decltype(name), #name, version, gpusim::Lookup::legacy_stream)
#define DRIVER_BY(lookup, name, version) \
  GPUSIM_LINK(decltype(name), #name, version, gpusim::Lookup::lookup)

#define TRY(call)                               \
  do {                                          \
    if (const int tried = (call)) return tried; \
  } while (false)
