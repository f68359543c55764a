// Python stacks, and the release of Python's caches, on every CPython that is installed.
#include <filesystem>

#include "common.h"

namespace {

// Where tools/check installs it, or else by its name on PATH.
std::string interpreter(const std::string& version) {
  const char* cache = getenv("GPUCAP_CACHE");
  const std::string name = "python" + version;
  const std::string path = std::string(cache ? cache : "") + "/python-" + version + "/bin/" + name;
  const Outcome out = Machine().without_gpucap().run_command(
      {"env", std::filesystem::exists(path) ? path : name, "-c",
       "import ctypes, sys; print(sys.executable, end='')"});
  return out.passed() ? out.out : "";
}

class Python : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (python_.empty()) {
      GTEST_SKIP() << "python" << GetParam()
                   << " is not on PATH; tools/check --frameworks installs it";
    }
  }

  Outcome run(const std::string& script, const std::string& mode) const {
    Outcome out = machine_.run_command(
        {python_, "-B", script, mode, build_path("tests/e2e/libe2e_threads.so")});
    EXPECT_TRUE(out.passed());
    return out;
  }

  std::string python_ = interpreter(GetParam());
  Machine machine_ = for_system_program(capped("1G", "PYTHONUTF8=1")).set("PYTHONPATH", PROGRAMS);
};

// In the form that stacks.py prints.
std::string frames(const Event& event, const std::string& key) {
  std::string text;
  for (int i = 0;; ++i) {
    const std::string frame = key + "/" + std::to_string(i) + "/";
    if (event[frame + "file"].empty()) return text;
    text +=
        event[frame + "file"] + ":" + event[frame + "line"] + ":" + event[frame + "function"] + " ";
  }
}

TEST_P(Python, StacksAreThoseOfTheInterpretersOwnTraceback) {
  const std::string script = machine_.path("训练 1.py");
  std::filesystem::copy_file(PROGRAMS "/stacks.py", script);
  const Outcome out = run(script, "stacks");
  std::string reported;
  for (const Event& event : logged(out.err, "alloc_failed"))
    reported += frames(event, "python") + "\n";
  EXPECT_EQ(reported, out.out);
  EXPECT_EQ(count(out.out, "\n"), 14);
}

constexpr const char* kPackage = PROGRAMS "/../../../tools/python";

TEST_P(Python, ThePackageReadsAndChangesTheCap) {
  machine_.set("PYTHONPATH", kPackage);
  const std::string script = PROGRAMS "/package.py";
  EXPECT_EQ(only(run(script, "capped").err, "alloc_failed")["setting"], "--gpu-share=0.125");
  machine_.set("GPUCAP_DISABLE", "1");
  EXPECT_EQ(run(script, "without").out, "None\n");
}

TEST_P(Python, ThePackageListsHoldersWithNoFramework) {
  machine_.set("PYTHONPATH", kPackage);
  EXPECT_EQ(run(PROGRAMS "/package.py", "holders").out,
            R"(GPU 0: 800 MiB in use under a cap of 1.00 GiB
   size  share  name  kind   what
500 MiB    62%        other  <b>\x1b.py:1 <module>
300 MiB    38%        other  context and code
there is no CUDA device 9
)");
}

TEST_P(Python, ThePackageSaysWhenThereIsNoPreload) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "with no preload, Python cannot load a sanitized simulator";
#endif
  machine_ = machine_.without_gpucap().set("PYTHONPATH", kPackage);
  EXPECT_HAS(run(PROGRAMS "/package.py", "without").out, "NotActiveError: no cap was set");
  machine_.set("LIBRARY", build_path("lib/libgpucap.so"));
  EXPECT_HAS(run(PROGRAMS "/package.py", "opened_late").out, "is loaded, but not preloaded");
}

TEST_P(Python, TheHoarderComesFirstAndPlumbingIsFolded) {
  const std::string script = PROGRAMS "/stacks.py";
  const Outcome out = run(script, "hoard");
  const Event event = only(out.err, "alloc_failed");
  EXPECT_EQ(event.number("holders/0/bytes"), 700 * MiB);
  EXPECT_EQ(event.number("holders/0/blocks"), 35);
  EXPECT_HAS(frames(event, "holders/0/python"), "stacks.py:" + out.out + ":hoard");

  machine_.set("GPUCAP_LOG_FORMAT", "text");
  const std::string text = run(script, "hoard").err;
  EXPECT_HAS(text, "35 blocks  stacks.py:" + out.out + " hoard\n");
  EXPECT_HAS(text, "\n  python   stacks.py:");
  for (const char* plumbing : {"_PyEval", "ffi_call", "libgpucap", "libpython"})
    EXPECT_FALSE(contains(text, plumbing)) << text;
  EXPECT_LE(count(text, "\n"), 24) << text;
}

TEST_P(Python, ACacheIsReleasedOnTheCallersDevice) {
  machine_.set("GPUSIM_DEVICES", "8G,8G");
  for (const auto& [mode, name] : {std::pair{"torch", "PyTorch"}, {"cupy", "CuPy"}}) {
    const Outcome out = run(PROGRAMS "/caches.py", mode);
    EXPECT_EQ(out.out, "0\n");
    const Event event = only(out.err, "handle_recovered");
    EXPECT_EQ(event.number("released"), 700 * MiB);
    EXPECT_HAS(event["message"], name);
  }
  EXPECT_EQ(machine_.card_peak(0), 0);
}

std::string names_in(const Event& event) {
  std::string names;
  for (int i = 0; i < 8; ++i) {
    const std::string holder = "holders/" + std::to_string(i);
    if (!event[holder + "/name"].empty()) names += event[holder + "/name"] + " ";
    if (event[holder + "/what"].starts_with("garbage")) names += "garbage ";
  }
  return names;
}

constexpr const char* kNames = "kept outputs meter.history shared garbage ";

TEST_P(Python, HoldersAreNamedUnlessItIsFreeThreaded) {
  machine_.set("FRAMEWORK", build_path("tests/e2e/libc10_cuda.so"));
  const Outcome out = run(PROGRAMS "/holders.py", "own");
  const bool has_gil = !GetParam().ends_with('t');
  EXPECT_EQ(names_in(only(out.err, "handle_failed")), has_gil ? kNames : "");
  EXPECT_EQ(out.err.find("the tensors are not named") == std::string::npos, has_gil);
}

TEST_P(Python, AnotherLibrarysFailureIsReportedAtOnceAndTheNamesFollow) {
  machine_.set("FRAMEWORK", build_path("tests/e2e/libc10_cuda.so"));
  const Outcome out = run(PROGRAMS "/holders.py", "foreign");
  EXPECT_EQ(names_in(only(out.err, "handle_failed")), "");
  const std::vector<Event> notices = logged(out.err, "notice");
  EXPECT_EQ(notices.empty() ? "" : names_in(notices[0]), GetParam().ends_with('t') ? "" : kNames);
}

INSTANTIATE_TEST_SUITE_P(, Python,
                         testing::Values("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t",
                                         "3.14", "3.14t"),
                         [](const auto& row) { return "3_" + row.param.substr(2); });

using SystemPython = Python;

TEST_P(SystemPython, WithGpucapOffTheCacheCostsTheHandle) {
  machine_.set("GPUCAP_DISABLE", "1").set("GPUSIM_DEVICES", "1G,1G");
  EXPECT_EQ(run(PROGRAMS "/caches.py", "torch").out, "3\n");
}

TEST_P(SystemPython, TheOnlyThreadLendsTheGilForARelease) {
  machine_.set("GPUSIM_DEVICES", "8G,8G");
  EXPECT_EQ(run(PROGRAMS "/caches.py", "gil_held").out, "0\n");
}

TEST_P(SystemPython, TheGilCannotDeadlockARelease) {
  machine_.set("GPUSIM_DEVICES", "8G,8G");
  for (const char* mode : {"gil_held_and_wanted", "gil_elsewhere"}) {
    const Outcome out = run(PROGRAMS "/caches.py", mode);
    EXPECT_EQ(out.out, "3\n");
    EXPECT_HAS(only(out.err, "handle_failed").line, "GIL");
  }
}

// The limit only tells a release that is given up from one that is waited for.
TEST_P(SystemPython, AReleaseThatCannotProceedIsGivenUp) {
  machine_.set("GPUSIM_DEVICES", "8G,8G").timeout(20);
  const Outcome out = run(PROGRAMS "/caches.py", "blocked");
  EXPECT_EQ(out.out, "3\n");
  EXPECT_HAS(only(out.err, "handle_failed").line, "did not finish in time");
}

TEST_P(SystemPython, AFullPoolOfAnUnknownReleaseIsReportedIfTheProgramEndsWithIt) {
  const std::string script = R"(
import atexit  # as every framework does
import ctypes, sys
from simulated import MIB, open_context
open_context()
size = ctypes.c_uint64(100 * MIB)
assert ctypes.CDLL(sys.argv[1]).framework_extend_pool(size, size)
raise type(sys.argv[2], (Exception,), {})("OOM when allocating tensor"))";
  const auto ending_with = [&](const char* error) {
    const std::string library = build_path("tests/e2e/libtensorflow_framework.so");
    return machine_.run_command({python_, "-B", "-c", script, library, error}).err;
  };
  EXPECT_EQ(only(ending_with("ResourceExhaustedError"), "alloc_failed")["cause"], "framework_pool");
  EXPECT_TRUE(logged(ending_with("ValueError"), "alloc_failed").empty());
}

INSTANTIATE_TEST_SUITE_P(, SystemPython, testing::Values("3"));

}  // namespace
