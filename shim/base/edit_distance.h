#pragma once

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

namespace gpucap {

// How many letters must be added, removed or replaced to turn one into the other.
inline size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t above = row[j];
      row[j] = std::min({above + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = above;
    }
  }
  return row.back();
}

}  // namespace gpucap
