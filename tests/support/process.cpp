#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <system_error>

#include "support/machine.h"

namespace support {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

size_t count(const std::string& text, const std::string& part) {
  size_t found = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + part.size()))
    ++found;
  return found;
}

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << (outcome.timed_out ? "timed out, " : "") << "status " << outcome.status
                << "\n--- stdout\n"
                << outcome.out << "--- stderr\n"
                << outcome.err << "---\n";
}

testing::AssertionResult Outcome::passed() const {
  return testing::AssertionResult(status == 0) << *this;
}

Process::Process(const std::vector<std::string>& command,
                 const std::map<std::string, std::string>& variables,
                 std::shared_ptr<const std::string> folder, const std::string& name, int timeout)
    : folder_(std::move(folder)),
      files_(*folder_ + "/" + name),
      deadline_(std::chrono::steady_clock::now() + std::chrono::seconds(timeout)) {
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [key, value] : variables) environment.push_back(key + "=" + value);
  // A socket, since writing to one that is closed need not raise SIGPIPE.
  int input[2];
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], 0);
  constexpr int kAppend = O_WRONLY | O_CREAT | O_APPEND;
  posix_spawn_file_actions_addopen(&actions, 1, (files_ + ".out").c_str(), kAppend, 0600);
  posix_spawn_file_actions_addopen(&actions, 2, (files_ + ".err").c_str(), kAppend, 0600);
  // A test run in the background inherits an ignored SIGINT.
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid_, command.front().c_str(), &actions, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  close(input[0]);
  input_ = input[1];
  if (error) throw std::system_error(error, std::generic_category(), command.front());
}

Process& Process::operator=(Process&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(input_, other.input_);
  std::swap(reaped_, other.reaped_);
  std::swap(folder_, other.folder_);
  std::swap(files_, other.files_);
  std::swap(deadline_, other.deadline_);
  return *this;
}

Process::~Process() {
  if (!pid_ || reaped_) return;
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(input_);
}

void Process::signal(int number) const {
  if (pid_ && !reaped_) kill(pid_, number);
}

bool Process::running() const {
  siginfo_t info{};
  return !reaped_ && waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && !info.si_pid;
}

std::string Process::out() const { return read_file(files_ + ".out"); }

std::string Process::err() const { return read_file(files_ + ".err"); }

bool Process::has_time() const {
  usleep(2000);
  return std::chrono::steady_clock::now() < deadline_;
}

testing::AssertionResult Process::await(const std::string& text) const {
  for (bool more = true; more;) {
    more = running() && has_time();
    if (contains(out(), text) || contains(err(), text)) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "never printed " << text << "\n" << out() << err();
}

void Process::send(const std::string& text) const {
  ::send(input_, text.data(), text.size(), MSG_NOSIGNAL);
}

Outcome Process::wait() {
  if (!pid_ || reaped_) throw std::logic_error("the process has already been waited for");
  close(input_);
  while (running() && has_time()) {
  }
  const bool timed_out = running();
  if (timed_out) kill(-pid_, SIGKILL);
  int raw = 0;
  waitpid(pid_, &raw, 0);
  reaped_ = true;
  return {pid_, WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw), timed_out, out(), err()};
}

void pause_at(const std::string& mark) {
  std::printf("%s\n", mark.c_str());
  std::fflush(stdout);
  for (char c = 0; c != '\n' && read(0, &c, 1) == 1;) {
  }
}

}  // namespace support
