// Global and shared memory. Every access through kt's primitives comes here to be checked.
#include <stdint.h>

#include "machine.h"

namespace kt::host {
namespace {

// The bytes past a block's shared memory that are watched for writes through plain pointers.
constexpr unsigned kMarginBytes = 1024;

void copy_packet(void* to, const void* from, int bytes) {
  switch (bytes) {  // a size that the compiler knows saves a call
    case 16: memcpy(to, from, 16); break;
    case 8: memcpy(to, from, 8); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, bytes);
  }
}

}  // namespace

void reset_shared(Block& block) {
  if (!block.shared) block.shared = map_guarded(kSharedCapacity, kSharedCapacity);
  if (launch.shared_bytes + kMarginBytes > kSharedCapacity) {
    fault("%u bytes of shared memory are more than any GPU has", launch.shared_bytes);
  }
  memset(block.shared, kPoison, launch.shared_bytes + kMarginBytes);
}

void check_shared_margin(const Block& block) {
  const unsigned char* margin = block.shared + launch.shared_bytes;
  if (margin[0] != kPoison || memcmp(margin, margin + 1, kMarginBytes - 1) != 0) {
    fault("block (%u, %u, %u) wrote past the end of its %u bytes of shared memory", block.index.x, block.index.y,
          block.index.z, launch.shared_bytes);
  }
}

unsigned shared_offset(const char* instruction, const void* pointer, unsigned bytes, unsigned alignment) {
  const long long offset = intptr_t(pointer) - intptr_t(self->block->shared);
  if (offset < 0 || offset + bytes > launch.shared_bytes) {
    fault("%s of %u bytes at offset %lld is outside the block's %u bytes of shared memory", instruction, bytes, offset,
          launch.shared_bytes);
  }
  if (offset & (alignment - 1)) {
    fault("misaligned %s: offset %lld in shared memory is not a multiple of %u", instruction, offset, alignment);
  }
  return unsigned(offset);
}

void check_global(const char* instruction, const void* pointer, unsigned alignment) {
  if (uintptr_t(pointer) & (alignment - 1)) {
    fault("misaligned %s: address %p is not a multiple of %u", instruction, pointer, alignment);
  }
  if (uintptr_t(pointer) - uintptr_t(self->block->shared) < kSharedCapacity) {
    fault("%s was given an address in shared memory", instruction);
  }
}

void* shared_memory(unsigned bytes, unsigned alignment) {
  if (bytes >= launch.shared_bytes + alignment) {  // the padding at a struct's end need not exist
    fault("the kernel uses %u bytes of shared memory, but was launched with %u", bytes, launch.shared_bytes);
  }
  return self->block->shared;
}

unsigned shared_address(const void* pointer) { return kSharedBase + shared_offset("shared_address", pointer, 0, 1); }

void load_global(void* to, const void* from, int bytes) {
  check_global("load_global", from, bytes);
  copy_packet(to, from, bytes);
}

void store_global(void* to, const void* from, int bytes) {
  check_global("store_global", to, bytes);
  copy_packet(to, from, bytes);
}

void load_shared(void* to, const void* from, int bytes) {
  shared_offset("load_shared", from, bytes, bytes);
  copy_packet(to, from, bytes);
}

void store_shared(void* to, const void* from, int bytes) {
  shared_offset("store_shared", to, bytes, bytes);
  copy_packet(to, from, bytes);
}

}  // namespace kt::host
