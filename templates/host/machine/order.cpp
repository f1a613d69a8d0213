// The graph of happens-before, which order.h explains.
#include "order.h"

namespace kt::host {
namespace {

constexpr unsigned kNobody = ~0u;

struct Node {
  Event own, other;       // the earlier events; `own` is searched first
  unsigned first, count;  // the threads that it vouches for
  unsigned visited_by;    // the last search to come here
};

struct Answer {
  Event observer, time;
  unsigned number, era;
};

List<Node> nodes;
int kept_nodes;  // those of clusters that have finished
unsigned searches;
List<Event> unsearched;
Answer known_answers[1024];  // recent searches that succeeded
unsigned era;                // changes whenever the numbers of events are reused

Event add_node(Event own, Event other, unsigned first, unsigned count) {
  nodes.add() = {own, other, first, count, 0};
  return nodes.size - 1;
}

bool search(Event observer, unsigned number, Event time) {
  if (++searches == 0) {
    for (Node& node : nodes) node.visited_by = 0;
    searches = 1;
  }
  unsearched.size = 0;
  unsearched.add() = observer;
  while (unsearched.size) {
    for (Event event = unsearched[--unsearched.size]; event >= time && nodes[event].visited_by != searches;) {
      Node& node = nodes[event];
      if (number == kNobody ? event == time : number - node.first < node.count) return true;
      node.visited_by = searches;
      if (node.other >= time) unsearched.add() = node.other;
      event = node.own;
    }
  }
  return false;
}

}  // namespace

unsigned domain_of(unsigned number, Scope scope) {
  if (scope == Scope::device) return 0;
  return number - number % (threads_per_block() * (scope == Scope::cluster ? launch.cluster : 1));
}

void reset_order() {
  nodes.size = 0;
  add_node(0, 0, 0, 0);
  retire_events(true);
}

void retire_events(bool released) {
  if (released) kept_nodes = nodes.size;
  nodes.size = kept_nodes;
  era += 1;
}

Event now() { return nodes.size; }

Event join(Event a, Event b) {
  if (!a || !b || a == b) return a | b;
  if (nodes[a].own == b || nodes[a].other == b) return a;
  if (nodes[b].own == a || nodes[b].other == a) return b;
  return add_node(a, b, 0, 0);
}

Event release() { return launch.checked ? add_node(self->knows, 0, number_of(*self), 1) : 0; }

void acquire(Event event) { self->knows = join(self->knows, event); }

Event background_event() { return launch.checked ? add_node(0, 0, 0, 0) : 0; }

void order_among(Thread* first) {
  static bool present[kMostBlocks * kMostThreads + 1];
  const unsigned base = blocks[0].first_thread;
  unsigned lowest = kNobody, highest = 0;
  Event all = 0, last_joined = 0;
  for (Thread* thread = first; thread; thread = thread->next_sleeper) {
    const unsigned place = number_of(*thread) - base;
    if (place < lowest) lowest = place;
    if (place > highest) highest = place;
    if (thread->knows != last_joined) all = join(all, last_joined = thread->knows);
  }
  memset(present + lowest, 0, highest - lowest + 2);
  for (Thread* thread = first; thread; thread = thread->next_sleeper) present[number_of(*thread) - base] = true;
  for (unsigned start = lowest, end; start <= highest; start = end + 1) {
    for (end = start; present[end];) ++end;
    if (end > start) all = add_node(all, 0, base + start, end - start);
  }
  for (Thread* thread = first; thread; thread = thread->next_sleeper) thread->knows = all;
}

bool has_seen(Event observer, unsigned number, Event time) {
  if (observer < time) return false;
  if (number - nodes[observer].first < nodes[observer].count) return true;
  Answer& answer = known_answers[(observer * 2654435761u + number * 40503u + time) % 1024];
  if (answer.observer == observer && answer.time == time && answer.number == number && answer.era == era) return true;
  if (!search(observer, number, time)) return false;
  answer = {observer, time, number, era};
  return true;
}

bool has_seen_background(Event observer, Event work) { return has_seen(observer, kNobody, work); }

}  // namespace kt::host
