#include <cinttypes>

#include "base/event.h"
#include "base/text.h"

namespace gpucap {
namespace {

std::string seconds(Millis time) {
  return strf("%" PRId64 ".%03" PRId64, time / 1000, time % 1000);
}

std::string to_json(const std::string& text) { return quote_json(text); }
std::string to_json(int64_t number) { return std::to_string(number); }
std::string to_json(uint64_t number) { return std::to_string(number); }
std::string to_json(const NativeFrame& frame);
std::string to_json(const PythonFrame& frame);
std::string to_json(const Holder& holder);
std::string to_json(const Neighbour& other);
std::string to_json(const Release& release);
std::string to_json(const LoadedLibrary& library);
std::string to_json(const UsagePoint& point);

// Builds one object, leaving out what is empty or unknown.
class Object {
 public:
  Object& raw(const char* key, const std::string& json) {
    members_ += strf("%s\"%s\":", members_.empty() ? "" : ",", key) + json;
    return *this;
  }
  Object& add(const char* key, int64_t number) { return raw(key, to_json(number)); }
  Object& add(const char* key, uint64_t number) { return raw(key, to_json(number)); }
  Object& add(const char* key, const std::string& text) {
    return text.empty() ? *this : raw(key, to_json(text));
  }
  template <typename T>
  Object& add(const char* key, const std::optional<T>& value) {
    return value ? add(key, *value) : *this;
  }
  template <typename T>
  Object& add(const char* key, const std::vector<T>& items) {
    std::string list;
    for (const T& item : items) list += (list.empty() ? "" : ",") + to_json(item);
    return items.empty() ? *this : raw(key, "[" + list + "]");
  }
  Object& flag(const char* key, bool on) { return on ? raw(key, "true") : *this; }
  [[nodiscard]] std::string str() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

std::string to_json(const NativeFrame& frame) {
  return Object()
      .raw("module", to_json(frame.module))
      .add("offset", frame.offset)
      .add("build_id", frame.build_id)
      .add("symbol", frame.symbol)
      .add("source", frame.source)
      .str();
}

std::string to_json(const PythonFrame& frame) {
  return Object()
      .raw("file", to_json(frame.file))
      .add("line", int64_t{frame.line})
      .raw("function", to_json(frame.function))
      .str();
}

std::string to_json(const Holder& holder) {
  return Object()
      .add("bytes", holder.bytes)
      .add("blocks", holder.blocks)
      .add("stack", holder.stack)
      .add("python", holder.python)
      .str();
}

std::string to_json(const Neighbour& other) {
  return Object()
      .add("pid", other.pid)
      .add("bytes", other.bytes)
      .add("user", other.user)
      .add("command", other.command)
      .str();
}

std::string to_json(const Release& release) {
  return Object().add("what", release.what).add("bytes", release.bytes).str();
}

std::string to_json(const LoadedLibrary& library) {
  return Object().add("path", library.path).add("version", library.version).str();
}

std::string to_json(const UsagePoint& point) {
  return "[" + seconds(point.time) + "," + to_json(point.used) + "]";
}

}  // namespace

std::string render_json(const Event& event) {
  Object out;
  out.add("schema", int64_t{kEventSchema}).add("event", event.event).add("cause", event.cause);
  out.raw("time", seconds(event.time)).add("pid", event.pid).add("host", event.host);
  out.add("rank", event.rank).add("message", event.message).add("api", event.api);
  out.add("status", event.status).add("device", event.device).add("uuid", event.uuid);
  out.add("requested", event.requested).add("used", event.used).add("cap", event.cap);
  out.add("peak", event.peak).add("released", event.released).add("blocks", event.blocks);
  out.add("overhead", event.overhead).flag("overhead_estimated", event.overhead_estimated);
  out.add("reserve", event.reserve).add("device_free", event.device_free);
  out.add("device_total", event.device_total).add("shortfall", event.shortfall);
  out.add("sufficient_cap", event.sufficient_cap).add("setting", event.setting);
  out.add("group", event.group).flag("final", event.final).add("repeats", event.repeats);
  out.add("evidence", event.evidence).add("advice", event.advice).add("releases", event.releases);
  out.add("stack", event.stack).add("python", event.python).add("holders", event.holders);
  out.add("neighbours", event.neighbours).add("libraries", event.libraries);
  out.add("history", event.history);
  return out.str() + "\n";
}

}  // namespace gpucap
