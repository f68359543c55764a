// Sees when TensorFlow's pool grows, and when an error that reaches the program is due to it.
//
// The allocator calls Extend for each request that finds no room in the pool. If that fails, it
// tries again for ten seconds, unless the memory is optional. Even an optional request can end in
// an error, as when no convolution algorithm gets its scratch memory. So a failure is taken from
// the moment at which Python's side of TensorFlow asks for an error's text.
#pragma once

#include "frameworks/framework.h"

namespace gpucap {

bool watch_tensorflow_pool(const PoolListener* listener);
void follow_tensorflow_extent();
Bytes tensorflow_extent(int device);

}  // namespace gpucap
