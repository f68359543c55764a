#include <fmt/format.h>

#include "base/text.h"
#include "common/text.h"
#include "live/snapshot.h"

namespace gpucap::cli {
namespace {

std::string json(const std::string& text) { return text.empty() ? "null" : quote_json(text); }

template <class Number>
std::string json(const std::optional<Number>& number) {
  return number ? std::to_string(*number) : "null";
}

std::string label(const char* name, const std::string& value) {
  std::string quoted;
  for (const char c : escape_terminal(value)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return value.empty() ? "" : fmt::format(",{}=\"{}\"", name, quoted);
}

std::string labels(const DeviceInfo& device) {
  return fmt::format("device=\"{}\"", device.index) + label("uuid", device.uuid);
}

// Arguments stay out: they can hold secrets, and a metrics server keeps what it is given.
std::string labels(const DeviceInfo& device, const Tenant& tenant) {
  return labels(device) + label("pid", std::to_string(tenant.pid)) +
         label("pid_namespace", tenant.pid_namespace ? std::to_string(*tenant.pid_namespace) : "") +
         label("user", tenant.user) + label("group", tenant.group) +
         label("program",
               std::string(base_name(tenant.command.substr(0, tenant.command.find(' ')))));
}

std::string family(std::string_view name, const char* help) {
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

std::string sample(const char* name, const std::string& labels,
                   std::optional<std::uint64_t> value) {
  return value ? fmt::format("{}{{{}}} {}\n", name, labels, *value) : "";
}

template <class Owner>
struct Metric {
  const char* name;
  const char* help;
  std::optional<std::uint64_t> Owner::*value;
};

constexpr Metric<DeviceInfo> kDeviceMetrics[] = {
    {"gpucap_device_size_bytes", "The device's memory.", &DeviceInfo::total},
    {"gpucap_device_used_bytes", "Memory in use on the device.", &DeviceInfo::used}};

constexpr Metric<Tenant> kProcessMetrics[] = {
    {"gpucap_process_used_bytes", "Memory that the process holds on the device.", &Tenant::used},
    {"gpucap_process_cap_bytes", "The process's cap, or its group's.", &Tenant::cap},
    {"gpucap_process_peak_bytes", "The most that the process has held.", &Tenant::peak},
    {"gpucap_process_refusals_total", "Allocations refused.", &Tenant::refusals}};

}  // namespace

std::string snapshot_json(const Snapshot& snapshot) {
  std::vector<std::string> objects;
  for (const auto& [device, tenants] : snapshot) {
    for (const Tenant& t : tenants) {
      objects.push_back(fmt::format(
          R"({{"pid":{},"device":{},"used":{},"cap":{},"peak":{},"cap_state":"{}","refusals":{},)"
          R"("group":{},"group_used":{},"user":{},"command":{},"cuda_device":{},"uuid":{},)"
          R"("device_name":{},"device_total":{},"device_used":{},"pid_namespace":{}}})",
          t.pid, device.index, json(t.used), json(t.cap), json(t.peak),
          t.cap ? "set" : (t.cap_known ? "none" : "unknown"), json(t.refusals), json(t.group),
          json(t.group_used), json(t.user), json(t.command), json(t.cuda_device), json(device.uuid),
          json(device.name), json(device.total), json(device.used), json(t.pid_namespace)));
    }
  }
  return "[" + join(objects, ",") + "]\n";
}

std::string snapshot_metrics(const Snapshot& snapshot) {
  std::string text;
  for (const auto& [name, help, value] : kDeviceMetrics) {
    text += family(name, help);
    for (const DeviceView& view : snapshot)
      text += sample(name, labels(view.info), view.info.*value);
  }
  for (const auto& [name, help, value] : kProcessMetrics) {
    text += family(name, help);
    for (const auto& [device, tenants] : snapshot) {
      for (const Tenant& tenant : tenants)
        text += sample(name, labels(device, tenant), tenant.*value);
    }
  }
  return text;
}

}  // namespace gpucap::cli
