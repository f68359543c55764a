#include "report/reporter.h"

#include <cinttypes>

#include "base/text.h"
#include "measure/device_event.h"
#include "report/holders.h"
#include "stacks/python_stack.h"

namespace gpucap {
namespace {

// A program that recovers in every iteration would otherwise flood its log.
constexpr int kMostRecoveriesAsWarnings = 20;

bool is_startup(Operation operation) {
  return operation == Operation::initialisation || operation == Operation::context;
}

Occurrence occurrence_of(const Failure& failure, const std::vector<PythonFrame>& python) {
  Occurrence occurrence = {
      .thread = pthread_self(),
      .now = steady_now(),
      .size = is_memory(failure.cause) || is_about_host(failure.operation) ? failure.requested : 0,
      .native = capture_stack(),
      .python = hash_of(python),
      .piece = failure.request && failure.request->kind == Kind::physical,
      .retried = failure.is_known_retry};
  for (const uint64_t part :
       {static_cast<uint64_t>(failure.cause), static_cast<uint64_t>(failure.operation),
        reinterpret_cast<uint64_t>(failure.handle_name)})
    occurrence.kind = mix_hash(occurrence.kind, part);
  return occurrence;
}

// The framework whose Python objects may be looked at now. Python has just released a cache for
// this failure, or the framework is about to raise its error.
const Framework* framework_to_ask(const Failure& failure) {
  if (failure.cache) return failure.cache->framework;
  const bool gives_up =
      failure.is_known_retry && failure.asker && failure.asker->style == MemoryStyle::cache;
  return gives_up ? failure.asker : failure.caching_allocator;
}

void add_releases(const Failure& failure, Event& event) {
  event.releases = failure.releases;
  if (failure.tried_to_release) event.released = failure.released();
}

}  // namespace

Facts Reporter::diagnose(Failure& failure) {
  Facts facts = gather_facts(failure, parts_, loader_helper_);
  failure.cause = cause_of(failure, facts);
  return facts;
}

// On a machine with no GPU, many a program asks whether there is one, and carries on without.
LogLevel Reporter::level_for(const Failure& failure) const {
  const bool did_not_start =
      failure.cause == Cause::no_device || failure.cause == Cause::driver_not_ready;
  const bool only_looks =
      did_not_start && failure.operation != Operation::handle &&
      parts_.registry.startup.init_status != CUDA_ERROR_SYSTEM_DRIVER_MISMATCH &&
      parts_.registry.nvml.device_count() == 0 && access("/dev/nvidiactl", F_OK) != 0;
  return only_looks ? LogLevel::info : LogLevel::error;
}

Event Reporter::describe(Sighting& sighting, Detail detail) {
  const Failure& failure = sighting.failure;
  Facts& facts = sighting.facts;
  Device* device = parts_.registry.find(failure.device.value_or(-1));
  const bool has_holders = device && is_memory(failure.cause);
  const Framework* framework = framework_to_ask(failure);
  if (has_holders && framework && detail >= Detail::python) {
    const Depth depth = detail == Detail::python ? Depth::keepers : Depth::keepers_at_exit;
    facts.look = look_inside(*framework, device->ordinal, depth, python_helper_);
  }
  if (facts.look && !facts.look->figures.live)
    estimate_figures(device->ordinal, parts_, *facts.look);
  if (detail != Detail::none) {
    const uint64_t route = CallSites::route_of(sighting.python);
    gather_details(failure, route ? route : sighting.site, parts_, facts);
  }

  Event event = device ? device_event(parts_.ledger, *device, "") : Event();
  if (has_holders) {
    event.holders = facts.look ? holders_by_keeper(device->ordinal, *facts.look, parts_)
                               : holders_by_site(device->ordinal, parts_);
  }
  if (device && detail != Detail::none && (has_holders || failure.cause == Cause::device_busy))
    event.neighbours = parts_.identity.neighbours(*device);
  event.stack = name_frames(sighting.occurrence.native);
  event.python = sighting.python;
  if (detail != Detail::none) name_notebook_cells(event, python_helper_);
  event.event = is_startup(failure.operation)            ? "init_failed"
                : failure.operation == Operation::handle ? "handle_failed"
                                                         : "alloc_failed";
  event.time = wall_now();
  event.api = failure.api;
  event.status = failure.status;
  event.device_free = facts.device_free;
  if (failure.wanted()) event.requested = failure.wanted();
  if (failure.cause == Cause::version_mismatch || failure.cause == Cause::unknown)
    event.libraries = facts.libraries;
  add_releases(failure, event);
  return event;
}

void Reporter::report(Failure& failure) {
  // On the heap, since a fibre's stack may be small.
  const std::unique_ptr<Facts> facts(new Facts(diagnose(failure)));
  report(failure, *facts);
}

void Reporter::report(const Failure& failure, const Facts& facts) {
  const NoCancel no_cancel;
  if (failure.shortage || failure.status == CUDA_ERROR_OUT_OF_MEMORY)
    error_texts.note_failure(pthread_self(), false);
  if (failure.device && is_memory(failure.cause)) parts_.ledger.count_refusal(*failure.device);
  const bool is_held = failure.caching_allocator && failure.shortage;
  if (!is_held && parts_.log.is_enabled(level_for(failure))) load_libunwind(loader_helper_);

  auto sighting = std::make_unique<Sighting>();
  sighting->failure = failure;
  sighting->failure.request = nullptr;
  sighting->facts = facts;
  sighting->python = python_stack();
  sighting->occurrence = occurrence_of(failure, sighting->python);
  sighting->site = failure.request ? failure.request->site : 0;
  if (is_held) return hold(std::move(sighting));
  write(*sighting, failure.caching_allocator ? Detail::driver : Detail::python);
}

void Reporter::write(Sighting& sighting, Detail detail) {
  const Failure& failure = sighting.failure;
  const Occurrence& occurrence = sighting.occurrence;
  Log& log = parts_.log;
  const LogLevel level = level_for(failure);
  if (failure.device && is_memory(failure.cause)) {
    parts_.run.note_failure(*failure.device, name_of(failure.cause), occurrence.retried,
                            sighting.is_watched ? failure.caching_allocator : nullptr);
  }
  if (log.is_enabled(level) && is_further_try(sighting)) return;

  using Decision = ReportThrottle::Decision;
  Decision decision = throttle_.on_failure(occurrence);
  if (decision.overdue) log.write(LogLevel::error, std::move(*decision.overdue));
  if (!log.is_enabled(level)) return;
  // Every library in a process asks for the driver, and all fail for the one reason.
  const bool already_said =
      is_startup(failure.operation) && !is_memory(failure.cause) &&
      !log.is_first_time(strf("%s %d", name_of(failure.cause), failure.status));
  if (already_said || decision.action == Decision::count) return;
  if (decision.action == Decision::milestone) {
    return report_count(decision.repeats, strf("of %s (%s) at a stack reported earlier",
                                               failure.api, name_of(failure.cause)));
  }

  Event event = describe(sighting, detail);
  event.final = decision.final;
  if (decision.repeats) event.repeats = decision.repeats;
  explain(failure, sighting.facts, event);
  if (decision.action == Decision::withhold)
    return throttle_.withhold(occurrence.thread, std::move(event));
  log.write(level, std::move(event));
}

void Reporter::report_count(uint64_t count, const std::string& message) const {
  Event event = message_event("repeated", format_count(count, "more failure") + " " + message);
  event.repeats = count;
  parts_.log.write(LogLevel::warn, std::move(event));
}

void Reporter::report_recovery(const Failure& failure) {
  const Device* device = parts_.registry.find(failure.device.value_or(-1));
  if (failure.releases.empty() || !device) return;
  // The driver trims its pools for an allocation without a word, too.
  const bool for_handle = failure.operation == Operation::handle;
  const bool is_news =
      (for_handle || failure.host_released) && recoveries_reported_++ < kMostRecoveriesAsWarnings;
  const LogLevel level = is_news ? LogLevel::warn : LogLevel::debug;
  if (!parts_.log.is_enabled(level)) return;
  const NoCancel no_cancel;
  Event event =
      device_event(parts_.ledger, *device, for_handle ? "handle_recovered" : "alloc_recovered");
  event.api = failure.api;
  event.status = 0;
  if (failure.wanted()) event.requested = failure.wanted();
  add_releases(failure, event);
  event.message = for_handle       ? strf("created a %s", failure.handle_name)
                  : failure.action ? strf("was able to %s", failure.action)
                                   : "allocated " + format_size(failure.requested);
  event.message += strf(" on GPU %d after releasing ", device->ordinal);
  for (const Release& release : failure.releases) {
    if (&release != failure.releases.data()) event.message += " and ";
    event.message += format_size(release.bytes) + " from " + release.what;
  }
  event.stack = name_frames(capture_stack());
  event.python = python_stack();
  parts_.log.write(level, std::move(event));
}

bool Reporter::is_retry(Bytes size) {
  return throttle_.is_retry(pthread_self(), steady_now(), size);
}

}  // namespace gpucap
