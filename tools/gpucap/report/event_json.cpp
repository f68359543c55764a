#include "report/event_json.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace gpucap::cli {
namespace {

using Json = nlohmann::json;

// Above what the library writes. They bound the memory that one kept event can take.
constexpr std::size_t kMaxItems = 256;
constexpr std::size_t kMaxHolders = 16;
constexpr double kLatestTime = 1e11;

struct WrongValue {
  std::string key;
};

void require(bool valid) {
  if (!valid) throw WrongValue{};
}

void read(const Json& json, std::string& out) {
  require(json.is_string());
  out = json.get_ref<const std::string&>();
}

void read(const Json& json, bool& out) {
  require(json.is_boolean());
  out = json.get<bool>();
}

// Tools that rewrite JSON turn large integers into 4.0e9, so a whole float is an integer too.
template <std::integral Integer>
void read(const Json& json, Integer& out) {
  using Limits = std::numeric_limits<Integer>;
  require(json.is_number());
  const auto value = json.get<long double>();
  require(value == std::floor(value) && value >= Limits::min() && value <= Limits::max());
  out = static_cast<Integer>(value);
}

Millis read_time(const Json& json) {
  require(json.is_number() && json.get<double>() >= 0 && json.get<double>() < kLatestTime);
  return std::llround(json.get<double>() * 1000);
}

void read(const Json& json, NativeFrame& frame);
void read(const Json& json, PythonFrame& frame);
void read(const Json& json, Holder& holder);
void read(const Json& json, Neighbour& other);
void read(const Json& json, Release& release);
void read(const Json& json, LoadedLibrary& library);

void read(const Json& json, UsagePoint& point) {
  require(json.is_array() && json.size() >= 2);
  point.time = read_time(json[0]);
  read(json[1], point.used);
}

template <class T>
void read(const Json& json, std::optional<T>& out) {
  read(json, out.emplace());
}

template <class T>
void read(const Json& json, std::vector<T>& out) {
  require(json.is_array());
  out.resize(std::min(json.size(), std::is_same_v<T, Holder> ? kMaxHolders : kMaxItems));
  for (std::size_t i = 0; i < out.size(); ++i) read(json[i], out[i]);
}

// Reads an object's members; one that is absent or null keeps its default.
class Members {
 public:
  explicit Members(const Json& object) : object_(object) { require(object.is_object()); }

  template <class T>
  Members& get(const char* key, T& out) {
    return visit(key, [&](const Json& json) { read(json, out); });
  }

  template <class Reader>
  Members& visit(const char* key, const Reader& reader) {
    const auto found = object_.find(key);
    try {
      if (found != object_.end() && !found->is_null()) reader(*found);
    } catch (const WrongValue& inner) {
      throw WrongValue{key + (inner.key.empty() ? "" : "." + inner.key)};
    }
    return *this;
  }

 private:
  const Json& object_;
};

void read(const Json& json, NativeFrame& frame) {
  Members in(json);
  in.get("module", frame.module).get("offset", frame.offset).get("build_id", frame.build_id);
  in.get("symbol", frame.symbol).get("source", frame.source);
}

void read(const Json& json, PythonFrame& frame) {
  Members(json).get("file", frame.file).get("line", frame.line).get("function", frame.function);
}

void read(const Json& json, Holder& holder) {
  Members in(json);
  in.get("bytes", holder.bytes).get("blocks", holder.blocks);
  in.get("stack", holder.stack).get("python", holder.python);
}

void read(const Json& json, Neighbour& other) {
  Members in(json);
  in.get("pid", other.pid).get("bytes", other.bytes);
  in.get("user", other.user).get("command", other.command);
}

void read(const Json& json, Release& release) {
  Members(json).get("what", release.what).get("bytes", release.bytes);
}

void read(const Json& json, LoadedLibrary& library) {
  Members(json).get("path", library.path).get("version", library.version);
}

void read(const Json& json, Event& event) {
  Members in(json);
  in.visit("time", [&](const Json& time) { event.time = read_time(time); });
  in.get("event", event.event).get("cause", event.cause).get("message", event.message);
  in.get("pid", event.pid).get("host", event.host).get("rank", event.rank);
  in.get("api", event.api).get("status", event.status);
  in.get("device", event.device).get("uuid", event.uuid);
  in.get("requested", event.requested).get("used", event.used).get("cap", event.cap);
  in.get("peak", event.peak).get("released", event.released).get("blocks", event.blocks);
  in.get("overhead", event.overhead).get("overhead_estimated", event.overhead_estimated);
  in.get("reserve", event.reserve).get("device_free", event.device_free);
  in.get("device_total", event.device_total).get("shortfall", event.shortfall);
  in.get("sufficient_cap", event.sufficient_cap).get("setting", event.setting);
  in.get("group", event.group).get("final", event.final).get("repeats", event.repeats);
  in.get("evidence", event.evidence).get("advice", event.advice).get("releases", event.releases);
  in.get("stack", event.stack).get("python", event.python).get("holders", event.holders);
  in.get("neighbours", event.neighbours).get("libraries", event.libraries);
  in.get("history", event.history);
  if (event.message.empty()) {
    event.message = event.event + (event.api.empty() ? "" : " in " + event.api) +
                    (event.cause.empty() ? "" : ": " + event.cause);
  }
}

}  // namespace

ParsedEvent parse_event(std::string_view text) {
  ParsedEvent parsed;
  const Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) {
    if (text.starts_with(kEventOpening)) parsed.problem = "it is not valid JSON in UTF-8";
    return parsed;
  }
  if (!json.contains("schema") || !json.contains("event") || !json.contains("pid")) return parsed;
  try {
    Members(json).get("schema", parsed.schema);
    read(json, parsed.event.emplace());
  } catch (const WrongValue& wrong) {
    parsed.event.reset();
    parsed.problem = "\"" + wrong.key + "\" has a value of the wrong kind";
  }
  return parsed;
}

}  // namespace gpucap::cli
