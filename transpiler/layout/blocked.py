"""The layout that makes accesses to global memory wide and coalesced."""

from __future__ import annotations

import itertools

from kt.transpiler.layout.registers import REGISTER, THREAD, Bit, Layout, bit_count

SECTOR_BYTES = 32  # the unit in which the caches fetch


def blocked(shape: tuple[int, ...], threads: int, axis: int | None = None, run: int = 1) -> Layout:
    """Give each thread `run` neighbours along `axis`, the next threads the next runs, and more registers the rest."""
    order = sorted(range(len(shape)), key=lambda k: (k != axis, -k))
    run_bits = bit_count(run)
    sources = itertools.chain(
        (Bit(REGISTER, number) for number in range(run_bits)),
        (Bit(THREAD, number) for number in range(bit_count(threads))),
        (Bit(REGISTER, number) for number in itertools.count(run_bits)),
    )
    axes = {k: tuple(itertools.islice(sources, bit_count(shape[k]))) for k in order}
    return Layout(shape, tuple(axes[k] for k in range(len(shape))))


def longest_run(extent: int, limit: int) -> int:
    """The longest power-of-two run, up to `limit`, that divides `extent`."""
    return min(extent & -extent, limit)
