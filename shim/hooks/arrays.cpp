// Arrays and mipmaps. Their layout is the driver's secret, but it does give the size of a
// deferred array of the same shape, which takes no memory.
#include <algorithm>

#include "hooks/handlers.h"

namespace gpucap {
namespace {

using Shape = CUDA_ARRAY3D_DESCRIPTOR;

// For drivers before 11.6, which have no deferred arrays. Measurements correct it.
Bytes estimate(const Shape& shape, unsigned levels) {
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

// `levels` is 0 for a plain array.
Bytes size_of(Shape shape, unsigned levels, int device) {
  const Bytes estimated = estimate(shape, levels);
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

template <typename Descriptor>
Shape shape_of(const Descriptor& from) {
  Shape shape = {from.Width, from.Height, 0, from.Format, from.NumChannels, 0};
  if constexpr (requires { from.Depth; }) {
    shape.Depth = from.Depth;
    shape.Flags = from.Flags;
  }
  return shape;
}

Status destroy_own(CUarray array) { return driver.cuArrayDestroy(array); }
Status destroy_own(CUmipmappedArray mipmap) { return driver.cuMipmappedArrayDestroy(mipmap); }

template <typename Handle, typename Descriptor, typename... Levels>
Status create_array(Real<Handle*, const Descriptor*, Levels...> real, Handle* out,
                    const Descriptor* descriptor, Levels... levels) {
  Process& process = real.process();
  const Shape shape = descriptor ? shape_of(*descriptor) : Shape{};
  // Sparse and deferred arrays are backed by cuMemCreate, which is charged by itself.
  const bool backed =
      shape.Width && !(shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
  if (!out || !backed)
    return process.allocator.uncharged(real.name(), 0, real(out, descriptor, levels...));
  const Place place = process.contexts.current_place();
  if (!place)
    return process.allocator.warn_unknown_device(real.name(), estimate(shape, 1),
                                                 real(out, descriptor, levels...));
  const Bytes size = size_of(shape, (std::max(levels, 1U) + ... + 0), place.device);
  return process.allocator.allocate(
      real.name(),
      {.device = place.device, .kind = Kind::array, .size = size, .owner = place.context_id},
      nullptr,
      [&] {
        const Status status = real(out, descriptor, levels...);
        return Allocated{status, status == CUDA_SUCCESS ? reinterpret_cast<uint64_t>(*out) : 0};
      },
      [&](uint64_t key) {
        process.ledger.free(KeySpace::array, key, [&] { return destroy_own(*out); });
        *out = nullptr;
      });
}

}  // namespace

Status array_create_v1(Real<CUarray*, const CUDA_ARRAY_DESCRIPTOR_v1*> real, CUarray* out,
                       const CUDA_ARRAY_DESCRIPTOR_v1* shape) {
  return create_array(real, out, shape);
}

Status array_create(Real<CUarray*, const CUDA_ARRAY_DESCRIPTOR*> real, CUarray* out,
                    const CUDA_ARRAY_DESCRIPTOR* shape) {
  return create_array(real, out, shape);
}

Status array_3d_create_v1(Real<CUarray*, const CUDA_ARRAY3D_DESCRIPTOR_v1*> real, CUarray* out,
                          const CUDA_ARRAY3D_DESCRIPTOR_v1* shape) {
  return create_array(real, out, shape);
}

Status array_3d_create(Real<CUarray*, const Shape*> real, CUarray* out, const Shape* shape) {
  return create_array(real, out, shape);
}

Status mipmap_create(Real<CUmipmappedArray*, const Shape*, unsigned> real, CUmipmappedArray* out,
                     const Shape* shape, unsigned levels) {
  return create_array(real, out, shape, levels);
}

}  // namespace gpucap
