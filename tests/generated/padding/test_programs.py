"""Generated programs on ragged tiles give what NumPy gives on the unpadded arrays.

By default a few fixed ones run. `KT_RAGGED=5000` runs that many, and `KT_RAGGED=120:130` those from 120 up to 130.
A kernel holds a batch of programs, and pytest-xdist can share out the batches. One in four runs in checked mode.
"""

import os
import random
import textwrap

import numpy as np
import pytest

import kt
from generated.padding.programs import HELPERS, PARAMETERS, SCALARS, Program, make_arrays
from language.modules import import_text
from support import assert_equal

BATCH = 10
CHOSEN = range(*map(int, os.environ.get("KT_RAGGED", "20").split(":")))
HEAD = "import kt\n\nRELAXED, DEVICE = kt.MemoryOrder.RELAXED, kt.MemoryScope.DEVICE\n\n\n"


def as_stored(shape):
    return shape or (1,)


def source_of(programs):
    """Each result goes to a part of `outs[rank - 1]` that has NumPy's shape, so all else of its tile is skipped."""
    parameters, functions, slot = ", ".join(["outs", *PARAMETERS]), [], 0
    for program in programs:
        lines = list(program.lines)
        for result in program.results:
            shape = as_stored(result.shape)
            part = ", ".join(f":{extent}" for extent in as_stored(result.real.shape))
            tile = f"{result.text}.astype(kt.float64).reshape({(1, *shape)})"
            lines.append(f"kt.store(outs[{len(shape) - 1}][:, {part}], {(slot, *[0] * len(shape))}, {tile})")
            slot += 1
        functions.append(f"def program_{program.seed}({parameters}):\n" + textwrap.indent("\n".join(lines), "    "))
    calls = "".join(f"    program_{program.seed}({parameters})\n" for program in programs)
    return functions, f"{HEAD}{HELPERS}\n\n" + "\n\n\n".join([*functions, f"def batch({parameters}):\n{calls}"])


@pytest.mark.parametrize("batch", sorted({seed // BATCH for seed in CHOSEN}))
def test_ragged_programs_agree_with_numpy(batch, tmp_path, monkeypatch):
    rng = random.Random(f"batch {batch}")
    arrays, warps = make_arrays(rng), rng.choice([None, None, 4, 8])
    programs = [Program(seed, arrays) for seed in range(batch * BATCH, (batch + 1) * BATCH) if seed in CHOSEN]
    if batch % 4 == 1:
        monkeypatch.setenv("KT_CHECK", "1")

    shapes = [as_stored(result.real.shape) for program in programs for result in program.results]
    largest = [np.max([shape for shape in [*shapes, (1,) * rank] if len(shape) == rank], 0) for rank in (1, 2, 3)]
    outs = tuple(np.full((len(shapes), *extents), np.nan) for extents in largest)
    functions, source = source_of(programs)
    kernel = kt.transpile(num_worker_warps=warps)(import_text(tmp_path / f"ragged_{batch}.py", source).batch)
    kernel[1](outs, *((arrays | SCALARS)[name] for name in PARAMETERS))

    slots = iter(enumerate(shapes))
    for program, function in zip(programs, functions):
        for result, (slot, shape) in zip(program.results, slots):
            actual = outs[len(shape) - 1][(slot, *map(slice, shape))]
            what = f"`{result.text}` with KT_RAGGED={program.seed}:{program.seed + 1}, in\n{function}"
            if result.is_exact:
                assert_equal(actual, result.real.reshape(shape), what)
            else:
                np.testing.assert_allclose(actual, result.real.reshape(shape), rtol=1e-5, atol=1e-5, err_msg=what)
