// cp.async: a copy lands in the wait that covers it, and no sooner.
#include "async.h"

namespace kt::host {
namespace {

struct Copy {
  const void* source;
  unsigned offset;
  int source_bytes, group;
  Event work;
};

struct CopyQueue {
  List<Copy> copies;
  int committed;  // groups so far, and thus the number of the open one
  Event work;     // stands for the open group
};

CopyQueue copy_queues[kMostBlocks][kMostThreads];

CopyQueue& my_copies() { return copy_queues[self->block->rank][self->rank]; }

}  // namespace

void reset_cp_async(Block& block) {
  for (int rank = 0; rank < threads_per_block(); ++rank) {
    CopyQueue& queue = copy_queues[block.rank][rank];
    queue.copies.size = queue.committed = queue.work = 0;
  }
}

void cp_async(void* to, const void* from, int source_bytes) {
  if (source_bytes < 0 || source_bytes > 16) fault("cp_async of %d source bytes, which is not 0 to 16", source_bytes);
  check_global("cp_async", from, kChunkBytes);
  const unsigned offset = shared_offset("cp_async", to, kChunkBytes, kChunkBytes);
  CopyQueue& queue = my_copies();
  if (launch.checked) {
    if (!queue.work) queue.work = background_event();
    if (source_bytes) watch(Use::read, nullptr, from, source_bytes, queue.work);
  }
  begin_async_write("cp_async", *self->block, offset, queue.work);
  queue.copies.add() = {from, offset, source_bytes, queue.committed, queue.work};
}

void cp_async_commit() {
  my_copies().committed += 1;
  my_copies().work = 0;
}

void cp_async_wait(int pending) {
  CopyQueue& queue = my_copies();
  int due = 0;
  while (due < queue.copies.size && queue.copies[due].group < queue.committed - pending) ++due;
  if (!due) return;
  linger("cp_async_wait");
  for (int i = 0; i < due; ++i) {
    const Copy& copy = queue.copies[i];
    unsigned char* chunk = end_async_write(*self->block, copy.offset, self);
    acquire(copy.work);
    memset(chunk, 0, kChunkBytes);
    if (copy.source_bytes) memcpy(chunk, copy.source, copy.source_bytes);
  }
  queue.copies.remove(0, due);
}

}  // namespace kt::host
