// Copies of 16 aligned bytes from global to shared memory that run in the background, on sm_80 and later.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

// Reads only `source_bytes`, from 0 to 16, and writes zeros for the rest.
KT_DEVICE void cp_async(void* to, const void* from, int source_bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(shared_address(to)), "l"(from), "r"(source_bytes) : "memory");
}

// Makes a group of the copies that this thread has started since its last commit, even if there are none.
KT_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest `Pending`. Other threads see the data after a barrier.
template <int Pending>
KT_DEVICE void cp_async_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }

}  // namespace kt
