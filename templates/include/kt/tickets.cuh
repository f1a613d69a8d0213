// A counter that the blocks of one launch share. The host passes nothing for it, and clears nothing.
//
// Launches of a kernel may run at once, from several streams or graphs, so each takes a counter from a table and marks
// it with its own key. The one who draws the last ticket gives it back. A trap ends the context, and the table with it.
#pragma once
#include "kt/atomic.cuh"
#include "kt/ptx/tickets.cuh"

namespace kt {

struct alignas(32) TicketCounter {
  unsigned long long key;  // of the launch that has it, or zero
  int drawn;
};

struct TicketTable {
  static constexpr unsigned kCounters = 256;  // a GPU runs at most 128 launches at once

  TicketCounter counters[kCounters];

  static KT_DEVICE TicketCounter* at(unsigned place) {
    return lasting_memory<TicketTable>().counters + place % kCounters;
  }
};

struct Tickets {
  TicketCounter* counter = nullptr;

  // Finds the launch's counter. One thread, of the block that starts first, takes it, and the others wait for that.
  // `parameter` is as for launch_key.
  KT_DEVICE void open(const void* parameter, bool is_first) {
    const unsigned long long key = launch_key(parameter);
    const unsigned likeliest = unsigned(key ^ key >> 51) * 0x9E3779B1u >> 24;
    unsigned place = likeliest;
    if (is_first) {
      while (atomic<Atomic::CompareExchange, Order::Acquire, Scope::Device>(&TicketTable::at(place)->key, 0ull, key)) {
        ++place;
      }
    } else {  // the key may be yet to come, so the search keeps starting again
      unsigned last = place;
      while (atomic<Atomic::Load, Order::Relaxed, Scope::Device>(&TicketTable::at(place)->key, 0ull) != key) {
        if (place++ == last) place = likeliest, ++last;
      }
      atomic_fence<Scope::Device>();
    }
    counter = TicketTable::at(place);
  }

  // Returns 0, 1, 2 and so on. The launch must draw exactly `count` tickets.
  KT_DEVICE int draw(int count) const {
    const int ticket = atomic<Atomic::Add, Order::Relaxed, Scope::Device>(&counter->drawn, 1);
    if (ticket == count - 1) {
      atomic<Atomic::Store, Order::Relaxed, Scope::Device>(&counter->drawn, 0);
      atomic<Atomic::Store, Order::Release, Scope::Device>(&counter->key, 0ull);
    }
    return ticket;
  }
};

}  // namespace kt
