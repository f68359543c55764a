// Every way in which a program reaches CUDA leads through the cap.
#include "common.h"

namespace {

enum class Way : uint8_t { linked, dlsym_handle, dlsym_default, proc_v1, proc_v2, proc_by_proc };

// `base` and `version` are for cuGetProcAddress, and `exported` for the other ways.
template <class Function>
Function* find(Way way, Function* linked, const std::string& exported, const char* base,
               int version, bool per_thread = false) {
  using ProcV1 = CUresult(const char*, void**, int, cuuint64_t);
  using ProcV2 = decltype(cuGetProcAddress_v2);
  const std::string name = exported + (per_thread ? "_ptsz" : "");
  const cuuint64_t flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
  auto* proc = lookup<ProcV2>("libcuda.so.1", "cuGetProcAddress_v2");
  void* found = nullptr;
  switch (way) {
    case Way::linked:
      return linked;
    case Way::dlsym_handle:
      return lookup<Function>("libcuda.so.1", name);
    case Way::dlsym_default:
      found = dlsym(RTLD_DEFAULT, name.c_str());
      break;
    case Way::proc_v1:
      proc("cuGetProcAddress", &found, 11030, 0, nullptr);
      reinterpret_cast<ProcV1*>(found)(base, &found, version, flags);
      break;
    case Way::proc_by_proc:
      proc("cuGetProcAddress", reinterpret_cast<void**>(&proc), 12000, 0, nullptr);
      [[fallthrough]];
    case Way::proc_v2:
      proc(base, &found, version, flags, nullptr);
  }
  return reinterpret_cast<Function*>(found);
}

const auto use_driver = [](Way way, bool under_cap) {
  const int refusal = under_cap ? 2 : 0;
  CUcontext context = nullptr;
  OK(find(way, cuInit, "cuInit", "cuInit", 2000)(0));
  OK(find(way, cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRetain",
          7000)(&context, 0));
  OK(cuCtxSetCurrent(context));
  size_t free = 0, total = 0;
  OK(find(way, cuMemGetInfo, "cuMemGetInfo_v2", "cuMemGetInfo", 12000)(&free, &total));
  EXPECT_EQ(total, under_cap ? GiB : 8 * GiB);
  EXPECT_EQ(free, total - kContext);
  OK(find(way, cuDeviceTotalMem, "cuDeviceTotalMem_v2", "cuDeviceTotalMem", 3020)(&free, 0));
  EXPECT_EQ(free, total);

  CUdeviceptr block = 0, other = 0;
  auto* allocate = find(way, cuMemAlloc, "cuMemAlloc_v2", "cuMemAlloc", 3020);
  OK(allocate(&block, 600 * MiB));
  EXPECT_EQ(allocate(&other, 600 * MiB), refusal);
  for (const bool per_thread : {false, true}) {
    EXPECT_EQ(find(way, cuMemAllocAsync, "cuMemAllocAsync", "cuMemAllocAsync", 11020, per_thread)(
                  &other, 600 * MiB, nullptr),
              refusal);
  }
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  EXPECT_EQ(find(way, cuMemCreate, "cuMemCreate", "cuMemCreate", 10020)(&other, 600 * MiB,
                                                                        &properties, 0),
            refusal);
  OK(find(way, cuMemFree, "cuMemFree_v2", "cuMemFree", 3020)(block));
  OK(allocate(&block, 700 * MiB));
};

TEST(Routes, EachHoldsTheCapOnEachKindOfDriver) {
  for (const char* driver : {"", "GPUSIM_PRIVATE_ADDRESSES=1", "@wsl GPUSIM_NVML=no-usage"}) {
    for (const Way way : {Way::linked, Way::dlsym_handle, Way::dlsym_default, Way::proc_v1,
                          Way::proc_v2, Way::proc_by_proc}) {
      SCOPED_TRACE(driver + (" way " + std::to_string(static_cast<int>(way))));
      const Machine machine = capped("1G", driver);
      EXPECT_TRUE(machine.run(use_driver, way, true).passed());
      EXPECT_LE(machine.card_peak(), GiB);
      EXPECT_TRUE(machine.without_gpucap().run(use_driver, way, false).passed());
    }
  }
}

TEST(Routes, APerThreadVariantReachesThePerThreadFunction) {
  for (const char* driver : {"", "GPUSIM_PRIVATE_ADDRESSES=1"}) {
    const auto scenario = [] {
      open_context();
      CUdeviceptr block = 0;
      OK(find(Way::proc_v2, cuMemAllocAsync, "", "cuMemAllocAsync", 12000, true)(&block, MiB, {}));
      EXPECT_EQ(gpusim_calls("cuMemAllocAsync_ptsz"), 1);
    };
    EXPECT_TRUE(capped("1G", driver).run(scenario).passed()) << driver;
  }
}

SCENARIO(Routes, TheFirstVersionsAreCappedToo, capped("1G", "GPUSIM_PRIVATE_ADDRESSES=1")) {
  using Allocate = CUresult(unsigned*, unsigned);
  for (const Way way : {Way::dlsym_handle, Way::proc_v2}) {
    unsigned block = 0, free = 0, total = 0;
    REFUSED(find<Allocate>(way, nullptr, "cuMemAlloc", "cuMemAlloc", 2000)(&block, GiB));
    OK(find<CUresult(unsigned*, unsigned*)>(way, nullptr, "cuMemGetInfo", "cuMemGetInfo", 2000)(
        &free, &total));
    EXPECT_EQ(total, GiB);
  }
}

SCENARIO(Routes, AMissingSymbolStaysMissing, capped("1G", "@cuda10")) {
  EXPECT_EQ(lookup("libcuda.so.1", "cuMemCreate"), nullptr);
  EXPECT_EQ(lookup("libcuda.so.1", "cuGetProcAddress"), nullptr);
  EXPECT_EQ(lookup("libcuda.so.1", "cudnnCreate"), nullptr);
}

SCENARIO(Routes, TwoCopiesOfALibraryEachGetTheirOwnCalls, capped("1G")) {
  for (const char* library : {"libcublas.so.12", "libcublas.so.13", "libcublas.so.12"}) {
    const std::string pattern = library + std::string(":cublasCreate");
    const uint64_t before = gpusim_calls(pattern.c_str());
    void* handle = nullptr;
    OK(lookup<int(void**)>(library, "cublasCreate_v2")(&handle));
    EXPECT_EQ(gpusim_calls(pattern.c_str()), before + 1);
  }
}

struct Binding {
  const char *name, *program, *plugin, *settings;
};
using Workload = testing::TestWithParam<Binding>;

TEST_P(Workload, IsRefusedAndRecoversWithTheRightLastError) {
  const Binding& binding = GetParam();
  const Machine machine = capped("1G", binding.settings);
  const Outcome out = run_program(machine, binding.program, binding.plugin);
  ASSERT_TRUE(out.passed());
  EXPECT_EQ(out.out,
            "large 2, last 2, small 0, last 0\ncublas created, last 0\ncudnn created, last 0\n");
  EXPECT_LE(machine.card_peak(), GiB);

  const std::vector<Event> refusals = logged(out.err, "alloc_failed");
  ASSERT_FALSE(refusals.empty());
  EXPECT_EQ(refusals[0]["api"], "cudaMalloc");
  EXPECT_EQ(refusals[0].number("requested"), 2 * GiB);
  EXPECT_HAS(refusals[0].line, "model::load_weights");
  // One for each handle, however many layers the call went through.
  EXPECT_EQ(logged(out.err, "handle_recovered").size(), 2) << out.err;
  EXPECT_EQ(logged(out.err, "handle_failed").size(), 0);
  EXPECT_EQ(contains(out.err, "in the stub"), binding.plugin == std::string("stubs"));

  const Machine small = capped("", binding.settings + std::string(" GPUSIM_DEVICES=1G"));
  EXPECT_EQ(run_program(small.without_gpucap(), binding.program, binding.plugin).out,
            "large 2, last 2, small 0, last 0\ncublas failed, last 0\ncudnn failed, last 0\n");
  EXPECT_EQ(run_program(small, binding.program, binding.plugin).out, out.out);
}

INSTANTIATE_TEST_SUITE_P(
    , Workload,
    testing::Values(Binding{"Linked", "linked", "", ""}, Binding{"Plugin", "host", "cuda13", ""},
                    Binding{"PrivateAddresses", "host", "cuda13", "GPUSIM_PRIVATE_ADDRESSES=1"},
                    Binding{"Cudnn8", "host", "cuda12", ""}, Binding{"Stubs", "host", "stubs", ""},
                    Binding{"Cudnn7", "host", "cuda10", ""},
                    Binding{"Cudnn7OnCuda10", "host", "cuda10", "@cuda10"},
                    Binding{"Wsl", "host", "cuda12", "@wsl GPUSIM_NVML=no-usage"}),
    ByName());

TEST(Routes, WithNoDriverOtherProgramsPrintNothingExtra) {
  const Machine machine = for_system_program(machine_with("@no-driver GPUCAP_FRACTION=0.5"));
  for (const auto& [program, script] : {std::pair{"bash", "echo 42"}, {"python3", "print(42)"}}) {
    const Outcome out = machine.run_command({program, "-c", script});
    EXPECT_TRUE(out.passed());
    EXPECT_EQ(out.out + out.err, "42\n");
  }
}

TEST(Header, AnswersInCWithAndWithoutThePreload) {
  const Machine machine = machine_with("GPUCAP_LIMIT=1G");
  EXPECT_EQ(run_program(machine, "header").out,
            "early 2\nusage 0 1024 700 700 300 128 1\nbad 2 3\nadd 0\nasked 0 400\nsecond 0\n"
            "remove 0 3\nthird 2\n");
  for (const Machine& other : {machine.without_gpucap(), machine.with("GPUCAP_DISABLE", "1")}) {
    EXPECT_EQ(run_program(other, "header").out,
              "early 1\nusage 1 0 0 0 0 0 0\nbad 1 1\nadd 1\nsecond 0\nremove 1 1\nthird 0\n");
  }
}

}  // namespace
