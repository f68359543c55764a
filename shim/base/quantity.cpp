#include "base/quantity.h"

#include <algorithm>
#include <cinttypes>

#include "base/text.h"

namespace gpucap {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

size_t count_digits(std::string_view text) {
  return std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
}

// Upper case without spaces. A space between digits stays unless it groups thousands, since
// "4 8" may be a list and must not become 48.
std::string squeeze(std::string_view raw) {
  const std::string text = to_upper(unwrap(raw));
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t following = count_digits(std::string_view(text).substr(i + 1));
    const bool separates = !out.empty() && is_digit(out.back()) && following && following != 3;
    if ((text[i] != ' ' && text[i] != '\t') || separates) out += text[i];
  }
  return out;
}

struct Number {
  long double value = 0;
  std::string whole, decimals;
  bool comma = false;
  std::string rest;

  [[nodiscard]] std::string spelling() const {
    return whole + (decimals.empty() ? "" : "." + decimals);
  }
  // "4,096" is four thousand to some and four to others.
  [[nodiscard]] bool ambiguous() const { return comma && decimals.size() == 3 && value >= 1; }
};

std::optional<Number> read_number(std::string_view text) {
  Number number;
  if (text.starts_with('+')) text.remove_prefix(1);
  number.whole = text.substr(0, count_digits(text));
  text.remove_prefix(number.whole.size());
  if (text.starts_with('.') || text.starts_with(',')) {
    number.comma = text.front() == ',';
    text.remove_prefix(1);
    number.decimals = text.substr(0, count_digits(text));
    text.remove_prefix(number.decimals.size());
  }
  const std::string digits = number.whole + number.decimals;
  if (digits.empty() || digits.size() > 60) return std::nullopt;
  long double scale = 1;
  for (const char digit : digits) number.value = number.value * 10 + (digit - '0');
  for (size_t i = 0; i < number.decimals.size(); ++i) scale *= 10;
  number.value /= scale;
  number.rest = text;
  return number;
}

std::optional<Bytes> size_unit(std::string_view unit) {
  if (unit.ends_with("BYTES")) unit.remove_suffix(4);
  if (unit.ends_with('B')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  if (unit.size() == 2 && unit.back() == 'I') unit.remove_suffix(1);
  const size_t power = std::string_view("KMGT").find(unit);
  if (unit.size() != 1 || power == std::string_view::npos) return std::nullopt;
  return kKiB << 10 * power;
}

std::string either_reading(const Number& number) {
  return "the comma is ambiguous; write " + number.whole + number.decimals + number.rest + " or " +
         number.spelling() + number.rest;
}

}  // namespace

Parsed<Bytes> parse_size(std::string_view text) {
  const auto number = read_number(squeeze(text));
  if (!number) return {{}, "not a size; write it like 4G or 512M"};
  if (number->rest == "%" || number->rest.starts_with('/') ||
      (number->rest.empty() && number->value > 0 && number->value < 1)) {
    return {{}, "that is a share, not a size; write a size like 4G, or use GPUCAP_FRACTION"};
  }
  const auto unit = size_unit(number->rest);
  if (!unit) return {{}, "not one size in K, M, G or T; write it like 4G or 512M"};
  if (number->ambiguous()) return {{}, either_reading(*number)};
  if (number->rest.empty() && number->value > 0 && number->value < kMiB) {
    const std::string guess = number->spelling() + (number->value < 200 ? "G" : "M");
    return {
        .value = {}, .problem = "it has no unit; did you mean " + guess + "?", .lacks_unit = true};
  }
  return {static_cast<Bytes>(std::min<long double>(number->value * *unit, kHuge)), {}};
}

Parsed<double> parse_fraction(std::string_view text) {
  const std::string usage = "write a share above 0 and up to 1, like 0.5, 50% or 1/3";
  const auto number = read_number(squeeze(text));
  if (!number) return {{}, usage};
  long double value = number->value;
  if (number->rest == "%") {
    value /= 100;
  } else if (number->rest.starts_with('/')) {
    const auto divisor = read_number(std::string_view(number->rest).substr(1));
    if (!divisor || !divisor->rest.empty() || divisor->value == 0) return {{}, usage};
    value /= divisor->value;
  } else if (number->rest.find_first_of(",; ") != std::string::npos) {
    return {{}, "it takes one share; for one per device, set GPUCAP_FRACTION_0, GPUCAP_FRACTION_1"};
  } else if (!number->rest.empty()) {
    return {{}, size_unit(number->rest) ? "that is a size; did you mean GPUCAP_LIMIT?" : usage};
  } else if (value > 1 && value <= 100) {
    return {{}, "it is above 1; did you mean " + number->spelling() + "%?"};
  }
  if (value <= 0 || value > 1) return {{}, usage};
  return {static_cast<double>(value), {}};
}

Parsed<Millis> parse_duration(std::string_view text) {
  struct Unit {
    std::string_view names;
    Millis length;
  };
  constexpr Unit kUnits[] = {{" MS ", 1},
                             {"  S SEC SECS SECOND SECONDS ", 1000},
                             {" M MIN MINS MINUTE MINUTES ", 60'000},
                             {" H HR HRS HOUR HOURS ", 3'600'000},
                             {" D DAY DAYS ", 86'400'000}};
  long double total = 0;
  const Unit* previous = nullptr;
  std::string rest = squeeze(text);
  do {
    const auto number = read_number(rest);
    if (number && number->ambiguous()) return {{}, either_reading(*number)};
    const std::string name =
        number ? number->rest.substr(0, number->rest.find_first_of("0123456789")) : "?";
    const Unit* unit = std::find_if(std::begin(kUnits), std::end(kUnits), [&](const Unit& u) {
      return u.names.find(" " + name + " ") != std::string_view::npos;
    });
    if (!number || unit == std::end(kUnits)) return {{}, "not a duration; write it like 30s or 5m"};
    // A last number with no unit has the next smaller one: 1h30 is 90 minutes.
    if (name.empty() && previous) unit = previous == kUnits ? previous : previous - 1;
    total += number->value * unit->length;
    previous = unit;
    rest = number->rest.substr(name.size());
  } while (!rest.empty());
  return {static_cast<Millis>(std::min(total, 1e12L)), {}};
}

std::string format_count(uint64_t count, const char* noun) {
  const char* plural = std::string_view(noun).ends_with('s') ? "es" : "s";
  return strf("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : plural);
}

std::string format_size(Bytes size) {
  if (size < kKiB) return strf("%" PRIu64 " B", size);
  constexpr const char* kNames[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  int power = 0;
  long double value = static_cast<long double>(size) / kKiB;
  while (value >= 1023.5L) {
    value /= kKiB;
    ++power;
  }
  const int hundredths = static_cast<int>(value * 200 + 1) / 2;
  if (power < 2 && (hundredths >= 1000 || hundredths % 100 == 0)) {
    return strf("%d %s", (hundredths + 50) / 100, kNames[power]);
  }
  return strf("%d.%02d %s", hundredths / 100, hundredths % 100, kNames[power]);
}

std::string format_size_below(Bytes size, Bytes larger) {
  const bool looks_equal = size >= kGiB && format_size(size) == format_size(larger);
  return looks_equal ? strf("%" PRIu64 " MiB", size / kMiB) : format_size(size);
}

std::string format_duration(Millis time) {
  const Millis minutes = time / 60'000, hours = minutes / 60;
  if (minutes < 2) return std::to_string(time / 1000) + "s";
  if (hours < 2) return std::to_string(minutes) + "m";
  return hours < 48 ? std::to_string(hours) + "h" : std::to_string(hours / 24) + "d";
}

std::string format_size_setting(Bytes size) {
  const Bytes mebibytes = round_up(size, kMiB) / kMiB;
  return mebibytes % 1024 ? strf("%" PRIu64 "M", mebibytes)
                          : strf("%" PRIu64 "G", mebibytes / 1024);
}

}  // namespace gpucap
