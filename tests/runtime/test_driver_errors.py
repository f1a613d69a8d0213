"""What kt says when the driver reports a failure."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from fake_cuda import CupyArray, vectors
from sample_kernels import fresh, scale, shift

import kt
from kt.runtime.cuda import driver_errors, nvrtc

ILLEGAL_ADDRESS = 700
NOTHING = 'extern "C" __global__ void idle() {}'
SCALE = r"`scale` \(sample_kernels.py:\d+\)"
SHIFT = r"`shift` \(sample_kernels.py:\d+\)"


def idle(x): ...


def launch_shift():
    shift[1](CupyArray(np.zeros((8, 8), np.float32)), CupyArray(np.zeros((8, 8), np.float32)), 1.0)


@pytest.mark.parametrize("path", ["slow", "repeated", "bound"])
def test_a_fault_is_blamed_on_the_launch_before_the_one_that_reports_it(fake_gpu, monkeypatch, path):
    monkeypatch.delenv("CUDA_LAUNCH_BLOCKING", raising=False)
    kernel, arguments = fresh(scale), (*vectors(), 2.0)
    if path == "repeated":
        kernel[1](*arguments)
    launch_shift()
    kernel.bind(1, *arguments)() if path == "bound" else kernel[1](*arguments)
    fake_gpu.next_status = ILLEGAL_ADDRESS
    expected = f"(?s)launching `shift`.*ILLEGAL_ADDRESS.*most likely {SCALE}, the last.*Before it came {SHIFT}\\. "
    with pytest.raises(kt.LaunchError, match=expected) as caught:
        launch_shift()
    assert re.search("restart.*KT_CHECK=1.*KT_LINEINFO=1.*CUDA_LAUNCH_BLOCKING=1", caught.value.help)


@pytest.mark.parametrize(("blocking", "suspect"), [("1", f"{SHIFT} itself"), ("0", "another library's")])
def test_a_fault_at_the_first_launch(fake_gpu, monkeypatch, blocking, suspect):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", blocking)
    fake_gpu.next_status = ILLEGAL_ADDRESS
    with pytest.raises(kt.LaunchError, match=f"most likely {suspect}"):
        launch_shift()


@pytest.mark.parametrize(
    ("call", "action"),
    [
        ("cuStreamSynchronize", lambda fake: scale[1](np.ones(64, np.float32), np.ones(64, np.float32), 2.0)),
        ("cuMemAlloc", lambda fake: kt.to_device(np.ones(4))),
        ("cuModuleLoadData", lambda fake: launch_shift()),
        ("cuPointerGetAttribute", lambda fake: scale[1](fake.interface_array(np.ones(4)), np.ones(4), 2.0)),
    ],
)
def test_a_fault_names_its_kernel_whichever_call_reports_it(fake_gpu, call, action):
    scale[1](*vectors(), 2.0)
    setattr(fake_gpu, call, lambda *arguments: (ILLEGAL_ADDRESS, None))
    with pytest.raises(kt.LaunchError, match=f"(?s){call} reported.*most likely {SCALE}.*restart"):
        action(fake_gpu)


def test_the_sticky_statuses_are_those_of_the_header():
    folders = [Path("/usr/local/cuda"), Path(shutil.which("nvcc") or "/").resolve().parent.parent]
    header = next((path for folder in folders if (path := folder / "include/cuda.h").is_file()), None)
    if header is None:
        pytest.skip("needs a CUDA toolkit")
    entries = re.findall(
        r"/\*\*((?:(?!\*/).)*)\*/\s*CUDA_ERROR_\w+\s*=\s*(\d+)", header.read_text("latin-1"), re.DOTALL
    )
    fatal = {int(status) for comment, status in entries if "relaunched" in comment and int(status) in range(700, 722)}
    assert ILLEGAL_ADDRESS in fatal and fatal <= driver_errors._KERNEL_FAULTS


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (226, "CONTAINED.*no longer use the GPU\nhelp: restart the process$"),
        (701, "OUT_OF_RESOURCES.*registers"),
        (906, "CAPTURE_IMPLICIT.*the stream that captures"),
        (912, "INVALID_CLUSTER_SIZE.*up to 8"),
        (998, "failed with"),
    ],
)
def test_a_failed_launch_says_what_to_do(fake_gpu, status, message):
    fake_gpu.next_status = status
    with pytest.raises(kt.LaunchError, match=f"(?s)`shift`.*{message}"):
        launch_shift()


@pytest.mark.parametrize("cluster", [8, 9, 16])
def test_a_cluster_above_the_portable_size_is_opted_into(fake_gpu, handwritten, cluster):
    handwritten(idle, NOTHING, [], cluster=cluster)[cluster](vectors()[0])
    assert fake_gpu.launches[-1].cluster == cluster


def test_static_shared_memory_that_leaves_no_room_is_explained(fake_gpu, handwritten):
    fake_gpu.cuFuncSetAttribute = lambda *arguments: (1,)
    with pytest.raises(kt.LaunchError, match="(?s)`idle` cannot be loaded.*230000 bytes.*static.*232448"):
        handwritten(idle, NOTHING, [], shared_bytes=230000)[1](vectors()[0])


def test_a_cubin_that_the_driver_refuses_gets_an_error_with_both_versions(fake_gpu):
    images = []
    fake_gpu.cuModuleLoadData = lambda image: images.append(image) or (200, None)
    with pytest.raises(kt.SetupError, match=rf"(?s)NVRTC is {nvrtc.version()}.*CUDA 13\.0.*KT_NVRTC"):
        launch_shift()
    assert [image[:4] for image in images] == [b"\x7fELF"]


def test_a_function_that_the_driver_lacks_asks_for_a_newer_one(fake_gpu):
    def absent(*arguments):
        raise RuntimeError('Function "cuModuleLoadData" not found')

    fake_gpu.cuModuleLoadData = absent
    with pytest.raises(kt.SetupError, match="(?s)too old.*cuModuleLoadData.*r535"):
        launch_shift()


@pytest.mark.parametrize(
    ("arch", "message"), [(70, "sm_70.*sm_75.*KT_BACKEND=cpu"), (990, r"NVRTC 1\d\.\d+.*sm_990.*(upgrade|KT_NVRTC=)")]
)
def test_a_gpu_that_nvrtc_cannot_serve_gets_both_versions_and_the_fix(fake_gpu, arch, message):
    fake_gpu.arch = arch
    with pytest.raises(kt.SetupError, match=f"(?s){message}"):
        launch_shift()
