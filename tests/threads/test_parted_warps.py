"""Warp operations that only some lanes reach give the value over those lanes, or an error."""

import importlib.util
import os
import random
from collections import defaultdict

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, small_integers

PROGRAMS = range(*map(int, os.environ.get("KT_WARP_PROGRAMS", "6").split(":")))


@pytest.fixture(params=["plain", "checked"])
def mode(request):
    if request.param == "checked":
        request.getfixturevalue("checked")


@pytest.mark.parametrize("n", [1, 33, 50, 64])
def test_after_some_lanes_have_returned(mode, n):
    @kt.transpile(block=64)
    def ragged(x, out):
        i = simt.index()
        if i >= len(x):
            return
        v = x[i]
        found = (
            *(simt.warp_sum(v), simt.warp_min(v + 9), simt.warp_max(kt.float64(v - 9)), simt.warp_cumsum(v)),
            *(simt.ballot(True, mask=0xFFFFFFFF), simt.vote_all(i < len(x)), simt.shuffle(v, 0)),
        )
        simt.sync_warp()
        for k, value in enumerate(found):
            out[k, i] = value

    x, out = small_integers(n, "int32"), np.zeros((7, n))
    ragged[1](x, out)
    for first in range(0, n, 32):
        v = x[first : first + 32]
        expected = [v.sum(), v.min() + 9, v.max() - 9, v.cumsum(), 2 ** len(v) - 1, 1, v[0]]
        assert_equal(out[:, first : first + 32], np.broadcast_arrays(*expected))


def test_a_ragged_reduction_before_a_barrier(mode):
    @kt.transpile(block=64)
    def total(x, out):
        parts = simt.shared(2, kt.int32)
        if simt.lane() == 0:
            parts[simt.warp()] = 0
        if simt.index() < len(x):
            part = simt.warp_sum(x[simt.index()])
            if simt.lane() == 0:
                parts[simt.warp()] = part
        simt.sync()
        if simt.thread_idx() == 0:
            simt.atomic_add(out, 0, parts[0] + parts[1])

    x, out = np.arange(77, dtype="int32"), np.zeros(1, "int32")
    total.over(77)(x, out)
    assert out[0] == x.sum()


def tree_sum(v, count, guarded):
    for step in range(5):
        delta = 16 >> step
        other = simt.shuffle_down(v, delta)  # <-
        if not guarded or simt.lane() + delta < count:
            v += other
    return v


@kt.transpile(block=32)
def tree(x, out, GUARDED: kt.Constant[bool]):
    if simt.index() < len(x):
        v = tree_sum(x[simt.index()], len(x), GUARDED)
        if simt.lane() == 0:
            out[0] = v


def test_a_value_from_a_missing_lane_may_be_thrown_away(mode):
    @kt.transpile(block=48)
    def half(x, out):
        i = simt.index()
        v = x[i]
        above = simt.shuffle_down(v, 1)
        out[0, i] = above if i < 47 else -1
        out[1, i] = above * kt.int32(i < 47) + (i < 47 and above > v)
        for delta in (8, 4, 2, 1):
            v += simt.shuffle_down(v, delta)
        if i == 32:
            out[2, 0] = v

    x, out = np.arange(48, dtype="int32"), np.zeros((3, 48), "int32")
    half[1](x, out)
    above = np.r_[1:32, 31, 33:48]
    assert_equal(out[:2], [[*above, -1], [*above + (above > x[:47]), 0]])
    assert out[2, 0] == x[32:].sum()
    for n, guarded in ((21, True), (32, False)):
        tree[1](x[:n], out[0], guarded)
        assert out[0, 0] == x[:n].sum()


@kt.transpile(block=48)
def last_warp(x, out):
    out[simt.index()] = simt.shuffle_xor(x[0], 16)


@kt.transpile(block=32)
def balloted(x, out):
    mask = simt.ballot(simt.index() < len(x))
    if simt.index() < len(x):
        out[simt.index()] = simt.shuffle_down(x[simt.index()], 1, mask=mask)


@kt.transpile(block=32)
def outside_its_mask(x, out):
    if simt.lane() < 4:
        out[simt.index()] = simt.shuffle(x[0], 4, mask=0b1111)


@kt.transpile(block=32)
def in_both_arms(x, out):
    if simt.index() < len(x):
        out[simt.index()] = simt.warp_sum(1)
    else:
        out[simt.index()] = simt.warp_sum(2)


@pytest.mark.parametrize(
    "kernel, constants, message",
    [
        (tree, [False], r"shuffle at test_parted_warps.py:\d+ read this value from a lane that took no part"),
        (last_warp, [], "took no part"),
        (balloted, [], "took no part"),
        (outside_its_mask, [], "took no part"),
        (in_both_arms, [], "two arms"),
    ],
)
def test_a_value_that_has_no_meaning_is_an_error(mode, card_arch, request, kernel, constants, message):
    if not os.environ.get("KT_CHECK"):  # a failure would end the CUDA context
        request.getfixturevalue("on_cpu")
    with pytest.raises(kt.Error, match=message):
        kernel.replace_hints()[1](np.ones(21, "int32"), np.zeros(48, "int32"), *constants)


def test_whole_warps_pay_nothing():
    def across(v):
        return simt.warp_sum(v) + simt.shuffle_down(v, 1)

    @kt.transpile(block=128)
    def whole(x: kt.Disjoint, n: int):
        t, i = simt.thread_idx(), simt.index()
        v = x[i]
        if simt.warp() == 0:
            v = across(v)
        if t < 32 or t > 95 or (simt.block_idx() * 128 + t) >> 5 == n:
            v = across(v)
        if simt.lane() < 16:
            v = simt.shuffle_xor(v, 8, mask=0xFFFF)
        while simt.vote_any(v > 9):
            v = across(v) // 99
        if i // 32 >= n:
            return
        for _ in range(simt.shuffle(v, 0), simt.warp()):
            v = across(v)
        x[i] = v

    @kt.transpile(block=(32, 4))
    def by_rows(x: kt.Disjoint, n: int):
        row, col = simt.indices()
        if row < n:
            x[row, col] = across(x[row, col])

    for kernel, shape in ((whole, 8), (by_rows, (8, 8))):
        source = kernel.emit(np.zeros(shape, "int32"), 1, standalone=False)
        assert not any(word in source for word in ("lanes", "meet", "kt::fail", "ballot")), source


class Writer:
    """Writes control flow that parts the lanes. `note` marks a warp operation by its number and the trips round it."""

    def __init__(self, seed):
        self.random, self.count, self.helpers = random.Random(seed), 0, []

    def number(self):
        self.count += 1
        return self.count

    def test(self, trips):
        n = self.random.randrange(2, 6)
        return f"(t * {self.random.randrange(1, 9)} // {self.random.choice([1, 7, 40])} + {trips[-1]}) % {n} == 0"

    def block(self, depth, trips, exits, kinds):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, trips, exits, kinds)]

    def statement(self, depth, trips, exits, kinds):
        choice = self.random.choice(["note", "note", "leave", *["if", "for", "while", "call"] * (depth > 0)])
        inner, k = depth - 1, f"k{self.number()}"
        if choice == "note":
            return [f"note(out, t, {self.random.choice(kinds)}, {self.number()}, ({', '.join(trips)},))"]
        if choice == "leave":
            return [f"if {self.test(trips)}:", f"    {self.random.choice(exits)}"] if exits else ["pass"]
        if choice == "if":  # like operations in the two arms would meet
            half = len(kinds) // 2
            arms = [indent(self.block(inner, trips, exits, each)) for each in (kinds[half:], kinds[:half]) if each]
            return [f"if {self.test(trips)}:", *arms[0], *(["else:", *arms[1]] if arms[1:] else [])]
        if choice == "call":
            head = f"{k}(out, t, {', '.join(trips)})"
            self.helpers += [f"def {head}:", *indent(self.block(inner, trips, ["return"], kinds))]
            return [head]
        body = indent(self.block(inner, [*trips, k], [*exits, "break", "continue"], kinds))
        stop = self.random.choice(["2", "t % 3", "t // 9 % 4"])
        if choice == "for":
            return [f"for {k} in range({stop}):", *body]
        return [f"{k} = 0", f"while {k} < {stop}:", f"    {k} += 1", *body]

    def program(self):
        body = ["t = simt.index()", "k0 = 0", *self.block(3, ["k0"], [], [0, 1, 2, 3]), "simt.sync()"]
        body += self.block(3, ["k0"], ["return"], [0, 1, 2, 3])
        return "\n".join([*self.helpers, "def kernel(out):", *indent(body), ""])


def indent(lines):
    return [f"    {line}" for line in lines]


NOTE = """
from kt import simt
def note(out, t, kind, number, trips):
    v = t * t % 17 + number
    found = simt.warp_sum(v) if kind == 0 else simt.warp_max(v) if kind == 1 else simt.warp_cumsum(v) if kind == 2 else simt.popc(simt.ballot(v > 0))
    out[t] = (out[t] * 3 + found) % 1000003
"""  # noqa: E501


def by_lanes(source, threads):
    """Run each lane alone. Those that note the same operation on the same trips are the ones that meet."""
    there, visits = defaultdict(dict), defaultdict(list)

    def note(out, t, kind, number, trips):
        there[t // 32, number, trips][t] = t * t % 17 + number
        visits[t].append((kind, there[t // 32, number, trips]))

    class Simt:
        sync = staticmethod(lambda: None)

    exec(source, names := {"note": note, "simt": Simt})
    for t in range(threads):
        Simt.index = staticmethod(lambda t=t: t)
        names["kernel"](None)
    results = [0] * threads
    for t, noted in visits.items():
        for kind, values in noted:
            below = sum(v for lane, v in values.items() if lane <= t)
            found = (sum(values.values()), max(values.values()), below, len(values))[kind]
            results[t] = (results[t] * 3 + found) % 1000003
    return results


@pytest.mark.parametrize("seed", sorted({*PROGRAMS, 29}))  # which has unlike loops in the two arms of an `if`
def test_the_lanes_that_meet_are_those_on_the_same_path(seed, tmp_path):
    """`KT_WARP_PROGRAMS=500` runs the first 500."""
    source, path = Writer(seed).program(), tmp_path / "parted.py"
    path.write_text(NOTE + source)
    spec = importlib.util.spec_from_file_location("parted", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    out = np.zeros(64, "int32")
    kt.transpile(block=64)(module.kernel)[1](out)
    assert_equal(out, by_lanes(source, 64), source)
