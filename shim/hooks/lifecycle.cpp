// All that runs at load and at exit, in every process that has the preload.
#include "hooks/lifecycle.h"

#include <strings.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include <climits>
#include <cstdlib>

#include "base/loader.h"
#include "base/modules.h"
#include "hooks/process.h"
#include "hooks/weak_references.h"
#include "settings/setting_sources.h"
#include "settings/settings_files.h"

namespace gpucap {

namespace {

// bash has a setenv of its own, which must not be called before its main. A process without libdl
// has no dlsym to find the next one with.
void set_variable(const char* name, const char* value) {
  reinterpret_cast<decltype(&setenv)>(find_in("libc.so", "setenv"))(name, value, 1);
}

// Most processes have no such file, and should not pay for starting the heap.
bool may_have_settings_file() {
  const char *xdg = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
  const bool has_xdg = xdg && *xdg == '/';
  const std::string_view folder = has_xdg ? xdg : home ? home : "";
  const std::string_view name = has_xdg ? "/gpucap.conf" : "/.config/gpucap.conf";
  char path[PATH_MAX];
  if (getenv("GPUCAP_CONFIG") || folder.size() + name.size() >= sizeof path) return true;
  *std::ranges::copy(name, std::ranges::copy(folder, path).out).out = 0;
  struct stat info = {};
  return lstat(path, &info) == 0;
}

// The job's other processes may start with another HOME, or in another folder.
void pass_on_settings_files() {
  if (getauxval(AT_SECURE)) return;
  const Environment environment = settings_at_load();
  const auto own = find_users_file(environment);
  if (own && own != value_in(environment, kInheritedFileName) && is_preloaded())
    set_variable(kInheritedFileName, path_from(starting_folder(), *own).c_str());
  if (value_in(environment, "GPUCAP_CONFIG").value_or("/").starts_with('/')) return;
  const std::string config = path_from(starting_folder(), parse_settings(environment).config);
  if (access(config.c_str(), F_OK) == 0 && is_preloaded())
    set_variable("GPUCAP_CONFIG", config.c_str());
}

// Frameworks copy their environment when they are imported, so this setting cannot wait.
void apply_growth() {
  const auto mentions_growth = [](const char* entry) {
    return (*entry | 0x20) == 'g' && strncasecmp(entry, "GPUCAP_GROWTH", 13) == 0;
  };
  char** entry = environ;
  while (entry && *entry && !mentions_growth(*entry)) ++entry;
  if (!entry || !*entry) return;
  const Settings settings = parse_settings(environ);
  if (!settings.growth || settings.disable || !is_preloaded()) return;
  const auto set_unless_given = [&](const char* name, const char* value) {
    const char* given = getenv(name);
    if (!given || !*given) set_variable(name, value);
  };
  set_unless_given("TF_FORCE_GPU_ALLOW_GROWTH", "true");
  set_unless_given("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
}

[[gnu::constructor]] void at_load() {
  const KeepErrno keep;
  remember_standard_error();
  remember_settings_at_load();
  clear_weak_references();
  if (may_have_settings_file()) best_effort(pass_on_settings_files);
  apply_growth();
}

template <typename Work>
void if_gpucap_was_used(const Work& work) {
  Process* process = the_process;
  if (!process || process->pid != getpid() || hooks_bypassed) return;
  if (!process->configuration.has_been_read() || process->settings().disable) return;
  const Scoped inside(hooks_bypassed, true);
  as_guest([&] { work(*process); });
}

// Launches may have taken memory since the last measurement. That matters only to the summary, a
// profile or a cap.
void measure_at_exit(int status, void* /*unused*/) {
  if_gpucap_was_used([status](Process& process) {
    process.upkeep.stop();
    process.run.note_exit(status);
    for (const Device* device : process.registry.devices()) {
      const bool matters =
          process.log.is_enabled(LogLevel::info) || !process.settings().profile_dir.empty() ||
          (process.upkeep.has_seen_work() && process.ledger.usage(device->ordinal).cap.is_set());
      if (matters && process.registry.has_context(device->ordinal)) process.meter.measure(*device);
    }
  });
}

[[gnu::destructor]] void at_exit() {
  if_gpucap_was_used([](Process& process) {
    process.upkeep.stop();
    process.reporter.report_at_exit();
    process.run_reporter.report_end();
    process.profiler.write_at_exit();
  });
}

}  // namespace

// Exit handlers run newest first, so this one precedes those of the driver and NVML.
Status watch_for_exit(Status status) {
  static constinit std::atomic<bool> watching{false};
  if (status == CUDA_SUCCESS && !watching.exchange(true))
    std::ignore = on_exit(measure_at_exit, nullptr);
  return status;
}

}  // namespace gpucap

// AddressSanitizer's shared runtime otherwise ends a program at its start, for having a preload.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default"), gnu::no_sanitize("address")]] const char*
__asan_default_options() {
  return "verify_asan_link_order=0";
}
