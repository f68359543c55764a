// The checks of the settings, and of the files that they name.
#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "base/descriptor.h"
#include "base/users.h"
#include "common/text.h"
#include "doctor/checks.h"
#include "log/log_file.h"
#include "settings/settings_files.h"

namespace gpucap::cli {
namespace {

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
    if (limit.caps.empty()) continue;
    const CapSetting& cap = limit.caps.front().cap;
    if (limit.giver == Giver::container) {
      text += limit.name.empty()
                  ? "; the pod's quota is shared with its other processes"
                  : "; CUDA_DEVICE_MEMORY_LIMIT is shared with the container's other processes";
    } else if (limit.giver == Giver::ray) {
      continue;
    } else if (is_quota(limit.kind)) {
      text += fmt::format("; a quota of {} {} ({})", describe_cap(cap),
                          limit.kind == LimitKind::quota ? "on each device" : "on all devices",
                          cap.limit_source);
    } else if (limit.kind == LimitKind::group && to_upper(limit.name) != to_upper(settings.group)) {
      text += "; inside group " + limit.name;
    } else if (limit.kind == LimitKind::process && !limit.caps.empty() &&
               limit.caps.back() != settings && limit.caps.back().cap.is_set()) {
      text +=
          "; held to " + describe_cap(limit.caps.back().cap) + ", which the job was started with";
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

bool names_someone(const Section& section) {
  if (whole_number(section.name)) return true;
  std::string lower = section.name;
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::any_of(std::array{section.name, lower}, [&](const std::string& name) {
    return section.kind == Section::user ? getpwnam(name.c_str()) != nullptr
                                         : getgrnam(name.c_str()) != nullptr;
  });
}

// A section's heading may have been commented out, which makes its quota everyone's.
void check_repeats(Checklist& list, const std::string& path, const std::string& text) {
  const SettingsFile file = parse_settings_file(path, text, [](const Section&) { return false; });
  std::map<std::string, std::string> places;
  for (const SettingLine& line : file.layers.front()) {
    const std::string earlier = std::exchange(places[to_upper(line.name)], line.place);
    if (earlier.empty()) continue;
    list.warn("settings",
              fmt::format("{} sets {} again, and overrides {}", line.place, line.name, earlier),
              "remove one of the two, or put the second in a section");
  }
}

// An administrator must learn of a mistake that only other users would meet.
void check_other_sections(Checklist& list, const Settings& settings, const std::string& path) {
  const std::string text = read_settings_text(path).value.value_or("");
  if (struct stat info{}; path == kSystemSettingsFile && stat(path.c_str(), &info) == 0 &&
                          (info.st_mode & S_IROTH) == 0) {
    list.fail("settings", "other users cannot read " + path + ", so it does not hold them",
              "chmod 644 " + path);
  }
  check_repeats(list, path, text);
  std::vector<Section> sections;
  SettingsFile file = parse_settings_file(path, text, [&](const Section& section) {
    sections.push_back(section);
    return true;
  });
  file.is_system_wide = path == kSystemSettingsFile;
  for (const SettingProblem& problem : parse_settings(Environment(), {file}).problems) {
    // A malformed section that is harmless to this user may still stop those whom it names.
    const auto is_listed = [&](const SettingProblem& own) {
      return own.place == problem.place && own.severity >= problem.severity;
    };
    if (std::ranges::any_of(settings.problems, is_listed)) continue;
    const std::string message = "for other users, " + problem.message();
    if (problem.severity == SettingSeverity::broken_cap || problem.may_lose_limit) {
      list.fail("settings", message, "correct " + problem.place);
    } else {
      list.warn("settings", message, "correct " + problem.place);
    }
  }
  // The words of a malformed section are asked about too, and it has been reported.
  for (const Section& section : file.problems.empty() ? sections : std::vector<Section>()) {
    if (names_someone(section)) continue;
    list.warn("settings",
              fmt::format("{} has a section for {}, and there is no such {}", path, section.name,
                          section.kind == Section::user ? "user" : "group"),
              "correct the name");
  }
}

}  // namespace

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
  for (const std::string& path : settings.files) check_other_sections(list, settings, path);
  if (settings.broken_cap() != nullptr) return false;
  if (!settings.files.empty()) list.pass("files", join(settings.files, ", "));
  for (const Limit& limit : settings.limits) {
    if (limit.giver == Giver::ray)
      list.pass("Ray", "the task's " + limit.caps.front().cap.fraction_source + " is a cap");
  }
  const auto has_size = [](const Limit& limit) { return !limit.caps.empty(); };
  if (!settings.has_cap() && std::ranges::count_if(settings.limits, has_size) <= 1) {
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
  std::string problem;
  const char* fix = "change GPUCAP_LOG";
  // A folder that is named after the job's pid or host cannot be checked from here.
  const bool is_known =
      folder.find("%p") == std::string::npos && folder.find("%h") == std::string::npos;
  // To open a pipe and close it again would end its reader.
  if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored)) {
    const Parsed<int> opened = open_log_file(path);
    if (opened.value) close(*opened.value);
    problem = opened.problem;
  } else if (is_known &&
             access(access(path.c_str(), F_OK) == 0 ? path.c_str() : folder.c_str(), W_OK) != 0) {
    problem = error_text(errno);
    fix = "make the folder, or change GPUCAP_LOG";
  }
  if (problem.empty()) return list.pass("log", fmt::format("{} to {}", format, path.native()));
  list.warn("log", path.native() + ": " + problem + "; reports go to standard error", fix);
}

}  // namespace gpucap::cli
