// A notice of this process's in the shared folder. It keeps no descriptor: a mapping holds the
// lock, and a forked child inherits neither.
#pragma once

#include "state/shared_folder.h"

namespace gpucap {

class PostedNotice : NoCopy {
 public:
  PostedNotice(const Settings& settings, const std::string& name, const Notice& notice);
  ~PostedNotice();

  // Why it could not be posted; empty if it was.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool is_in_place() const;
  // It makes no system call.
  void rewrite(const Notice& notice) const;

 private:
  std::string path_, problem_;
  ino_t inode_ = 0;
  void* memory_ = nullptr;
};

}  // namespace gpucap
