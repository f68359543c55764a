// Makes one Settings of the files and the environment.
#include <algorithm>
#include <charconv>
#include <utility>

#include "base/text.h"
#include "settings/nested_limits.h"
#include "settings/settings.h"

namespace gpucap {
namespace {

bool has_json_suffix(std::string_view path) {
  const std::string name = to_upper(path);
  return name.ends_with(".JSON") || name.ends_with(".JSONL") || name.ends_with(".NDJSON");
}

// Quotes and env files keep a tilde from the shell.
void expand_tildes(Settings& settings, std::string_view home) {
  if (home.empty()) return;
  std::vector paths = {&settings.state_dir, &settings.shared_dir, &settings.profile_dir,
                       &settings.config};
  for (Limit& limit : settings.limits) paths.push_back(&limit.joint_folder);
  for (std::string* path : paths) {
    if (path->starts_with("~/")) path->replace(0, 1, home);
  }
  // The log's name is a pattern, in which %% stands for a percent sign.
  std::string literal;
  for (const char c : home) literal.append(c == '%' ? 2 : 1, c);
  if (settings.log.starts_with("~/")) settings.log.replace(0, 1, literal);
}

struct Name {
  std::string stem;  // upper case, without the device number
  std::optional<int> device;
};

Name split_name(std::string_view raw) {
  Name name{to_upper(unwrap(raw)), {}};
  const size_t mark = name.stem.find_last_not_of("0123456789");
  if (mark == std::string::npos || name.stem[mark] != '_') return name;
  int device = 0;
  const char* end = name.stem.data() + name.stem.size();
  if (std::from_chars(name.stem.data() + mark + 1, end, device).ec != std::errc()) return name;
  return {name.stem.substr(0, mark), device};
}

std::vector<std::string_view> setting_names() {
  std::vector<std::string_view> names(setting_table().size());
  std::ranges::transform(setting_table(), names.begin(), &SettingRow::name);
  return names;
}

// A file of some other kind, given by mistake, has a problem in every line.
void keep_worst(std::vector<SettingProblem>& problems) {
  constexpr size_t kMostForOneFile = 20;
  if (problems.size() <= kMostForOneFile) return;
  std::ranges::stable_sort(problems, std::greater(), &SettingProblem::severity);
  problems.resize(kMostForOneFile);
}

// One slip of the administrator's must not stop every job on the machine.
void leave_to_administrator(std::vector<SettingProblem>& problems) {
  for (SettingProblem& problem : problems) {
    problem.is_administrators = true;
    problem.may_lose_limit = problem.severity == SettingSeverity::broken_cap;
    problem.severity = std::min(problem.severity, SettingSeverity::mistake);
  }
}

// Reads what a launcher says of a limit besides its size. False for any other line.
bool read_mark(const SettingLine& line, Limit& limit) {
  if (line.name == kGiverMark) {
    limit.giver = line.value == "queue" ? Giver::queue : Giver::slurm;
  } else if (line.name == kBarredMark) {
    for (const std::string& uuid : split(line.value, ","))
      limit.barred_devices.push_back(parse_uuid(uuid));
  }
  return line.name == kGiverMark || line.name == kBarredMark;
}

bool has_slurms_share(const SettingLines& environment) {
  const auto within = std::ranges::find(environment, kWithinName, &SettingLine::name);
  if (within == environment.end()) return false;
  return std::ranges::any_of(parse_levels(within->value), [](const SettingLines& lines) {
    Limit limit;
    for (const SettingLine& line : lines) read_mark(line, limit);
    return limit.giver == Giver::slurm;
  });
}

// Nothing for a task that has no GPU, or whole ones.
std::optional<Limit> ray_share(const SettingLines& environment) {
  const auto value_of = [&](std::string_view name) {
    const auto line = std::ranges::find(environment, name, &SettingLine::name);
    return line == environment.end() ? "" : line->value;
  };
  const std::string text = value_of(kRayShareName), group = value_of(kRayGroupName);
  const std::optional<double> share = parse_fraction(text).value;
  if (share.value_or(1) == 1) return std::nullopt;
  const CapSetting cap = {.fraction = share,
                          .limit = {},
                          .fraction_source = "num_gpus=" + text,
                          .fraction_variable = "num_gpus"};
  return Limit{.kind = group.empty() ? LimitKind::process : LimitKind::group,
               .giver = Giver::ray,
               .name = group,
               .caps = {{cap, {}}}};
}

class Parser {
 public:
  // `origin` follows each cap in messages, unless its line has a place.
  explicit Parser(const char* origin = "") : origin_(origin) {}

  void read_file(const SettingsFile& file) {
    settings_.files.push_back(file.path);
    std::vector<SettingProblem> earlier = std::exchange(settings_.problems, file.problems);
    const bool was_disabled = settings_.disable;
    read_source(file.layers);
    if (settings_.disable && !was_disabled && has_machines_quota(around_.quotas)) {
      settings_.disable = false;
      complain(settings_, {"GPUCAP_DISABLE", "1", file.path}, "it would lift the machine's quota",
               SettingSeverity::warning);
    }
    keep_worst(settings_.problems);
    if (file.is_system_wide) {
      leave_to_administrator(settings_.problems);
      machine_disables_ = settings_.disable;
      machine_counts_managed_ = settings_.count_managed;
    }
    settings_.problems.insert(settings_.problems.begin(), earlier.begin(), earlier.end());
    // A file's quota is always the whole user's.
    for (Limit& quota :
         take_quotas(settings_, file.is_system_wide ? Giver::machine : Giver::user)) {
      quota.name = quota.joint_folder = "";
      around_.quotas.push_back(quota);
    }
  }

  Settings finish(const SettingLines& environment) {
    if (has_slurms_share(environment)) drop_what_lifts_a_share();
    const bool was_disabled = settings_.disable;
    read_source({environment});
    settings_.escapes_machines_quota =
        settings_.disable && !was_disabled && has_machines_quota(around_.quotas);
    add_environments_quotas();
    for (const Limit& group : read_limits(group_cap_text_, kGroupCapName, ", for the group")) {
      if (to_upper(group.name) == to_upper(settings_.group)) around_.group_cap = group.caps.front();
    }
    around_.passed_on = read_limits(within_text_, kWithinName, ", at the job's start");
    if (const auto share = ray_share(environment)) around_.passed_on.push_back(*share);
    settings_.limits = nest_limits(settings_, around_);
    if (!has_log_format_) settings_.json = has_json_suffix(settings_.log);
    return std::move(settings_);
  }

 private:
  // A quota counts those with its name and folder, even if they have no quota themselves.
  void add_environments_quotas() {
    std::vector<Limit> quotas = take_quotas(settings_, Giver::user);
    if (quotas.empty() && (!settings_.quota_name.empty() || !settings_.quota_dir.empty())) {
      quotas.push_back({.kind = LimitKind::quota,
                        .name = settings_.quota_name,
                        .joint_folder = settings_.quota_dir});
    }
    std::ranges::move(quotas, std::back_inserter(around_.quotas));
  }

  // A user's files follow them into a Slurm job. Only the machine's file may lift the job's share,
  // and no file may move it to a folder that some of the job's processes cannot use.
  void drop_what_lifts_a_share() {
    settings_.disable &= machine_disables_;
    settings_.count_managed |= machine_counts_managed_;
    settings_.state_dir.clear();
  }

  void read_source(const std::vector<SettingLines>& layers) {
    const std::string earlier_group = settings_.group;
    const bool counted_managed = settings_.count_managed;
    for (const SettingLines& lines : layers) read_layer(lines);
    if (settings_.group != earlier_group) around_.group_cap = settings_;
    if (counted_managed && !settings_.count_managed && !around_.quotas.empty()) {
      settings_.count_managed = true;
      complain(settings_, {"GPUCAP_MANAGED", "ignore"}, "it would lift a quota from a file",
               SettingSeverity::warning);
    }
  }

  // A cap replaces all those of earlier layers, and one for a single device that device's.
  void read_layer(const SettingLines& lines) {
    Settings asked, hami;
    for (const SettingLine& line : lines) read_line(line, asked, hami);
    settings_.hami = hami;
    const Settings& caps = asked.has_cap() || asked.broken_cap() ? asked : hami;
    if (caps.cap.is_set()) static_cast<Caps&>(settings_) = caps;
    for (const auto& [device, cap] : caps.device_caps) settings_.device_caps[device] = cap;
    settings_.problems.insert(settings_.problems.end(), caps.problems.begin(), caps.problems.end());
  }

  void read_line(const SettingLine& line, Settings& asked, Settings& hami) {
    const Name name = split_name(line.name);
    const bool is_in_file = !line.place.empty();
    const auto row = std::ranges::find(setting_table(), name.stem, &SettingRow::name);
    if (name.stem == kFractionName || name.stem == kLimitName) {
      read_cap(name, line, asked);
    } else if (name.stem == kHamiLimitName) {
      // To HAMi, 0 means no limit.
      if (parse_size(line.value).value != Bytes{0}) read_cap(name, line, hami);
    } else if (name.stem == kRayShareName || name.stem == kRayGroupName) {
      return;  // finish() reads these
    } else if (!is_in_file && (name.stem == kWithinName || name.stem == kGroupCapName)) {
      (name.stem == kWithinName ? within_text_ : group_cap_text_) = line.value;
    } else if (is_in_file && (name.stem == "GPUCAP_GROWTH" || name.stem == "GPUCAP_CONFIG")) {
      complain(
          settings_, line, "it is needed before files are read; set it in the environment",
          name.stem == "GPUCAP_CONFIG" ? SettingSeverity::broken_cap : SettingSeverity::warning);
    } else if (row != setting_table().end()) {
      read_setting(*row, name, line);
    } else if (const auto miss = near_miss(name.stem, line.value, is_in_file, setting_names())) {
      const std::string hint = "; did you mean " + std::string(miss->meant) + "?";
      complain(settings_, line, "no such setting" + (miss->meant.empty() ? "" : hint),
               miss->severity);
    }
  }

  void read_setting(const SettingRow& row, const Name& name, const SettingLine& line) {
    CapSetting* quota = name.stem == kQuotaName        ? &settings_.quota
                        : name.stem == kTotalQuotaName ? &settings_.quota_total
                                                       : nullptr;
    if (line.value.empty() && !quota) return;
    const std::string problem =
        name.device ? "this setting is not per device" : row.apply(settings_, line.value);
    complain(settings_, line, problem,
             quota ? SettingSeverity::broken_cap : SettingSeverity::mistake);
    has_log_format_ |= problem.empty() && name.stem == "GPUCAP_LOG_FORMAT";
    if (quota && problem.empty()) quota->fraction_source = quota->limit_source = source_of(line);
  }

  void read_cap(const Name& name, const SettingLine& line, Settings& into) const {
    const bool is_share = name.stem == kFractionName;
    Settings read;
    const auto row = std::ranges::find(setting_table(), is_share ? kFractionName : kLimitName,
                                       &SettingRow::name);
    complain(into, line, row->apply(read, line.value), SettingSeverity::broken_cap);
    if (!read.cap.is_set()) return;
    CapSetting& cap = name.device ? into.device_caps[*name.device] : into.cap;
    if (read.cap.fraction) cap.fraction = read.cap.fraction;
    if (read.cap.limit) cap.limit = read.cap.limit;
    (is_share ? cap.fraction_source : cap.limit_source) = source_of(line);
    (is_share ? cap.fraction_variable : cap.limit_variable) = *origin_ ? "" : line.name;
  }

  // The limits in a variable that a launcher has written.
  std::vector<Limit> read_limits(const std::string& text, const char* variable,
                                 const char* origin) {
    std::vector<Limit> limits;
    for (SettingLines& lines : parse_levels(text)) {
      Limit limit;
      std::erase_if(lines, [&](const SettingLine& line) { return read_mark(line, limit); });
      Parser parser(origin);
      parser.read_layer(lines);
      Settings& level = parser.settings_;
      for (const SettingProblem& problem : level.problems)
        complain(settings_, {variable, text}, problem.finding, problem.severity);
      std::ranges::move(take_quotas(level, Giver::user), std::back_inserter(limits));
      if (!level.group.empty()) limit.kind = LimitKind::group;
      limit.name = level.group;
      limit.caps = {level};
      if (limit.is_shared() || level.has_cap()) limits.push_back(std::move(limit));
    }
    return limits;
  }

  [[nodiscard]] std::string source_of(const SettingLine& line) const {
    return line.name + "=" + line.value + (line.place.empty() ? origin_ : " in " + line.place);
  }

  static void complain(Settings& into, const SettingLine& line, const std::string& problem,
                       SettingSeverity severity) {
    if (problem.empty()) return;
    const std::string text = line.name + "=" + line.value;
    const std::string quoted =
        line.place.empty() ? text : line.place + ": " + text.substr(0, kLongestQuotedLine);
    into.problems.push_back({line.name, quoted + ": " + problem, severity, line.place});
  }

  const char* origin_;
  Settings settings_;
  OuterLimits around_;
  std::string within_text_, group_cap_text_;
  bool has_log_format_ = false;
  bool machine_disables_ = false, machine_counts_managed_ = true;
};

}  // namespace

bool may_be_setting(const char* entry) {
  // A name one slip away from "GPUCAP" keeps one of its halves.
  char head[12] = {};
  for (size_t i = 0; i + 1 < sizeof head && entry[i] && entry[i] != '='; ++i) {
    head[i] = static_cast<char>(entry[i] & ~0x20);
  }
  const std::string_view name(head, sizeof head);
  return name.find("GPU") < 4 || name.find("CAP") < 6 || name.starts_with("CUDA_DEVICE") ||
         name.starts_with("RAY_GPUCAP");
}

Settings parse_settings(const std::vector<std::string>& environment,
                        const std::vector<SettingsFile>& files) {
  Parser parser;
  for (const SettingsFile& file : files) parser.read_file(file);
  SettingLines lines;
  std::string_view home;
  for (const std::string& text : environment) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos) continue;
    const std::string_view value = std::string_view(text).substr(equals + 1);
    if (text.starts_with("HOME=")) home = value;
    if (may_be_setting(text.c_str()) && !unwrap(value).empty())
      lines.push_back({text.substr(0, equals), std::string(unwrap(value))});
  }
  Settings settings = parser.finish(lines);
  expand_tildes(settings, home);
  return settings;
}

Settings parse_settings(const char* const* environment) {
  std::vector<std::string> entries;
  while (environment && *environment) entries.emplace_back(*environment++);
  return parse_settings(entries);
}

}  // namespace gpucap
