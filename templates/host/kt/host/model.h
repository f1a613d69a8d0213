// What a kernel built for the CPU may ask of the modelled machine. `machine/` implements it, once for all kernels.
#pragma once

#pragma GCC visibility push(default)
namespace kt::host {

struct Dim3 {
  unsigned x, y, z;
};

// These describe the running thread.
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

// Ends the launch with an error.
[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

// ---- Threads

int lane();
void sync_block();
void sync_warp();
void sync_named(int id, int threads);
unsigned long long shuffle(unsigned long long bits, int source_lane);

// ---- Memory

void* shared_memory(unsigned bytes, unsigned alignment);
unsigned shared_address(const void* pointer);
void load_global(void* to, const void* from, int bytes);
void store_global(void* to, const void* from, int bytes);
void load_shared(void* to, const void* from, int bytes);
void store_shared(void* to, const void* from, int bytes);

// ---- Numbers

enum class Type { f16, bf16, tf32, e4m3, e5m2, s8, u8, f32, s32 };
enum class Operation { add, sub, mul, div, sqrt };

// Rounds to nearest even. The 8-bit floats saturate.
unsigned encode(Type type, float x);
float decode(Type type, unsigned bits);
float to_odd(double x);
float to_odd(unsigned long long magnitude, bool negative);
// `rounding` is the number of a kt::Rounding.
float calculate(Operation operation, int rounding, bool flush, float a, float b);
double calculate(Operation operation, int rounding, bool flush, double a, double b);

}  // namespace kt::host
#pragma GCC visibility pop
