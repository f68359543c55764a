// What the end-to-end suites share. They judge by the simulator's books, never by gpucap's.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <functional>

#include "gpusim.h"
#include "support/machine.h"

using namespace support;

#define OK(call) ASSERT_EQ(static_cast<int>(call), 0)
#define REFUSED(call) ASSERT_EQ(static_cast<int>(call), 2)
#define EXPECT_HAS(text, part) EXPECT_PRED2(contains, text, part)

// A test whose body runs in a process of its own, with a context on device 0.
#define SCENARIO(suite, name, machine)                                          \
  static void suite##name();                                                    \
  TEST(suite, name) {                                                           \
    EXPECT_TRUE((machine).run([] { open_context(), suite##name(); }).passed()); \
  }                                                                             \
  static void suite##name()

constexpr uint64_t kContext = 300 * MiB;

// "A=1 B=2" sets two variables, and "@cuda10" chooses a driver.
Machine machine_with(const std::string& settings);
// A cap with no reserve, and a JSON log on standard error.
Machine capped(const std::string& limit, const std::string& settings = "");
// Runs one of the programs in programs/.
Outcome run_program(const Machine& machine, const std::string& name,
                    const std::string& plugin = "");
// For a program of the system, in which a sanitizer's runtime would see leaks and false races.
Machine for_system_program(const Machine& machine);

// In a scenario.
CUcontext open_context(CUdevice device = 0);
uint64_t total_memory();
uint64_t free_memory();
// Allocates and keeps a block.
CUresult take(uint64_t bytes);
// Takes all that is granted, to the last page.
std::vector<CUdeviceptr> fill();

template <class Signature = void>
Signature* lookup(const std::string& library, const std::string& name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Signature*>(handle ? dlsym(handle, name.c_str()) : nullptr);
}
// The handle is never destroyed.
int create_cublas();
int create_cudnn();

// One line of the JSON log, by path: "holders/0/bytes". What is missing is empty.
struct Event {
  std::map<std::string, std::string> values;
  std::string line;

  std::string operator[](const std::string& path) const;
  uint64_t number(const std::string& path) const;
};
std::vector<Event> logged(const std::string& log, const std::string& kind = "");
// Fails the test unless there is exactly one.
Event only(const std::string& log, const std::string& kind);

// Names a table's test after its row.
struct ByName {
  template <class Row>
  std::string operator()(const testing::TestParamInfo<Row>& row) const {
    return row.param.name;
  }
};
