#pragma once
#include <cmath>
#include <cstdint>
#include <string>

namespace geo {

struct Vec2 { float x, y; };
struct Ray { Vec2 origin; int8_t kind; double reach; };

__constant__ float gain = 1;

__device__ inline float length(const Vec2& v) { return std::sqrt(v.x * v.x + v.y * v.y); }
__device__ inline Ray advance(Ray ray, float step) {
  return {{ray.origin.x + step, ray.origin.y - step}, int8_t(ray.kind + 1), ray.reach * 2};
}
__device__ inline float amplify(float x) { return gain * x; }
__device__ inline int width(float) { return 32; }
__device__ inline int width(double) { return 64; }
__device__ inline int width(int64_t) { return -64; }
template <class T, int Power>
__device__ T power(T x) { return Power == 2 ? x * x : x * x * x; }
__device__ inline void split(float x, int& whole, float* rest) { whole = int(x), *rest = x - whole; }
__device__ inline void reverse(const int* from, int* to, int n, int i) { to[n - 1 - i] = from[i]; }
__device__ float defined_elsewhere(float x);

inline std::string name(Vec2 v) { return std::to_string(v.x); }

}  // namespace geo
