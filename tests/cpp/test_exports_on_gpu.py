"""Exported launchers on a real GPU."""

import dataclasses
import math
from pathlib import Path

import pytest

from bench.export import CASES, Case, build_all, exported_launch
from cpp.tools import export, needs_nvcc, run

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, needs_nvcc]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)

SMALL = {
    "softmax": ((64, 4001), (64, 1, 1)),
    "matmul": ((300, 300), (3 * 2, 1, 1)),
    "attention": ((2, 300, 128), (3, 2, 1)),
    "tf32_matmul": ((300, 300), (2, 3, 1)),
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    major, minor = torch.cuda.get_device_capability()
    return build_all(major * 10 + minor, tmp_path_factory.mktemp("exports"))


def both_results(case, library, arrays):
    results = []
    for launch in (lambda: case.launch_from_python(arrays), exported_launch(case, library, arrays)):
        arrays[-1].fill_(math.nan)
        launch()
        results.append(arrays[-1].clone())
    return results


@each_case
def test_the_bits_are_those_of_the_python_launch(case, libraries):
    arrays = [case.random_array(shape) for shape in case.shapes.values()]
    assert torch.equal(*both_results(case, libraries[case.name], arrays))


@each_case
def test_a_misaligned_view_is_right(case, libraries):
    shape, grid = SMALL[case.name]
    padded = [case.random_array((*shape[:-1], shape[-1] + 3)) for _ in case.shapes]
    border = padded[-1][..., [0, -2, -1]].clone()
    small = dataclasses.replace(case, grid=grid)
    expected, actual = both_results(small, libraries[case.name], [each[..., 1:-2] for each in padded])
    torch.testing.assert_close(actual, expected, rtol=2e-2, atol=1e-6 if case.name == "softmax" else 2e-2)
    assert torch.equal(padded[-1][..., [0, -2, -1]], border)


def test_a_launch_can_be_captured(libraries):
    case = CASES[1]
    arrays = [case.random_array(shape) for shape in case.shapes.values()]
    expected, _ = both_results(case, libraries[case.name], arrays)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        exported_launch(case, libraries[case.name], arrays, torch.cuda.current_stream().cuda_stream)()
    arrays[-1].zero_()
    graph.replay()
    assert torch.equal(arrays[-1], expected)


@pytest.mark.parametrize(("archs", "width"), [("80,90", 256), ("75,80,86", 64)])
def test_an_export_for_several_gpus_is_right_from_older_ptx(archs, width, card_arch, tmp_path):
    if card_arch < 80:
        pytest.skip("needs sm_80 or later")
    options = ["--c-interface", f"--arch={archs}", "--arg=a,b,c=float16[256,256]", f"--arg=TN={width}"]
    assert export(Path(__file__).with_name("exported.py:product"), tmp_path, *options) == 0
    flags = ["-std=c++17", "-shared", "-Xcompiler=-fPIC", f"-gencode=arch=compute_80,code=sm_{card_arch}"]
    run("nvcc", *flags, tmp_path / "product.cu", "-o", tmp_path / "product.so")
    case = Case("product", {}, (2, 256 // width, 1), {})
    for start in (0, 1):  # the second is misaligned
        a, b, c = (torch.randint(-2, 3, (256, 264), device="cuda").half()[:, start : start + 256] for _ in range(3))
        exported_launch(case, tmp_path / "product.so", [a, b, c])()
        assert torch.equal(c.double(), a.double() @ b.double())


def test_tensor_maps_of_slices_clip_as_the_slices_do(card_arch, tmp_path):
    if card_arch != 90:
        pytest.skip("needs sm_90")
    options = ["--c-interface", "--arch=90", "--arg=a,b,c=float16[128,64]"]
    assert export(Path(__file__).with_name("exported.py:corner_product"), tmp_path, *options) == 0
    assert (tmp_path / "corner_product.cu").read_text().count(".in_windows(") == 2
    flags = ["-std=c++17", "-shared", "-Xcompiler=-fPIC", "-gencode=arch=compute_90a,code=sm_90a"]
    run("nvcc", *flags, tmp_path / "corner_product.cu", "-o", tmp_path / "product.so")
    a, b, c = (torch.randint(-2, 3, (128, 64), device="cuda").half() for _ in range(3))
    expected = c.clone()
    expected[5:55], expected[55:65] = a[3:53, 8:48] @ b[:40], 0
    exported_launch(Case("corner_product", {}, (1, 1, 1), {}), tmp_path / "product.so", [a, b, c])()
    assert torch.equal(c, expected)
