#include "driver/versions.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "base/guards.h"
#include "base/loader.h"
#include "base/modules.h"
#include "base/proc_files.h"
#include "driver/driver.h"
#include "driver/nvidia_formats.h"

namespace gpucap {
namespace {

struct FoundLibrary {
  std::string path, soname;
  std::string version = {};
  std::string directory = {};
  int built_for = 0;  // the release of CUDA, as in 10020; the minor part may be too low
  int supports = 0;   // the same, for the driver

  [[nodiscard]] bool is(std::string_view stem) const { return soname.starts_with(stem); }
};

// "9.1.0" from "libcudnn.so.9.1.0".
std::string suffix_version(std::string_view name) {
  const size_t at = name.rfind(".so.");
  return at == std::string_view::npos ? "" : std::string(name.substr(at + 4));
}

// CUDA 10.1 and 10.2 both call theirs libcublas.so.10, and 10.1's went up to version 10.2.1.
int cuda_of_cublas_10(const FoundLibrary& library) {
  const std::vector<std::string> parts = split(library.version + ".0.0", ".");
  if (!library.is("libcublas") || parts[0] != "10" || parts[1] == "0") return 0;
  return std::pair(number_in(parts[1]), number_in(parts[2])) >= std::pair(2UL, 2UL) ? 10020 : 10010;
}

// From CUDA 11 on, an older driver of the same major release will do.
bool needs_newer_driver(int built_for, int driver_version) {
  return built_for < 11000 ? built_for > driver_version : built_for / 1000 > driver_version / 1000;
}

void read_version_from_name(FoundLibrary& library) {
  const std::string real = take_string(realpath(library.path.c_str(), nullptr));
  const std::string_view file = real.empty() ? library.path : real;
  library.directory = file.substr(0, file.size() - base_name(file).size());
  library.version = suffix_version(base_name(file));
  if (library.is("libcudart") || library.is("libcublas")) {
    const std::vector<std::string> parts = split(suffix_version(library.soname) + ".0.0", ".");
    library.built_for = static_cast<int>(number_in(parts[0]) * 1000 + number_in(parts[1]) * 10);
    library.built_for = std::max(library.built_for, cuda_of_cublas_10(library));
  }
}

// A listed module may be half loaded, or about to go. Opening it waits for that, and pins it.
void ask_for_version(FoundLibrary& library) {
  const NoFork no_fork;
  void* handle = open_if_loaded(library.path.c_str());
  if (!handle) return;
  const auto own = [&](const char* name) { return find_in_file(library.path, name); };
  const auto cublas_property = reinterpret_cast<Status (*)(int, int*)>(own("cublasGetProperty"));
  const auto cudnn_version = reinterpret_cast<size_t (*)()>(own("cudnnGetVersion"));
  const auto cuda_version = reinterpret_cast<size_t (*)()>(
      own(library.is("libcudnn") ? "cudnnGetCudartVersion" : "cublasGetCudartVersion"));
  if (const auto driver_version = reinterpret_cast<Status (*)(int*)>(own("cuDriverGetVersion")))
    driver_version(&library.supports);
  int part[3] = {};
  if (cublas_property && !cublas_property(0, &part[0]) && !cublas_property(1, &part[1]) &&
      !cublas_property(2, &part[2])) {
    library.version = strf("%d.%d.%d", part[0], part[1], part[2]);
  }
  if (const size_t number = cudnn_version ? cudnn_version() : 0)
    library.version = format_cudnn_version(number);
  library.built_for = cuda_version ? static_cast<int>(cuda_version())
                                   : std::max(library.built_for, cuda_of_cublas_10(library));
  dlclose(handle);
}

// On a helper, since another thread may be inside dlopen and waiting for this one. If that takes
// too long, the versions from the files' names stand.
void ask_for_versions(HelperThread& helper, std::vector<FoundLibrary>& libraries) {
  constexpr Millis kPatience = 1000;
  const auto answers = [](const FoundLibrary& library) {
    return library.is("libcudnn") || library.is("libcublas.so") ||
           (library.is("libcuda.so") && !driver.bound());
  };
  const auto ask = [answers](std::vector<FoundLibrary>& all) {
    for (FoundLibrary& library : all) {
      if (answers(library)) ask_for_version(library);
    }
  };
  if (std::ranges::any_of(libraries, answers)) helper.change_in_time(libraries, ask, kPatience);
}

// Two parts of one major version of cuDNN that cannot be from one release.
bool are_mixed(const FoundLibrary& a, const FoundLibrary& b) {
  if (!a.is("libcudnn") || !b.is("libcudnn") ||
      suffix_version(a.soname) != suffix_version(b.soname))
    return false;
  const auto exact = [](const FoundLibrary& part) {
    return part.version.find('.') != std::string::npos;
  };
  // In a wheel, a part's name says nothing of its release.
  return exact(a) && exact(b) && a.version != b.version ? true : a.directory != b.directory;
}

}  // namespace

bool loads_lazily() {
  constexpr int kFirstLazyRuntime = 11070;
  CUmoduleLoadingMode mode = CU_MODULE_EAGER_LOADING;
  driver.cuModuleGetLoadingMode(&mode);
  int version = kFirstLazyRuntime;
  // Every runtime of CUDA 11 has this name.
  if (void* get_version = find_in("libcudart.so.11", "cudaRuntimeGetVersion"))
    reinterpret_cast<Status (*)(int*)>(get_version)(&version);
  const bool is_older =
      find_in("libcudart.so.10", "cudaMalloc") || find_in("libcudart.so.9", "cudaMalloc");
  return mode == CU_MODULE_LAZY_LOADING && version >= kFirstLazyRuntime && !is_older;
}

Versions inspect_versions(HelperThread& helper) {
  std::vector<FoundLibrary> found;
  for_each_module([&](const Module& module) {
    const std::string_view soname = module.soname();
    for (const char* stem : {"libcuda.so", "libcudart", "libcublas", "libcudnn", "libcusolver",
                             "libcusparse.", "libcufft", "libcurand"}) {
      if (!soname.starts_with(stem)) continue;
      found.push_back({module.path(), std::string(soname)});
    }
    return false;
  });
  for (FoundLibrary& library : found) read_version_from_name(library);
  ask_for_versions(helper, found);

  // A library may fail before any call has reached the driver.
  int driver_version = 0;
  driver.cuDriverGetVersion(&driver_version);
  for (FoundLibrary& library : found) {
    driver_version = std::max(driver_version, library.supports);
    if (library.is("libcuda.so") && driver_version)
      library.version = "for CUDA " + format_cuda_version(driver_version);
  }

  Versions versions;
  for (const FoundLibrary& library : found) {
    versions.libraries.push_back({library.path, library.version});
    if (driver_version && needs_newer_driver(library.built_for, driver_version) &&
        !versions.mixed) {
      const std::string release = library.built_for < 11000
                                      ? format_cuda_version(library.built_for)
                                      : std::to_string(library.built_for / 1000);
      versions.conflict = library.soname + " is built for CUDA " + release +
                          ", and the driver supports CUDA " + format_cuda_version(driver_version);
    }
    for (const FoundLibrary& other : found) {
      if (versions.mixed || !are_mixed(library, other)) continue;
      versions.mixed = true;
      versions.conflict =
          strf("%s (%s) and %s (%s) are from different copies of cuDNN", library.soname.c_str(),
               library.version.c_str(), other.soname.c_str(), other.version.c_str());
    }
  }
  return versions;
}

}  // namespace gpucap
