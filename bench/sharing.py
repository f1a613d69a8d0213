"""How much a matmul slows while another kernel holds some SMs, as one that talks to other GPUs does."""

import statistics
from collections.abc import Callable
from typing import Any

import kt
from bench import hand_written
from bench.events import timed

SIZE, HELD_SMS = 8192, 8
HOLD_CYCLES = 100_000_000  # which outlasts the launches that are timed
HOLD_SHARED_BYTES = 160 << 10  # so that no block of a matmul fits beside it
ROUNDS, LAUNCHES = 5, 5
ZERO = kt.PaddingMode.ZERO


@kt.transpile(grid=lambda p: (kt.cdiv(p.c.shape[0], 128), kt.cdiv(p.c.shape[1], 256)))
def matmul(a: kt.In, b: kt.In, c: kt.Out) -> None:
    m, n = kt.bid(0), kt.bid(1)
    acc = kt.zeros((128, 256), kt.float32)
    for k in range(kt.cdiv(a.shape[1], 64)):
        acc = kt.mma(
            kt.load(a, (m, k), (128, 64), padding_mode=ZERO), kt.load(b, (k, n), (64, 256), padding_mode=ZERO), acc
        )
    kt.store(c, (m, n), acc.astype(c.dtype))


def rows() -> list[dict[str, Any]]:
    import torch

    a, b = (torch.randint(-1, 2, (SIZE, SIZE), device="cuda").half() for _ in range(2))  # so that the sums are exact
    c, expected = torch.empty_like(a), a @ b
    main, side = torch.cuda.Stream(), torch.cuda.Stream()

    def milliseconds(call: Callable[[], Any], is_held: bool) -> float:
        c.fill_(torch.nan)
        torch.cuda.synchronize()
        if is_held:
            hand_written.hold(HELD_SMS, HOLD_SHARED_BYTES, HOLD_CYCLES, side.cuda_stream)
        with torch.cuda.stream(main):
            call()
            taken = timed(call, LAUNCHES)()
        if is_held and side.query():
            raise RuntimeError("the SMs were let go before the matmuls had ended")
        if not torch.equal(c, expected):
            raise RuntimeError("a matmul was wrong")
        return taken

    found = []
    for name, call in {"kt": lambda: matmul(a, b, c), "cuBLAS": lambda: torch.matmul(a, b, out=c)}.items():
        rounds = [(milliseconds(call, False), milliseconds(call, True)) for _ in range(ROUNDS)]
        alone, held = map(statistics.median, zip(*rounds))
        found.append({"name": name, "alone_ms": alone, "held_ms": held, "slowdown": held / alone})
    return found
