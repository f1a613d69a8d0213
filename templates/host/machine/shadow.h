// What a checked launch remembers about each 16 bytes of shared and global memory.
#pragma once
#include "order.h"

namespace kt::host {

enum class Use : unsigned char { read, write, atomic_read, atomic_write };

struct Access {
  unsigned thread;  // its number in the grid
  Event time;       // for background work, the event that stands for it
  int site;
  int next;              // in its list; 0 ends the list
  unsigned short bytes;  // a bit for each of the cell's
  Use use;
  Scope scope;  // of an atomic
  bool background;
};

struct History {
  int first;
  int length, weeded_length;
};

struct Cell {
  int writes;  // the last plain write of each byte
  History reads, atomics;  // those since then
  int releases;  // for a location and a scope: `thread` is the domain, and `time` what an acquire there learns
  unsigned short written;
  bool has_narrow_atomic;  // one that some thread which can reach the cell is out of scope of
};

// ---- shadow.cpp

void reset_shadow();
// The running cluster has finished.
void retire_shadow();
// `block` is the one in whose shared memory `pointer` lies, or null for global memory.
Cell& cell_of(const Block* block, const void* pointer);
Access& access_at(int index);
// Puts `access` at the front of `list`.
void push(int& list, Access access);
// Takes the access at `link` out of its list.
void drop(int& link);
// Adds to a history, which is weeded whenever it has doubled.
void remember(History& history, const Access& access);
// The running cluster has released what it did to those after it.
void note_release_to_grid();

// The `bytes` of an access, which must not cross a multiple of 16.
inline unsigned short bytes_in_cell(const void* pointer, unsigned bytes) {
  return ((1u << bytes) - 1) << reinterpret_cast<size_t>(pointer) % 16;
}

// ---- races.cpp. Only a checked launch may call these.

void reset_races();
// Checks an access by the running thread against earlier ones, and remembers it. `work` is any background event.
[[gnu::noinline]] void watch(Use use, const Block* block, const void* pointer, unsigned bytes, Event work = 0,
                             Scope scope = Scope::device);
// The two halves of `watch`, for a read in the background whose event is made only when it ends.
void check_read(const Block& block, const void* pointer, unsigned bytes);
void remember_read(const Block& block, const void* pointer, unsigned bytes, unsigned thread, int site, Event work);
// Faults if another block's access to the shared memory of this one, which is exiting, may still be to come.
void check_visitors_left(const Block& block);
// A read of shared memory that nothing had written waits here, since a later write may show it to be a race.
const char* pending_finding();

// Words for a thread and its site. The runtime replaces `{site N}`, `{shared N}` and `{global N}` with names.
struct Words {
  char text[160];
};
Words describe(unsigned thread, int site);

}  // namespace kt::host
