// The consumers' way to tell the producer that they have come to a point, and to give it a value that only they have.
//
// What they have written or acquired before `send` is visible to the TMA loads that start after `receive`. The two
// blocks of a pair load for each other, so they meet here too, and each learns the other's value.
#pragma once
#include "kt/ptx/cluster_memory.cuh"
#include "kt/ptx/proxy_fence.cuh"
#include "kt/tma_pipeline.cuh"

namespace kt {

// Messages alternate between two slots, since the peer may send its next before this block has read the last.
template <class T>
struct alignas(16) MailboxSlots {
  struct alignas(8) Slot { T value; } mine[2], theirs[2];
  Mbarrier full, empty;
};

template <class T, class PeerOrNone>
struct Mailbox {
  MailboxSlots<T>& shared;
  PeerOrNone peer;
  unsigned phase = 1;  // of the last message
  T theirs = {};       // the peer's last value, while the two are paired

  template <class Threads>
  KT_DEVICE void send(Threads consumers, T value = {}) {
    phase ^= 1;
    fence_async_proxy_global();
    consumers.sync();
    if (consumers.thread == 0) {
      shared.empty.wait(phase ^ 1);
      shared.mine[phase].value = value;
      shared.full.arrive();
      if (peer.is_paired) {
        store_cluster(in_block(&shared.theirs[phase].value, cluster_rank() ^ 1), pack<1>(&value));
        shared.full.release_at(cluster_rank() ^ 1);
      } else if (peer.exists) {
        shared.full.arrive();  // in the peer's place
      }
    }
    if (peer.is_paired) wait();
  }

  KT_DEVICE T receive() {
    phase ^= 1;
    wait();
    const T value = shared.mine[phase].value;
    shared.empty.arrive();
    fence_async_proxy_global();
    return value;
  }

  KT_DEVICE void wait() {
    peer.is_paired ? shared.full.acquire_in_cluster(phase) : shared.full.wait(phase);
    if (peer.is_paired) theirs = shared.theirs[phase].value;
  }
};

// Every thread makes its mailboxes, and then calls init_pipelines.
template <class T, class PeerOrNone = NoPeer>
KT_DEVICE Mailbox<T, PeerOrNone> mailbox(MailboxSlots<T>& shared, PeerOrNone&& peer = {}) {
  if (is_producer()) {
    shared.full.init(peer.blocks());
    shared.empty.init(1);
  }
  return {shared, peer};
}

}  // namespace kt
