// Sizes, fractions and durations, as people type and read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpucap {

using Bytes = uint64_t;
inline constexpr Bytes kKiB = Bytes{1} << 10;
inline constexpr Bytes kMiB = Bytes{1} << 20;
inline constexpr Bytes kGiB = Bytes{1} << 30;
// Beyond any device, yet small enough that thousands of such sizes add up without overflow.
inline constexpr Bytes kHuge = Bytes{1} << 50;

using Millis = int64_t;

constexpr Bytes round_up(Bytes size, Bytes step) {
  return size >= kHuge ? kHuge : (size + step - 1) / step * step;
}

// a - b, but never below zero, like std::sub_sat of C++26.
constexpr Bytes saturating_sub(Bytes a, Bytes b) { return a > b ? a - b : 0; }

constexpr Bytes percent_of(Bytes bytes, Bytes percent) { return bytes / 100 * percent; }

template <typename T>
struct Parsed {
  std::optional<T> value;
  std::string problem;  // without a value: what is wrong, and what was probably meant
  bool lacks_unit = false;
};

Parsed<Bytes> parse_size(std::string_view text);       // 0 is a size
Parsed<double> parse_fraction(std::string_view text);  // above 0, up to 1
Parsed<Millis> parse_duration(std::string_view text);

std::string format_count(uint64_t count, const char* noun);  // "1 block", "12 blocks"

std::string format_size(Bytes size);  // "3.12 GiB", "300 MiB"
// For a size that stands beside a larger one, from which it must differ: "1492 MiB".
std::string format_size_below(Bytes size, Bytes larger);
std::string format_duration(Millis time);     // rounded down to one unit: "45s", "12m", "3h", "2d"
std::string format_size_setting(Bytes size);  // rounded up to what a setting accepts: "3200M"

}  // namespace gpucap
