// The only file that includes CLI11, which is slow to compile and to lint.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "common/text.h"
#include "usage/command.h"

namespace gpucap::cli {
namespace {

constexpr std::size_t kHelpWidth = 80;
constexpr std::size_t kOptionColumn = 28;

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

std::string examples_text(const std::vector<Example>& examples) {
  std::string text = "Examples:";
  for (const Example& example : examples) {
    text += "\n  # " + example.purpose + "\n  " + example.command;
  }
  return text;
}

std::string option_help(const std::string& help, const Value& value) {
  const std::string choices = value.choices.empty() ? "" : ". One of: " + join(value.choices, ", ");
  return wrap(help + choices, kHelpWidth - kOptionColumn);
}

void declare(CLI::App& app, const Command& command) {
  CLI::App* sub = app.add_subcommand(command.name, command.summary);
  sub->footer(wrap(command.description, kHelpWidth) + "\n\n" + examples_text(command.examples));
  sub->group("Commands");
  for (const Option& option : command.options) {
    const std::string help = option_help(option.help, option.value);
    CLI::Option* added = option.value.name.empty()
                             ? sub->add_flag("--" + option.name)->disable_flag_override()
                             : sub->add_option("--" + option.name)->option_text(option.value.name);
    added->description(help)->take_all();
  }
  const Operand& operand = command.operand;
  if (operand.value.name.empty()) return;
  CLI::Option* added = sub->add_option(operand.value.name)->option_text(" ");
  added->description(option_help(operand.help, operand.value));
  if (operand.count == Operand::Count::many || operand.count == Operand::Count::rest) {
    added->expected(1, -1)->allow_extra_args();
  }
  added->required(operand.count == Operand::Count::one || operand.count == Operand::Count::many);
}

Arguments collect(const CLI::App& sub, const Command& command) {
  Arguments arguments;
  for (const Option& option : command.options) {
    const CLI::Option* given = sub.get_option("--" + option.name);
    if (given->count() > 0) arguments.options[option.name] = given->results();
  }
  if (!command.operand.value.name.empty()) {
    arguments.operands = sub.get_option(command.operand.value.name)->results();
  }
  return arguments;
}

}  // namespace

int dispatch(std::vector<std::string> words) {
  CLI::App app(std::string("gpucap: ") + kPurpose, "gpucap");
  app.set_version_flag("-V,--version", "gpucap " GPUCAP_VERSION, "Print the version and exit");
  app.get_formatter()->column_width(kOptionColumn);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");
  app.require_subcommand(1);
  std::vector<Example> examples;
  for (const Command& command : commands()) {
    declare(app, command);
    examples.push_back(command.examples.front());
  }
  app.footer(examples_text(examples) + "\n\nFor one command's options: gpucap COMMAND --help");

  if (words.empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }
  if (words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const Command* command = find_command(words[0]);
  if (command == nullptr && !words[0].starts_with('-')) {
    throw Failure(kBadUsage, "'" + words[0] + "' is not a command; see gpucap --help");
  }
  std::vector<std::string> rest;
  if (command != nullptr) {
    if (command->operand.count == Operand::Count::rest) rest = take_rest(*command, words);
    refuse_missing_values(*command, words);
  }

  try {
    std::reverse(words.begin(), words.end());
    app.parse(words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    if (command == nullptr) throw Failure(kBadUsage, "a command comes first; see gpucap --help");
    throw Failure(kBadUsage, error.what() + ("; see gpucap " + command->name + " --help"));
  }
  if (command == nullptr) throw Failure(kBadUsage, "a command comes first; see gpucap --help");
  Arguments arguments = collect(*app.get_subcommand(command->name), *command);
  arguments.operands.insert(arguments.operands.end(), rest.begin(), rest.end());
  return command->run(arguments);
}

}  // namespace gpucap::cli
