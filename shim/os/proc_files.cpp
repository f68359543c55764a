#include "os/proc_files.h"

#include <algorithm>
#include <charconv>

#include "base/quantity.h"
#include "base/text.h"
#include "os/descriptor.h"

namespace gpucap {

std::string read_all(const std::string& path) {
  constexpr size_t kStep = 16 * kKiB;
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  for (ssize_t count = 1; fd && count != 0;) {
    const size_t size = text.size();
    text.resize(size + kStep);
    count = read(fd.get(), text.data() + size, kStep);
    if (count < 0 && errno != EINTR) return {};
    text.resize(size + std::max<ssize_t>(count, 0));
  }
  return text;
}

// The name, in parentheses, may itself hold spaces and parentheses.
std::vector<std::string> read_process_status(const std::string& pid) {
  const std::string text = read_all("/proc/" + pid + "/stat");
  const size_t after_name = text.rfind(')') + 1;
  std::vector<std::string> fields = split(text.substr(after_name), " ");
  if (!fields.empty()) fields.insert(fields.begin(), {"", pid, text.substr(0, after_name)});
  return fields;
}

uint64_t number_in(std::string_view text) {
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace gpucap
