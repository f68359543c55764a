#include "ledger/overhead_meter.h"

#include "ledger/device_event.h"
#include "ledger/strategies.h"

namespace gpucap {
namespace {

constexpr Millis kQueryInterval = 100, kQueryBurst = 16;

std::optional<Bytes> used_of(const std::optional<DeviceMemory>& memory) {
  return memory ? std::optional(memory->used()) : std::nullopt;
}

}  // namespace

void OverheadMeter::measure(const Device& device) {
  const NoCancel no_cancel;
  take_measurement(device);
  explain_if_over_cap(device);
}

bool OverheadMeter::may_query(const Device& device) {
  std::atomic<Millis>& next_due = states_[device.ordinal].next_query_due;
  const Millis now = steady_now(), due = std::max(next_due.load(), now);
  if (due - now >= kQueryBurst * kQueryInterval) return false;
  next_due = due + kQueryInterval;
  return true;
}

void OverheadMeter::measure_sparingly(const Device& device) {
  const Usage usage = parts_.ledger.usage(device.ordinal);
  if (may_query(device) || usage.possibly_uncounted || usage.unmeasured) return measure(device);
  parts_.pools.update_all(device.ordinal);
}

// Nothing corrects an estimate, so small steps, which may be a neighbour's, are kept out of one.
void OverheadMeter::add_own_growth(const Device& device, Bytes bytes) {
  const bool is_estimate = parts_.ledger.usage(device.ordinal).overhead_is_estimate;
  if (is_estimate && bytes < kOverheadTolerance) return;
  if (is_estimate) states_[device.ordinal].growth_beside_siblings += bytes;
  parts_.ledger.change_overhead(device.ordinal, &Overhead::add, bytes);
}

// For what the device has lost across one of the process's own calls. A neighbour may have freed
// it, so a small drop is booked but also counts as unmeasured, and a large one waits for NVML.
void OverheadMeter::remove_own_drop(const Device& device, Bytes bytes) {
  if (bytes >= kOverheadTolerance || parts_.ledger.usage(device.ordinal).overhead_is_estimate)
    return;
  parts_.ledger.add_unmeasured(device.ordinal, bytes);
  parts_.ledger.change_overhead(device.ordinal, &Overhead::remove, bytes);
}

bool OverheadMeter::could_mistake_for_sibling(const Usage& usage) const {
  return parts_.identity.pid() == 1 && usage.unmeasured >= 2 * kOverheadTolerance &&
         !usage.overhead_is_estimate;
}

// A launch raises the size of a thread's stack as it needs, and the driver keeps one for each
// thread that the device can run.
Bytes OverheadMeter::growth_of_local_memory(const Device& device) {
  constexpr size_t kDefaultStack = kKiB;
  const RelaxedCapture relaxed;
  const PushedContext pushed(parts_.registry.context_on(device));
  size_t stack = 0;
  if (!pushed || driver.cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE) != CUDA_SUCCESS) return 0;
  int multiprocessors = 0, threads = 0;
  driver.cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                              device.ordinal);
  driver.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                              device.ordinal);
  const Bytes now = saturating_sub(stack, kDefaultStack) * multiprocessors * threads;
  return saturating_sub(now, states_[device.ordinal].local_memory.exchange(now));
}

bool OverheadMeter::take_measurement(const Device& device) {
  DeviceState& state = states_[device.ordinal];
  Ledger& ledger = parts_.ledger;
  ++state.measurements;
  parts_.pools.update_all(device.ordinal);
  const MeasurementStart start = ledger.start_measurement(device.ordinal);
  const auto listed =
      process_lists_.spend_on([&] { return parts_.registry.nvml.processes(device.nvml); });
  const int64_t pid = parts_.identity.pid();
  // Only where the figure may include other processes is it worth knowing what is this one's.
  const bool is_own_figure = pid == getpid() && pid != 1 && !state.context_costs;
  const Bytes of_stacks = is_own_figure ? 0 : growth_of_local_memory(device);
  const Bytes figure = pid ? bytes_of(listed, pid).value_or(0) : 0;
  const std::optional<Bytes> share =
      listed && figure ? share_among_siblings(device, start, *listed, figure, of_stacks)
                       : std::nullopt;
  const bool is_exact = figure && !share;
  // Beside siblings, the estimate starts from what was last measured.
  if (share && !state.context_costs) state.context_costs = ledger.usage(device.ordinal).overhead;
  if (is_exact && state.shared_pid.ever_included_siblings()) state.context_costs = 0;
  // Even where NVML gives no figure for this process, it may show others that explain a change.
  const size_t count = listed ? listed->size() : 0;
  const bool others_are_listed =
      share || count > 1 ||
      (listed && count == 1 && state.shared_pid.was_listed_before(listed->front().pid));
  const bool others_were_listed = state.others_were_listed.exchange(others_are_listed);
  const auto memory = is_exact || !state.context_costs ? std::nullopt : whole_device(device);
  // A pool that has shrunk meanwhile must disturb the measurement, and not hide overhead.
  parts_.pools.update_all(device.ordinal);

  const Bytes granted_since = ledger.progress_since(device.ordinal, start).granted;
  std::optional<Bytes> overhead;
  if (is_exact) overhead = exact_overhead(figure, start.accounted + granted_since);
  if (memory) {
    Bytes guess =
        estimate(device, start, memory->used(), others_are_listed || others_were_listed, of_stacks);
    if (share) guess = std::min(std::max(guess, state.context_costs.load()), *share);
    overhead = saturating_sub(guess, granted_since);
  }
  ledger.finish_measurement(device.ordinal, start, overhead, !is_exact);
  return is_exact;
}

// `figure` is what NVML gave for this process after `start`. If that includes other processes, this
// returns the most that this one's overhead is taken to be.
std::optional<Bytes> OverheadMeter::share_among_siblings(const Device& device,
                                                         const MeasurementStart& start,
                                                         const NvmlProcesses& listed, Bytes figure,
                                                         Bytes own_growth) {
  const Usage usage = parts_.ledger.usage(device.ordinal);
  const Bytes granted_since = parts_.ledger.progress_since(device.ordinal, start).granted;
  const SharedPid::Reading reading = {
      .pid = parts_.identity.pid(),
      .listed = listed,
      .unexplained =
          saturating_sub(figure, start.accounted + granted_since + usage.overhead + own_growth),
      .possibly_uncounted = usage.possibly_uncounted,
      .device = device.uuid,
      .record = parts_.membership.state_record()};
  if (!states_[device.ordinal].shared_pid.includes_siblings(reading)) return std::nullopt;
  const Bytes grown = states_[device.ordinal].growth_beside_siblings;
  return grown + SharedPid::equal_share_of_overhead(reading, figure, start.accounted + grown);
}

Bytes OverheadMeter::estimate(const Device& device, const MeasurementStart& start,
                              Bytes device_used, bool others_are_listed, Bytes own_growth) {
  DeviceState& state = states_[device.ordinal];
  const Usage usage = parts_.ledger.usage(device.ordinal);
  const Bytes overhead =
      estimate_overhead({.device_used = device_used,
                         .accounted = start.accounted,
                         .neighbours = state.neighbours,
                         .context_costs = state.context_costs,
                         .overhead = usage.overhead,
                         .possibly_uncounted = usage.possibly_uncounted + own_growth,
                         .others_are_listed = others_are_listed,
                         .has_nvml = device.nvml != nullptr});
  if (others_are_listed && parts_.ledger.progress_since(device.ordinal, start).undisturbed)
    state.neighbours = saturating_sub(device_used, start.accounted + overhead);
  return overhead;
}

std::optional<DeviceMemory> OverheadMeter::whole_device(const Device& device) const {
  return device.nvml ? parts_.registry.nvml.memory(device.nvml) : parts_.registry.memory(device);
}

Baseline OverheadMeter::take_baseline(Device& device) {
  NvmlDevice* in_nvml = parts_.registry.find_in_nvml(device);
  Baseline baseline = {.processes = parts_.registry.nvml.processes(in_nvml),
                       .memory = parts_.registry.nvml.memory(in_nvml)};
  if (baseline.processes && parts_.ledger.usage(device.ordinal).used == 0)
    states_[device.ordinal].shared_pid.note_listed_before(*baseline.processes);
  return baseline;
}

Bytes OverheadMeter::add_context(const Device& device, CUcontext context, const Baseline& before) {
  DeviceState& state = states_[device.ordinal];
  parts_.identity.find(device, context, before.processes);
  const int64_t pid = parts_.identity.pid();
  parts_.membership.publish([&](record::Head& head, auto /*devices*/) { head.nvml_pid = pid; });

  const Bytes earlier = parts_.ledger.usage(device.ordinal).overhead;
  if (earlier == 0 && state.shared_pid.was_listed_before(pid) &&
      bytes_of(parts_.registry.nvml.processes(device.nvml), pid) !=
          bytes_of(before.processes, pid)) {
    state.shared_pid.note_shared();
  }
  const bool exact = !state.context_costs && take_measurement(device);
  const Bytes cost = exact ? saturating_sub(parts_.ledger.usage(device.ordinal).overhead, earlier)
                           : add_estimated_context(device, before);
  if (earlier == 0) state.shared_pid.note_context_cost(cost);
  explain_if_over_cap(device);
  return cost;
}

Bytes OverheadMeter::add_estimated_context(const Device& device, const Baseline& before) {
  DeviceState& state = states_[device.ordinal];
  // The baseline is NVML's, so only NVML's figure can be compared with it.
  auto after = used_of(whole_device(device));
  const auto comparable = after ? used_of(before.memory) : std::nullopt;
  if (!after) after = used_of(parts_.registry.memory(device));
  const Bytes own = parts_.ledger.usage(device.ordinal).used;
  const Bytes cost = estimate_context_cost(comparable, after, own);
  state.neighbours = saturating_sub(after.value_or(0), own + cost);
  state.context_costs += cost;
  parts_.ledger.change_overhead(device.ordinal, &Overhead::add_estimate, cost);
  return cost;
}

void OverheadMeter::remove_context(const Device& device, Bytes cost) {
  // The last context takes all code and local memory with it.
  const Bytes gone = parts_.registry.has_context(device.ordinal) ? cost : kHuge;
  std::atomic<Bytes>& costs = states_[device.ordinal].context_costs;
  costs = saturating_sub(costs, gone);
  parts_.ledger.change_overhead(device.ordinal, &Overhead::remove, gone);
  take_measurement(device);
}

void OverheadMeter::explain_if_over_cap(const Device& device, const char* api) {
  const Usage usage = parts_.ledger.usage(device.ordinal);
  if (!usage.excess() || !usage.cap.bytes || states_[device.ordinal].said_over_cap.exchange(true))
    return;
  const Cap cap = usage.binding().cap;
  const std::string whose = cap.kind == LimitKind::process
                                ? "its cap of " + format_size(cap.bytes) + " (" + cap.source + ")"
                                : cap.describe();
  Event event = device_event(parts_.ledger, device, "notice");
  if (api) event.api = api;
  event.message =
      (api ? strf("after %s, ", api) : "") +
      strf(
          "GPU %d is over %s: %s is in use, %s of it for this process's context "
          "and code. No allocation is granted until there is room",
          device.ordinal, whose.c_str(), format_size(usage.used + usage.binding().others).c_str(),
          format_size(usage.overhead).c_str());
  parts_.log.write(LogLevel::error, std::move(event));
}

}  // namespace gpucap
