"""NVRTC accepts the headers of the rarer operations, for the oldest architecture and for Hopper."""

import numpy as np
import pytest

import kt
from support import needs_nvrtc


@kt.transpile
def sampler(x, arrays, out, n):
    kt.grid_dependency_control_wait()
    t = kt.load(x[n:], (0, 0), (12, 200)) + arrays[n].get_raw_memory().load_offset(n)
    decay, state = kt.scan((t.astype(kt.float64), t > 0), 1, lambda a, b, c, d: (a * c, b ^ d), (1, False))
    top, indices = kt.topk(decay[n], 8)
    small = t.astype(kt.float4_e2m1fn).astype(kt.float8_e5m3fnu)
    scales = small.astype(kt.float8_e8m0fnu, rounding_mode=kt.RoundingMode.RP)
    packed = kt.pack_to_bytes(scales[1:5:3, :4])
    old = kt.load(out, 0, 8, memory_order=kt.MemoryOrder.ACQUIRE, memory_scope=kt.MemoryScope.SYS)
    ranks = kt.atomic_cas(kt.Array.from_foreign(x.foreign_pointer, 8, 1), indices, 0, 1).argmax()
    kt.store(out, 0, old + packed, memory_order=kt.MemoryOrder.RELEASE, memory_scope=kt.MemoryScope.DEVICE)
    print(f"{ranks} {n > 0}", state[:2, :2], kt.sigmoid(top))
    assert n**n > 0
    kt.grid_dependency_control_launch_dependents()


@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_the_headers_compile_without_warnings(arch):
    x = np.zeros((16, 256), np.float32)
    built = sampler.compile(x, [x.copy()], np.zeros(8, np.uint8), 1, arch=arch)
    assert built.cubin and "warning" not in built.log, built.log
