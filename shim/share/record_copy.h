// Reads records that may be other users'. They are copied and never mapped, since an owner could
// shorten one under its reader. No link is followed, and nothing is waited for.
#pragma once

#include <deque>

#include "share/folders.h"
#include "share/liveness.h"
#include "share/overrides.h"

namespace gpucap {

class RecordCopy : NoCopy {
 public:
  RecordCopy(int folder, const std::string& name);

  // False for what is no record, or could have been written by anyone. Kubernetes' fsGroup
  // makes a volume's files writable by its group.
  explicit operator bool() const { return header_.magic == record::kMagic; }
  [[nodiscard]] const record::Header& header() const { return header_; }
  [[nodiscard]] const struct stat& status() const { return status_; }

  // These read the file anew. The token is 0 if the slot is free, or has just changed hands.
  [[nodiscard]] record::Head head(size_t index) const;
  [[nodiscard]] record::Slot slot(size_t index) const;
  [[nodiscard]] bool is_alive(size_t index, const record::Head& head, const Owners& owners) const;

  // Appends the slots of the living that have this role.
  void copy_living(record::Role role, std::deque<record::Slot>& slots) const;
  // What `gpucap set` has given a shared limit, which holds for as long as that has members.
  [[nodiscard]] Overrides overrides_in_force(uint64_t name_key, const Uuid& uuid) const;

 private:
  Descriptor fd_;
  struct stat status_;
  record::Header header_ = {};
};

// All the records in an open folder.
std::deque<RecordCopy> open_records(int folder);

}  // namespace gpucap
