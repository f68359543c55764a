// Carries a lambda and its arguments into a new process of the same program, on its command line.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace support {
namespace detail {

using Entry = void (*)(char** arguments);
std::vector<std::string> command_for(Entry entry, const std::vector<std::string>& arguments);
std::string to_hex(const void* data, size_t size);
void from_hex(const char* text, void* data, size_t size);

template <class T>
using Carried = std::conditional_t<std::is_convertible_v<T, std::string>, std::string, T>;

template <class T>
std::string encode(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string>) {
    return value;
  } else {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
                  "an address means nothing in another process");
    return to_hex(&value, sizeof value);
  }
}

template <class T>
T decode(const char* text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return text;
  } else {
    T value{};
    from_hex(text, &value, sizeof value);
    return value;
  }
}

template <class Scenario, class... Args>
void enter([[maybe_unused]] char** arguments) {
  [&]<size_t... index>(std::index_sequence<index...>) {
    Scenario{}(decode<Args>(arguments[index])...);
  }
  (std::index_sequence_for<Args...>());
}

}  // namespace detail

// The command line that runs the scenario, for those who start it through another program.
template <class Scenario, class... Args>
std::vector<std::string> scenario_command(const Args&... args) {
  static_assert(std::is_empty_v<Scenario>, "a scenario is a lambda that captures nothing");
  return detail::command_for(detail::enter<Scenario, detail::Carried<Args>...>,
                             {detail::encode(args)...});
}

}  // namespace support
