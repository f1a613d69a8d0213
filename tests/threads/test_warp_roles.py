"""Lanes with different roles meet at different calls, as in CUDA, and none waits for a lane that waits elsewhere."""

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal

LANES = np.arange(32)
CASES = []


def gives(expected, n=20):
    """Register a function of a lane's number, `n` and a shared array of zeros, with what it returns in each lane."""

    def register(function):
        CASES.append(pytest.param(function, n, expected, id=function.__name__))
        return function

    return register


def produce(s, n):
    s[0] = 1
    simt.sync_warp()
    for k in range(2, n):
        simt.sync_warp()
        s[0] = k
        simt.sync_warp()


def consume(s, n):
    t = 0
    for k in range(1, n):
        if k > 1:
            simt.sync_warp()
        simt.sync_warp()
        t += s[0]
    return t


@gives(10 * (LANES > 0), n=5)
def producer_and_consumers_in_two_arms(i, n, s):
    t = 0
    if i == 0:
        produce(s, n)
    else:
        t = consume(s, n)
    return t


@gives(10 * (LANES > 0), n=5)
def producer_and_consumers_in_two_ifs(i, n, s):
    t = 0
    if i == 0:
        produce(s, n)
    if i != 0:
        t = consume(s, n)
    return t


@gives(10 * (LANES > 0) * (LANES < 9), n=5)
def consumers_before_the_producer_while_others_idle(i, n, s):
    t = 0
    if 0 < i < 9:
        t = consume(s, n)
    if i == 0:
        produce(s, n)
    return t


@gives((LANES + 16) * (LANES < 16))
def a_sync_in_each_of_two_ifs(i, n, s):
    t = 0
    if i < 16:
        simt.sync_warp()
        t = s[i]
    if i >= 16:
        s[i - 16] = i
        simt.sync_warp()
    return t


@gives(496)
def a_sync_waits_for_an_arm_that_first_sums(i, n, s):
    if i == 0:
        simt.sync_warp()
        t = s[0]
    else:
        t = simt.warp_sum(i)
        if i == 1:
            s[0] = t
        simt.sync_warp()
    return t


@gives(496)
def lanes_that_break_on_different_iterations(i, n, s):
    t = 0
    for k in range(n):
        if k == i % 3:
            t = simt.warp_sum(i)
            break
    return t


@gives(LANES // 8 * 8 + 32)
def groups_with_masks_take_a_lock_in_turn(i, n, s):
    mask, leader = kt.uint32(0xFF) << kt.uint32(i // 8 * 8), i // 8 * 8
    if i >= n + 20:
        return 0
    t = simt.warp_sum(1)
    if i == leader:
        while simt.atomic_cas(s, 0, 0, 1) != 0:
            pass
    t += simt.shuffle(i, leader, mask=mask)
    if i == leader:
        simt.atomic_store(s, 0, 0)
    return t


@gives(190)
def a_sum_in_each_of_two_ifs(i, n, s):
    t = 0
    if i < n:
        t = simt.warp_sum(i)
    if i >= n:
        t = simt.warp_sum(0)
    return t


@gives(190)
def idle_lanes_add_zero_and_return(i, n, s):
    if i >= n:
        return simt.warp_sum(0)
    return simt.warp_sum(i)


@gives(190)
def idle_lanes_add_zero_in_the_other_arm(i, n, s):
    if i < n:  # noqa: SIM108
        t = simt.warp_sum(i)
    else:
        t = simt.warp_sum(0)
    return t


@gives(21845, n=16)
def full_masks_in_two_arms(i, n, s):
    return kt.int32(simt.ballot(i % 2 == 0, mask=0xFFFFFFFF) if i < n else simt.ballot(False, mask=0xFFFFFFFF))


@gives(21845, n=16)
def a_full_mask_in_one_arm(i, n, s):
    return kt.int32(simt.ballot(i % 2 == 0) if i < n else simt.ballot(False, mask=0xFFFFFFFF))


@gives(32)
def full_masks_on_different_iterations(i, n, s):
    t = 0
    for half in range(2):
        if i // 16 == half:
            t = simt.popc(simt.ballot(True, mask=0xFFFFFFFF))
    return t


@gives(np.where(LANES < 16, 3 * LANES + 48, 2 * LANES - 15))
def only_one_arm_shuffles_a_shuffled_value(i, n, s):
    if i < 16:
        t = simt.shuffle_xor(i, 16)
        r = simt.shuffle_xor(t + 1, 16)
    else:
        t = simt.shuffle_xor(i, 16)
        r = simt.shuffle_xor(i * 2, 16)
    return r + t


@gives(LANES ^ 16)
def a_shuffle_that_is_never_reached(i, n, s):
    v = i
    if i < 16:
        if n > 100:
            v = simt.shuffle_xor(v, 1)
        v = simt.shuffle_xor(v, 16)
    else:
        v = simt.shuffle_xor(v, 16)
    return v


@gives(LANES ^ 1)
def shuffles_within_each_half_in_turn(i, n, s):
    v = i
    for half in range(2):
        if i // 16 == half:
            v = simt.shuffle_xor(v, 1)
    return v


@gives(28 * (LANES < 8) + 120 * (LANES < 16))
def two_ifs_that_some_lanes_skip(i, n, s):
    t = 0
    if i < 8:
        t += simt.warp_sum(i)
    if i < 16:
        t += simt.warp_sum(i)
    return t


@gives(8 * (LANES < 8) + 4 * (LANES >= 28))
def votes_on_separate_conditions(i, n, s):
    t = 0
    if i < 8:
        t = simt.popc(simt.ballot(True))
    if i >= 28:
        t = simt.popc(simt.ballot(True))
    return t


@gives(8 * 28 + 24)
def a_sum_of_sums(i, n, s):
    t = 1
    if i < 8:
        t = simt.warp_sum(i)
    return simt.warp_sum(t)


@kt.extern(source='#include "kt/ptx/warp.cuh"\n__device__ int first(int v) { return kt::shuffle(v, 0, ~0u); }')
def first(v: kt.int32) -> kt.int32: ...


@gives(28)
def a_shuffle_in_cpp_follows(i, n, s):
    v = 0
    if i < 8:
        v = simt.warp_sum(i)
    return first(v)


def publish(s, total):
    if simt.lane() == 0:
        simt.atomic_store(s, 0, total)


def poll(s):
    found = 0
    while found == 0:
        found = simt.atomic_load(s, 0)
    return found


@gives(28)
def all_lanes_poll_for_the_sum(i, n, s):
    if i < 8:
        publish(s, simt.warp_sum(i))
    return poll(s)


@gives(28)
def the_other_arm_polls_for_the_sum(i, n, s):
    if i >= 8:
        return poll(s)
    publish(s, total := simt.warp_sum(i))
    return total


@gives(np.where(LANES < 16, LANES + 16, (LANES - 16) // 2 * 2))
def a_run_time_mask_after_a_default_one(i, n, s):
    full = n - 21
    if i < 16:
        return simt.shuffle_xor(simt.shuffle(i, i // 2 * 2), 16, mask=full)
    return simt.shuffle_xor(i, 16, mask=full)


@pytest.mark.parametrize("ends_in_barrier", [False, True])
@pytest.mark.parametrize("function, n, expected", CASES)
def test_roles(function, n, expected, ends_in_barrier, request):
    @kt.transpile(block=32)
    def kernel(out, n):
        i, s = simt.index(), simt.shared(32, kt.int32)
        s[i] = 0
        simt.sync()
        out[i] = function(i, n, s)
        if ends_in_barrier:
            simt.sync()

    if ends_in_barrier:
        request.getfixturevalue("checked")
    kernel[1](out := np.zeros(32, "int32"), n)
    assert_equal(out, np.broadcast_to(expected, 32))
