"""Runs each test with the code of three architectures, and so on every tier."""

import importlib.util
import re

import pytest

from kt.runtime.build import binaries
from verdicts import nvrtc_output

TIERS = {"sm_75": "mma.sync", "sm_80": "mma.sync", "sm_90": "wgmma"}


@pytest.fixture(params=TIERS)
def arch(request, monkeypatch, card_arch):
    needs = int(request.param.removeprefix("sm_"))
    if card_arch is not None and (card_arch != 90 if needs == 90 else card_arch < needs):
        pytest.skip(f"an sm_{card_arch} card cannot run code for {request.param}; KT_BACKEND=cpu can")
    monkeypatch.setenv("KT_ARCH", request.param)
    return request.param


@pytest.fixture
def launch(arch, card_arch):
    """Launch a kernel, and check how its products were compiled.

    `expect` is "best" for the architecture's highest tier, "tensor cores" for any tier above FMA loops where the
    architecture has one for the dtype, the name of a tier, or None for any.
    """

    def launch(kernel, grid, *arguments, expect="best"):
        kernel[grid](*arguments)
        if importlib.util.find_spec("cuda") is None:  # no NVRTC
            return
        with pytest.MonkeyPatch.context() as patch:
            if card_arch is None:  # on a GPU the launch has left the cubin in the cache
                patch.setattr(binaries, "cubin", lambda program, *_: nvrtc_output(program))
            built = kernel.compile(*arguments, arch=arch)
        assert not re.search(r"C75\d\d", built.log), built.log
        allowed = {
            "best": {TIERS[arch]},
            "tensor cores": {"mma.sync", "wgmma"},
            None: {*TIERS.values(), "fma"},
        }.get(expect, {expect})
        assert built.products
        for product in built.products:
            lacks_dtype = arch == "sm_75" and re.search("not (bfloat16|tfloat32)", product.reason)
            assert product.tier in ({"fma"} if lacks_dtype else allowed), product
            assert product.reason or product.tier == TIERS[arch], product

    return launch
