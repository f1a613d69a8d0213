"""The environment that every test runs in, the `gpu` marker and the `--update-golden` option."""

import ctypes
import functools
import gc
import os
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("support", "mma.fixtures", "threads.fixtures")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected files under golden/")


def pytest_configure(config):
    if config.getoption("--update-golden") and os.environ.get("CI"):
        raise pytest.UsageError("--update-golden is refused under CI: run it locally, and read the diff")
    os.environ["KT_VERIFY"] = "1"
    if not os.environ.get("KT_CACHE_DIR"):  # parallel workers inherit the folder from the main process
        folder = os.environ["KT_CACHE_DIR"] = tempfile.mkdtemp(prefix="kt-test-cache-")
        config.add_cleanup(functools.partial(shutil.rmtree, folder, ignore_errors=True))


def pytest_collection_finish():
    gc.freeze()  # each full collection would go through all of PyTorch and JAX


@functools.cache
def _card_arch():
    """Ask the driver directly, so that a fault in kt's own detection fails tests instead of skipping them."""
    if os.environ.get("KT_BACKEND") == "cpu":
        return None
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0):
        return None
    return major.value * 10 + minor.value


@pytest.fixture
def card_arch():
    """The GPU's compute capability times ten, or None where kernels run on the CPU."""
    return _card_arch()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _card_arch() is None:
        pytest.skip("needs a GPU")
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and value in ("sm_100", "sm_120") for value in values) and _nvrtc_lacks_blackwell():
        pytest.skip("needs NVRTC 12.8 or later")


def _nvrtc_lacks_blackwell():
    from kt.runtime.cuda import nvrtc, nvrtc_builds

    return bool(nvrtc_builds.installed()) and nvrtc.release() < (12, 8)
