#include "cuda/versions.h"

#include <cstdlib>
#include <memory>

#include "base/text.h"
#include "cuda/driver.h"
#include "sys/modules.h"

namespace gpucap {
namespace {

struct Found {
  std::string path, soname;
  size_t (*cudnn_version)();
  size_t (*cudnn_cuda_version)();
  Status (*cublas_property)(int, int*);

  std::string version = {};
  std::string directory = {};
  int cuda_major = 0;  // the release of CUDA that it was built for

  [[nodiscard]] bool is(std::string_view stem) const { return soname.starts_with(stem); }
};

// "9.1.0" from "libcudnn.so.9.1.0".
std::string suffix_version(std::string_view name) {
  const size_t at = name.rfind(".so.");
  return at == std::string_view::npos ? "" : std::string(name.substr(at + 4));
}

std::string cuda_release(size_t version) {
  return strf("%zu.%zu", version / 1000, version % 1000 / 10);
}

void examine(Found& library, int driver_version) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(library.path.c_str(), nullptr), free);
  const std::string_view file = real ? real.get() : library.path.c_str();
  library.directory = file.substr(0, file.size() - base_name(file).size());
  library.version = suffix_version(base_name(file));
  if (library.is("libcuda.so") && driver_version)
    library.version = "for CUDA " + cuda_release(driver_version);
  if (library.is("libcudart") || library.is("libcublas")) {
    library.cuda_major =
        static_cast<int>(strtol(suffix_version(library.soname).c_str(), nullptr, 10));
  }
  int part[3] = {};
  if (library.cublas_property && !library.cublas_property(0, &part[0]) &&
      !library.cublas_property(1, &part[1]) && !library.cublas_property(2, &part[2])) {
    library.version = strf("%d.%d.%d", part[0], part[1], part[2]);
  }
  if (const size_t number = library.cudnn_version ? library.cudnn_version() : 0) {
    const size_t unit = number >= 90000 ? 10000 : 1000;
    library.version = strf("%zu.%zu.%zu", number / unit, number % unit / 100, number % 100);
  }
  if (library.cudnn_cuda_version)
    library.cuda_major = static_cast<int>(library.cudnn_cuda_version() / 1000);
}

// Two parts of one major version of cuDNN that cannot be from one release.
bool are_mixed(const Found& a, const Found& b) {
  if (!a.is("libcudnn") || !b.is("libcudnn") ||
      suffix_version(a.soname) != suffix_version(b.soname))
    return false;
  const auto exact = [](const Found& part) { return part.version.find('.') != std::string::npos; };
  // In a wheel, a part's name says nothing of its release.
  return exact(a) && exact(b) && a.version != b.version ? true : a.directory != b.directory;
}

}  // namespace

Versions inspect_versions() {
  std::vector<Found> found;
  for_each_module([&](const Module& module) {
    const std::string_view soname = module.soname();
    for (const char* stem : {"libcuda.so", "libcudart", "libcublas", "libcudnn", "libcusolver",
                             "libcusparse.", "libcufft", "libcurand"}) {
      if (!soname.starts_with(stem)) continue;
      found.push_back({module.path(), std::string(soname),
                       reinterpret_cast<size_t (*)()>(module.find("cudnnGetVersion")),
                       reinterpret_cast<size_t (*)()>(module.find("cudnnGetCudartVersion")),
                       reinterpret_cast<Status (*)(int, int*)>(module.find("cublasGetProperty"))});
    }
    return false;
  });
  int driver_version = 0;
  driver.cuDriverGetVersion(&driver_version);
  const Scoped inside(this_thread.in_driver, true);
  for (Found& library : found) examine(library, driver_version);

  Versions versions;
  for (const Found& library : found) {
    versions.libraries.push_back({library.path, library.version});
    // Within a major release, an older driver will do.
    if (driver_version && library.cuda_major > driver_version / 1000 && !versions.mixed) {
      versions.conflict =
          strf("%s is built for CUDA %d, and the driver supports CUDA %s", library.soname.c_str(),
               library.cuda_major, cuda_release(driver_version).c_str());
    }
    for (const Found& other : found) {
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
