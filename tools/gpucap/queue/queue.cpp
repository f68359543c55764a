#include "queue/queue.h"

#include <fmt/format.h>

#include <random>

#include "base/clock.h"
#include "common/text.h"
#include "launch/nesting.h"
#include "log/command_line.h"
#include "queue/doorbell.h"
#include "queue/line.h"
#include "queue/request.h"
#include "queue/ticket.h"
#include "settings/settings_files.h"

namespace gpucap::cli {
namespace {

// Only the waiter that came first watches the devices. It looks as often as it can with a hundredth
// of a core.
constexpr Millis kShortestPause = 25, kLongestPause = 500, kPausePerCost = 100;
// The others sleep until they are woken. In case that fails, they check on the waiter that came
// before them, and now and then look for themselves, more rarely the further back they are.
constexpr Millis kCheckPerPlace = 100, kLookPerPlace = 3000, kLongestSleep = 10'000;
// So many of them are told when they have moved up.
constexpr std::size_t kNextInLine = 3;
constexpr std::size_t kLongestName = 80;

std::string doorbell_of(JobId id) { return fmt::format("{}-{}", id.uid, id.token); }

class Waiter {
 public:
  // `name` begins the job's lines, since a sweep's all go to one terminal.
  Waiter(Settings settings, const NvmlDevices& nvml, const std::vector<VisibleDevice>& visible,
         QueuedJob request, std::string name)
      : settings_(std::move(settings)),
        nvml_(nvml),
        visible_(visible),
        name_(std::move(name)),
        doorbell_(doorbell_of(request.id)),
        line_(settings_, request.id),
        ticket_(settings_, std::move(request)) {}

  // Returns the reservation.
  QueuedJob wait() {
    for (;;) {
      follow_limits();
      const std::clock_t start = std::clock();
      ticket_.renew(0);
      if (std::optional<QueuedJob> job = look()) return *job;
      sleep((std::clock() - start) * kPausePerCost * 1000 / CLOCKS_PER_SEC);
    }
  }

  [[nodiscard]] bool has_waited() const { return shown_place_ != 0; }

 private:
  // The job will run under the quota as it is then, so it must not start by an older one.
  void follow_machines_file() {
    while (stamp_ != stamp_of_machines_file()) {
      stamp_ = stamp_of_machines_file();
      ticket_.renew(kTimeToSave + kTimeToEmpty);
      pause_for(kTimeToSave * 1000);
      if (const auto edited = read_machines_edit(stamp_).limits)
        settings_.limits = with_machines_limits(settings_.limits, *edited);
    }
  }

  // `gpucap set` may have changed a group's cap too.
  void follow_limits() {
    follow_machines_file();
    const auto gpus = static_cast<int>(ticket_.request().gpus);
    std::vector<JobDevice> devices = make_request(settings_, gpus, visible_).devices;
    if (devices != ticket_.request().devices) ticket_.revise(std::move(devices));
  }

  std::optional<QueuedJob> look() {
    Room room = line_.refresh(nvml_);
    std::vector<JobId> to_wake;
    const bool is_claimed = line_.place_those_ahead(room, to_wake);
    Room::Placement placement = room.place(ticket_.request());
    has_lost_race_ = placement.fits;
    if (placement.fits) return claim(std::move(placement.devices));

    // A job that has kept nothing from anyone has had no turn yet, and a newcomer may go first.
    if (!is_claimed && placement.claims_device &&
        (placement.claims_free_room || line_.has_other_users()))
      ticket_.take_turn();
    leader_ = line_.leader();
    doorbell_.follow(leader_ ? doorbell_of(*leader_) : "");
    show_place(line_.place(), placement.obstacle);
    if (leader_) return std::nullopt;
    line_.place_those_behind(room, is_claimed || placement.claims_device, to_wake);
    wake(std::move(to_wake));
    return std::nullopt;
  }

  // It reserves and then looks again. Of two jobs that race for one room, at least one sees the
  // other.
  std::optional<QueuedJob> claim(std::vector<JobDevice> devices) {
    QueuedJob job = ticket_.reserve(std::move(devices));
    if (!line_.refresh(nvml_).has_room_for(job)) {
      ticket_.cancel();
      return std::nullopt;
    }
    ticket_.confirm(job);
    return job;
  }

  void wake(std::vector<JobId> ids) {
    std::ranges::copy(line_.first(kNextInLine), std::back_inserter(ids));
    if (ids == woken_) return;
    for (const JobId id : ids) Doorbell::ring(doorbell_of(id));
    woken_ = std::move(ids);
  }

  void show_place(std::size_t place, const std::string& obstacle) {
    if (std::exchange(shown_place_, place) == place) return;
    complain(fmt::format("{} is waiting for {}: place {} in the queue{}", name_,
                         describe_request(ticket_.request()), place,
                         place == 1 ? "; " + obstacle : ""));
  }

  // Until there may be something new to see.
  void sleep(Millis affordable_pause) {
    if (has_lost_race_) return pause_for(std::random_device{}() % (kShortestPause * 1000));
    const auto place = static_cast<Millis>(leader_ ? line_.seniority() : 1);
    const Millis next_look =
        steady_now() + (leader_ ? place * kLookPerPlace
                                : std::clamp(affordable_pause, kShortestPause, kLongestPause));
    for (Millis left = next_look - steady_now(); left > 0; left = next_look - steady_now()) {
      const Millis pause = std::min({left, place * kCheckPerPlace, kLongestSleep});
      ticket_.renew(pause);
      if (doorbell_.sleep(pause) || stamp_ != stamp_of_machines_file()) return;
      if (leader_ && !line_.is_waiting(*leader_)) return;
    }
  }

  Settings settings_;
  std::uint64_t stamp_ = stamp_of_machines_file();
  const NvmlDevices& nvml_;
  const std::vector<VisibleDevice>& visible_;
  std::string name_;
  Doorbell doorbell_;
  Line line_;
  Ticket ticket_;  // last, so that a follower who is woken finds the place given up
  std::optional<JobId> leader_;
  std::vector<JobId> woken_;
  std::size_t shown_place_ = 0;
  bool has_lost_race_ = false;
};

}  // namespace

std::optional<int> gpus_to_queue_for(const Arguments& arguments) {
  const std::optional<std::string> given = arguments.value("gpus");
  // "0,1" is a list of devices.
  if (given && given->find(',') == std::string::npos &&
      parse_fraction(*given).value.value_or(1) < 1)
    throw CommandError(kBadUsage,
                       "--gpus counts whole GPUs; did you mean --fraction " + *given + "?");
  if (!arguments.has("queue")) {
    if (given) throw CommandError(kBadUsage, "--gpus goes with --queue");
    return std::nullopt;
  }
  const std::optional<int> gpus = whole_number(unwrap(given.value_or("1")));
  if (gpus > 0) return gpus;
  throw CommandError(kBadUsage,
                     "--gpus " + *given +
                         ": write how many GPUs the job needs; CUDA_VISIBLE_DEVICES says which "
                         "it may have");
}

void wait_in_queue(const Settings& settings, int gpus, const std::vector<std::string>& command) {
  const GpucapSwitchedOff switched_off;
  const NvmlDevices nvml;
  if (!nvml.problem().empty())
    throw CommandError(kFailed, "the queue needs NVML to see the GPUs: " + nvml.problem());
  const std::vector<DeviceInfo> devices = nvml.devices();
  const std::vector<VisibleDevice> visible = visible_devices(devices);
  const Millis start = steady_now();
  const std::string name = fmt::format(
      "pid {} ({})", getpid(), clip(escape_terminal(describe_command(command)), kLongestName));
  Waiter waiter(settings, nvml, visible, make_request(settings, gpus, visible), name);
  const QueuedJob job = waiter.wait();

  std::vector<std::string> others;
  for (const DeviceInfo& device : devices) {
    if (job.device(parse_uuid(device.uuid)) == nullptr) others.push_back(device.uuid);
  }
  bar_from_devices(others);
  std::vector<std::string> spellings, indices;
  for (const VisibleDevice& device : visible) {
    if (job.device(parse_uuid(device.info.uuid)) == nullptr) continue;
    spellings.push_back(device.spelling);
    indices.push_back(std::to_string(device.info.index));
  }
  setenv("CUDA_VISIBLE_DEVICES", join(spellings, ",").c_str(), 1);
  if (waiter.has_waited()) {
    complain(fmt::format("{} is starting on GPU {} after {} in the queue", name,
                         join(indices, ", "), format_duration(steady_now() - start)));
  }
}

}  // namespace gpucap::cli
