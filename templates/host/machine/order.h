// Happens-before, for checked launches: which accesses the kernel's own synchronisation puts before which.
//
// Synchronisation builds a graph. Each event in it has up to two earlier events, and may vouch for everything that a
// range of threads has done so far. A thread holds one event, and knows of all that can be reached from there:
//
//     thread 0: store x; arrive          e1 = {vouches for thread 0}
//     thread 1: arrive                   e2 = {vouches for thread 1}      e3 = {e1, e2}, kept by the mbarrier
//     thread 2: wait; load x             holds e3, which reaches e1, which is later than the store
//
// Events are numbered as they are made, and an access's time is the number of the next one. So a search never goes
// further back than the access that it asks about. Unlike vector clocks, this costs the same for each synchronisation
// however many threads a grid has, and is searched only where two threads touch the same bytes.
#pragma once
#include "machine.h"

namespace kt::host {

// The threads of a grid are numbered block by block, so those of a block, and of a cluster, are a range.
inline unsigned number_of(const Thread& thread) { return thread.block->first_thread + thread.rank; }
// The number of the first thread that is within `scope` of thread `number`.
unsigned domain_of(unsigned number, Scope scope);

void reset_order();
// Forgets the events of the cluster that has just run, unless it has released them to later ones.
void retire_events(bool released);
Event now();

// Like the rest, this gives 0 and does nothing in a launch that is not checked.
Event join(Event a, Event b);
// An event after all that the running thread has done, and all that it knows of.
Event release();
// The running thread learns of `event`.
void acquire(Event event);
// An event that stands for one piece of background work, which only those who wait for it learn of.
Event background_event();
// Tells each thread of a list, linked by `next_sleeper`, of all that the others have done and know of.
void order_among(Thread* first);

// Whether `observer` knows of what thread `number` did at `time`.
bool has_seen(Event observer, unsigned number, Event time);
bool has_seen_background(Event observer, Event work);

}  // namespace kt::host
