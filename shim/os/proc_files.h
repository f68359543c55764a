// Reads the small text files of /proc and /sys.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpucap {

// Empty if it cannot be read to its end.
std::string read_all(const std::string& path);
// The fields of /proc/PID/stat, numbered from 1 as in proc(5). Empty if it cannot be read.
std::vector<std::string> read_process_status(const std::string& pid);

// The number that `text` begins with, or 0.
uint64_t number_in(std::string_view text);

}  // namespace gpucap
