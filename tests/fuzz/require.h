#pragma once

#include <cstdio>
#include <cstdlib>

// libFuzzer saves the input that made a target abort.
#define REQUIRE(condition) \
  ((condition) ? void() : (std::fputs("does not hold: " #condition "\n", stderr), std::abort()))
