// The tensor cores' arithmetic, mma.sync, and the instructions that move its fragments.
#include <limits.h>

#include "async.h"

namespace kt::host {
namespace {

int bytes_of(Type type) { return type == Type::tf32 ? 4 : type == Type::f16 || type == Type::bf16 ? 2 : 1; }

// Decodes a row's 32 bytes into every `step`th float of `to`.
template <Type Element, class Bits>
void decode_row_as(const unsigned char* row, float* to, int step) {
  Bits elements[32 / sizeof(Bits)];
  memcpy(elements, row, 32);
  for (Bits element : elements) *to = decode(Element, element), to += step;
}

void decode_row(Type type, const unsigned char* row, float* to, int step) {
  switch (type) {
    case Type::f16: return decode_row_as<Type::f16, unsigned short>(row, to, step);
    case Type::bf16: return decode_row_as<Type::bf16, unsigned short>(row, to, step);
    case Type::e4m3: return decode_row_as<Type::e4m3, unsigned char>(row, to, step);
    case Type::e5m2: return decode_row_as<Type::e5m2, unsigned char>(row, to, step);
    case Type::s8: return decode_row_as<Type::s8, unsigned char>(row, to, step);
    case Type::u8: return decode_row_as<Type::u8, unsigned char>(row, to, step);
    default: return decode_row_as<Type::tf32, unsigned>(row, to, step);
  }
}

// Adds two neighbouring sums to elements `i` and `i + 1` of a lane's accumulator.
void add_pair(Type type, unsigned* acc, int i, const float* sums, bool accumulate) {
  if (type == Type::f16) {
    const unsigned old = accumulate ? acc[i / 2] : 0;
    const float low = decode(type, old & 0xFFFF) + sums[0], high = decode(type, old >> 16) + sums[1];
    acc[i / 2] = encode(type, low) | encode(type, high) << 16;
    return;
  }
  for (int j = 0; j < 2; ++j) {
    const unsigned old = accumulate ? acc[i + j] : 0;
    if (type == Type::s32) {
      const long long total = int(old) + static_cast<long long>(sums[j]);
      acc[i + j] = total > INT_MAX ? INT_MAX : total < INT_MIN ? INT_MIN : total;
    } else {
      acc[i + j] = encode(Type::f32, decode(Type::f32, old) + sums[j]);
    }
  }
}

struct MmaOperands {
  Product product;
  unsigned* acc;
  const unsigned *a, *b;
};

void perform_mma(Warp& warp) {
  static Factors factors;
  unsigned* accumulators[32];
  for (int lane = 0; lane < 32; ++lane) {
    const MmaOperands& mine = *warp.operands<MmaOperands>(lane);
    accumulators[lane] = mine.acc;
    gather_a(factors, lane, mine.a);
    for (int r = 0; r < 2; ++r) memcpy(&factors.b[lane / 4][lane % 4 * 4 + 16 * r], &mine.b[r], 4);
  }
  multiply(warp.operands<MmaOperands>(0)->product, factors, accumulators, true);
}

struct DoubleOperands {
  double* acc;
  const double *a, *b;
};

void perform_double_mma(Warp& warp) {
  const auto of = [&](int lane) { return warp.operands<DoubleOperands>(lane); };
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 4, column = lane % 4 * 2 + i % 2;
      double& sum = of(lane)->acc[i];
      for (int half = 0; half < 2; ++half) {
        for (int slot = 0; slot < 4; ++slot) {
          sum = __builtin_fma(of(4 * row + slot)->a[i / 2 * 2 + half], of(4 * column + slot)->b[half], sum);
        }
      }
    }
  }
}

struct MatrixMove {
  unsigned short* row;
  unsigned short* registers;
  int count;
  bool transposed;
};

template <bool Store>
void move_matrices(Warp& warp) {
  const auto of = [&](int lane) { return warp.operands<MatrixMove>(lane); };
  const bool transposed = of(0)->transposed;
  for (int matrix = 0; matrix < of(0)->count; ++matrix) {
    for (int element = 0; element < 64; ++element) {
      const int row = transposed ? element % 8 : element / 8, column = transposed ? element / 8 : element % 8;
      unsigned short& held = of(element / 2)->registers[2 * matrix + element % 2];
      unsigned short& stored = of(8 * matrix + row)->row[column];
      if (Store) stored = held;
      else held = stored;
    }
  }
}

}  // namespace

void gather_a(Factors& factors, int lane, const unsigned* registers) {
  for (int r = 0; r < 4; ++r) memcpy(&factors.a[lane / 4 + r % 2 * 8][lane % 4 * 4 + r / 2 * 16], &registers[r], 4);
}

// Sums are taken in float, which is exact for 32 products of bytes.
void multiply(Product product, const Factors& factors, unsigned* const* accumulators, bool accumulate) {
  const int depth = 32 / bytes_of(product.a);
  float a[16][32];
  for (int row = 0; row < 16; ++row) decode_row(product.a, factors.a[row], a[row], 1);
  for (int first = 0; first < product.n; first += 8) {
    float b[32][8];
    for (int column = 0; column < 8; ++column) decode_row(product.b, factors.b[first + column], &b[0][column], 8);
    for (int row = 0; row < 16; ++row) {
      float sums[8] = {};
      for (int k = 0; k < depth; ++k) {
        for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
      }
      for (int slot = 0; slot < 4; ++slot) {
        add_pair(product.acc, accumulators[row % 8 * 4 + slot], first / 2 + row / 8 * 2, &sums[2 * slot], accumulate);
      }
    }
  }
}

void mma_sync(Product product, void* acc, const unsigned* a, const unsigned* b) {
  MmaOperands operands = {product, static_cast<unsigned*>(acc), a, b};
  whole_warp("mma_sync", &operands, perform_mma);
}

void mma_sync(double* acc, const double* a, const double* b) {
  DoubleOperands operands = {acc, a, b};
  whole_warp("mma_sync on f64", &operands, perform_double_mma);
}

void ldmatrix(unsigned* to, const void* row, int count, bool transposed) {
  if (lane() < 8 * count) note_shared_read("ldmatrix", row, 16);
  MatrixMove move = {(unsigned short*)row, (unsigned short*)to, count, transposed};
  whole_warp("ldmatrix", &move, move_matrices<false>);
}

void stmatrix(void* row, const unsigned* from, int count, bool transposed) {
  if (lane() < 8 * count) note_shared_write("stmatrix", row, 16);
  MatrixMove move = {(unsigned short*)row, (unsigned short*)from, count, transposed};
  whole_warp("stmatrix", &move, move_matrices<true>);
}

}  // namespace kt::host
