// Finds and reads the settings files. The command does so too.
#pragma once

#include "base/environment.h"
#include "settings/settings.h"

namespace gpucap {

inline constexpr const char* kSystemSettingsFile = "/etc/gpucap.conf";
// A program may move HOME before it starts its workers. So the library passes the path of the
// user's file on in this variable, for processes that have no file in their own home.
inline constexpr const char* kInheritedFileName = "_INHERITED_GPUCAP_FILE";

std::optional<std::string> find_users_file(const Environment& environment);

// The text of a settings file, or why it is refused.
Parsed<std::string> read_settings_text(const std::string& path);

// A relative `path`, as seen from `folder`. It is unchanged if either is empty.
std::string path_from(const std::string& folder, const std::string& path);

// It changes whenever the machine's file does, and is 0 while there is none.
uint64_t stamp_of_machines_file();
// An editor may empty or remove a file before it writes it, so an edit counts only at this age.
inline constexpr Millis kTimeToSave = 400;
bool is_machines_file_saved();
// What that file alone says to this user, or to one for whom those sections apply.
Settings load_machines_settings();
Settings load_machines_settings(const std::function<bool(const Section&)>& applies);

struct MachinesEdit {
  bool was_read = false;  // false if the file has changed again, or could not be read just now
  // On this user. There are none if a mistake may have lost one.
  std::optional<std::vector<Limit>> limits = {};
};
// While the disk empties a file for a writer, the file keeps its old time. So an empty one counts
// only once the reader has waited this long for its text.
inline constexpr Millis kTimeToEmpty = 2000;
// Reads the file that has this stamp.
MachinesEdit read_machines_edit(uint64_t stamp);

// The settings of a process with this environment, with those of its files. A relative
// GPUCAP_CONFIG is found from `folder`, or else from the working folder.
Settings load_settings(const Environment& environment, const std::string& folder = {});

}  // namespace gpucap
