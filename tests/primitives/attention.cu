// softmax(Q K^T * scale) V in bfloat16, with head size 128. The softmax of step j runs under the P V of step j - 1.
#include "kt/math.cuh"
#include "kt/ptx/roles.cuh"
#include "kt/ptx/tma.cuh"
#include "kt/ptx/wgmma_m64n128k16_f32_bf16_bf16.cuh"

constexpr int TILE = 128, STAGES = 2, BOX = TILE * 128;

struct Stream {
  kt::Mbarrier full[STAGES], empty[STAGES];
};

struct Storage {
  char q[2 * BOX], k[STAGES][2 * BOX], v[STAGES][2 * BOX];
  kt::Mbarrier q_full;
  Stream keys, values;
};

// The running maximum and sum of the two rows that a thread holds.
struct Softmax {
  float top[2] = {-kt::inf, -kt::inf}, sum[2] = {0, 0}, alpha[2];

  KT_DEVICE void step(float (&s)[64], float scale_log2) {
    #pragma unroll
    for (int r = 0; r < 2; ++r) {
      float m = -kt::inf;
      #pragma unroll
      for (int j = 0; j < 16; ++j) m = fmaxf(m, fmaxf(s[4 * j + 2 * r], s[4 * j + 2 * r + 1]));
      m = fmaxf(m, kt::shuffle_xor(m, 1));
      m = fmaxf(m, kt::shuffle_xor(m, 2));
      m = fmaxf(top[r], m * scale_log2);
      alpha[r] = kt::exp2_ftz(top[r] - m);
      top[r] = m;
      sum[r] *= alpha[r];
    }
    #pragma unroll
    for (int i = 0; i < 64; ++i) {
      s[i] = kt::exp2_ftz(fmaf(s[i], scale_log2, -top[i / 2 % 2]));
      sum[i / 2 % 2] += s[i];
    }
  }
};

extern "C" __global__ void __launch_bounds__(384, 1)
k(const __grid_constant__ kt::TensorMap q_map, const __grid_constant__ kt::TensorMap k_map,
  const __grid_constant__ kt::TensorMap v_map, const __grid_constant__ kt::TensorMap o_map, int seq, float scale_log2,
  int causal) {
  Storage& shared = kt::shared_memory<Storage>();
  const int group = kt::shuffle(int(threadIdx.x / 128), 0);
  const int head = blockIdx.y * seq, steps = causal ? blockIdx.x + 1 : seq / TILE;

  if (threadIdx.x == 0) {
    shared.q_full.init(1);
    for (int s = 0; s < STAGES; ++s) {
      shared.keys.full[s].init(1), shared.keys.empty[s].init(2);
      shared.values.full[s].init(1), shared.values.empty[s].init(2);
    }
    kt::publish_mbarriers();
  }
  kt::sync_block();

  if (group == 0) {
    kt::setmaxnreg_dec<24>();
    if (threadIdx.x == 0) {
      const auto load = [&](char* tile, const kt::TensorMap& map, int step, kt::Mbarrier& full) {
        full.arrive_expecting(2 * BOX);
        kt::tma_load(tile, map, full, 0, head + step * TILE);
        kt::tma_load(tile + BOX, map, full, 64, head + step * TILE);
      };
      const auto refill = [&](Stream& stream, char (*tiles)[2 * BOX], const kt::TensorMap& map, int step) {
        stream.empty[step % STAGES].wait((step / STAGES + 1) % 2);
        load(tiles[step % STAGES], map, step, stream.full[step % STAGES]);
      };
      load(shared.q, q_map, blockIdx.x, shared.q_full);
      for (int j = 0; j <= steps; ++j) {  // K runs one step ahead of V
        if (j < steps) refill(shared.keys, shared.k, k_map, j);
        if (j > 0) refill(shared.values, shared.v, v_map, j - 1);
      }
    }
  } else {
    kt::setmaxnreg_inc<240>();
    const int thread = threadIdx.x % 128, half = group - 1;
    char* my_q = shared.q + half * BOX / 2;
    float s[64], o[64] = {};
    unsigned p[32];  // the accumulator's layout is also that of the next product's A
    Softmax softmax;

    const auto start_qk = [&](int step) {
      const kt::Descriptor q = kt::descriptor<128>(my_q), keys = kt::descriptor<128>(shared.k[step % STAGES]);
      shared.keys.full[step % STAGES].wait(step / STAGES % 2);
      kt::wgmma_fence();
      #pragma unroll
      for (int j = 0; j < 8; ++j) {
        const int along_k = j / 4 * BOX + j % 4 * 32;
        kt::wgmma_m64n128k16_f32_bf16_bf16(s, q + along_k, keys + along_k, j > 0);
      }
      kt::wgmma_commit();
    };
    const auto start_pv = [&](int step) {
      const kt::Descriptor values = kt::descriptor<128>(shared.v[step % STAGES], BOX);
      shared.values.full[step % STAGES].wait(step / STAGES % 2);
      kt::pin(p), kt::pin(o);
      kt::wgmma_fence();  // before P V
      #pragma unroll
      for (int j = 0; j < 8; ++j) {
        kt::wgmma_m64n128k16_f32_bf16_bf16<kt::Major::K, kt::Major::MN>(o, p + 4 * j, values + 2048 * j, true);
      }
      kt::wgmma_commit();
    };
    const auto finish_qk = [&](int step) {
      kt::pin(s);
      if (thread == 0) shared.keys.empty[step % STAGES].arrive();
      if (causal && step == steps - 1) {
        const int row = 64 * half + thread / 32 * 16 + thread % 32 / 4, column = thread % 4 * 2;
        #pragma unroll
        for (int i = 0; i < 64; ++i) {
          if (column + i / 4 * 8 + i % 2 > row + i / 2 % 2 * 8) s[i] = -kt::inf;
        }
      }
      softmax.step(s, scale_log2);
    };
    const auto finish_pv = [&](int step) {
      kt::wgmma_wait_group<0>();
      kt::pin(o), kt::pin(p);
      if (thread == 0) shared.values.empty[step % STAGES].arrive();
    };
    const auto rescale_and_pack = [&] {
      #pragma unroll
      for (int i = 0; i < 64; ++i) o[i] *= softmax.alpha[i / 2 % 2];
      #pragma unroll
      for (int i = 0; i < 32; ++i) p[i] = pack_pair(s + 2 * i);
    };

    shared.q_full.wait(0);
    start_qk(0), kt::wgmma_wait_group<0>(), finish_qk(0), rescale_and_pack();
    #pragma unroll 1
    for (int j = 1; j < steps; ++j) {
      start_qk(j), start_pv(j - 1);
      kt::wgmma_wait_group<1>(), finish_qk(j);
      finish_pv(j - 1), rescale_and_pack();
    }
    start_pv(steps - 1), finish_pv(steps - 1);

    #pragma unroll
    for (int r = 0; r < 2; ++r) {
      softmax.sum[r] += kt::shuffle_xor(softmax.sum[r], 1);
      softmax.sum[r] = 1 / (softmax.sum[r] + kt::shuffle_xor(softmax.sum[r], 2));
    }
    #pragma unroll
    for (int i = 0; i < 64; ++i) o[i] *= softmax.sum[i / 2 % 2];
    kt::sync_named(group, 128);  // this half of Q is spent, so the result is staged over it
    stage_box(my_q, o), stage_box(my_q + BOX, o + 32);
    kt::fence_async_proxy();
    kt::sync_named(group, 128);
    if (thread == 0) {
      for (int j = 0; j < 2; ++j) kt::tma_store(o_map, my_q + j * BOX, 64 * j, head + blockIdx.x * TILE + 64 * half);
      kt::tma_store_commit();
      kt::tma_store_wait<0>();
    }
  }
}
