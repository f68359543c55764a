// Who holds the memory, and what it costs to know.
#include <malloc.h>

#include <array>

#include "callers.h"

namespace {

using loader::through;

TEST(Holders, AreTheSitesWithTheMostLiveMemory) {
  const std::vector<Event> reports = reports_of([] {
    open_context();
    CUdeviceptr gone = 0;
    OK(cuMemAlloc(&gone, 700 * MiB));
    OK(cuMemFree(gone));
    for (int i = 0; i < 30; ++i) OK(loader::nibble(MiB));
    for (int i = 0; i < 12; ++i) OK(loader::hoard(50 * MiB));
    for (int i = 0; i < 100; ++i) OK(take(MiB / 2));
    REFUSED(take(100 * MiB));
  });
  const Event& event = reports.at(0);
  EXPECT_EQ(event.number("holders/0/bytes"), 600 * MiB);
  EXPECT_EQ(event.number("holders/0/blocks"), 12);
  EXPECT_HAS(event["holders/0/stack/1/symbol"], "loader::hoard");
  EXPECT_EQ(event.number("holders/1/bytes"), 30 * MiB);
  EXPECT_HAS(event["holders/1/stack/1/symbol"], "loader::nibble");
  EXPECT_EQ(event["holders/2/bytes"], "");
}

TEST(Holders, BookkeepingIsBoundedAndFlat) {
  // Prints the heap's size with 100,000 blocks from 10,000 sites, new ones in each round.
  const auto scenario = [] {
    open_context();
    std::vector<CUdeviceptr> blocks(100'000);
    for (unsigned round = 0; round < 3; ++round) {
      for (unsigned i = 0; i < blocks.size(); ++i)
        through(round * 10'000 + i / 10, 15, [&] { OK(cuMemAlloc(&blocks[i], MiB)); });
      std::printf("%zu ", mallinfo2().uordblks + mallinfo2().hblkhd);
      for (const CUdeviceptr block : blocks) OK(cuMemFree(block));
    }
  };
  if (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace"))
    GTEST_SKIP() << "a sanitizer replaces the heap that this measures";
  const auto measure = [&](const Machine& machine) {
    const Outcome out = machine.run(scenario);
    EXPECT_TRUE(out.passed());
    std::array<int64_t, 3> sizes{};
    std::istringstream(out.out) >> sizes[0] >> sizes[1] >> sizes[2];
    return sizes;
  };
  const Machine machine = capped("120G", "GPUSIM_DEVICES=128G");
  const auto with = measure(machine), without = measure(machine.without_gpucap());
  EXPECT_GT(with[0], without[0]);
  for (size_t round = 0; round < 3; ++round) EXPECT_LT(with[round] - without[round], 32 * MiB);
  EXPECT_LT(with[2] - with[1], static_cast<int64_t>(MiB));
}

}  // namespace
