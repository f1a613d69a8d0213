"""Programs whose lanes part round warp operations, and two models of them that hold none of kt's code."""

import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

REDUCTIONS = ("sum", "max", "min", "cumsum")
DTYPES = ("int32", "int64", "float32", "float64")

# A kind is a reduction with a dtype, or the last, a vote.
KINDS = len(REDUCTIONS) * len(DTYPES) + 1
NOTE = f"""
import kt
from kt import simt
REDUCTIONS = ({", ".join(f"simt.warp_{name}" for name in REDUCTIONS)})
DTYPES = ({", ".join(f"kt.{name}" for name in DTYPES)})
def note(out, t, kind, number, trips):
    v = t * t % 17 + number
    if kind == {KINDS - 1}:
        found = simt.popc(simt.ballot(v > 0))
    else:
        found = kt.int32(REDUCTIONS[kind % 4](DTYPES[kind // 4](v)))
    out[t] = (out[t] * 3 + found) % 1000003
"""


def indent(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    def __init__(self, seed):
        self.random, self.count, self.helpers = random.Random(seed), 0, []

    def number(self):
        self.count += 1
        return self.count


class OutOfStep(_Writer):
    """Lanes skip operations. `note` marks each by its number and the trips round it."""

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
            half = self.random.choice([0, len(kinds) // 2])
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
        kinds = self.random.sample(range(KINDS), self.random.choice([4, KINDS]))
        body = ["t = simt.index()", "k0 = 0", *self.block(3, ["k0"], [], kinds), "simt.sync()"]
        body += self.block(3, ["k0"], ["return"], kinds)
        return "\n".join([*self.helpers, "def kernel(out):", *indent(body), ""])


class ByPaths:
    """Runs each lane of one warp alone. Those that note the same operation on the same trips are the ones that meet."""

    def __init__(self, source, threads):
        there, visits = defaultdict(dict), defaultdict(list)

        def note(out, t, kind, number, trips):
            there[kind, number, trips][t] = t * t % 17 + number
            visits[t].append((kind, there[kind, number, trips]))

        class Simt:
            sync = staticmethod(lambda: None)

        exec(source, names := {"note": note, "simt": Simt})
        for t in threads:
            Simt.index = staticmethod(lambda t=t: t)
            names["kernel"](None)
        self.results = [self._result(t, visits[t]) for t in threads]
        self._groups = defaultdict(set)
        for (kind, _, _), values in there.items():
            self._groups[kind].add(frozenset(values))

    @staticmethod
    def _result(t, noted):
        result = 0
        for kind, values in noted:
            below = sum(v for lane, v in values.items() if lane <= t)
            found = (sum(values.values()), max(values.values()), min(values.values()), below)[kind % 4]
            result = (result * 3 + (len(values) if kind == KINDS - 1 else found)) % 1000003
        return result

    @property
    def has_two_readings(self):
        """Whether some lanes do an operation that is like one which others do without them."""
        return any(len(groups) > 1 for groups in self._groups.values())

    @property
    def could_meet_as_a_whole(self):
        """Whether the sets of lanes at some like operations make up the warp, each lane once."""

        def covers(groups, taken):
            return len(taken) == 32 or any(covers(groups, taken | each) for each in groups if not taken & each)

        return any(covers([each for each in groups if len(each) < 32], frozenset()) for groups in self._groups.values())


class InStep(_Writer):
    """Every lane does the same sequence of operations, but each role at calls of its own."""

    def mask(self):
        return self.random.choice(["", "", "", "mask=0xFFFFFFFF", "mask=full"])

    def step(self, kind):
        operand = self.random.choice(["v", "v + 1", f"t * {self.number()}"])
        if kind == "sync":
            there = f"s[(t + {self.random.randrange(32)}) % 32]"
            sync = [f"simt.sync_warp({self.mask()})" for _ in range(2)]
            return [f"s[t] = {operand}", sync[0], f"v = (v + {there}) % 1009", sync[1]]
        found = {
            "shuffle": f"simt.shuffle_xor({operand}, {self.random.randrange(32)}, {self.mask()})",
            "vote": f"simt.popc(simt.ballot(({operand}) % 3 == 0, {self.mask()}))",
            "sum": f"simt.warp_sum({operand})",
        }[kind]
        return [f"v = (v * 3 + {found}) % 1009"]

    def block(self, kinds, depth):
        forms = ["arms", "ifs", "return", "dead"]
        forms += ["halves"] * 2 * (len(kinds) > 1) + ["loop"] * 2 * (len(set(kinds)) == 1)
        form = self.random.choice(forms) if depth and self.random.random() < 0.8 else None
        test = self.random.choice(["t == 0", "t < 16", "t % 3 == 1", "t // 4 % 2 == 0"])

        def inner(kinds=kinds):
            return self.block(kinds, depth - 1)

        if form in ("arms", "ifs"):
            other = "else:" if form == "arms" else f"if not {test}:"
            return [f"if {test}:", *indent(inner()), other, *indent(inner())]
        if form == "return":
            head = f"part{self.number()}(s, t, v, n, full)"
            body = [f"if {test}:", *indent([*inner(), "return v"]), *inner(), "return v"]
            self.helpers += [f"def {head}:", *indent(body)]
            return [f"v = {head}"]
        if form == "dead":
            return ["if n > 100:", *indent(self.step(self.random.choice(kinds))), *inner()]
        if form == "halves":
            half = self.random.randrange(1, len(kinds))
            return [*inner(kinds[:half]), *inner(kinds[half:])]
        if form == "loop":
            k, body = f"k{self.number()}", inner(kinds[:1])
            if self.random.random() < 0.5:
                return [f"for {k} in range(n + {len(kinds)}):", *indent(body)]
            return [f"{k} = 0", f"while {k} < n + {len(kinds)}:", f"    {k} += 1", *indent(body)]
        return [line for kind in kinds for line in self.step(kind)]

    def program(self):
        drawn = self.random.choices(["sync", "shuffle", "vote", "sum"], k=self.random.randint(1, 2))
        kinds = [kind for kind in drawn for _ in range(self.random.randint(1, 2))]
        body = ["t = simt.index()", "v = t", "s = simt.shared(32, kt.int32)", "full = n - 1", *self.block(kinds, 4)]
        body += [*self.random.choice([[], ["simt.sync()"]]), "out[t] = v"]
        return "\n".join([*self.helpers, "def kernel(out, n):", *indent(body), ""])


def in_lockstep(source):
    """Run a warp as CUDA does with full masks: each lane's nth operation meets the nth of every other."""
    barrier, own, offers, shared = threading.Barrier(32, timeout=60), threading.local(), [0] * 32, [0] * 32

    def gather(value=None, mask=None):
        offers[own.lane] = value
        barrier.wait()
        found = list(offers)
        barrier.wait()
        return found

    class Simt:
        sync = sync_warp = staticmethod(gather)
        index = staticmethod(lambda: own.lane)
        shared = staticmethod(lambda *_: shared)
        popc = staticmethod(sum)
        ballot = staticmethod(gather)
        warp_sum = staticmethod(lambda value: sum(gather(value)))
        shuffle_xor = staticmethod(lambda value, bits, mask=None: gather(value)[own.lane ^ bits])

    def run(lane):
        own.lane = lane
        names["kernel"](out, 0)

    exec(source, names := {"simt": Simt, "kt": type("kt", (), {"int32": None})})
    out = [0] * 32
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(run, range(32)))
    return out
