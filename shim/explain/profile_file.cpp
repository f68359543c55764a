// The part of the Profiler that turns what it has recorded into the process's file.
#include <cinttypes>
#include <cstdio>

#include "base/descriptor.h"
#include "base/text.h"
#include "explain/holders.h"
#include "explain/profiler.h"
#include "frameworks/pool_cap.h"
#include "ledger/device_event.h"
#include "log/process_info.h"

namespace gpucap {
namespace {

constexpr size_t kMostHolders = 190, kMostHoldersSoFar = 30;

std::string describe_growth(std::optional<Bytes> growth, Bytes peak) {
  if (growth.value_or(0) < std::max(peak / 100, 4 * kMiB)) return {};
  return "use grew by " + format_size(growth.value_or(0)) +
         " in the second half of the run, and was still growing at its end";
}

// Returns 0 or the error.
int replace_file(const std::string& path, std::string_view text) {
  const std::string temporary = path + ".tmp";
  // In a folder that all can write, a file or a link that is there already may be another user's.
  unlink(temporary.c_str());
  const Descriptor fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd) return errno;
  const int error = write_all(fd.get(), text);
  return error || rename(temporary.c_str(), path.c_str()) == 0 ? error : errno;
}

}  // namespace

// The blocks that are neither a pool nor a cache of tensors, and the context.
void Profiler::add_blocks(const DeviceProfile& profile, Bytes bytes, size_t most, Event& event) {
  std::vector<Holder> holders;
  for (const SiteTotal& total : profile.sites) {
    const auto [caller, is_new] = callers_.try_emplace(total.site);
    if (is_new) caller->second = framework_on(parts_.sites.native_stack_of(total.site));
    const bool is_counted = caller->second && (caller->second == profile.tensors_of ||
                                               profile.pools.contains(caller->second));
    if (is_counted || holders.size() == most) continue;
    if (!named_sites_.contains(total.site))
      named_sites_[total.site] = parts_.sites.holder_of(total);
    Holder& holder = holders.emplace_back(named_sites_[total.site]);
    holder.bytes = total.bytes;
    holder.blocks = total.blocks;
    if (caller->second && caller->second->style == MemoryStyle::library) holder.kind = "handles";
  }
  const Bytes overhead = std::min(std::max(profile.overhead, event.overhead.value_or(0)), bytes);
  share_out(overhead, {}, "context and code", event.holders);
  share_out(bytes - overhead, std::move(holders), "small blocks and other call sites",
            event.holders);
}

Event Profiler::describe(const DeviceProfile& profile, bool is_final) {
  const int device = profile.device->ordinal;
  const Usage usage = parts_.ledger.usage(device);
  const size_t most = is_final ? kMostHolders : kMostHoldersSoFar;
  const TensorProfile& tensors = profile.tensors;
  Event event = device_event(parts_.ledger, *profile.device, "profile");
  event.final = is_final;
  event.sufficient_cap = usage.sufficient_cap();

  // All that is not the cache of tensors, at its peak or now, whichever is more.
  Bytes fixed = std::max(saturating_sub(usage.likely_peak.used, tensors.most_reserved()),
                         saturating_sub(usage.used, tensors.reserved()));
  if (tensors.peak()) {
    share_out(tensors.peak(), tensors.holders(most), "tensors of other lines", event.holders);
    event.growth = describe_growth(tensors.late_growth(), tensors.peak());
    const Millis now = steady_now();
    event.tensor_history = tensors.history().until(now);
    for (UsagePoint& point : event.tensor_history) point.time += event.time - now;
    if (is_final && profile.pools.empty()) {
      event.cache = {.live = tensors.peak(),
                     .fixed = fixed + usage.unused_reserve(),
                     .trace = tensors.trace(),
                     .is_cut_short = tensors.is_trace_cut_short(),
                     .maps_pages = !profile.has_gaps};
    }
  } else if (profile.pools.empty()) {
    // A program that allocates and then computes for long is not growing at its end.
    const Millis now = steady_now();
    if (now - profile.last_rise <= std::max<Millis>((now - profile.first_rise) / 4, 200))
      event.growth =
          describe_growth(parts_.run.rises(device).late_growth(usage.granted), usage.peak);
  }
  for (const auto& [framework, pool] : profile.pools) {
    const Bytes used = std::min(pool.peak.value_or(kHuge), pool.facts.size);
    fixed = saturating_sub(fixed, pool.facts.size);
    share_out(used, {},
              strf(pool.peak ? "%s's pool, at its own peak" : "%s's whole pool", framework->name),
              event.holders);
    event.evidence.push_back(strf("%s's pool is %s; growth inside it cannot be seen",
                                  framework->name, format_size(pool.facts.size).c_str()));
    // Frameworks that share a process each size themselves to what the other has left.
    const bool is_alone = profile.pools.size() == 1 && !tensors.peak();
    // Where the gaps between a pool's tensors cannot be seen, they are taken to be few.
    const Bytes extent = framework->pool.extent ? framework->pool.extent(device) : 0;
    const Bytes with_gaps = std::max(extent, percent_of(used, 108) + kPage);
    event.sufficient_cap =
        is_alone ? cap_for_pool(usage, *framework, pool.facts, with_gaps) : usage.cap_on_device();
  }
  add_blocks(profile, fixed, most, event);

  std::ranges::stable_sort(event.holders, std::greater(), &Holder::bytes);
  event.peak = 0;
  for (const Holder& holder : event.holders) *event.peak += holder.bytes;
  event.peak_with_cache = std::max(usage.peak, *event.peak);
  if (const char* cause = parts_.run.outcome().cause) event.cause = cause;
  event.message = strf("the peak on GPU %d was %s", device, format_size(*event.peak).c_str());
  return event;
}

void Profiler::write(bool is_final) {
  std::string text, name;
  for (const auto& [device, profile] : profiles_) {
    if (!profile.device) continue;
    Event event = describe(profile, is_final);
    identify_writer(event);
    name = strf("/%" PRId64 "-%" PRId64 ".jsonl", event.pid, event.started.value_or(0));
    text += render_json(event);
  }
  if (text.empty()) return;
  const std::string& folder = parts_.configuration.settings().profile_dir;
  ++writes_;
  if (const int error = replace_file(folder + name, text))
    parts_.log.warn_once("cannot write to GPUCAP_PROFILE_DIR=" + folder + ": " + error_text(error));
}

}  // namespace gpucap
