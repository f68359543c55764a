// The doctor's findings, printed as they are made.
#pragma once

#include <functional>
#include <string>

#include "common/terminal.h"

namespace gpucap::cli {

class Checklist {
 public:
  void pass(const std::string& topic, const std::string& finding);
  void warn(const std::string& topic, const std::string& finding, const std::string& fix);
  void fail(const std::string& topic, const std::string& finding, const std::string& fix);
  void detail(const std::string& text);

  // Runs checks in a child process, and returns whether they passed. A broken driver can crash or
  // hang, and two releases of a library cannot share a process.
  bool isolated(const std::string& topic, const std::function<void()>& checks);

  int failures() const { return failures_; }

 private:
  void print(const std::string& mark, const std::string& topic, const std::string& text);

  Terminal terminal_ = Terminal::of_stdout();
  int failures_ = 0;
};

}  // namespace gpucap::cli
