"""Tensor-core operands in NumPy: test values, and where the PTX manual says their elements lie."""

import ml_dtypes
import numpy as np

# PTX's name for a type: its NumPy dtype and its C++ type.
TYPES = {
    "f16": (np.float16, "kt::float16"),
    "bf16": (ml_dtypes.bfloat16, "kt::bfloat16"),
    "tf32": (np.float32, "kt::tfloat32"),
    "e4m3": (ml_dtypes.float8_e4m3fn, "kt::float8_e4m3"),
    "e5m2": (ml_dtypes.float8_e5m2, "kt::float8_e5m2"),
    "s8": (np.int8, "signed char"),
    "u8": (np.uint8, "unsigned char"),
}
ACCUMULATORS = {"f32": (np.float32, "float"), "f16": (np.float16, "unsigned"), "s32": (np.int32, "int")}


def values(shape, name, seed):
    """Return numbers whose products and sums are exact, even in a float16 accumulator."""
    low, high = {"s8": (-128, 127), "u8": (0, 255)}.get(name, (-3, 3))
    dtype = (TYPES | ACCUMULATORS)[name][0]
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True).astype(dtype)


def a_registers(a):
    """Deal A, of shape (16 * warps, K), into words indexed by [thread, step along K, register]."""
    words = a.view(np.uint32).reshape(-1, 2, 8, a.shape[1] * a.itemsize // 32, 2, 4)  # warp, half, group, step, k, slot
    return np.ascontiguousarray(words.transpose(0, 2, 5, 3, 4, 1)).reshape(2 * len(a), -1, 4)


def acc_registers(c):
    """Deal an accumulator, of shape (16 * warps, N), into elements indexed by [thread, i]."""
    parts = c.reshape(-1, 2, 8, c.shape[1] // 8, 4, 2)  # warp, half, group, block of columns, slot, pair
    return np.ascontiguousarray(parts.transpose(0, 2, 4, 3, 1, 5)).reshape(2 * len(c), -1)


def swizzle(data, span):
    """Return the bytes of rows of `span` bytes as they lie in shared memory."""
    chunks = np.ascontiguousarray(data).view(np.uint8).reshape(-1, 16)
    index = np.arange(len(chunks))
    return chunks[index ^ (index // 8 % (span // 16)) if span else index].ravel()
