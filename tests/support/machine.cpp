#include "support/machine.h"

#include <dlfcn.h>
#include <unistd.h>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "gpusim.h"

namespace support {
namespace {

const std::initializer_list<const char*> kEmulator = {EMULATOR};

// Empty unless this is a sanitized build whose runtime is a shared library.
std::string sanitizer_runtime() {
  for (const char* name : {"__asan_init", "__tsan_init"}) {
    Dl_info info;
    const void* symbol = dlsym(RTLD_DEFAULT, name);
    if (symbol && dladdr(symbol, &info) && contains(info.dli_fname, "san.so"))
      return info.dli_fname;
  }
  return "";
}

std::shared_ptr<const std::string> make_folder() {
  std::string path = std::filesystem::temp_directory_path() / "gpucap-test-XXXXXX";
  if (!mkdtemp(path.data())) throw std::system_error(errno, std::generic_category(), path);
  return {new std::string(path), [](const std::string* folder) {
            std::error_code ignored;
            std::filesystem::remove_all(*folder, ignored);
            delete folder;
          }};
}

}  // namespace

std::string build_path(const std::string& relative) { return BUILD_DIR "/" + relative; }

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void write_file(const std::string& path, const std::string& text) { std::ofstream(path) << text; }

Machine::Machine() : folder_(make_folder()), preload_{build_path("lib/libgpucap.so")} {
  for (char** entry = environ; *entry; ++entry) {
    const std::string text = *entry;
    if (text.starts_with("GPUCAP_") || text.starts_with("GPUSIM_") || text.starts_with("CUDA_") ||
        text.starts_with("GTEST_") || text.starts_with("LD_PRELOAD=")) {
      continue;
    }
    set(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  std::filesystem::create_directory(state_dir());
  std::filesystem::permissions(state_dir(), std::filesystem::perms::owner_all);
  set("GPUCAP_STATE_DIR", state_dir()).set("GPUSIM_CARD", card()).driver("");
  set("XDG_CONFIG_HOME", path(""));
}

Machine& Machine::set(const std::string& name, const std::string& value) {
  variables_[name] = value;
  return *this;
}

Machine& Machine::unset(const std::string& name) {
  variables_.erase(name);
  return *this;
}

Machine Machine::with(const std::string& name, const std::string& value) const {
  return Machine(*this).set(name, value);
}

Machine& Machine::preload(std::vector<std::string> libraries) {
  preload_ = std::move(libraries);
  return *this;
}

Machine Machine::without_gpucap() const { return Machine(*this).preload({}); }

Machine& Machine::driver(const std::string& variant) {
  return set("LD_LIBRARY_PATH", build_path(variant.empty() ? "sim" : "sim/" + variant));
}

Machine& Machine::timeout(int seconds) {
  timeout_ = seconds;
  return *this;
}

Machine& Machine::launcher(std::vector<std::string> command) {
  launcher_ = std::move(command);
  return *this;
}

Process Machine::launch(const std::vector<std::string>& command, bool emulated) const {
  std::map<std::string, std::string> variables = variables_;
  std::vector<std::string> words = launcher_;
  std::string preload = preload_.empty() ? "" : sanitizer_runtime();
  for (const std::string& library : preload_) preload += (preload.empty() ? "" : ":") + library;
  if (emulated) {
    words.insert(words.end(), kEmulator.begin(), kEmulator.end());
    if (!preload.empty()) variables["QEMU_SET_ENV"] = "LD_PRELOAD=" + preload;
  } else if (!preload.empty() && !launcher_.empty()) {
    words.insert(words.end(), {"env", "LD_PRELOAD=" + preload});
  } else if (!preload.empty()) {
    variables["LD_PRELOAD"] = preload;
  }
  words.insert(words.end(), command.begin(), command.end());
  static std::atomic<int> children;
  return Process(words, variables, folder_, "child" + std::to_string(++children), timeout_);
}

Process Machine::start_command(const std::vector<std::string>& command) const {
  return launch(command, false);
}

Outcome Machine::run_command(const std::vector<std::string>& command) const {
  return start_command(command).wait();
}

Process Machine::start_built(const std::vector<std::string>& command) const {
  return launch(command, kEmulator.size() > 0);
}

std::string Machine::path(const std::string& name) const { return *folder_ + "/" + name; }

uint64_t Machine::card_bytes(int device) const { return gpusim_card_bytes(card().c_str(), device); }

uint64_t Machine::card_peak(int device) const { return gpusim_card_peak(card().c_str(), device); }

uint64_t Machine::bytes_of(int pid, int device) const {
  return gpusim_pid_bytes(card().c_str(), pid, device);
}

uint64_t Machine::peak_of(int pid, int device) const {
  return gpusim_pid_peak(card().c_str(), pid, device);
}

}  // namespace support
