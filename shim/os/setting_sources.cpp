#include "os/setting_sources.h"

#include <unistd.h>

#include <cstring>

#include "base/settings.h"

namespace gpucap {
namespace {

// Entries end in a zero byte, and the list in an empty entry.
char entries_at_load[8 * kKiB];
// With /etc/ld.so.preload there is no LD_PRELOAD to go missing.
const char* sign_of_clearing = "PATH";

// Tests and sandboxes empty the environment with no thought of gpucap. That differs from unsetting
// one of its variables on purpose, in that LD_PRELOAD goes too.
Environment lost_by_clearing(const Environment& environment, const Environment& earlier) {
  Environment lost = value_in(environment, sign_of_clearing) ? Environment() : earlier;
  std::erase_if(lost, [&](const std::string& entry) {
    return value_in(environment, entry.substr(0, entry.find('=')));
  });
  return lost;
}

// The two folders lead to the user's settings file, and Kubernetes' variable shows a container.
bool is_relevant(const char* entry) {
  return may_be_setting(entry) || strncmp(entry, "HOME=", 5) == 0 ||
         strncmp(entry, "XDG_CONFIG_HOME=", 16) == 0 ||
         strncmp(entry, "KUBERNETES_SERVICE_HOST=", 24) == 0;
}

Environment variables(const Environment& environment, const Environment& /*earlier*/) {
  Environment relevant = environment;
  std::erase_if(relevant, [](const std::string& entry) { return !is_relevant(entry.c_str()); });
  return relevant;
}

// A later source overrides an earlier one.
constexpr decltype(&variables) kSources[] = {lost_by_clearing, variables};

}  // namespace

Environment read_setting_sources(const Environment& environment, const Environment& earlier) {
  Environment entries;
  for (const auto source : kSources) {
    for (std::string& entry : source(environment, earlier)) entries.push_back(std::move(entry));
  }
  return entries;
}

void remember_settings_at_load() {
  size_t used = 0;
  for (char** entry = environ; entry && *entry; ++entry) {
    if (**entry == 'L' && std::string_view(*entry).starts_with("LD_PRELOAD="))
      sign_of_clearing = "LD_PRELOAD";
    const size_t size = is_relevant(*entry) ? strlen(*entry) + 1 : 0;
    if (size == 0 || used + size >= sizeof entries_at_load) continue;
    memcpy(entries_at_load + used, *entry, size);
    used += size;
  }
}

Environment settings_at_load() {
  Environment entries;
  for (const char* entry = entries_at_load; *entry; entry += strlen(entry) + 1)
    entries.emplace_back(entry);
  return entries;
}

}  // namespace gpucap
