#include "settings/settings_files.h"

#include <sys/auxv.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/guards.h"
#include "base/hash.h"
#include "base/proc_files.h"
#include "base/text.h"
#include "base/users.h"
#include "settings/hami_limit.h"
#include "settings/pod_quota.h"

namespace gpucap {
namespace {

constexpr size_t kLargestFile = kMiB;

// Looks the names up only when a section asks, since that may go over the network.
class OwnNames {
 public:
  bool operator()(const Section& section) {
    std::vector<std::string>& names = names_[section.kind];
    if (names.empty()) {
      names = section.kind == Section::user
                  ? std::vector{user_name(geteuid()), std::to_string(geteuid())}
                  : own_groups();
    }
    return std::ranges::count(names, to_upper(section.name), to_upper) > 0;
  }

 private:
  std::vector<std::string> names_[2];
};

// A folder that cannot be entered, such as another user's home, holds no file of this user's.
bool exists(const std::string& path) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0;
}

// A file that is refused may have held a quota.
SettingsFile read_file(const std::string& path,
                       const std::function<bool(const Section&)>& applies) {
  const Parsed<std::string> text = read_settings_text(path);
  if (text.value) return parse_settings_file(path, *text.value, applies);
  return {.path = path,
          .problems = {{path, path + ": " + text.problem, SettingSeverity::broken_cap, path}}};
}

std::vector<SettingsFile> read_machines_file(const std::function<bool(const Section&)>& applies) {
  std::vector<SettingsFile> files;
  if (exists(kSystemSettingsFile))
    files.emplace_back(read_file(kSystemSettingsFile, applies)).is_system_wide = true;
  return files;
}

// Slurm's shares name devices as CUDA_VISIBLE_DEVICES does, so each stays with its GPU when a job
// script narrows or reorders that list. A device that is listed by its UUID gets the general share.
void number_slurms_devices(std::vector<Limit>& limits, const Environment& environment) {
  std::vector<int> numbers;
  for (const std::string& device :
       split(value_in(environment, "CUDA_VISIBLE_DEVICES").value_or(""), ", "))
    std::from_chars(device.data(), device.data() + device.size(), numbers.emplace_back(-1));
  for (Limit& limit : limits) {
    if (limit.giver == Giver::slurm) limit.device_numbers = numbers;
  }
}

}  // namespace

std::optional<std::string> find_users_file(const Environment& environment) {
  const std::string xdg = value_in(environment, "XDG_CONFIG_HOME").value_or("");
  const std::string home = value_in(environment, "HOME").value_or("");
  std::string path = (xdg.starts_with('/') ? xdg : home + "/.config") + "/gpucap.conf";
  if (exists(path)) return path;
  // The variable also reaches other users, through su.
  const auto inherited = value_in(environment, kInheritedFileName);
  struct stat info = {};
  const bool is_own =
      inherited && lstat(inherited->c_str(), &info) == 0 && info.st_uid == geteuid();
  return is_own ? inherited : std::nullopt;
}

Parsed<std::string> read_settings_text(const std::string& path) {
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat info = {};
  if (!fd || fstat(fd.get(), &info) != 0) return {{}, error_text(errno)};
  if (S_ISFIFO(info.st_mode)) return {{}, "it is a pipe, which only one process could read"};
  std::string text;
  if (const int error = read_into(text, fd.get(), kLargestFile)) return {{}, error_text(error)};
  if (text.size() > kLargestFile) return {{}, "it is larger than 1 MiB"};
  if (text.find('\0') != std::string::npos) return {{}, "it is not plain text; save it as UTF-8"};
  return {std::move(text), {}};
}

std::string path_from(const std::string& folder, const std::string& path) {
  if (folder.empty() || path.empty() || path.starts_with('/')) return path;
  return folder + (folder.ends_with('/') ? "" : "/") + path;
}

uint64_t stamp_of_machines_file() {
  struct stat info = {};
  if (stat(kSystemSettingsFile, &info) != 0) return 0;
  return mix_hash(mix_hash(mix_hash(info.st_ino, info.st_size), info.st_ctim.tv_sec),
                  info.st_ctim.tv_nsec);
}

// A removal shows in the time of the folder. A link that leads nowhere is a broken file.
bool is_machines_file_saved() {
  struct stat info = {};
  if (stat(kSystemSettingsFile, &info) != 0 &&
      (lstat(kSystemSettingsFile, &info) == 0 || stat("/etc", &info) != 0))
    return false;
  const Millis changed = info.st_ctim.tv_sec * 1000 + info.st_ctim.tv_nsec / 1'000'000;
  return std::abs(wall_now() - changed) >= kTimeToSave;  // the clock may have been put back
}

Settings load_machines_settings() { return load_machines_settings(OwnNames()); }

Settings load_machines_settings(const std::function<bool(const Section&)>& applies) {
  return parse_settings({}, read_machines_file(applies));
}

MachinesEdit read_machines_edit(uint64_t stamp) {
  constexpr Millis kPause = 20;
  const auto has_changed = [&] { return stamp_of_machines_file() != stamp; };
  if (struct stat info = {}; stat(kSystemSettingsFile, &info) == 0 && info.st_size == 0) {
    for (Millis waited = 0; waited < kTimeToEmpty && !has_changed(); waited += kPause)
      pause_for(kPause * 1000);
  }
  const NoFork no_fork;
  const Settings settings = load_machines_settings();
  const auto is_unread = [](const SettingProblem& each) {
    return each.place == kSystemSettingsFile;  // and not one of its lines
  };
  if (has_changed() || std::ranges::any_of(settings.problems, is_unread)) return {};
  if (std::ranges::any_of(settings.problems, &SettingProblem::may_lose_limit))
    return {.was_read = true};
  return {.was_read = true, .limits = settings.disable ? std::vector<Limit>() : settings.limits};
}

Settings load_settings(const Environment& environment, const std::string& folder) {
  const std::function<bool(const Section&)> names = OwnNames();
  std::vector<SettingsFile> files = read_machines_file(names);

  // Through /etc/ld.so.preload, a setuid program must not read where its caller says.
  Settings alone = parse_settings(environment);
  if (!getauxval(AT_SECURE)) {
    if (const auto own = find_users_file(environment)) files.push_back(read_file(*own, names));
    if (!alone.config.empty()) files.push_back(read_file(path_from(folder, alone.config), names));
  }
  Settings settings = files.empty() ? std::move(alone) : parse_settings(environment, files);
  number_slurms_devices(settings.limits, environment);
  if (auto limit = shared_hami_limit(settings, environment))
    settings.limits.push_back(std::move(*limit));
  if (auto quota = pod_quota()) settings.limits.push_back(std::move(*quota));
  return settings;
}

}  // namespace gpucap
