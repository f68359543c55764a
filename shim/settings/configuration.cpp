#include "settings/configuration.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <utility>

#include "base/clock.h"
#include "base/guards.h"
#include "base/loader.h"
#include "base/users.h"
#include "settings/other_copies.h"
#include "settings/setting_sources.h"
#include "settings/settings_files.h"

namespace gpucap {
namespace {

// These outlive each Configuration, so that a forked child finds them.
constinit std::atomic<Caps*> chosen{nullptr};
// In a Ray worker, the share of its task, if that has one. It replaces any share in the settings,
// which may be one that has ended and has been remembered.
constinit std::atomic<std::optional<Limit>*> ray_task{nullptr};

bool is_rays(const Limit& limit) { return limit.giver == Giver::ray; }

std::atomic<bool>& new_flag_wiped_on_fork() {
  constexpr int kWipeOnFork = 18;  // MADV_WIPEONFORK, absent from glibc 2.17
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw NoHostMemory();
  madvise(page, 1, kWipeOnFork);
  return *new (page) std::atomic<bool>(false);
}

// `pattern` with %p, %h and %u filled in.
std::string expand_log_path(const std::string& pattern) {
  if (pattern.empty() || pattern == "/dev/fd/2") return {};
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char code = pattern[i] == '%' ? pattern[i + 1] : '\0';
    if (code == 'p' || code == 'h' || code == 'u' || code == '%') ++i;
    path += code == 'p'   ? std::to_string(getpid())
            : code == 'h' ? host_name()
            : code == 'u' ? user_name(geteuid())
                          : std::string(1, pattern[i]);
  }
  return path;
}

std::vector<std::string*> folders_in(Settings& settings) {
  std::vector folders = {&settings.state_dir, &settings.shared_dir, &settings.profile_dir};
  for (Limit& limit : settings.limits) folders.push_back(&limit.joint_folder);
  return folders;
}

}  // namespace

Configuration::Configuration() : fixed_(new_flag_wiped_on_fork()) { remember_settings_at_load(); }

bool Configuration::refresh() {
  const Version* known = latest_;
  if (known && is_fixed()) return false;
  const Environment environment = read_environment();
  Version fresh;
  fresh.entries = read_setting_sources(environment, known ? known->entries : settings_at_load());
  fresh.visible_devices = value_in(environment, "CUDA_VISIBLE_DEVICES");
  fresh.user = geteuid();
  fresh.root = stamp_of_root();
  if (known && known->entries == fresh.entries && known->visible_devices == fresh.visible_devices &&
      (known->user == fresh.user || known->root != fresh.root)) {
    follow_machines_file([] {});
    return false;
  }
  const NoCancel no_cancel;
  stamp_read_ = stamp_of_machines_file();
  const std::string start = starting_folder();
  fresh.settings = load_settings(fresh.entries, start);
  // A program that chooses its own cap, as a notebook may, is not held to the one it started with.
  Limit& own = fresh.settings.limits.front();
  if (own.caps.size() > 1 &&
      static_cast<Caps>(parse_settings(fresh.entries)) != parse_settings(settings_at_load()))
    own.caps.resize(1);
  if (!is_preloaded() || is_behind_another_copy()) {
    fresh.settings.disable = true;
    fresh.settings.escapes_machines_quota = false;
  }
  // Through /etc/ld.so.preload, a setuid program must not write where its caller says.
  if (getauxval(AT_SECURE)) {
    fresh.settings.log.clear();
    for (std::string* folder : folders_in(fresh.settings)) folder->clear();
  }
  fresh.given_state_dir = fresh.settings.state_dir;
  for (std::string* folder : folders_in(fresh.settings)) *folder = path_from(start, *folder);
  fresh.log_path = path_from(start, expand_log_path(fresh.settings.log));
  const Locked locked(lock_);
  limits_ = fresh.settings.limits;
  latest_ = &versions_.emplace_back(std::move(fresh));
  return true;
}

bool Configuration::has_ever_chosen_cap() { return chosen != nullptr; }

std::vector<Limit> Configuration::limits() const {
  const Locked locked(lock_);
  std::vector<Limit> limits = limits_;
  if (chosen) std::ranges::find_if(limits, &Limit::is_own_cap)->chosen = *chosen;
  if (const std::optional<Limit>* share = ray_task) {
    std::erase_if(limits, is_rays);
    if (*share) limits.push_back(**share);
  }
  return limits;
}

// One thread reads the file. The others wait for it only briefly, since they may hold a lock that
// it needs.
bool Configuration::follow_machines_file(const std::function<void()>& apply) {
  const uint64_t stamp = stamp_of_machines_file();
  if (stamp_read_ == stamp || (is_fixed() && !is_machines_file_saved()) ||
      latest().root != stamp_of_root())
    return false;
  const NoCancel no_cancel;
  if (is_following_.exchange(true))
    return wait_until(steady_now() + 1000, [&] { return !is_following_; }) && stamp_read_ == stamp;
  const Finally finish([&] { is_following_ = false; });
  const MachinesEdit edit = read_machines_edit(stamp);
  if (edit.limits) {
    {
      const Locked locked(lock_);
      limits_ = with_machines_limits(limits_, *edit.limits);
    }
    apply();
  }
  if (edit.was_read) stamp_read_ = stamp;
  return edit.was_read;
}

void Configuration::follow_ray_share() {
  const std::vector<Limit> limits = parse_settings(read_environment()).limits;
  const auto share = std::ranges::find_if(limits, is_rays);
  const NoFork no_fork;
  const Locked locked(lock_);
  if (!ray_task) ray_task = new std::optional<Limit>;
  *ray_task = share == limits.end() ? std::nullopt : std::optional(*share);
}

void Configuration::choose_cap(std::optional<int> ordinal, const CapSetting& cap) {
  const NoFork no_fork;
  const Locked locked(lock_);
  if (!chosen) chosen = new Caps;
  if (ordinal) {
    chosen.load()->device_caps[*ordinal] = cap;
  } else {
    *chosen = {cap, {}};
  }
}

}  // namespace gpucap
