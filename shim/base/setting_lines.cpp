#include "base/setting_lines.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace gpucap {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// A # begins a comment at the start of a word, outside quotes.
std::string_view without_comment(std::string_view line) {
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char before = i ? line[i - 1] : ' ';
    const bool starts_word = before == ' ' || before == '\t';
    if (!quote && line[i] == '#' && (starts_word || before == ']')) return line.substr(0, i);
    if (line[i] == quote) {
      quote = 0;
    } else if (!quote && (starts_word || before == '=') && (line[i] == '"' || line[i] == '\'')) {
      quote = line[i];
    }
  }
  return line;
}

class FileReader {
 public:
  FileReader(const std::string& path, const std::function<bool(const Section&)>& applies)
      : file_{.path = path, .layers = {{}, {}}}, applies_(applies) {}

  void read(std::string_view line, int number) {
    const std::string place = file_.path + ":" + std::to_string(number);
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    line = unwrap(without_comment(line));
    if (line.starts_with('[')) return begin_section(line, place);
    if (line.empty() || line.starts_with(';') || !layer_) return;

    // As in a shell script.
    if (line.ends_with(';')) line.remove_suffix(1);
    const std::string first = to_upper(line.substr(0, 7));
    if (first == "EXPORT " || first == "EXPORT\t") line = unwrap(line.substr(7));
    const size_t end = std::min(line.find_first_of("=: \t"), line.size());
    const std::string name(line.substr(0, end));
    const std::string_view rest = unwrap(line.substr(end));
    if (rest.starts_with('=')) {
      layer_->push_back({name, std::string(unwrap(rest.substr(1))), place});
    } else {
      complain(place, line, "write it as NAME = value", mentions_limit(line));
    }
  }

  SettingsFile finish() { return std::move(file_); }

 private:
  void begin_section(std::string_view line, const std::string& place) {
    const std::string_view inside = unwrap(line.substr(1, line.find(']') - 1));
    const size_t end = std::min(inside.find_first_of(" \t"), inside.size());
    const std::string word = to_upper(inside.substr(0, end)), name(unwrap(inside.substr(end)));
    const bool is_group = word == "UNIX-GROUP" || word == "UNIX_GROUP";
    layer_ = nullptr;
    if (line.find(']') + 1 != line.size() || name.empty() || name.find(',') != std::string::npos ||
        (!is_group && word != "USER")) {
      // The lines below it may have been meant to limit this user.
      const std::vector<std::string> words = split(line, "[]:=,\"' \t");
      const bool may_apply =
          words.size() < 2 || std::ranges::any_of(words, [&](auto& each) {
            return applies_({Section::user, each}) || applies_({Section::unix_group, each});
          });
      return complain(place, line, "write [user NAME] or [unix-group NAME]", may_apply);
    }
    if (!applies_({is_group ? Section::unix_group : Section::user, name})) return;
    layer_ = is_group ? &*file_.layers.emplace(file_.layers.end() - 1) : &file_.layers.back();
  }

  void complain(const std::string& place, std::string_view line, const char* problem,
                bool breaks_cap) {
    file_.problems.push_back(
        {place, place + ": " + std::string(line.substr(0, kLongestQuotedLine)) + ": " + problem,
         breaks_cap ? SettingSeverity::broken_cap : SettingSeverity::warning, place});
  }

  SettingsFile file_;
  const std::function<bool(const Section&)>& applies_;
  SettingLines* layer_ = &file_.layers.front();  // null in a section for someone else
};

std::string unescape(std::string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = text[i];
    const char* digits = text.data() + i + 1;
    if (byte == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2)
      i += 2;
    out += static_cast<char>(byte);
  }
  return out;
}

}  // namespace

std::string SettingProblem::message() const {
  return finding + (finding.ends_with('?') ? " " : ". ") +
         (severity == SettingSeverity::broken_cap ? "Every GPU allocation is refused"
                                                  : "It is ignored");
}

SettingsFile parse_settings_file(const std::string& path, std::string_view text,
                                 const std::function<bool(const Section&)>& applies) {
  FileReader reader(path, applies);
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    reader.read(text.substr(0, end), number);
    text.remove_prefix(std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size()));
  }
  return reader.finish();
}

std::vector<SettingLines> parse_levels(std::string_view text) {
  std::vector<SettingLines> levels;
  for (const std::string& level : split(text, ";")) {
    SettingLines& lines = levels.emplace_back();
    for (const std::string& word : split(level, " ")) {
      const size_t equals = std::min(word.find('='), word.size());
      lines.push_back({std::string(kSettingPrefix) + word.substr(0, equals),
                       unescape(word.substr(std::min(equals + 1, word.size())))});
    }
  }
  return levels;
}

std::string format_levels(const std::vector<SettingLines>& levels) {
  std::string text;
  for (const SettingLines& lines : levels) {
    for (const SettingLine& line : lines) {
      if (!text.empty()) text += &line == lines.data() ? ';' : ' ';
      text += to_upper(line.name).substr(kSettingPrefix.size()) + "=";
      for (const unsigned char c : line.value)
        text += c <= ' ' || c == ';' || c == '%' ? strf("%%%02X", c) : strf("%c", c);
    }
  }
  return text;
}

}  // namespace gpucap
