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
// Faults if the checker has found something that it has yet to report.
void raise_pending_finding();
// Faults if `arch`, a value of __CUDA_ARCH__, is below `least`.
void require_arch(const char* instruction, int least, int arch);

// ---- Threads

int lane();
void sync_block();
int sync_block_count(bool vote);
int sync_live_count(bool vote);
void sync_warp();
void sync_named(int id, int threads);
void signal_named(int id, int threads);
unsigned long long shuffle(unsigned long long bits, int source_lane);
bool elect_one();
void set_registers(int count);
int cluster_rank();
int cluster_size();
void sync_cluster();
void at_site(int site);
void assume_written(const void* shared, unsigned bytes);

// Among the lanes of `mask` that have not exited.
void sync_lanes(unsigned mask);
unsigned long long shuffle_among(unsigned mask, unsigned long long bits, int source_lane);
unsigned ballot(unsigned mask, bool vote);
// The lanes whose `bits` equal this one's. With `all`, none unless that is all of them.
unsigned match(unsigned mask, unsigned long long bits, bool all);
// `line` tells one call from another.
unsigned active_mask(int line);

// In a cooperative launch.
unsigned add_to_grid_counter(unsigned amount);
void wait_for_grid_phase(unsigned old);
void note_grid_arrival(bool needs_every_block);

// ---- Memory

void* shared_memory(unsigned bytes, unsigned alignment);
// Global memory that is zeros at the start of each launch, which must leave it so.
void* lasting_memory(unsigned bytes);
unsigned shared_address(const void* pointer);
void load_global(void* to, const void* from, int bytes);
void load_readonly(void* to, const void* from, int bytes);
void store_global(void* to, const void* from, int bytes);
void load_shared(void* to, const void* from, int bytes);
void store_shared(void* to, const void* from, int bytes);

void* in_block(const void* pointer, unsigned rank);
void load_cluster(void* to, const void* from, int bytes);
void store_cluster(void* to, const void* from, int bytes);

// ---- Atomics

enum class Scope : unsigned char { block, cluster, device };  // there is one device, so it is the system too
enum class Order { relaxed, acquire, release, acq_rel };
enum class Atomic { load, store, update };  // a compare-and-swap that fails is a load

// An atomic is these two calls, between which no other thread runs. The first returns the bits at `address`, which may
// be in global memory or in the shared memory of any block of the cluster. `operand` tells one poll from another.
unsigned long long begin_atomic(const void* address, int bytes);
void end_atomic(const void* address, int bytes, Atomic kind, unsigned long long stored, unsigned long long operand,
                Order order, Scope scope);
void fence(Scope scope);

// ---- Numbers

enum class Type { f16, bf16, tf32, e4m3, e5m2, s8, u8, f32, s32 };
enum class Operation { add, sub, mul, div, sqrt, fma };

// Rounds to nearest even. The 8-bit floats saturate.
unsigned encode(Type type, float x);
float decode(Type type, unsigned bits);
float to_odd(double x);
float to_odd(unsigned long long magnitude, bool negative);
// `rounding` is the number of a kt::Rounding.
float calculate(Operation operation, int rounding, bool flush, float a, float b, float c = 0);
double calculate(Operation operation, int rounding, bool flush, double a, double b, double c = 0);

// ---- Background copies

struct Corner {
  int rank, at[5];
};

void fence_async_proxy();
void cp_async(void* to, const void* from, int source_bytes);
void cp_async_commit();
void cp_async_wait(int pending);
void cp_async_arrive(void* mbarrier);
void mbarrier_init(void* address, int arrivals);
void mbarrier_arrive(void* address, unsigned rank, unsigned bytes);
void store_counted(void* mbarrier, unsigned rank, void* to, unsigned word);
void mbarrier_wait(void* address, unsigned parity);
void tma_load(void* to, const void* tensor_map, Corner corner, void* mbarrier, unsigned ranks);
void tma_store(const void* tensor_map, Corner corner, const void* from, bool adds);
void tma_store_commit();
void tma_store_wait(int pending, bool written);

// ---- Tensor cores

struct Product {
  Type acc, a, b;
  int n;
};

struct Operand {
  const unsigned* registers;  // null if it is in shared memory
  unsigned long long descriptor;
  bool mn_major;
};

void ldmatrix(unsigned* to, const void* row, int count, bool transposed);
void stmatrix(void* row, const unsigned* from, int count, bool transposed);
void mma_sync(Product product, void* acc, const unsigned* a, const unsigned* b);
void mma_sync(double* acc, const double* a, const double* b);
void wgmma(Product product, void* acc, Operand a, Operand b, bool accumulate);
void wgmma_fence();
void wgmma_commit();
void wgmma_wait_group(int pending);
void pin(void* registers, int count);

}  // namespace kt::host
#pragma GCC visibility pop
