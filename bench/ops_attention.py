"""Times `kt.ops.attention` beside cuDNN's, forward and backward: `python -m bench.ops_attention [GROUP ...]`.

A dense case has 16,384 tokens in all, and heads of 2,048 features in all. cuDNN gets packed sequences as a dense batch,
and paged keys out of their pages. Each result is checked first. A ratio above 1 means that kt is faster.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.events import timed
from kt import ops

TOKENS, FEATURES, PAGE = 16384, 2048, 16
MAX_ERROR = 1e-2  # of a result's norm, against cuDNN's
FLUSHED_BYTES = 1 << 30  # clears L2, and lasts until the host has queued the call that is timed


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    d: int
    causal: bool = False
    form: str = "contiguous"  # or "transposed", "packed" or "paged"

    def __str__(self) -> str:
        sizes = f"{self.batch}x{self.heads}:{self.key_heads}x{self.queries}:{self.keys}x{self.d}"
        return f"{sizes} {'causal ' * self.causal}{self.form}"


def dense(d: int, causal: bool, seq: int, form: str = "contiguous") -> Case:
    return Case(TOKENS // seq, FEATURES // d, FEATURES // d, seq, seq, d, causal, form)


GROUPS = {
    "dense": [dense(*each) for each in itertools.product((64, 128, 256), (False, True), [512 << n for n in range(6)])],
    "models": [
        *(dense(d, True, 2048, form) for d in (64, 128) for form in ("transposed", "packed")),
        *(dense(d, True, 2048) for d in (80, 96, 192)),
        dense(128, True, 3000),
        dense(64, False, 197),
        *(Case(batch, 32, 8, seq, seq, 64, True, "transposed") for batch, seq in ((1, 512), (1, 2048), (4, 2048))),
        Case(1, 32, 8, 8192, 8192, 128, True, "transposed"),
        Case(2, 16, 16, 4096, 77, 64),
    ],
    "decoding": [
        Case(batch, 32, 8, queries, keys, d, False, form)
        for batch, queries, keys in ((1, 1, 1024), (1, 1, 65536), (8, 1, 2048), (20, 1, 4096), (1, 64, 32768))
        for d in (64, 128)
        for form in ("contiguous", "paged")[: 1 + (queries == 1)]
    ],
}


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def make_inputs(case: Case) -> Iterator[Tensor]:
    for heads, seq in ((case.heads, case.queries), (case.key_heads, case.keys), (case.key_heads, case.keys)):
        x = torch.randn(case.batch, seq, heads, case.d, dtype=torch.bfloat16, device="cuda").transpose(1, 2)
        yield x.contiguous() if case.form == "contiguous" else x


def our_call(case: Case, q: Tensor, k: Tensor, v: Tensor) -> Callable[[], Tensor]:
    integers = {"dtype": torch.int32, "device": q.device}
    if case.form == "packed":
        starts = torch.arange(case.batch + 1, **integers) * case.keys
        rows = [x.transpose(1, 2).flatten(0, 1).transpose(0, 1)[None] for x in (q, k, v)]
        packed = partial(ops.attention, *rows, case.causal, query_starts=starts)
        return lambda: packed().squeeze(0).unflatten(1, (case.batch, -1)).transpose(0, 1)
    if case.form == "paged":
        table = torch.randperm(case.batch * case.keys // PAGE, **integers)
        pages = [x.transpose(1, 2).reshape(len(table), PAGE, -1, case.d)[table.argsort()] for x in (k, v)]
        lengths = torch.full((case.batch,), case.keys, **integers)
        caches = [x.transpose(1, 2) for x in pages]
        return partial(ops.paged_attention, q, *caches, table.view(case.batch, -1), lengths)
    return partial(ops.attention, q, k, v, case.causal)


def race(ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> tuple[float, float]:
    """Return the median microseconds of each. The GPU's clock follows the power drawn, so they take turns."""
    results = [(each,) if isinstance(each, Tensor) else each for each in (ours(), theirs())]
    for found, expected in zip(*results, strict=True):
        if not (error := (found.float() - expected).norm() / expected.float().norm()) < MAX_ERROR:
            raise AssertionError(f"the relative error is {error:.1e}")
    flushed, times = torch.empty(FLUSHED_BYTES, dtype=torch.int8, device="cuda"), ([], [])
    for side in (0, 1, 1, 0) * rounds:
        flushed.zero_()
        times[side].append(timed((ours, theirs)[side]))
    first, second = (1000 * statistics.median(wait() for wait in each) for each in times)
    return first, second


def measure(case: Case, rounds: int) -> dict[str, tuple[float, float]]:
    inputs = list(make_inputs(case))
    times = {"forward": race(our_call(case, *inputs), partial(cudnn, *inputs, case.causal), rounds)}
    if case.queries > 64:
        inputs = [x.requires_grad_() for x in inputs]
        outputs = our_call(case, *inputs)(), cudnn(*inputs, case.causal)
        grad = torch.randn_like(outputs[1])
        ours, theirs = (partial(torch.autograd.grad, out, inputs, grad, retain_graph=True) for out in outputs)
        times["backward"] = race(ours, theirs, rounds)
    return times


def report(group: str, rounds: int) -> None:
    ratios: dict[str, list[float]] = {}
    for case in GROUPS[group]:
        line = f"{case!s:44}"
        for name, (ours, theirs) in measure(case, rounds).items():
            ratios.setdefault(name, []).append(theirs / ours)
            line += f"  {name} {ours:8.1f} us, cuDNN {theirs:8.1f} us, {theirs / ours:5.2f}"
        print(line, flush=True)
    for name, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"{group}, {name}: geometric mean {mean:.3f}, least {min(each):.3f}, greatest {max(each):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ops_attention", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=10, help="each times both sides twice (default: 10)")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    for group in options.groups or GROUPS:
        report(group, options.rounds)


if __name__ == "__main__":
    main()
