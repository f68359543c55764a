// Finds and reads the settings files. The command does so too.
#pragma once

#include "base/settings.h"
#include "os/environment.h"

namespace gpucap {

inline constexpr const char* kSystemSettingsFile = "/etc/gpucap.conf";

// The text of a settings file, or why it is refused.
Parsed<std::string> read_settings_text(const std::string& path);

// The settings of a process with this environment, with those of its files.
Settings load_settings(const Environment& environment);

}  // namespace gpucap
