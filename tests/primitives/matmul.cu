// C = A @ B in bfloat16: persistent blocks of one producer and two consumers. A cluster shares B by multicast.
#include "kt/ptx/cluster.cuh"
#include "kt/ptx/roles.cuh"
#include "kt/ptx/tma.cuh"
#include "kt/ptx/wgmma_m64n256k16_f32_bf16_bf16.cuh"

constexpr int TM = 128, TN = 256, TK = 64, STAGES = 4, BOX = 64 * 128;

struct Storage {
  char a[STAGES][2 * BOX], b[STAGES][4 * BOX], staging[4][BOX];
  kt::Mbarrier full[STAGES], empty[STAGES];
};

struct Ring {
  int stage = 0, phase = 0;
  KT_DEVICE void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
};

extern "C" __global__ void __launch_bounds__(384, 1)
k(const __grid_constant__ kt::TensorMap a_map, const __grid_constant__ kt::TensorMap b_map,
  const __grid_constant__ kt::TensorMap c_map, int M, int N, int K) {
  Storage& shared = kt::shared_memory<Storage>();
  const int group = kt::shuffle(int(threadIdx.x / 128), 0), rank = kt::cluster_rank(), cluster = kt::cluster_size();
  const int tiles_m = (M + TM - 1) / TM, tiles = tiles_m * ((N + TN - 1) / TN);

  if (threadIdx.x == 0) {
    for (int s = 0; s < STAGES; ++s) shared.full[s].init(1), shared.empty[s].init(2 * cluster);
    kt::publish_mbarriers();
  }
  kt::sync_cluster();

  Ring ring;
  if (group == 0) {
    kt::setmaxnreg_dec<40>();
    if (threadIdx.x == 0) {
      for (int t = blockIdx.x; t < tiles; t += gridDim.x) {
        for (int k = 0; k < K; k += TK, ring.advance()) {
          kt::Mbarrier& full = shared.full[ring.stage];
          shared.empty[ring.stage].wait(ring.phase ^ 1);  // before refilling
          full.arrive_expecting(6 * BOX);
          kt::tma_load(shared.a[ring.stage], a_map, full, k, t % tiles_m * TM);
          for (int box = rank; box < 4; box += cluster) {
            char* to = shared.b[ring.stage] + box * BOX;
            if (cluster > 1) kt::tma_multicast(to, b_map, full, (1 << cluster) - 1, t / tiles_m * TN + 64 * box, k);
            else kt::tma_load(to, b_map, full, t / tiles_m * TN + 64 * box, k);
          }
        }
      }
      // A block may not exit while its neighbour can still signal its barriers.
      for (int s = 0; s < STAGES; ++s, ring.advance()) shared.empty[ring.stage].wait(ring.phase ^ 1);
    }
  } else {
    kt::setmaxnreg_inc<232>();
    const int thread = threadIdx.x % 128, half = group - 1;
    const auto release = [&](int stage) {
      if (thread < cluster) shared.empty[stage].arrive_at(thread);
    };
    float acc[TN / 2] = {};  // ptxas 12.8 serialises products whose sums start undefined
    kt::pin(acc);
    for (int t = blockIdx.x; t < tiles; t += gridDim.x) {
      int previous = 0;
      for (int k = 0; k < K; k += TK, ring.advance()) {
        const kt::Descriptor a = kt::descriptor<128>(shared.a[ring.stage] + half * BOX);
        const kt::Descriptor b = kt::descriptor<128>(shared.b[ring.stage], BOX);
        shared.full[ring.stage].wait(ring.phase);
        kt::wgmma_fence();
        #pragma unroll
        for (int j = 0; j < TK / 16; ++j) {
          kt::wgmma_m64n256k16_f32_bf16_bf16<kt::Major::K, kt::Major::MN>(acc, a + 32 * j, b + 2048 * j, k + j > 0);
        }
        kt::wgmma_commit();
        kt::wgmma_wait_group<1>();  // one product stays in flight; the stage before it is free
        if (k > 0) release(previous);
        previous = ring.stage;
      }
      kt::wgmma_wait_group<0>();
      kt::pin(acc);
      release(previous);

      #pragma unroll
      for (int j = 0; j < TN / 64; ++j) {
        char* box = shared.staging[2 * half + j % 2];
        if (thread == 0) kt::tma_store_wait<1>();
        kt::sync_named(group, 128);  // the box is free
        stage_box(box, acc + 32 * j);
        kt::fence_async_proxy();
        kt::sync_named(group, 128);  // the box is full
        if (thread == 0) {
          kt::tma_store(c_map, box, t / tiles_m * TN + 64 * j, t % tiles_m * TM + 64 * half);
          kt::tma_store_commit();
        }
      }
    }
    if (thread == 0) kt::tma_store_wait<0>();
  }
}
