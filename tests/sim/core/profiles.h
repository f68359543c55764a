// Sets of defaults that make the simulator resemble a real card. GPUSIM_PROFILE picks one,
// or names a saved one.
#pragma once

#include <string_view>

namespace gpusim {

// The chosen profile's value for a GPUSIM_ variable. Empty if it has none, or none is chosen.
std::string_view profile_default(std::string_view variable);

}  // namespace gpusim
