"""Which atoms can run an MMA, and why the others cannot."""

from __future__ import annotations

from kt._core.dtypes import bfloat16, float32, float64, tfloat32
from kt._core.target import WARP
from kt.transpiler.hw.atoms import ATOMS, Atom
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, step_depth
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.ops.mma import FLOAT8, Mma, is_zero

MAX_ACCUMULATOR_REGISTERS = 192  # of a thread's 255: the rest hold operands and addresses
NARROW_COLUMNS = 32  # an MMA of so few is soon over, and its loop waits for memory
MAX_MMA_THREADS = 256  # any more, and each has too few registers for that


def oriented(op: Mma, atom: Atom) -> tuple[int, int, bool]:
    """The rows and columns that an atom would get, and whether those are the transpose's."""
    m, n = map(next_power_of_2, op.acc.shape[-2:])
    return (n, m, True) if m < atom.rows <= n and len(op.acc.shape) == 2 else (m, n, False)


def suits_tensor_cores(kernel: KernelIR, op: Mma, depth: int) -> bool:
    return any(
        atom.uses_tensor_cores and not obstacle(kernel, op, atom, *oriented(op, atom)[:2], depth) for atom in ATOMS
    )


def needs_promotion(kernel: KernelIR, op: Mma, atom: Atom) -> bool:
    """Ada and Hopper sum 8-bit floats with fewer bits than float32, so long sums stay outside their tensor cores."""
    truncates = op.a.dtype in FLOAT8 and kernel.target.arch in atom.truncates_float8_on
    return truncates and not op.fast_acc and not is_zero(op.acc)


def obstacle(kernel: KernelIR, op: Mma, atom: Atom, m: int, n: int, k: int) -> str:
    """Why an atom cannot run `op` with these extents, or nothing if it can."""
    dtype, options, names = op.a.dtype, kernel.options, [each.name for each in ATOMS]
    if not atom.uses_tensor_cores:
        return ""
    if options.max_tier is not None and names.index(atom.name) < names.index(options.max_tier):
        return f"max_tier is {options.max_tier!r}"
    if dtype is float32:
        return "float32 is multiplied at full precision by FMA instructions, unless it is cast to tfloat32"
    if dtype is float64 and not kernel.target.has_float64_mma:
        return f"{kernel.target} has no tensor cores that multiply float64 faster"
    if dtype in (bfloat16, tfloat32) and not kernel.target.has_bfloat16_mma:
        return f"the tensor cores of {kernel.target} take float16 but not {dtype}, which needs sm_80 or later"
    if dtype is float64 and not atom.takes_float64:
        return f"{atom} takes no float64"
    if atom.name not in kernel.target.atoms:
        return f"{atom} needs {atom.needs}, and this is {kernel.target}"
    depth, has_batch = step_depth(dtype.itemsize), len(op.acc.shape) > 2
    if m < atom.rows or next_power_of_2(k) < depth:
        return f"{atom} needs at least {atom.rows} rows{' or columns' * (not has_batch)}, and a depth of {depth}"
    if n < FRAGMENT_COLUMNS and m * FRAGMENT_COLUMNS > MAX_ACCUMULATOR_REGISTERS * MAX_MMA_THREADS:
        return f"{atom} makes at least {FRAGMENT_COLUMNS} columns, and this tile has no room for those"
    if has_batch and n < FRAGMENT_COLUMNS:
        return f"with a batch axis, {atom} needs at least {FRAGMENT_COLUMNS} columns"
    if has_batch and not atom.takes_batch:
        return f"{atom} takes no batch axis"
    widest = atom.max_columns or n
    if n > 2 * widest or (n > widest and m > atom.rows):
        return f"{atom} makes {widest} columns at most"
    warps = kernel.group.count // WARP if options.block else options.num_worker_warps
    if atom.threads > WARP and warps not in (None, 8) and (warps != 4 or n > widest):
        return f"{atom} needs 8 warps{' or 4' * (n <= widest)} for this tile, and the kernel asks for {warps}"
    promotes = needs_promotion(kernel, op, atom)
    second = m * n // 2 if m > n or n in op.acc.shape else m * n  # if it can, the MMA runs in halves
    if atom.is_async and promotes and m * n + second > MAX_ACCUMULATOR_REGISTERS * MAX_MMA_THREADS:
        return f"without use_fast_acc, {atom} needs a second accumulator for 8-bit floats, and this tile has no room"
    return ""
