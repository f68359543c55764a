// A GPU process that does as the test tells it, one line at a time.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "gpusim_libraries.h"
#include "support/gpu.h"

using namespace support;

class Member {
 public:
  explicit Member(const Machine& machine, bool with_context = true)
      : process(machine.start([] { serve(); })) {
    if (with_context) {
      EXPECT_EQ(ask("context"), 0);
    }
  }

  void tell(const std::string& command, uint64_t argument = 0) {
    process.send(command + " " + std::to_string(argument) + "\n");
    ++asked_;
  }
  int64_t answer() const {
    const std::string mark = "answer " + std::to_string(asked_) + " is ";
    if (!process.await(mark)) return -1;
    const std::string out = process.out();
    return std::stoll(out.substr(out.find(mark) + mark.size()));
  }
  int64_t ask(const std::string& command, uint64_t argument = 0) {
    tell(command, argument);
    return answer();
  }
  int64_t take(uint64_t size) { return ask("take", size); }
  int64_t total() { return ask("total"); }
  void kill() {
    process.signal(SIGKILL);
    process.wait();
  }

  // Returns once all its threads stand still.
  void stop() const {
    process.signal(SIGSTOP);
    siginfo_t stopped = {};
    waitid(P_PID, process.pid(), &stopped, WSTOPPED | WNOWAIT);
  }

  Process process;

 private:
  static int64_t obey(const std::string& command, uint64_t argument) {
    size_t free = 0, total = 0;
    void* handle = nullptr;
    if (command == "context") return try_open_context(static_cast<CUdevice>(argument));
    static std::vector<CUdeviceptr> blocks;
    if (command == "take") {
      const CUresult status = cuMemAlloc(&blocks.emplace_back(), argument);
      if (status) blocks.pop_back();
      return status;
    }
    if (command == "give") return cuMemFree(blocks.at(argument));  // the blocks count from 0
    if (command == "reset") return cuDevicePrimaryCtxReset(0);
    if (CUmemGenericAllocationHandle memory = 0; command == "physical") {
      CUmemAllocationProp properties = {};
      properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
      properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
      cuInit(0);
      return cuMemCreate(&memory, argument, &properties, 0);
    }
    if (command == "grow")
      return gpusim_grow(0, static_cast<int64_t>(argument));  // as a launch may
    if (command == "size")
      return cuInit(0), cuDeviceTotalMem(&total, 0), static_cast<int64_t>(total);
    if (command == "become") return setuid(argument);
    if (command == "close") return close_range(200, ~0U, 0);
    while (command == "exhaust" && dup(STDIN_FILENO) >= 0) {
    }
    if (CUdeviceptr block = 0; command == "managed")
      return cuMemAllocManaged(&block, argument, CU_MEM_ATTACH_GLOBAL);
    if (command == "handle") return cublasCreate_v2(&handle);
    if (command == "fork" && fork() == 0) _exit(pause());
    if (command == "exec") execlp("sh", "sh", "-c", "echo replaced; read line", nullptr);
    cuMemGetInfo(&free, &total);
    return static_cast<int64_t>(command == "free" ? free : total);
  }

  static void serve() {
    std::string command;
    uint64_t argument = 0;
    for (int number = 1; std::cin >> command >> argument; ++number) {
      const std::string line = "answer " + std::to_string(number) + " is " +
                               std::to_string(obey(command, argument)) + "\n";
      std::cout << line << std::flush;
    }
  }

  int asked_ = 0;
};
