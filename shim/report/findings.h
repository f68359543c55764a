// What a report says for each cause. These functions add their evidence to the event.
#pragma once

#include "report/facts.h"

namespace gpucap {

struct Finding {
  std::string reason, advice;
};

// Too little to be of use to a library, or worth a remedy.
inline constexpr Bytes kTooLittle = 64 * kMiB;

// own_findings.cpp. The first returns advice, or nothing if the process holds nothing unusual.
std::string blame_own_memory(const Failure& failure, const Facts& facts, Event& event);
std::string larger_reserve(const Failure& failure, const Usage& usage);

// tensor_findings.cpp. These return advice too, or nothing. The first two are for a holder that
// dominates, with and without evidence that it leaks.
std::string blame_leak(const Failure& failure, const Facts& facts, Event& event);
std::string blame_keeper(const Failure& failure, const Facts& facts, Event& event);
std::string blame_model_state(const Failure& failure, const Facts& facts, Event& event);
// For a program that has no tensors to look at.
void note_growing_site(const Failure& failure, const Facts& facts, Event& event);
// Completes "a higher ...".
std::string way_to_raise(const Cap& cap);
// "; or a higher GPUCAP_LIMIT", where that could help.
std::string or_higher_cap(const Facts& facts);

// device_findings.cpp
Finding explain_cap(const Failure& failure, const Facts& facts, Event& event);
Finding explain_device_full(const Failure& failure, const Facts& facts, Event& event);

// host_findings.cpp
Finding explain_refusal_with_room(const Failure& failure, const Facts& facts, Event& event);
Finding explain_host_memory(const Failure& failure, const Facts& facts, Event& event);
Finding explain_address_space(const Failure& failure, const Facts& facts, Event& event);
Finding explain_bad_size(const Failure& failure, Event& event);

}  // namespace gpucap
