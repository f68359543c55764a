#include "common.h"

namespace {

TEST(Routes, AnUnknownVariantIsHandedOutUntouchedWithOneWarning) {
  const auto scenario = [](int version) {
    auto* get = lookup<decltype(cuGetProcAddress)>(FUTURE_DRIVER, "cuGetProcAddress_v2");
    ASSERT_NE(get, nullptr);
    void* function = nullptr;
    for (int i = 0; i < 2; ++i) OK(get("cuMemAlloc", &function, version, 0, nullptr));
    Dl_info found = {};
    ASSERT_NE(dladdr(function, &found), 0);
    EXPECT_HAS(found.dli_fname, version == CUDA_VERSION ? "libgpucap" : "future_driver");
  };
  for (const int version : {CUDA_VERSION, 99000}) {
    const Outcome out = capped("1G").run(scenario, version);
    EXPECT_TRUE(out.passed());
    EXPECT_EQ(count(out.err, "cuMemAlloc will not count against the cap"), version != CUDA_VERSION);
  }
}

}  // namespace
