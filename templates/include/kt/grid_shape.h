// The extents of the grid that a kernel's program sees. A persistent kernel is launched on a smaller one.
#pragma once

namespace kt {

struct GridShape {
  unsigned x, y, z;
};

}  // namespace kt
