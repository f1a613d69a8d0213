// The tensor memory accelerator. A load lands when a thread waits on its mbarrier and nothing else can run. A store
// holds its shared memory until it is waited for, and reaches the array when that too is waited for, or at the end.
#include "async.h"

namespace kt::host {
namespace {

enum class Format { integers, tf32, f16, bf16, f32 };  // loads round float32 to tf32

// Packed by runtime/cpu/_tensor_map.py. Dimensions beyond the rank have an extent and a box of 1.
struct TensorMap {
  unsigned char* base;
  long long extents[5], strides[5];
  int box[5];
  int itemsize, rank, swizzle_bytes;
  unsigned magic;
  Format format;
};
static_assert(sizeof(TensorMap) == 128);

struct Box {
  TensorMap map;
  Corner corner;
  unsigned offset, bytes;  // in shared memory

  unsigned chunk_offset(unsigned position) const { return swizzled(offset + position, map.swizzle_bytes); }

  // Finds the chunk at byte `position` of the box in the array. Returns how many of its bytes lie inside.
  int locate(unsigned position, unsigned char*& address) const {
    long long rest = position / map.itemsize, distance = 0, inside = 0;
    for (int axis = 0; axis < map.rank; rest /= map.box[axis++]) {
      const long long index = corner.at[axis] + rest % map.box[axis];
      if (index < 0 || index >= map.extents[axis]) return 0;
      if (axis == 0) inside = (map.extents[0] - index) * map.itemsize;
      distance += 1ull * index * map.strides[axis];  // it may wrap
    }
    address = map.base + distance;
    return inside < kChunkBytes ? int(inside) : kChunkBytes;
  }

  void watch_array(Use use, Event work) const {
    for (unsigned position = 0; position < bytes; position += kChunkBytes) {
      unsigned char* address;
      if (const int inside = locate(position, address)) watch(use, nullptr, address, inside, work);
    }
  }
};

struct Load {
  Box box;
  Block* block;
  int mbarrier;
  Event work;
};

struct Store {
  Box box;
  const Thread* thread;
  int group;
  int first_chunk;  // in `stored_chunks`
  bool adds, read, written;
  Event writing;
};

List<Load> loads;
List<Store> stores;
List<ChunkRead> stored_chunks;
int committed_store_groups[kMostBlocks][kMostThreads];

int& my_store_groups() { return committed_store_groups[self->block->rank][self->rank]; }

Box checked_box(const char* instruction, const void* tensor_map, Corner corner, const void* shared) {
  Box box = {*static_cast<const TensorMap*>(tensor_map), corner, 0, 0};
  const TensorMap& map = box.map;
  if (map.magic != 0x4B544D41) fault("%s was given something that is not a tensor map", instruction);
  if (corner.rank != map.rank) fault("%s has %d coordinates for a map of rank %d", instruction, corner.rank, map.rank);
  if (1ll * corner.at[0] * map.itemsize % 16) {
    fault("misaligned %s: the innermost coordinate, %d, is not at a multiple of 16 bytes", instruction, corner.at[0]);
  }
  if (map.swizzle_bytes && map.box[0] * map.itemsize != map.swizzle_bytes) {
    fault("%s of a box whose rows are shorter than its swizzle, which the CPU back end does not model", instruction);
  }
  long long bytes = map.itemsize;
  for (int extent : map.box) bytes *= extent;
  box.bytes = bytes < kSharedCapacity ? unsigned(bytes) : kSharedCapacity;
  box.offset = shared_offset(instruction, shared, box.bytes, 128);
  return box;
}

// To the nearest, with ties to even.
void round_to_tfloat32(unsigned char* chunk) {
  unsigned words[kChunkBytes / 4];
  memcpy(words, chunk, kChunkBytes);
  for (unsigned& word : words) {
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    word = (is_nan ? 0x7FFFFFFF : word + 0xFFF + (word >> 13 & 1)) & 0xFFFFE000;
  }
  memcpy(chunk, words, kChunkBytes);
}

void add_chunk(const TensorMap& map, unsigned char* to, const unsigned char* from) {
  const Type type = map.format == Format::f16 ? Type::f16 : map.format == Format::bf16 ? Type::bf16 : Type::f32;
  for (unsigned at = 0; at < kChunkBytes; at += map.itemsize) {
    unsigned long long a = 0, b = 0;
    memcpy(&a, to + at, map.itemsize), memcpy(&b, from + at, map.itemsize);
    a = map.format == Format::integers ? a + b : encode(type, decode(type, a) + decode(type, b));
    memcpy(to + at, &a, map.itemsize);
  }
}

void write_array(Store& store) {
  for (unsigned position = 0; position < store.box.bytes; position += kChunkBytes) {
    unsigned char* address;
    const int inside = store.box.locate(position, address);
    const unsigned char* chunk = stored_chunks[store.first_chunk + position / kChunkBytes].bytes;
    if (inside && store.adds) add_chunk(store.box.map, address, chunk);
    else if (inside) memcpy(address, chunk, inside);
  }
  store.written = true;
}

}  // namespace

void reset_tma() {
  loads.size = stores.size = stored_chunks.size = 0;
  for (unsigned rank = 0; rank < launch.cluster; ++rank) {
    memset(committed_store_groups[rank], 0, sizeof(int) * threads_per_block());
  }
}

void keep_tma(Stash& stash) {
  stash.keep(loads), stash.keep(stores), stash.keep(stored_chunks);
  for (unsigned rank = 0; rank < launch.cluster; ++rank) {
    stash.keep(committed_store_groups[rank], sizeof(int) * threads_per_block());
  }
}

void tma_load(void* to, const void* tensor_map, Corner corner, void* mbarrier, unsigned ranks) {
  const Box box = checked_box("tma_load", tensor_map, corner, to);
  if (!ranks || ranks >> launch.cluster) fault("multicast to blocks %#x of a cluster of %u", ranks, launch.cluster);
  const Event reading = background_event();
  if (launch.checked) box.watch_array(Use::read, reading);
  for (unsigned rank = 0; rank < launch.cluster; ++rank) {
    if (!(ranks >> rank & 1)) continue;
    const Event writing = background_event(), work = join(writing, reading);
    loads.add() = {box, &blocks[rank], find_mbarrier(mbarrier, blocks[rank]), work};
    for (unsigned position = 0; position < box.bytes; position += kChunkBytes) {
      begin_async_write("tma_load", blocks[rank], box.chunk_offset(position), writing);
      check_read_fenced("tma_load", blocks[rank], box.chunk_offset(position));
    }
  }
}

bool land_awaited_load() {
  for (const Load& load : loads) {
    if (!is_awaited(*load.block, load.mbarrier)) continue;
    for (unsigned position = 0; position < load.box.bytes; position += kChunkBytes) {
      unsigned char *address, *chunk = end_async_write(*load.block, load.box.chunk_offset(position), nullptr);
      memset(chunk, 0, kChunkBytes);
      if (const int inside = load.box.locate(position, address)) memcpy(chunk, address, inside);
      if (load.box.map.format == Format::tf32) round_to_tfloat32(chunk);
    }
    count_landed_bytes(*load.block, load.mbarrier, load.box.bytes, load.work);
    loads.remove(&load - loads.begin());
    return true;
  }
  return false;
}

void tma_store(const void* tensor_map, Corner corner, const void* from, bool adds) {
  const Box box = checked_box("tma_store", tensor_map, corner, from);
  if (adds && box.map.format == Format::integers && box.map.itemsize < 4) fault("tma_add of narrow integers");
  for (int coordinate : corner.at) {
    if (coordinate < 0) fault("tma_store at the negative coordinate %d", coordinate);
  }
  // Measured on an H200: the unit clips a store only between chunks, and writes the whole of one that the edge cuts.
  for (unsigned position = 0; position < box.bytes; position += kChunkBytes) {
    unsigned char* address;
    if (box.locate(position, address) % kChunkBytes) {
      fault("tma_store would write past the array: its box meets the end of a row of %lld bytes, which is not a "
            "multiple of 16", box.map.extents[0] * box.map.itemsize);
    }
  }
  const Event writing = background_event();
  if (launch.checked) box.watch_array(adds ? Use::atomic_write : Use::write, writing);
  stores.add() = {box, self, my_store_groups(), stored_chunks.size, adds, false, false, writing};
  for (unsigned position = 0; position < box.bytes; position += kChunkBytes) {
    stored_chunks.add() = begin_async_read("tma_store", box.chunk_offset(position));
  }
}

void tma_store_commit() { my_store_groups() += 1; }

void tma_store_wait(int pending, bool written) {
  linger("tma_store_wait");
  for (Store& store : stores) {
    if (store.thread != self || store.group >= my_store_groups() - pending) continue;
    const Event reading = store.read ? 0 : background_event();
    for (unsigned i = 0; !store.read && i < store.box.bytes / kChunkBytes; ++i) {
      end_async_read("tma_store", stored_chunks[store.first_chunk + i], reading);
    }
    store.read = true;
    acquire(reading);
    if (written && !store.written) write_array(store), acquire(store.writing);
  }
}

void check_tma_finished(const Block& block) {
  for (const Load& load : loads) {
    if (load.block == &block) fault("the block exits while a TMA load to offset %u is in flight", load.box.offset);
  }
  for (const Store& store : stores) {
    if (store.thread->block == &block && !store.read) {
      fault("the block exits while a TMA store from offset %u is in flight: it needs a commit and a wait",
            store.box.offset);
    }
  }
}

void write_tma_stores() {
  for (Store& store : stores) {
    if (!store.written) write_array(store);
  }
}

}  // namespace kt::host
