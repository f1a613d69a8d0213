"""Generated Triton programs give on kt what Triton gives: compiled Triton on a GPU, and otherwise its interpreter.

By default a few fixed ones run. `KT_TRITON_PROGRAMS=500` runs 500, and `KT_TRITON_PROGRAMS=120:130` those from
120 up to 130. Even seeds mix all the operations, and odd ones walk over matrices.
"""

import os

import numpy as np
import pytest

import kt
from generated.triton_programs.interpreter import generate, interpret, kernel_of
from support import assert_equal

triton = pytest.importorskip("triton")
torch = pytest.importorskip("torch")

FIXED = range(8)
SEEDS = range(*map(int, os.environ.get("KT_TRITON_PROGRAMS", str(FIXED.stop)).split(":")))
FLOAT16 = 110  # as `record` writes that dtype


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interpreted")
    interpret(SEEDS, folder)
    return folder


def arrays_after(kernel, program, device):
    given = program.arguments()
    tensors = {name: torch.from_numpy(x).to(device) for name, x in given.items() if isinstance(x, np.ndarray)}
    kernel[(program.grid,)](**given | tensors, num_warps=program.num_warps)
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def compare(program, actual, expected):
    for place, variable in enumerate(program.records):
        assert actual["dtypes"][place] == expected["dtypes"][place], f"the dtype of `{variable}`"
        assert_equal(actual["ints"][place], expected["ints"][place], f"`{variable}`")
        tolerance = 0 if place not in program.approximate else 2e-3 if actual["dtypes"][place] == FLOAT16 else 2e-6
        floats = actual["floats"][place], expected["floats"][place]
        np.testing.assert_allclose(*floats, rtol=tolerance, atol=tolerance, err_msg=f"`{variable}`")
    for name in actual.keys() - {"floats"}:
        assert_equal(actual[name], expected[name], f"`{name}`")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_triton(seed, tmp_path, card_arch, request):
    device = "cuda" if card_arch is not None and torch.cuda.is_available() else "cpu"
    program = generate(seed, for_interpreter=device == "cpu")
    given = {name: getattr(value, "dtype", value) for name, value in program.arguments().items()}
    print(f"KT_TRITON_PROGRAMS={seed}:{seed + 1}, with {given}:\n{program.source}")
    kernel = kernel_of(program, tmp_path)
    if device == "cuda":
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
        expected = arrays_after(kernel, program, device)
    elif (saved := request.getfixturevalue("interpreted") / f"{seed}.npz").exists() or seed in FIXED:
        expected = dict(np.load(saved))
    else:
        pytest.skip("Triton's interpreter fails on this program")
    compare(program, arrays_after(kt.from_triton(kernel), program, device), expected)
