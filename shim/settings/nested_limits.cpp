#include "settings/nested_limits.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace gpucap {
namespace {

Limit* find_group(std::vector<Limit>& groups, const std::string& name) {
  const auto found = std::ranges::find(groups, to_upper(name),
                                       [](const Limit& group) { return to_upper(group.name); });
  return found == groups.end() ? nullptr : &*found;
}

// `gpucap set` can mend a broken cap, but must not lift what may have been meant as a quota.
void note_mistakes(const Settings& settings, std::vector<Limit>& limits) {
  for (const SettingProblem& problem : settings.problems) {
    if (problem.severity != SettingSeverity::broken_cap) continue;
    const std::string& what = problem.place.empty() ? problem.variable : problem.place;
    if (limits.front().mistake.empty()) limits.front().mistake = what;
    if (problem.place.empty() && to_upper(problem.variable).find("QUOT") == std::string::npos)
      continue;
    limits.push_back({.kind = LimitKind::quota, .mistake = what});
    return;
  }
}

}  // namespace

std::vector<Limit> take_quotas(Settings& source, Giver giver) {
  std::vector<Limit> quotas;
  for (const auto& [kind, quota] : {std::pair(LimitKind::quota, &source.quota),
                                    std::pair(LimitKind::total_quota, &source.quota_total)}) {
    if (!quota->is_set()) continue;
    quotas.push_back({.kind = kind,
                      .giver = giver,
                      .name = source.quota_name,
                      .caps = {{std::exchange(*quota, {}), {}}},
                      .joint_folder = source.quota_dir});
  }
  return quotas;
}

// A launcher passes its cap on twice: as an entry, and in the variables that its flags stand for.
// While those are unchanged, they are that entry. Once changed, they are the process's own cap.
std::vector<Limit> nest_limits(const Settings& settings, const OuterLimits& around) {
  const Caps& asked = settings;
  std::vector<Limit> groups, outer = around.quotas;
  Limit own;
  bool is_groups_cap = false;
  for (Limit limit : around.passed_on) {
    if (is_quota(limit.kind) || limit.giver == Giver::ray) {
      if (!std::ranges::count(outer, limit)) outer.push_back(limit);
      continue;
    }
    const bool is_asked = limit.is_from_flag = limit.caps.front() == asked;
    if (is_asked) limit.caps = {asked};  // which names the variable in messages
    own.is_from_flag |= is_asked;
    if (limit.kind == LimitKind::group) {
      Limit* same = find_group(groups, limit.name);
      same ? same->caps.push_back(limit.caps.front()) : void(groups.insert(groups.begin(), limit));
      is_groups_cap |= is_asked;
    } else if (asked.has_cap() && !is_asked) {
      // A profile sets variables and never unsets them. So a cap that is unset was meant to go.
      own.caps.push_back(limit.caps.front());
    }
  }
  if (!settings.group.empty() && !find_group(groups, settings.group)) {
    groups.push_back({.kind = LimitKind::group,
                      .name = settings.group,
                      .caps = {asked},
                      .inherited = around.group_cap});
    is_groups_cap = !around.group_cap.has_cap() || around.group_cap == asked;
  }
  if (!is_groups_cap) own.caps.insert(own.caps.begin(), asked);

  groups.push_back(own);
  groups.insert(groups.end(), outer.begin(), outer.end());
  note_mistakes(settings, groups);
  return groups;
}

}  // namespace gpucap
