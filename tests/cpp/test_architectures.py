"""Which variant an exported launcher gives each GPU, under each list of nvcc's targets. The runtime is a stub."""

import os
import re
from pathlib import Path

import pytest

from cpp.tools import ON_A_STUB, STRICT, export, needs_nvcc, run

pytestmark = needs_nvcc

HERE = Path(__file__).parent
SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 120: 99, 121: 99}
EXPORTS = {  # the dtype of the operands, the tile's width, and --arch
    "wide": ("float16", 256, "80,90"),
    "narrow": ("float16", 64, "80,86"),
    "spread": ("bfloat16", 64, "75,100,120"),
    "fp8": ("float8_e4m3fn", 128, "89,120"),
}
MAIN = """
template <class T>
void show(const char* name, cudaError_t (*launcher)(dim3, kt::Array<const T, 2>, kt::Array<const T, 2>,
                                                    kt::Array<__half, 2>, cudaStream_t)) {
  for (const int offset : {0, 1}) {
    const auto a = reinterpret_cast<const T*>(1 << 20) + offset, b = reinterpret_cast<const T*>(2 << 20);
    const auto c = reinterpret_cast<__half*>(3 << 20);
    std::printf("%s: ", name);
    if (const cudaError_t error = launcher(1, {a, {256, 256}}, {b, {256, 256}}, {c, {256, 256}}, 0)) {
      std::printf("error%d grid=", error);
    }
    std::printf("\\n");
  }
}
int main() { show("wide", wide), show("narrow", narrow), show("spread", spread), show("fp8", fp8); }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    for name, (dtype, width, archs) in EXPORTS.items():
        arguments = [f"--arg=a,b={dtype}[256,256]", "--arg=c=float16[256,256]", f"--arg=TN={width}"]
        assert export(f"{HERE}/exported.py:product", folder, f"--name={name}", f"--arch={archs}", *arguments) == 0
    (folder / "all.cu").write_text("#include <cstdio>\n" + "".join(f'#include "{n}.cu"\n' for n in EXPORTS) + MAIN)
    stub = [*ON_A_STUB, HERE / "stub_runtime.cpp"]
    run("nvcc", *STRICT, "-gencode=arch=compute_75,code=compute_75", folder / "all.cu", *stub, "-o", folder / "all")
    return folder


def compiled(folder, name, target):
    """Return the PTX of each of an export's variants, as nvcc builds it for a target."""
    path = folder / f"{target}.ptx"
    if not path.exists():
        run("nvcc", *STRICT, f"-arch=compute_{target}", "-ptx", folder / "all.cu", "-o", path)
    entries = re.findall(rf"\.entry _ZN\d+{name}_variants(\d+)(.*?)^}}$", path.read_text(), re.DOTALL | re.MULTILINE)
    return {text[: int(length)]: text for length, text in entries}


def chosen(folder, name, gpu, target, **settings):
    """Return the variants that a GPU runs for aligned arrays and for others, given its code from that target."""
    for variant, ptx in compiled(folder, name, target).items():
        settings[f"THREADS_product_{variant}"] = re.search(r"\.maxntid (\d+)", ptx)[1]
    settings |= {"ARCH": str(gpu), "SHARED_BYTES": str(SHARED_KIB[gpu] * 1024)}
    return re.findall(rf"^{name}: .*?(\w+) grid=", run(folder / "all", env=os.environ | settings), re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "gpu", "target", "expected"),
    [
        ("wide", 80, "80", "fast_sm80 general"),
        ("wide", 86, "80", "fast general"),
        ("wide", 87, "80", "fast_sm80 general"),
        ("wide", 89, "80", "fast general"),
        ("wide", 89, "89", "fast general"),
        ("wide", 90, "90a", "fast_sm90a general"),
        ("wide", 90, "80", "fast_sm80 general"),
        ("wide", 100, "100", "fast_sm80 general"),
        ("wide", 120, "80", "fast general"),
        ("wide", 120, "120", "fast general"),
        ("narrow", 80, "80", "fast general"),
        ("narrow", 86, "80", "fast_sm86 general"),
        ("narrow", 120, "120", "fast_sm86 general"),
        ("spread", 75, "75", "fast general"),
        ("spread", 86, "75", "fast general"),
        ("spread", 86, "80", "fast_sm86 general_sm86"),
        ("spread", 100, "100a", "fast_sm100a general_sm86"),
        ("spread", 100, "100", "fast_sm86 general_sm86"),
        ("spread", 120, "120", "fast_sm86 general_sm86"),
        ("fp8", 86, "80", "fast general"),
        ("fp8", 89, "80", "fast general"),
        ("fp8", 89, "89", "fast_sm89 general"),
        ("fp8", 120, "89", "fast_sm89 general"),
        ("fp8", 121, "120", "fast_sm89 general"),
    ],
)
def test_a_gpu_takes_the_best_variant_that_it_can_run(folder, name, gpu, target, expected):
    assert chosen(folder, name, gpu, target) == expected.split()


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(("gpu", "target"), [(80, "80"), (86, "80"), (89, "89"), (100, "100"), (120, "120")])
def test_every_later_gpu_gets_tensor_cores_and_a_pipeline(folder, name, gpu, target):
    fast, general = (compiled(folder, name, target)[each] for each in chosen(folder, name, gpu, target))
    assert "mma.sync" in fast and "cp.async" in fast and "mma.sync" in general


def test_no_code_that_trusts_the_fp8_accumulator_is_built_for_sm_89(folder):
    source = (folder / "fp8.cu").read_text()
    native = [name for name, ptx in compiled(folder, "fp8", "89").items() if ".e4m3.e4m3." in ptx]
    assert native == ["fast_sm89"]
    assert "/*Promote=*/true" in source.partition("namespace fast_sm89 {")[2].partition("// namespace fast_sm89")[0]


def test_architectures_with_the_same_specific_code_each_keep_their_variant(tmp_path):
    arguments = ["--arg=a,b=bfloat16[256,256]", "--arg=c=float16[256,256]", "--arg=TN=64"]
    assert export(f"{HERE}/exported.py:product", tmp_path, "--arch=120,121", *arguments) == 0
    assert re.findall(r"^namespace (fast_\w+a) ", (tmp_path / "product.cu").read_text(), re.MULTILINE) == [
        "fast_sm121a",
        "fast_sm120a",
    ]


def test_a_gpu_without_code_is_refused(folder):
    assert all(each.startswith("error") for each in chosen(folder, "wide", 75, "75"))
    assert chosen(folder, "wide", 86, "75") == ["error209"] * 2


def test_static_shared_memory_counts(folder):
    assert chosen(folder, "wide", 80, "80", STATIC_BYTES="8192") == ["fast", "general"]
    assert chosen(folder, "wide", 86, "80", STATIC_BYTES="8192") == ["general", "general"]
