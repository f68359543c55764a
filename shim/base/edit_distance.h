#pragma once

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

namespace gpucap {

// Whether one can be turned into the other by adding, removing or replacing `most` letters. Every
// process asks this about many variables at its start, so it gives up as early as it can.
inline bool is_within_edits(size_t most, std::string_view a, std::string_view b) {
  if (a.size() > b.size() + most || b.size() > a.size() + most) return false;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t above = row[j];
      row[j] = std::min({above + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = above;
    }
    if (std::ranges::min(row) > most) return false;
  }
  return row.back() <= most;
}

}  // namespace gpucap
