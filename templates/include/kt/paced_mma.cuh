// A wgmma whose steps along K start one by one, between the parts of other work.
#pragma once
#include "kt/warpgroup_mma.cuh"

namespace kt {

template <class L, class Instruction, int K, class Threads, class Acc, class A, class B>
struct PacedMma {
  static constexpr int kStep = kStepBytes / sizeof(typename Plain<B>::Type::Element), kSteps = (K + kStep - 1) / kStep;

  Threads group;
  Acc& acc;
  A a;
  B b;

  KT_DEVICE void start(int step) const {
    wgmma_step<L, Instruction>(group, acc, a, b, step * kStep, /*accumulate=*/step > 0);
    if (step == kSteps - 1) wgmma_commit();
  }

  // Register `i` of `tile` has been computed. If that ends a step's share of the tile, the next step starts.
  template <class T, int N>
  KT_DEVICE void pace(Registers<T, N>& tile, int i) const {
    constexpr int kShare = N / kSteps;
    const int step = (i + 1) / kShare;
    if ((i + 1) % kShare != 0 || step >= kSteps) return;
    pin<kShare>(&tile[i + 1 - kShare]);
    keep_order();
    wgmma_fence();
    start(step);
    pin<kShare>(&tile[i + 1]);
  }
};

// Starts the first step of acc = a @ b. The rest start as `pace` is called for each register of some tile in turn.
template <class L, class Instruction, int K, class Threads, class Acc, class A, class B>
KT_DEVICE auto wgmma_paced(Threads group, Acc& acc, A&& a, B&& b) {
  const PacedMma<L, Instruction, K, Threads, Acc, A, B> mma{group, acc, a, b};
  wgmma_fence();
  mma.start(0);
  return mma;
}

}  // namespace kt
