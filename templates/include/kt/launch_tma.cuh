// Builds tensor maps on the host. The runtime finds the driver's function, so nothing links to the driver.
#pragma once
#include <cuda.h>

#include "kt/launch.cuh"
#include "kt/ptx/tma.cuh"

namespace kt {

// The boxes in which TMA moves an array. `axes` and `box` start with the contiguous axis.
template <class T, int Rank>
struct Boxes {
  Array<T, Rank> array;
  Axes<Rank> axes, box;
  int swizzle_bytes;
  CUtensorMapDataType type;
  int windows[2];

  // For slices: only the first two `axes` count, and each becomes a window of this length unless that is 0. A vector
  // has no `rows`.
  Boxes in_windows(int columns, int rows = -1) const { return {array, axes, box, swizzle_bytes, type, {columns, rows}}; }
};

// Where TMA only moves bytes, the unsigned type of the right width serves every dtype.
template <class T>
constexpr CUtensorMapDataType kMovedAs = sizeof(T) == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                         : sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                         : sizeof(T) == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                          : CU_TENSOR_MAP_DATA_TYPE_UINT64;

template <class T, int Rank>
Boxes<T, Rank> tensor_map(const Array<T, Rank>& array, decltype(array.shape) axes, decltype(array.shape) box,
                          int swizzle_bytes, CUtensorMapDataType type = kMovedAs<T>) {
  return {array, axes, box, swizzle_bytes, type, {}};
}

inline auto tensor_map_encoder() {
  static void* const found = [] {
    void* address = nullptr;
    const cudaError_t error =
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &address, 12000, cudaEnableDefault, nullptr);
    return error == cudaSuccess ? address : nullptr;
  }();
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
}

// A driver for Blackwell may set bit 85 wrongly, and so cause illegal memory accesses. NVIDIA's release notes ask that it
// be cleared for a map that is not dense, in an allocation of less than 128 KB.
inline void mend_small_map(TensorMap& map) {
  const int arch = gpu_arch();
  if (arch >= 100 && arch < 130) reinterpret_cast<unsigned char*>(&map)[85 / 8] &= ~(1 << 85 % 8);
}

// `pitches` has one for each dimension but the first.
inline cudaError_t encode_map(TensorMap& parameter, CUtensorMapDataType type, cuuint32_t rank, cuuint64_t address,
                              const cuuint64_t* shape, const cuuint64_t* pitches, const cuuint32_t* box,
                              int swizzle_bytes, bool is_small) {
  const auto encode = tensor_map_encoder();
  if (!encode) return refuse("the driver cannot build tensor maps", cudaErrorInsufficientDriver);
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  const auto swizzle = swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                             : CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMap map;
  const auto attempt = [&] {
    return encode(&map, type, rank, reinterpret_cast<void*>(address), shape, pitches, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = attempt();
  if (int device; result == CUDA_ERROR_INVALID_CONTEXT && !cudaGetDevice(&device) && !cudaSetDevice(device)) {
    result = attempt();  // this thread had not used the GPU before
  }
  if (result != CUDA_SUCCESS) return refuse("the driver refused a tensor map");
  std::memcpy(&parameter, &map, sizeof(map));
  if (is_small) mend_small_map(parameter);
  return cudaSuccess;
}

// A map through which a tile can lie at any distance from `base`. Its columns, and its rows if it has any, are windows of
// the tile's extents. Two more dimensions count 16 bytes and 16 GiB.
struct MemoryMap {
  const void* base;
  cuuint64_t itemsize, pitch, windows[2];
  cuuint32_t box[2];
  int swizzle_bytes;
  CUtensorMapDataType type;
};

inline cudaError_t pass(TensorMap& parameter, const MemoryMap& map) {
  const int rows = map.windows[1] != 0;
  const cuuint64_t pitches[] = {map.itemsize * map.pitch % (1ull << 40), 16, 1ull << 34};
  const cuuint64_t shape[] = {map.windows[0], rows ? map.windows[1] : 1 << 30, 1 << 30, 1 << 30};
  const cuuint32_t box[] = {map.box[0], rows ? map.box[1] : 1, 1, 1};
  if (!map.base) return refuse("a pointer that TMA goes through is null");
  return encode_map(parameter, map.type, 3 + rows, reinterpret_cast<cuuint64_t>(map.base), shape, pitches + !rows, box,
                    map.swizzle_bytes, /*is_small=*/false);
}

template <class T, int Rank>
cudaError_t pass(TensorMap& parameter, const Boxes<T, Rank>& boxes) {
  cuuint64_t shape[Rank + 1] = {}, pitches[Rank + 1] = {}, reach = 0, span = 0;
  cuuint32_t box[Rank + 1] = {};
  for (int k = 0; k != Rank; ++k) {
    const int axis = int(boxes.axes[k]);
    shape[k] = cuuint64_t(boxes.array.shape[axis]);
    // The stride of an axis of extent 1 is never used and can be anything, but the driver checks it all the same.
    pitches[k] = k == 0 || shape[k] > 1 ? boxes.array.strides[axis] * sizeof(T) : (reach + 15) / 16 * 16;
    reach = pitches[k] * shape[k];
    span += reach - pitches[k];
    box[k] = cuuint32_t(boxes.box[k]);
  }
  if (const auto [columns, rows] = boxes.windows; columns || rows) {
    const cuuint64_t pitch = shape[1] > 1 ? pitches[1] / sizeof(T) : 0;
    const cuuint64_t across = columns ? cuuint64_t(columns) : shape[0], down = rows < 0 ? 0 : rows ? rows : shape[1];
    return pass(parameter, MemoryMap{boxes.array.data, sizeof(T), pitch, {across, down}, {box[0], box[1]},
                                     boxes.swizzle_bytes, boxes.type});
  }
  return encode_map(parameter, boxes.type, Rank, kt::address_of(boxes.array), shape, pitches + (Rank > 1), box,
                    boxes.swizzle_bytes, /*is_small=*/span < 128 * 1024);
}

}  // namespace kt
