#include <dlfcn.h>
#include <gtest/gtest.h>

#include "base/frames.h"
#include "sys/call_sites.h"
#include "sys/modules.h"

namespace stacks_test {

[[gnu::noinline]] uint64_t site_at_depth(gpucap::CallSites& sites, int depth) {
  return depth ? site_at_depth(sites, depth - 1) : sites.current();
}
[[gnu::noinline]] uint64_t left(gpucap::CallSites& sites) { return site_at_depth(sites, 3); }
[[gnu::noinline]] uint64_t right(gpucap::CallSites& sites) { return site_at_depth(sites, 3); }

}  // namespace stacks_test

namespace gpucap {
namespace {

TEST(CallSites, StacksOfOneDepthAreToldApart) {
  Ledger ledger([] { return Millis{0}; });
  CallSites sites(ledger);
  std::vector<uint64_t> ids(6);
  for (int i = 0; i < 6; ++i) ids[i] = (i % 2 ? stacks_test::left : stacks_test::right)(sites);
  EXPECT_NE(ids[0], ids[1]);
  for (size_t i = 2; i < ids.size(); ++i) EXPECT_EQ(ids[i], ids[i - 2]);
}

TEST(Modules, AgreeWithTheLoader) {
  void* libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  void* function = dlsym(libc, "getpwuid_r");
  EXPECT_EQ(find_in("libc.so", "getpwuid_r"), function);
  EXPECT_EQ(find_beside(function, "qsort"), dlsym(libc, "qsort"));
  EXPECT_EQ(find_anywhere("no_such_function"), nullptr);
  const uintptr_t inside = reinterpret_cast<uintptr_t>(function) + 4;
  const NativeFrame frame = name_frames({&inside, 1}).front();
  EXPECT_NE(frame.symbol.find("getpwuid_r"), std::string::npos);
  Dl_info info = {};
  dladdr(function, &info);
  EXPECT_EQ(frame.module, info.dli_fname);
  EXPECT_EQ(frame.offset, inside - reinterpret_cast<uintptr_t>(info.dli_fbase));
}

TEST(Frames, AHolderIsNamedByTheUsersOwnLine) {
  Holder holder;
  holder.stack = {{"/lib/libcudart.so.13", 1, "", "cudaMalloc", ""},
                  {"/app/libmodel.so", 2, "", "load()", ""}};
  EXPECT_EQ(describe(holder), "load() (libmodel.so)");
  holder.python = {{"/env/lib/python3.12/site-packages/torch/nn/linear.py", 5, "forward"}};
  EXPECT_EQ(describe(holder), "torch/nn/linear.py:5 forward");
  holder.python.push_back({"/home/a/train.py", 31, "load_batches"});
  EXPECT_EQ(describe(holder), "train.py:31 load_batches");
}

}  // namespace
}  // namespace gpucap
