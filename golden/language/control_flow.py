# kt emit:
from typing import TypeVar

import kt

N = TypeVar("N")
LIMIT = 1000


def collatz_steps(n):
    """How many steps take n to 1."""
    steps = 0
    while n != 1:
        if steps == LIMIT:
            return -1
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@kt.transpile
def walk(seeds: kt.In[kt.int32, N], out: kt.Out[kt.int32, N], rounds: int):
    i = kt.bid(0)
    seed = kt.load(seeds, i, ())
    if seed < 1:
        return

    # Fibonacci numbers, skipping every third round.
    a, b = 0, 1
    for k in range(rounds):
        if k % 3 == 2:
            continue
        a, b = b, a + b
        if b > seed:
            break
    kt.store(out, i, a + collatz_steps(seed))
