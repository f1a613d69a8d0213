"""Helpers that kernels in other modules call. They must see this module's globals, not their callers'."""

import kt

GAIN = 3
SHAPE = (4, 8)


def amplify(x, offset=GAIN * 2):
    return x * GAIN + offset


def load_and_centre(array):
    tile = kt.load(array, (0, 0), SHAPE)
    return tile - kt.min(tile), amplify(tile)


def mismatched(x):
    return x + kt.zeros((3, 3), kt.float32)  # <-
