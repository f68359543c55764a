// The doctor's checks.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>
#include <vector>

#include "common/shared_library.h"
#include "doctor/checklist.h"
#include "driver/nvidia_formats.h"
#include "log/event.h"
#include "settings/settings.h"

namespace gpucap::cli {

// The driver, with the preloaded library's reports caught instead of added to the user's log.
class Probe {
 public:
  Probe();

  // Makes the device's primary context current.
  int enter(int device) const;
  void leave(int device) const;
  int cuda_version() const;  // 12040 for 12.4.
  std::string status_name(int status) const;

  // The last failure that the library has reported.
  std::optional<Event> last_failure() const;
  // Fails a check with the library's diagnosis where there is one, and otherwise with `fix`.
  void fail(Checklist& list, const std::string& topic, const std::string& finding,
            const std::string& fix) const;

  const SharedLibrary& cuda() const { return cuda_; }

 private:
  std::string log_;
  SharedLibrary cuda_{"libcuda.so.1"};
};

// Returns whether there is a cap to prove.
bool check_settings(Checklist& list, const Settings& settings);
void check_log(Checklist& list, const Settings& settings);
void check_folders(Checklist& list, const Settings& settings);

// The rest load NVIDIA's libraries, so each belongs in a process of its own.
void check_driver(Checklist& list);
// On every device: what its cap is, that a request past it is refused, and that one within works.
// Returns whether a quota gives this user the whole of any device.
bool check_caps(Checklist& list, const Settings& settings, bool preloaded);

// The folders in which a Python environment keeps NVIDIA's libraries.
std::vector<std::string> python_library_folders(Checklist& list, const std::string& python);
// cuBLAS and cuDNN: those in `folders`, or else the ones that the loader finds.
void check_libraries(Checklist& list, const Settings& settings,
                     const std::vector<std::string>& folders);

}  // namespace gpucap::cli
