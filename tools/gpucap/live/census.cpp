#include "live/census.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/hash.h"
#include "base/text.h"
#include "share/record_file.h"

namespace gpucap::cli {
namespace {

bool exists(std::int64_t pid) { return kill(static_cast<pid_t>(pid), 0) == 0 || errno != ESRCH; }

// `folder` is an absolute path below `root`. O_NOFOLLOW guards only the last part of a path, so
// each part is opened by itself.
int open_without_links(const std::string& root, const std::string& folder) {
  int inner = open((root + "/").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  for (const std::string& name : split(folder, "/")) {
    const Descriptor outer(inner);
    inner = openat(outer.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  }
  return inner;
}

class Collector {
 public:
  void read_own_state(const Folder& folder) {
    census_.state_folder = folder.path;
    census_.state_problem = RecordFile::open(folder).problem;
    if (census_.state_problem.empty()) read_state("", folder, geteuid());
  }

  void read_state_of(std::int64_t pid) {
    if (known_pids_.contains(pid)) return;
    const auto info = inspect_process(pid);
    const auto map = read_memory_map(pid);
    if (!info || (!map && geteuid() != 0)) return;
    // In a container, root seldom has the right to read other users' memory maps.
    const std::string root = map ? root_folder_of(pid) : "";
    const std::vector usual = {"/dev/shm/gpucap-" + std::to_string(info->owner.uid)};
    for (const std::string& mapped : map ? map->record_folders : usual)
      read_state(root, {root.empty() ? mapped : path_inside(pid, mapped)}, info->owner.uid);
  }

  // Returns the processes, whose slots in a state folder are to be preferred.
  std::deque<Published> read_common(const Folder& folder, bool has_queue) {
    const Descriptor opened(open_folder(folder.path));
    if (!opened && errno != ENOENT)
      census_.shared_problem = folder.path + ": " + why_unopened(folder.path, errno);
    std::deque<Published> processes;
    for (const RecordCopy& record : open_records(opened.get())) {
      add_credible(copy_processes(record, folder), processes);
      if (!has_queue) continue;
      census_.last_served[record.status().st_uid] = record.header().last_served.time();
      add_jobs(record, folder, record::Role::started, census_.running);
      add_jobs(record, folder, record::Role::queued, census_.queued);
    }
    return processes;
  }

  void add(Published process) {
    if (!known_.emplace(process.who.uid, process.slot.token).second) return;
    if (process.who.local_pid) known_pids_.insert(*process.who.local_pid);
    census_.processes.push_back(std::move(process));
  }

  Census& census() { return census_; }

 private:
  void read_state(const std::string& root, const Folder& folder, uid_t owner) {
    const Descriptor opened(open_without_links(root, folder.path));
    for (const RecordCopy& record : open_records(opened.get())) {
      const struct stat& status = record.status();
      if (status.st_uid != owner || !records_read_.emplace(status.st_dev, status.st_ino).second)
        continue;
      std::deque<Published> found;
      add_credible(copy_processes(record, folder), found);
      for (Published& process : found) {
        if (!process.slot.is_in_state_folder) continue;
        // Two containers can each have a folder of their own under the same path. A queued job's
        // group has a random name, and must keep the key that its reservation has.
        for (record::LimitEntry& limit : process.slot.limits) {
          if (limit.kind == LimitKind::group && limit.giver != Giver::queue)
            limit.folder_key = mix_hash(limit.folder_key, status.st_dev);
        }
        process.state_folder = root + folder.path;
        add(std::move(process));
      }
    }
  }

  void add_jobs(const RecordCopy& record, const Folder& folder, record::Role role,
                std::deque<Published>& jobs) {
    Slots slots;
    record.copy_living(role, slots);
    for (record::Slot& slot : slots) spell_out_keys(slot, folder);
    add_credible(slots, jobs);
  }

  void add_credible(const Slots& slots, std::deque<Published>& list) {
    for (const record::Slot& slot : slots) {
      if (slot.pid == 0 || slot.pid > INT32_MAX) continue;
      const auto pid = static_cast<std::int64_t>(slot.pid);
      const auto local = local_pids_.find(slot.pid_namespace, pid, slot.start_ticks);
      const Identity who = {.uid = static_cast<uid_t>(slot.user),
                            .pid = pid,
                            .pid_namespace = slot.pid_namespace,
                            .local_pid = local,
                            .info = local ? inspect_process(*local) : std::nullopt};
      // With hidepid, /proc leaves out other users' processes.
      if (who.info ? who.info->owner.uid == who.uid &&
                         (!slot.start_ticks || who.info->start_ticks == slot.start_ticks)
                   : !local || exists(*local))
        list.push_back({who, slot});
    }
  }

  Census census_;
  LocalPids local_pids_;
  std::set<std::pair<uid_t, std::uint64_t>> known_;  // by token
  std::set<std::int64_t> known_pids_;
  std::set<std::pair<dev_t, ino_t>> records_read_;
};

}  // namespace

const NvmlDevices& open_real_nvml() {
  static const GpucapSwitchedOff switched_off;
  static const NvmlDevices nvml;
  return nvml;
}

Census take_census(const Settings& settings, std::set<std::int64_t> pids) {
  Collector collector;
  const Folder shared = shared_folder(settings), queue = queue_folder(settings);
  std::deque<Published> shown = collector.read_common(shared, shared.path == queue.path);
  // The machine's folder goes first, since it has a group's new cap even if the members are
  // stopped.
  if (shared.path != queue.path) {
    const std::deque<Published> counted = collector.read_common(queue, true);
    shown.insert(shown.begin(), counted.begin(), counted.end());
  }

  for (const Published& process : shown) {
    if (process.who.local_pid) pids.insert(*process.who.local_pid);
  }
  collector.read_own_state(state_folder(settings));
  for (const std::int64_t pid : pids) collector.read_state_of(pid);
  for (Published& process : shown) collector.add(std::move(process));

  // For a moment, a job that starts has both its slots.
  Census& census = collector.census();
  std::erase_if(census.queued, [&](const Published& job) {
    return std::ranges::any_of(census.running, [&](const Published& started) {
      return started.who.uid == job.who.uid && started.slot.token == job.slot.token;
    });
  });
  return std::move(census);
}

std::set<std::int64_t> pids_on(const std::vector<DeviceInfo>& devices) {
  std::set<std::int64_t> pids;
  for (const DeviceInfo& device : devices) {
    for (const auto& [pid, used] : device.processes) pids.insert(pid);
  }
  return pids;
}

}  // namespace gpucap::cli
