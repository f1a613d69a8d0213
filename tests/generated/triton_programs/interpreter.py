"""Runs programs on Triton's interpreter. That takes a process of its own, since it rewrites `triton.language`."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from generated.triton_programs.programs import PRELUDE, Program
from generated.triton_programs.tilings import Tiling
from language.modules import import_text


def generate(seed, *, for_interpreter):
    return Tiling(seed) if seed % 2 else Program(seed, for_interpreter=for_interpreter)


def kernel_of(program, folder):
    return import_text(Path(folder) / f"triton_{program.seed}.py", f"{PRELUDE}\n\n{program.source}").program


def interpret(seeds, folder):
    """Leave each program's arrays in `folder`, as `<seed>.npz`, unless the interpreter fails on it."""
    environment = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, str(folder), *map(str, seeds)], env=environment, check=True)


def let_scalars_bound_loops():
    """The interpreter holds a scalar as an array of one element, of which NumPy 2.4 refuses to make an `int`."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang_tensor

    def patch_more(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_more


def main(folder, *seeds):
    import torch
    from triton.runtime.errors import InterpreterError

    let_scalars_bound_loops()
    for seed in map(int, seeds):
        program = generate(seed, for_interpreter=True)
        given = program.arguments()
        arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        with np.errstate(all="ignore"), contextlib.suppress(InterpreterError):
            kernel_of(program, folder)[(program.grid,)](
                **given | {name: torch.from_numpy(a) for name, a in arrays.items()}
            )
            np.savez_compressed(Path(folder) / f"{seed}.npz", **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
