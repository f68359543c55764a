// A child process with captured output and a deadline.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>
#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace support {

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}
size_t count(const std::string& text, const std::string& part);

// Polls for a condition, with a deadline that suits a loaded machine.
template <class Condition>
bool eventually(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    usleep(10'000);
  }
  return true;
}

struct Outcome {
  int pid = 0;
  int status = -1;  // the exit status, or 128 plus the signal
  bool timed_out = false;
  std::string out;
  std::string err;

  // Status 0. A failure shows the child's output.
  testing::AssertionResult passed() const;
};
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// Killed, with its process group, if it is still running when this goes.
class Process {
 public:
  Process(const std::vector<std::string>& command,
          const std::map<std::string, std::string>& variables,
          std::shared_ptr<const std::string> folder, const std::string& name, int timeout);
  Process(Process&& other) noexcept { *this = std::move(other); }
  Process& operator=(Process&& other) noexcept;
  ~Process();

  int pid() const { return pid_; }
  void signal(int number) const;
  bool running() const;
  std::string out() const;
  std::string err() const;

  // Waits until standard output or error holds the text. Fails if the child ends or times out
  // first.
  testing::AssertionResult await(const std::string& text) const;
  // Lets a scenario go on from pause_at.
  void resume() const { send("\n"); }
  void send(const std::string& text) const;
  // Closes standard input, which also ends every pause_at, and waits for the end.
  Outcome wait();

 private:
  bool has_time() const;

  int pid_ = 0;
  int input_ = -1;
  bool reaped_ = false;
  std::shared_ptr<const std::string> folder_;
  std::string files_;
  std::chrono::steady_clock::time_point deadline_;
};

// In a scenario: prints the mark for the parent's await, and waits for its resume or wait.
void pause_at(const std::string& mark);

}  // namespace support
