// The input damages a record in which three members of a group are alive. Each line is
// "SLOT WORD VALUE" in hexadecimal, where a slot past the fourth stands for the header.
#include <fcntl.h>

#include <filesystem>
#include <sstream>

#include "live/new_cap.h"
#include "queue/order.h"
#include "queue/room.h"
#include "require.h"
#include "share/deadlock.h"
#include "share/device_share.h"
#include "share/overrides.h"

using namespace gpucap;

namespace {

constexpr Bytes kTotal = 8 * kGiB;
constexpr Uuid kDevice = {1};
const Limit kGroup = {.kind = LimitKind::group, .name = "group"};

struct Scratch {
  Scratch() { REQUIRE(mkdtemp(path.data())); }
  ~Scratch() { std::filesystem::remove_all(path); }
  std::string path = std::filesystem::temp_directory_path() / "gpucap-fuzz-XXXXXX";
};

std::shared_ptr<RecordFile> join(const Folder& folder, uint64_t token) {
  const auto [file, problem] = RecordFile::join(folder);
  REQUIRE(file || !problem.empty());
  if (!file) return nullptr;
  record::Slot& slot = file->own();
  describe_this_process(slot);
  describe_limit(kGroup, {name_key_of(kGroup, 0)}, slot.limits[0]);
  slot.limits[0].size[0] = 4 * kGiB;
  slot.devices[0].uuid = kDevice;
  slot.devices[0].total = kTotal;
  slot.devices[0].held = slot.devices[0].wanted = kGiB;
  file->announce(token);
  return file;
}

void damage(const std::string& path, std::istream&& input) {
  const Descriptor file(open(path.c_str(), O_WRONLY));
  for (uint64_t slot = 0, word = 0, value = 0; input >> std::hex >> slot >> word >> value;) {
    const uint64_t offset = slot < 4
                                ? record::offset_of_slot(slot) + word * 8 % sizeof(record::Slot)
                                : word * 8 % sizeof(record::Header);
    REQUIRE(pwrite(file.get(), &value, sizeof value, offset) == sizeof value);
  }
}

void use_as_library(const RecordFile& file) {
  file.reap(RecordFile::Search::quick);
  std::vector<const record::Slot*> slots;
  for (const record::Slot& slot : file.slots()) {
    if (slot.token) slots.push_back(&slot);
  }
  const uint64_t name_key = name_key_of(kGroup, 0);
  const std::vector<Sharer> sharers = find_sharers(slots, {name_key}, &kDevice);
  DeviceShare::Bound bound = {
      cap_in_force({.bytes = 4 * kGiB, .source = "test", .kind = LimitKind::group}, sharers,
                   find_overrides(file.header(), name_key, kDevice), kTotal)};
  REQUIRE(bound.cap.bytes <= kTotal);
  for (const Sharer& sharer : sharers) bound.others.push_back(sharer.device);
  REQUIRE(bound.load().held <= bound.load().claimed);
  std::ignore = find_deadlock(file.slots(), kDevice, kTotal, 0);
}

// Whatever its role, each slot is also read as a job of the queue.
void use_as_command(const Folder& folder) {
  for (const RecordCopy& record : open_records(Descriptor(open_folder(folder.path)).get())) {
    const cli::Slots slots = cli::copy_processes(record, folder);
    REQUIRE(slots.size() <= 3);  // The fourth slot has no owner, whatever it says.
    std::vector<cli::QueuedJob> jobs;
    std::ranges::transform(slots, std::back_inserter(jobs), cli::job_in);
    cli::Room room({{.uuid = format_uuid(kDevice), .total = kTotal}}, slots, jobs, 0);
    const std::vector<record::Head> heads(slots.begin(), slots.end());
    for (const size_t index : cli::fair_order(heads, {}, [](size_t) { return true; }))
      room.place(jobs[index]);
  }
  if (const auto file = RecordFile::open(folder).file)
    cli::give_cap(*file, name_key_of(kGroup, 0), {0.5, {}});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const Scratch scratch;
  const Folder folder = {scratch.path};
  const std::vector members = {join(folder, 1), join(folder, 2), join(folder, 3)};
  damage(members[0]->path(), std::istringstream(std::string(data, size)));
  use_as_command(folder);
  use_as_library(*members[0]);
  if (const auto later = join(folder, 4)) use_as_library(*later);
  std::filesystem::remove(members[0]->path());
  return 0;
}
