// An array's layout is the driver's secret, but it does give the size of a deferred array of the
// same shape, which takes no memory.
#include "hooks/arrays.h"

namespace gpucap {

Bytes estimate_array_size(const ArrayShape& shape, unsigned levels) {
  Bytes channel = 4;
  if (shape.Format == CU_AD_FORMAT_UNSIGNED_INT8 || shape.Format == CU_AD_FORMAT_SIGNED_INT8)
    channel = 1;
  if (shape.Format == CU_AD_FORMAT_UNSIGNED_INT16 || shape.Format == CU_AD_FORMAT_SIGNED_INT16 ||
      shape.Format == CU_AD_FORMAT_HALF) {
    channel = 2;
  }
  const bool layered = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
  constexpr Bytes kRowAlignment = 512;
  const Bytes element = channel * std::clamp(shape.NumChannels, 1U, 4U);
  double total = 0;
  for (unsigned level = 0; level < std::clamp(levels, 1U, 32U); ++level) {
    const auto side = [](size_t length, unsigned shift) {
      return static_cast<double>(std::max<size_t>(length >> shift, 1));
    };
    const Bytes width = std::clamp<Bytes>(shape.Width >> level, 1, kGiB);
    total += static_cast<double>(round_up(width * element, kRowAlignment)) *
             side(shape.Height, level) * side(shape.Depth, layered ? 0 : level);
  }
  return static_cast<Bytes>(std::min(total, double{kHuge}));
}

Bytes array_size(ArrayShape shape, unsigned levels, int device) {
  const Bytes estimated = estimate_array_size(shape, levels);
  if (!driver.cuArrayGetMemoryRequirements) return estimated;
  const RelaxedCapture relaxed;
  shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
  CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {};
  CUarray array = nullptr;
  CUmipmappedArray mipmap = nullptr;
  if (!levels && driver.cuArray3DCreate_v2(&array, &shape) == CUDA_SUCCESS) {
    driver.cuArrayGetMemoryRequirements(&needs, array, device);
    driver.cuArrayDestroy(array);
  } else if (levels && driver.cuMipmappedArrayCreate(&mipmap, &shape, levels) == CUDA_SUCCESS) {
    driver.cuMipmappedArrayGetMemoryRequirements(&needs, mipmap, device);
    driver.cuMipmappedArrayDestroy(mipmap);
  }
  return needs.size ? needs.size : estimated;
}

}  // namespace gpucap
