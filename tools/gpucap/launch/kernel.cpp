// `gpucap kernel`: writes the kernel.json of a Jupyter kernel that starts under `gpucap run`.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/descriptor.h"
#include "common/json.h"
#include "common/python.h"
#include "common/text.h"
#include "launch/launch.h"
#include "launch/preload.h"
#include "queue/queue.h"

namespace gpucap::cli {
namespace {

// The null character sets the answer apart from whatever the environment prints at start.
constexpr const char* kAskForKernel = R"(
import importlib.util, json, sys
sys.path = [folder for folder in sys.path if folder]
found = {"python": sys.executable, "has_package": bool(importlib.util.find_spec("gpucap"))}
try:
    from ipykernel import kernelspec
    from jupyter_core.paths import jupyter_data_dir
    found.update(spec=kernelspec.get_kernel_dict(), logos=str(kernelspec.RESOURCES),
                 data=jupyter_data_dir())
except ImportError as error:
    found.update(problem=str(error))
print("\0" + json.dumps(found), end="\0")
)";

// Jupyter's rule, without the names that a path or a command line would misread. It ignores case.
std::string kernel_name(const Arguments& arguments) {
  const std::string given = arguments.value("name").value_or("gpucap");
  std::string name = given;
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos &&
      !name.starts_with('.') && !name.starts_with('-'))
    return name;
  throw CommandError(kBadUsage, "--name " + given +
                                    ": write letters, digits, dots, hyphens and underscores, "
                                    "beginning with a letter or a digit, as in --name gpu-4g");
}

// Jupyter starts a kernel in its notebook's folder, so paths are in their absolute form.
std::vector<std::string> flags_of_run(const Arguments& arguments, const SettingChanges& changes) {
  std::vector<std::string> flags;
  for (const Option& option : run_command().options) {
    if (!arguments.has(option.name)) continue;
    const std::string flag = "--" + option.name;
    std::string setting = "GPUCAP_" + to_upper(option.name);
    std::ranges::replace(setting, '-', '_');
    if (option.value.name.empty()) {
      flags.push_back(flag);
    } else if (option.value.offer != Offer::nothing) {
      flags.push_back(flag + "=" + changes.set.at(setting));
    } else {
      for (const std::string& value : arguments.options.at(option.name))
        flags.push_back(flag + "=" + value);
    }
  }
  return flags;
}

std::string kernel_python(const Arguments& arguments) {
  std::string python =
      arguments.value("python").value_or(find_program("python").empty() ? "python3" : "python");
  if (std::error_code ignored; std::filesystem::exists(python + "/bin/python", ignored))
    python += "/bin/python";
  if (!find_program(python).empty()) return python;
  throw cannot_run(python, errno, "; give --python an interpreter, or an environment's folder");
}

Json ask_for_kernel(const std::string& python) {
  for (const std::string& part : split(python_output(python, kAskForKernel), {"\0", 1})) {
    Json found = Json::parse(part, nullptr, false);
    if (found.contains("spec")) return found;
    if (!found.contains("problem")) continue;
    throw CommandError(
        kFailed,
        fmt::format("{0} cannot be a kernel ({1}); install ipykernel with: {0} -m pip "
                    "install ipykernel, or give --python another",
                    shell_quote(found.value("python", python)), found.value("problem", "")));
  }
  throw CommandError(kFailed, python + " did not run as Python 3; give --python another");
}

// A kernel of that name that someone has made by other means is not ours to replace.
void protect_other_kernel(const std::filesystem::path& file) {
  std::ifstream earlier(file);
  if (!earlier || Json::parse(earlier, nullptr, false).contains("/metadata/gpucap"_json_pointer))
    return;
  throw CommandError(kFailed, fmt::format("there is a kernel of that name already, in {}; give "
                                          "--name another, or remove that folder",
                                          file.parent_path().native()));
}

void write_kernel(const std::filesystem::path& folder, const Json& spec, const std::string& logos) {
  namespace fs = std::filesystem;
  protect_other_kernel(folder / "kernel.json");
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) {
    std::ofstream file(folder / "kernel.json.new");
    file << json_text(spec, 2) << std::flush;
    if (!file) error.assign(errno, std::generic_category());
  }
  if (!error) fs::rename(folder / "kernel.json.new", folder / "kernel.json", error);
  if (error)
    throw CommandError(kFailed, "cannot write to " + folder.native() + ": " + error.message());
  fs::copy(logos, folder, fs::copy_options::skip_existing, error);  // It works without them.
}

int install_kernel(const Arguments& arguments) {
  const std::string name = kernel_name(arguments);
  // A mistake would otherwise show only as a kernel that dies.
  const bool is_queued = gpus_to_queue_for(arguments).has_value();
  const std::vector<std::string> flags = flags_of_run(arguments, apply_setting_flags(arguments));
  if (is_queued && !own_settings().cap.is_set())
    throw CommandError(kBadUsage, "--queue needs the kernel's size; give --limit or --fraction");
  preloadable_library();
  const Json found = ask_for_kernel(kernel_python(arguments));

  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "run"};
  command.insert(command.end(), flags.begin(), flags.end());
  command.emplace_back("--");
  Json spec = found.at("spec");
  for (const Json& word : spec.at("argv")) command.push_back(word);
  const std::string title = "Python (" + name + (flags.empty() ? "" : " ") + join(flags, " ") + ")";
  spec["argv"] = command;
  spec["display_name"] = title;
  spec["metadata"]["gpucap"] = GPUCAP_VERSION;
  const auto folder = std::filesystem::path(found.value("data", "")) / "kernels" / name;
  write_kernel(folder, spec, found.value("logos", ""));

  fmt::print("Installed the kernel \"{}\" in {}\n", escape_terminal(title),
             escape_terminal(folder.native()));
  const auto is_limit = [](const std::string& flag) {
    return std::ranges::any_of(std::array{"--limit", "--fraction", "--device-", "--quota"},
                               [&](const char* start) { return flag.starts_with(start); });
  };
  if (arguments.has("disable")) {
    complain("with --disable, it has no cap and %gpucap shows nothing");
  } else if (std::ranges::none_of(flags, is_limit)) {
    complain(
        "it has no cap of its own; give --limit or --fraction, or use %gpucap 4G in a notebook");
  }
  if (!found.value("has_package", false)) {
    complain(found.value("python", "") +
             " lacks gpucap's Python package, which %gpucap needs; the cap holds without it");
  }
  return 0;
}

}  // namespace

Command kernel_command() {
  std::vector<Option> options = run_command().options;
  options.insert(options.begin(),
                 {{"name", {"NAME"}, "What Jupyter calls the kernel; the default is gpucap"},
                  {"python",
                   {"PATH", Offer::file},
                   "An interpreter or an environment with ipykernel; the default is python"}});
  return {
      .name = "kernel",
      .summary = "Install a Jupyter kernel that runs under a cap",
      .description =
          "The kernel is for this user, and starts that Python under gpucap run, with the other "
          "options. It replaces an earlier one of that name if this command made it. In a "
          "notebook, %load_ext gpucap and then %gpucap show what holds the memory. jupyter "
          "kernelspec remove NAME removes the kernel.",
      .options = options,
      .examples = {{"Give each notebook 4 GiB", "gpucap kernel --limit 4G"},
                   {"Add a second kernel, for another environment",
                    "gpucap kernel --name half-gpu --python ~/envs/jax --fraction 0.5"}},
      .run = install_kernel,
  };
}

}  // namespace gpucap::cli
