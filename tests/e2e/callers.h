// Functions for the tests to find in stacks, and the reports that show them.
#pragma once

#include "common.h"

// With external linkage, as a program's own functions would have.
namespace loader {

inline CUresult hoard(uint64_t bytes) { return take(bytes); }
inline CUresult nibble(uint64_t bytes) { return take(bytes); }

// Reaches `call` through one of 2^`depth` different stacks.
inline void through(unsigned site, int depth, const std::function<void()>& call) {
  if (depth == 0) return call();
  if (site & 1) {  // NOLINT(bugprone-branch-clone): the two return addresses differ
    through(site >> 1, depth - 1, call);
  } else {
    through(site >> 1, depth - 1, call);
  }
}

}  // namespace loader

template <class Scenario>
std::vector<Event> reports_of(Scenario scenario) {
  const Outcome out = capped("1G").run(scenario);
  EXPECT_TRUE(out.passed());
  return logged(out.err, "alloc_failed");
}
