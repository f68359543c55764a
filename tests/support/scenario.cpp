// The test programs' main: runs the tests, or in a child, one scenario.
#include "support/scenario.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <charconv>
#include <csignal>
#include <filesystem>

namespace support::detail {
namespace {

constexpr std::string_view kFlag = "--scenario";

// Functions keep their distance from one another wherever the program is loaded.
intptr_t anchor() { return reinterpret_cast<intptr_t>(&to_hex); }

int run_scenario(char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  int one = 1;
  char* bare[] = {argv[0], nullptr};
  testing::InitGoogleTest(&one, bare);
  reinterpret_cast<Entry>(anchor() + std::stoll(argv[2]))(argv + 3);
  return testing::Test::HasFailure() ? 1 : 0;
}

// It is read at the start, since in a chroot the link changes once a test has unshared its mounts.
const std::string kThisProgram = [] {
  std::error_code no_proc;
  return std::filesystem::read_symlink("/proc/self/exe", no_proc);
}();

}  // namespace

std::vector<std::string> command_for(Entry entry, const std::vector<std::string>& arguments) {
  std::vector<std::string> command{kThisProgram, std::string(kFlag),
                                   std::to_string(reinterpret_cast<intptr_t>(entry) - anchor())};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

std::string to_hex(const void* data, size_t size) {
  std::string text(2 * size, 0);
  for (size_t i = 0; i < size; ++i) {
    std::snprintf(&text[2 * i], 3, "%02x", static_cast<const unsigned char*>(data)[i]);
  }
  return text;
}

void from_hex(const char* text, void* data, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    std::from_chars(text + 2 * i, text + 2 * i + 2, static_cast<unsigned char*>(data)[i], 16);
  }
}

}  // namespace support::detail

int main(int argc, char** argv) {
  if (argc > 2 && argv[1] == support::detail::kFlag) return support::detail::run_scenario(argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
