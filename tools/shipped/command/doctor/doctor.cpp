#include <fmt/format.h>
#include <gpucap.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "common/text.h"
#include "doctor/checks.h"
#include "launch/launch.h"
#include "launch/preload.h"
#include "os/descriptor.h"
#include "os/users.h"
#include "state/shared_folder.h"

namespace gpucap::cli {
namespace {

// This process was started as a job would be, so it has the library if a job would.
bool check_preload(Checklist& list, const Settings& settings) {
  Dl_info library{};
  const void* entry = dlsym(RTLD_DEFAULT, "gpucap_get_usage_v1");
  if (entry == nullptr || dladdr(entry, &library) == 0) {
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

std::string describe_cap(const CapSetting& cap) {
  const std::string share = fmt::format("{:.4g}%", cap.fraction.value_or(0) * 100);
  const std::string size = format_size(cap.limit.value_or(0));
  if (cap.fraction && cap.limit) return "the lower of " + share + " and " + size;
  return cap.limit ? size : share;
}

std::string describe_settings(const Settings& settings) {
  std::vector<std::string> parts;
  parts.reserve(settings.device_caps.size());
  for (const auto& [device, cap] : settings.device_caps) {
    parts.push_back(fmt::format("{} on device {}", describe_cap(cap), device));
  }
  if (settings.cap.is_set()) {
    parts.push_back(describe_cap(settings.cap) +
                    (parts.empty() ? " on each device" : " elsewhere"));
  }
  std::string text = parts.empty() ? "no cap of its own" : "a cap of " + join(parts, ", ");
  if (!settings.group.empty()) text += "; shared by group " + settings.group;
  for (const Limit& limit : settings.limits) {
    const CapSetting& cap = limit.caps.empty() ? CapSetting() : limit.caps.front().cap;
    if (is_quota(limit.kind)) {
      text += fmt::format("; a quota of {} {} ({})", describe_cap(cap),
                          limit.kind == LimitKind::quota ? "on each device" : "on all devices",
                          cap.limit_source);
    } else if (limit.kind == LimitKind::group && to_upper(limit.name) != to_upper(settings.group)) {
      text += "; inside group " + limit.name;
    }
  }
  if (settings.reserve) text += "; a reserve of " + format_size(*settings.reserve);
  if (settings.hold) text += "; the reserve is held";
  if (settings.growth) text += "; TensorFlow and JAX grow on demand";
  if (!settings.count_managed) text += "; managed memory is not counted";
  if (!settings.nvml_capped) text += "; NVML shows the whole device";
  if (settings.wait > 0) text += fmt::format("; waits up to {:g} s for room", settings.wait / 1e3);
  if (settings.idle > 0) text += "; gives caches back after " + format_duration(settings.idle);
  return text;
}

// Returns whether there is a cap to prove.
bool check_settings(Checklist& list, const Settings& settings) {
  for (const SettingProblem& problem : settings.problems) {
    const std::string fix =
        problem.place.empty() ? "correct or unset " + problem.variable : "correct " + problem.place;
    if (problem.severity == SettingSeverity::warning) {
      list.warn("settings", problem.message(), fix);
    } else {
      list.fail("settings", problem.message(), fix);
    }
  }
  if (settings.broken_cap() != nullptr) return false;
  if (!settings.files.empty()) list.pass("files", join(settings.files, ", "));
  if (!settings.has_cap() && settings.group.empty() && settings.limits.size() == 1) {
    list.fail("settings", "no cap is set", "set GPUCAP_FRACTION or GPUCAP_LIMIT");
    return false;
  }
  list.pass("settings", describe_settings(settings));
  return true;
}

void check_log(Checklist& list, const Settings& settings) {
  if (settings.log.empty()) return;
  const char* format = settings.json ? "JSON" : "text";
  if (settings.log == "/dev/fd/1" || settings.log == "/dev/fd/2") {
    return list.pass("log", fmt::format("{} to standard {}", format,
                                        settings.log.ends_with('1') ? "output" : "error"));
  }
  std::string name = settings.log;
  for (auto at = name.find('%'); at != std::string::npos; at = name.find('%', at + 1)) {
    if (name[at + 1] == 'u')
      name.replace(at, 2, user_name(geteuid()));
    else if (name[at + 1] == '%')
      name.erase(at, 1);
  }
  const std::filesystem::path path = std::filesystem::absolute(name);
  const std::string folder = path.parent_path();
  const bool exists = access(path.c_str(), F_OK) == 0;
  // A folder that is named after the job's pid or host cannot be checked from here.
  if (folder.find("%p") != std::string::npos || folder.find("%h") != std::string::npos ||
      access(exists ? path.c_str() : folder.c_str(), W_OK) == 0) {
    return list.pass("log", fmt::format("{} to {}", format, path.native()));
  }
  list.warn("log", path.native() + ": " + error_text(errno) + "; reports go to standard error",
            "make the folder, or change GPUCAP_LOG");
}

void check_state(Checklist& list, const Settings& settings) {
  const std::string directory = state_directory(settings);
  const std::string problem = StateFile::join(directory, "").problem;
  const char* fix = "set GPUCAP_STATE_DIR to a folder of your own on a local disk";
  if (problem.empty()) return list.pass("state", directory);
  if (!settings.group.empty() || settings.limits.size() > 1)
    return list.fail("state", problem + "; no cap can be shared", fix);
  list.warn("state", problem + "; gpucap ps and gpucap set will not see the job", fix);
}

void check_shared_folder(Checklist& list, const Settings& settings) {
  const SharedFolder folder(settings, SharedFolder::IfMissing::make);
  if (folder && access(folder.path().c_str(), W_OK) == 0) return list.pass("shared", folder.path());
  list.warn("shared",
            (folder ? folder.path() + ": " + error_text(errno) : folder.problem()) +
                "; the queue will not work, and other users will not see the job's limits",
            "make it a folder with mode 1777, or change GPUCAP_SHARED_DIR for every user");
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

  const Settings settings = present_settings();
  Checklist list;
  const bool preloaded = check_preload(list, settings);
  const bool capped = check_settings(list, settings);
  check_log(list, settings);
  check_state(list, settings);
  check_shared_folder(list, settings);
  // As a member, the doctor would spend a running group's budget, and might lower its cap.
  if (settings.has_cap()) unsetenv("GPUCAP_GROUP");
  const std::vector<std::string> folders =
      python ? python_library_folders(list, *python) : std::vector<std::string>{};
  bool proved = false;
  if (list.isolated("driver", [&] { check_driver(list); })) {
    proved = list.isolated("driver", [&] { check_caps(list, settings, preloaded && capped); });
    proved = proved && preloaded && capped;
    if (settings.broken_cap() == nullptr) check_libraries(list, settings, folders);
  }
  if (list.failures() == 0) {
    fmt::print("\nA job started here would be capped.\n");
    return 0;
  }
  fmt::print("\n{}: {}.\n", count_of(list.failures(), "problem"),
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
