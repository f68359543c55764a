#include "settings/pod_quota.h"

#include <unistd.h>

#include "base/proc_files.h"
#include "base/text.h"
#include "settings/settings.h"

namespace gpucap {
namespace {

// It has a line such as "gpucap/limit=4Gi" for each of the pod's annotations. The lowest holds.
constexpr const char* kQuotasFile = "/.gpucap/lib/quotas";
constexpr const char* kCountingFolder = "/.gpucap/quota/pod";

}  // namespace

std::optional<Limit> pod_quota() {
  if (access(kQuotasFile, F_OK) != 0) return std::nullopt;
  Limit quota = {
      .kind = LimitKind::quota, .giver = Giver::container, .joint_folder = kCountingFolder};
  const std::string text = read_all(kQuotasFile);
  for (const std::string& line : split(text, "\n")) {
    auto asked = parse_size_or_share(unwrap(line.substr(line.find('=') + 1))).value;
    // A size that lacks its unit, such as 1, must not pass for the whole GPU.
    if (asked && asked->fraction && line.find("fraction") == std::string::npos) asked.reset();
    if (!asked) quota.mistake = line;
    CapSetting cap = asked.value_or(CapSetting());
    cap.fraction_source = cap.limit_source = line;
    quota.caps.push_back({cap, {}});
  }
  if (quota.caps.empty()) quota.mistake = kQuotasFile;
  return quota;
}

}  // namespace gpucap
