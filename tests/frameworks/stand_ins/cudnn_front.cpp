// Every operation has one engine, which needs no workspace.
#include <cstring>

#include "answer.h"

namespace {

constexpr int kInt64 = 3;
constexpr int kDescriptor = 15;
constexpr int kKnobChoices = 302;
constexpr int kKnobInfo = 1302;
constexpr int kEngineCount = 802;

void get_attribute(int name, int type, int64_t room, int64_t* count, void* values) {
  const bool has_one =
      type == kInt64 || (type == kDescriptor && name != kKnobChoices && name != kKnobInfo);
  if (count) *count = has_one;
  if (type == kInt64 && room && values) *static_cast<int64_t*>(values) = name == kEngineCount;
}

}  // namespace

ANSWER(cudnnBackendCreateDescriptor, (int, void** out), *out = token());
ANSWER(cudnnBackendGetAttribute,
       (void*, int name, int type, int64_t room, int64_t* count, void* values),
       get_attribute(name, type, room, count, values));
ANSWER(cudnnCreateTensorDescriptor, (void** out), *out = token());
ANSWER(cudnnCreateFilterDescriptor, (void** out), *out = token());
ANSWER(cudnnCreateConvolutionDescriptor, (void** out), *out = token());
ANSWER(cudnnGetLastErrorString, (char* text), *text = 0);
