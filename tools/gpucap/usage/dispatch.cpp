// The only file that includes CLI11, which is slow to compile and to lint.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "usage/command.h"

namespace gpucap::cli {
namespace {

const Command* find_command(const std::string& name) {
  for (const Command& command : commands()) {
    if (command.name == name) return &command;
  }
  return nullptr;
}

bool takes_value(const Command& command, const std::string& word) {
  return std::any_of(command.options.begin(), command.options.end(), [&](const Option& option) {
    return word == "--" + option.name && !option.value.name.empty();
  });
}

// Removes and returns the other program's words. CLI11 would split "[1,2]" and act on "++".
std::vector<std::string> take_rest(const Command& command, std::vector<std::string>& words) {
  std::size_t end = 1;
  while (end < words.size() && words[end].starts_with('-') && words[end] != "--") {
    end += takes_value(command, words[end]) ? 2 : 1;
  }
  if (end >= words.size()) return {};
  std::vector<std::string> rest(words.begin() + end + (words[end] == "--" ? 1 : 0), words.end());
  words.resize(end);
  return rest;
}

// An unset shell variable leaves an option without its value, and CLI11 would take the next word,
// even another option: `--group $NAME --limit=1G` would run with no cap.
void refuse_missing_values(const Command& command, const std::vector<std::string>& words) {
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    const std::string& previous = words[i - 1];
    if (word.ends_with('=') && takes_value(command, word.substr(0, word.size() - 1))) {
      throw Failure(kBadUsage, word + " was given an empty value");
    }
    if (!takes_value(command, previous)) continue;
    if (word.empty()) throw Failure(kBadUsage, previous + " was given an empty value");
    if (word.starts_with("--")) throw Failure(kBadUsage, previous + " needs a value");
  }
}

void declare(CLI::App& app, const Command& command) {
  for (const Option& option : command.options) {
    if (option.value.name.empty()) {
      app.add_flag("--" + option.name)->disable_flag_override()->take_all();
    } else {
      app.add_option("--" + option.name)->take_all();
    }
  }
  const Operand& operand = command.operand;
  if (operand.value.name.empty() || operand.count == Operand::Count::rest) return;
  CLI::Option* added = app.add_option(operand.value.name);
  if (operand.count == Operand::Count::many) added->expected(1, -1)->allow_extra_args();
  added->required(operand.count != Operand::Count::optional);
}

// `words` begins with the command's name.
int parse_and_run(const Command& command, std::vector<std::string> words) {
  Arguments arguments;
  if (command.operand.count == Operand::Count::rest) arguments.operands = take_rest(command, words);
  refuse_missing_values(command, words);
  CLI::App app;
  declare(app, command);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend() - 1));
  } catch (const CLI::CallForHelp&) {
    std::fputs(command_help(command).c_str(), stdout);
    return 0;
  } catch (const CLI::ParseError& error) {
    throw Failure(kBadUsage, error.what() + ("; see gpucap " + command.name + " --help"));
  }
  for (const CLI::Option* given : app.get_options()) {
    if (given->count() == 0) continue;
    (given->get_positional() ? arguments.operands
                             : arguments.options[given->get_lnames().front()]) = given->results();
  }
  return command.run(arguments);
}

}  // namespace

int dispatch(std::vector<std::string> words) {
  if (words.empty()) {
    std::fputs(overview_help().c_str(), stderr);
    return kBadUsage;
  }
  if (words[0] == "help" && words.size() > 1) words = {words[1], "--help"};
  const std::string first = words[0];
  if (const Command* command = find_command(first)) return parse_and_run(*command, words);
  if (first == "--version" || first == "-V") {
    std::puts("gpucap " GPUCAP_VERSION);
  } else if (first == "--help" || first == "-h" || first == "help") {
    std::fputs(overview_help().c_str(), stdout);
  } else {
    const std::string problem =
        first.starts_with('-') ? "a command comes first" : "'" + first + "' is not a command";
    throw Failure(kBadUsage, problem + "; see gpucap --help");
  }
  return 0;
}

}  // namespace gpucap::cli
