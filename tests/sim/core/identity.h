// Which library, of which version, a stand-in poses as. Its other code is shared between versions.
#pragma once

namespace gpusim {

extern const char kSoname[];
extern const int kCudaVersion;  // of the toolkit that it came with, such as 12080
extern const int kVersion[3];   // its own: major, minor and patch

}  // namespace gpusim
