// Reads gpucap's JSON log. A header of its own, since nlohmann's is slow to compile.
#pragma once

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace support {

// The lines that start with a brace, optionally only those of one event. A malformed one throws.
inline std::vector<nlohmann::json> events(const std::string& log, const std::string& event = "") {
  std::vector<nlohmann::json> found;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('{')) continue;
    auto object = nlohmann::json::parse(line);
    if (event.empty() || object.at("event") == event) found.push_back(std::move(object));
  }
  return found;
}

}  // namespace support
