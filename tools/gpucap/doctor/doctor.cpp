#include <fmt/format.h>
#include <gpucap.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/proc_files.h"
#include "base/text.h"
#include "common/text.h"
#include "doctor/checks.h"
#include "launch/launch.h"
#include "launch/nesting.h"
#include "launch/preload.h"

namespace gpucap::cli {
namespace {

// This process was started as a job would be, so it has the library if a job would.
bool check_preload(Checklist& list, const Settings& settings) {
  Dl_info library{};
  const void* entry = dlsym(RTLD_DEFAULT, "gpucap_get_usage_v1");
  if (entry == nullptr || dladdr(entry, &library) == 0) {
    if (read_all("/etc/ld.so.preload").find(kLibraryName) != std::string::npos) {
      list.fail("preload", "the loader could not load the gpucap that /etc/ld.so.preload names",
                "as root, put the library's path there, which gpucap env prints");
      return false;
    }
    const std::string preload = variable("LD_PRELOAD");
    list.fail("preload",
              preload.find("gpucap") == std::string::npos
                  ? fmt::format("{} is not in LD_PRELOAD", kLibraryName)
                  : "the loader could not load gpucap from LD_PRELOAD=" + preload,
              "start jobs with gpucap run, or run eval \"$(gpucap env --fraction 0.5)\" first");
    return false;
  }
  if (settings.disable) {
    list.fail("preload", "GPUCAP_DISABLE switches gpucap off", "unset GPUCAP_DISABLE");
    return false;
  }
  list.pass("preload", library.dli_fname);
  if (std::string_view(library.dli_fname).starts_with('/')) return true;
  list.warn("preload", "the path is relative, so a child started in another folder has no cap",
            "put an absolute path in LD_PRELOAD");
  return true;
}

// A preload cannot be added to a running process, so the doctor starts again as a job would.
[[noreturn]] void restart_with_flags(const Arguments& arguments) {
  apply_setting_flags(arguments);
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "doctor"};
  if (const auto python = arguments.value("python")) command.push_back("--python=" + *python);
  exec_preloaded(command);
}

int doctor(const Arguments& arguments) {
  const auto python = arguments.value("python");
  if (arguments.options.size() > (python ? 1 : 0)) restart_with_flags(arguments);

  const Settings settings = own_settings();
  Checklist list;
  const bool preloaded = check_preload(list, settings);
  const bool capped = check_settings(list, settings);
  check_log(list, settings);
  check_folders(list, settings);
  // As a member, the doctor would spend a running group's budget, and might lower its cap.
  if (settings.has_cap()) leave_group(settings);
  const std::vector<std::string> folders =
      python ? python_library_folders(list, *python) : std::vector<std::string>{};
  bool proved = false;
  const SharedWithChildren<bool> has_whole_device;
  if (list.isolated("driver", [&] { check_driver(list); })) {
    proved = list.isolated(
        "driver", [&] { *has_whole_device = check_caps(list, settings, preloaded && capped); });
    proved = proved && preloaded && capped && !*has_whole_device;
    if (settings.broken_cap() == nullptr) check_libraries(list, settings, folders);
  }
  if (list.failures() == 0) {
    fmt::print("\nA job started here would {}.\n",
               *has_whole_device ? "have a whole GPU, as your quota allows" : "be capped");
    return 0;
  }
  fmt::print("\n{}: {}.\n", format_count(list.failures(), "problem"),
             proved ? "a job started here would be capped, but may not work as meant"
                    : "a job started here would not run under a working cap");
  return kFailed;
}

}  // namespace

Command doctor_command() {
  std::vector<Option> options = setting_options();
  options.insert(options.begin(), {"python",
                                   {"PATH", Offer::file},
                                   "Check the cuBLAS and cuDNN of this Python or its environment"});
  return {
      .name = "doctor",
      .summary = "Check that a job started here would be capped",
      .description =
          "The doctor checks the preload, the settings and the driver, proves each device's cap "
          "with a refused allocation, and creates a cuBLAS and a cuDNN handle. Its status is 1 if "
          "a check fails. Given any option of gpucap run, it checks the job that run would start.",
      .options = options,
      .examples = {{"Check this shell's setup", "gpucap doctor"},
                   {"Try a cap with an environment's libraries",
                    "gpucap doctor --fraction 0.5 --python .venv/bin/python"}},
      .run = doctor,
  };
}

}  // namespace gpucap::cli
