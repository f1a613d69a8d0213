// Instructions that some lanes of a warp perform together. Several sets of lanes may be gathering at once.
#include "order.h"

namespace kt::host {
namespace {

struct Meeting {
  const char* name;
  unsigned mask;
  unsigned long long offered;
  int source_lane;  // whose offer it takes
  unsigned long long taken;
  unsigned equal;  // the lanes that offered the same
};

struct Question {
  int line;
  unsigned answer;
};

constexpr char kSyncLanes[] = "sync_warp with a mask";

template <class Visit>
void for_lanes(unsigned mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask));
}

void meet_if_gathered(Warp& warp, int first) {
  const auto of = [&](int lane) { return warp.operands<Meeting>(lane); };
  const unsigned lanes = of(first)->mask & warp.live;
  bool gathered = !(lanes & ~warp.meeting);
  for_lanes(gathered ? lanes : 0, [&](int lane) {
    gathered &= of(lane)->name == of(first)->name && of(lane)->mask == of(first)->mask;
  });
  if (!gathered) return;
  for_lanes(lanes, [&](int lane) {
    Meeting& mine = *of(lane);
    if (mine.source_lane >= 0) mine.taken = lanes >> mine.source_lane & 1 ? of(mine.source_lane)->offered : ~0ull;
    else for_lanes(lanes, [&](int other) { mine.equal |= unsigned(of(other)->offered == mine.offered) << other; });
    if (mine.source_lane < 0) mine.taken = lanes;
  });
  if (of(first)->name == kSyncLanes) order_lanes(warp, lanes);
  warp.meeting &= ~lanes;
  warp.runnable |= lanes;
}

Meeting meet_lanes(const char* name, unsigned mask, unsigned long long offered, int source_lane) {
  if (!(mask >> lane() & 1)) fault("%s in lane %d, which its mask %#x leaves out", name, lane(), mask);
  Meeting meeting = {name, mask, offered, source_lane, 0, 0};
  Warp& warp = *self->warp;
  self->operands = &meeting;
  warp.meeting |= 1u << lane();
  meet_if_gathered(warp, lane());
  if (warp.meeting >> lane() & 1) suspend(name);
  return meeting;
}

}  // namespace

void order_lanes(Warp& warp, unsigned lanes) {
  if (!launch.checked) return;
  Thread* first = nullptr;
  for_lanes(lanes, [&](int lane) { warp.lanes[lane].next_sleeper = first, first = &warp.lanes[lane]; });
  order_among(first);
}

void leave_meetings(Warp& warp) {
  for_lanes(warp.meeting, [&](int lane) {
    if (warp.meeting >> lane & 1) meet_if_gathered(warp, lane);
  });
}

void sync_lanes(unsigned mask) {
  if (mask == ~0u) sync_warp();
  else meet_lanes(kSyncLanes, mask, 0, 0);
}

unsigned long long shuffle_among(unsigned mask, unsigned long long bits, int source_lane) {
  return meet_lanes("a shuffle with a mask", mask, bits, source_lane & 31).taken;
}

unsigned ballot(unsigned mask, bool vote) {
  const Meeting meeting = meet_lanes("a vote", mask, vote, -1);
  return vote ? meeting.equal : unsigned(meeting.taken) & ~meeting.equal;
}

unsigned match(unsigned mask, unsigned long long bits, bool all) {
  const Meeting meeting = meet_lanes(all ? "match_all" : "match_any", mask, bits, -1);
  return all && meeting.equal != meeting.taken ? 0 : meeting.equal;
}

// The lanes that count as converged are those that come to the same call before any of them goes on.
unsigned active_mask(int line) {
  Warp& warp = *self->warp;
  Question question = {line, 0};
  self->operands = &question;
  warp.asking |= 1u << lane();
  linger("active_mask");
  if (!question.answer) {
    unsigned together = 0;
    for_lanes(warp.asking, [&](int lane) {
      together |= unsigned(warp.operands<Question>(lane)->line == line && warp.lanes[lane].site == self->site) << lane;
    });
    for_lanes(together, [&](int lane) { warp.operands<Question>(lane)->answer = together; });
    warp.asking &= ~together;
  }
  return question.answer;
}

}  // namespace kt::host
