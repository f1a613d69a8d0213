// How the lanes of a warp that have parted find out which of them do a warp operation together.
//
// Each lane that has not exited comes to `meet` and says where it is. All of them then make the same choice of lanes
// that go on, and the others wait for those to come back or to exit. `analysis/places.py` explains the numbers.
#pragma once
#include "kt/lanes.cuh"

// ptxas before 12.8 crashes for sm_90 where a meeting is inlined.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8 && __CUDA_ARCH__ >= 900
#define KT_MEETING inline KT_OUT_OF_LINE
#else
#define KT_MEETING KT_DEVICE
#endif

namespace kt {

enum class At : short {
  Rejoin,  // no operation: the lane waits for those behind it
  Spin,    // no operation now or later, but a loop that may wait for what other lanes write after theirs
  Shuffle,
  Sync,
  Poll,  // a vote or a reduction, whose result depends on who is there
};

struct MeetingPlace {
  At at;
  short kind;  // the same for like operations, and 0 for none
  short order, mirrored;
  short first;  // the lanes that are behind, from this order on, are bound to come here
  short last;   // the lanes up to this order are in the block that holds both this poll and an earlier like one

  KT_DEVICE bool leads_to(MeetingPlace other) const { return order < other.order && mirrored < other.mirrored; }
};

KT_DEVICE bool is_among(unsigned lanes) { return lanes >> lane_index() & 1; }

// Calls `visit` with each place at which there are lanes, and with those lanes.
template <class Visit>
KT_DEVICE void for_places(MeetingPlace here, unsigned live, Visit visit) {
  for (unsigned unseen = live; unseen;) {
    const MeetingPlace there = shuffle(here, ffs(unseen) - 1, kAllLanes);
    const unsigned lanes = ballot(here.order == there.order);
    visit(there, lanes);
    unseen &= ~lanes;
  }
}

// Whether lanes should wait for each other or meet where they are may only show later. This finds a wrong choice.
class Meetings {
 public:
  KT_DEVICE bool has_guessed() const { return partners_; }

  // `early` go on although some lanes could still come to their places, in the hope that none will.
  KT_DEVICE void guess(MeetingPlace here, unsigned live, unsigned early) {
    for_places(here, live, [&](MeetingPlace there, unsigned lanes) {
      if (!(lanes & early) || !here.leads_to(there)) return;
      if (there.first < from_) from_ = there.first;
      if (there.order > until_) until_ = there.order;
    });
  }

  KT_DEVICE void set_partners(unsigned lanes) { partners_ = lanes; }

  // Whether this lane has come to such a place after all, and is out of step with those that it met.
  KT_DEVICE bool is_late(MeetingPlace here, unsigned going) const {
    return from_ <= here.order && here.order <= until_ && going != partners_;
  }

  // Counts an operation of `going`. Returns whether the lanes have now all done the same operations, but not together:
  // CUDA would have had them meet. That makes no difference to shuffles whose partners were in step, and among less
  // than a warp of polls it is likely to be chance.
  KT_DEVICE bool catches_up(MeetingPlace here, unsigned live, unsigned going) {
    if (!behind_ && going == live) return false;
    const unsigned kind = shuffle(here.kind, ffs(going) - 1, kAllLanes), step = 1 + (kind * kind << 24);
    const unsigned leading = going & ballot(!(owed_ << 8));
    matters_ |= (leading && leading != going) || (going & ballot(here.at != At::Shuffle));
    if (leading && !is_among(going)) owed_ += step;
    if (!leading && is_among(going)) owed_ -= step;
    const unsigned counted = going & ballot(here.at == At::Poll) ? kAllLanes : live;
    behind_ = leading ? behind_ | (counted & ~going) : behind_ & ~(going & ballot(!owed_));
    return !behind_ && matters_;
  }

 private:
  unsigned partners_ = 0;
  int from_ = 1 << 15, until_ = -1;
  unsigned behind_ = 0;  // the lanes that have done fewer operations than some other
  unsigned owed_ = 0;    // by this lane: 24 bits count them, and 8 are a checksum of their kinds
  bool matters_ = false;
};

// The other lanes, as seen from a place.
struct Around {
  unsigned earlier = 0;  // in order
  unsigned coming = 0;   // they could come here
  unsigned awaited = 0;  // they are bound to, unless they jump
  unsigned within = 0;   // they are not past `last`

  KT_DEVICE Around(MeetingPlace here, unsigned live) {
    for_places(here, live, [&](MeetingPlace there, unsigned lanes) {
      if (there.order < here.order) earlier |= lanes;
      if (there.leads_to(here)) coming |= lanes;
      if (there.leads_to(here) && there.order >= here.first) awaited |= lanes;
      if (there.order <= here.last) within |= lanes;
    });
  }
};

// The lanes at the earliest of the operations that are `ready`, with those at like ones that need not wait for them.
KT_DEVICE unsigned next_to_go(const Around& around, unsigned ready, unsigned alike) {
  const int leader = ffs(ready & ballot(!(around.earlier & ready))) - 1;
  const unsigned like = shuffle(alike, leader, kAllLanes) & ballot(!around.awaited);
  return like & ballot(!around.coming || !((around.coming | around.within) & ~like));
}

// Returns the lanes that do this lane's operation with it, or 0 if that has no one answer.
KT_MEETING unsigned meet(Meetings& past, MeetingPlace here, unsigned mask, bool has_mask = true) {
  while (true) {
    const unsigned live = live_lanes();
    unsigned going = live, early = 0;
    if (match_all(here.order)) {
      if (!here.kind || has_mask) return mask & live;
    } else {
      const Around around(here, live);
      const unsigned alike = match_any((unsigned long long)here.kind << 32 | mask), masked = ballot(has_mask);
      const bool has_rejoined = here.at == At::Rejoin && !(past.has_guessed() ? around.awaited : around.coming);
      const bool passes = has_rejoined || ((alike & masked) && !(mask & live & ~alike));
      if (vote_any(passes)) {
        early = ballot(passes && around.coming && mask == kAllLanes);
        if (early) past.guess(here, live, early);
        if (early && passes && here.kind) past.set_partners(mask & live);
        if (passes) return mask & live;
        continue;
      }
      const unsigned ready = ballot(here.kind && !has_mask && !around.coming);
      if (!ready) {
        const unsigned spinning = ballot(here.at == At::Spin && !around.coming);
        if (spinning ? is_among(spinning) : !around.coming) return spinning;
        continue;
      }
      const unsigned not_syncing = ready & ballot(here.at != At::Sync);  // they may have a sync_warp still to come
      going = next_to_go(around, not_syncing ? not_syncing : ready, alike & ~masked);
      early = going & ballot(around.coming);
      if (early) past.guess(here, live, early);
    }
    // Among a few lanes it may be mere chance that each has entered just one of two `if`s.
    const bool is_chance = early && here.at == At::Poll && going != kAllLanes;
    const bool is_doubtful = going & ballot(is_chance || past.is_late(here, going));
    const bool has_caught_up = past.catches_up(here, live, going);
    if (!is_among(going)) continue;
    if (early) past.set_partners(going);
    return is_doubtful || has_caught_up ? 0 : going;
  }
}

KT_DEVICE unsigned meet(Meetings& past, MeetingPlace here) { return meet(past, here, kAllLanes, false); }

// For a kernel with no like operations and no iterations to tell apart, where the earliest lanes can always go first.
KT_MEETING unsigned meet(int order) {
  while (!match_all(order)) {
    int earliest = order;
    for (unsigned unseen = live_lanes(); unseen;) {
      const int theirs = shuffle(order, ffs(unseen) - 1, kAllLanes);
      earliest = theirs < earliest ? theirs : earliest;
      unseen &= ~ballot(order == theirs);
    }
    const unsigned lanes = ballot(order == earliest);
    if (order == earliest) return lanes;
  }
  return live_lanes();
}

}  // namespace kt

#undef KT_MEETING
