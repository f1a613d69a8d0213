"""Random Triton kernels that walk over matrices, in the ways from which kt recovers tiles, and in near misses of those.

Every matrix has data on all sides, so an element that is loaded or stored against its mask changes the result. The
elements are small integers, so every sum is exact.
"""

import random

import numpy as np

MIDDLE = 2**18  # each matrix starts here in its array


class Matrix:
    """One of the kernel's matrices, with `rows` and `columns` as the letters of its extents."""

    def __init__(self, program, name, rows, columns):
        self.program, self.name, self.axes, pick = program, name, (rows, columns), program.pick
        self.style = pick(("fresh", "fresh", "pointers", "pointers", "offsets", "base", "block", "descriptor"))
        self.is_flipped = pick((False, False, True))  # its tiles are read or written transposed
        if self.style == "descriptor" and name == "c" and (program.sizes["M"] | program.sizes["N"]) % 8:
            self.style = "block"  # Triton's store would run on to the end of a row's last 16 bytes
        is_plain, is_written = self.style in ("block", "descriptor"), name == "c"
        inner = (not self.is_flipped) if self.style == "descriptor" else pick((0, 1))
        spare, self.start = (0, 0) if self.style == "descriptor" else (pick((0, 0, 0, 16, 3)), pick((0, 0, 0, 32, 5)))
        leading = (384 + spare) * (1 if is_plain else pick((1,) * 9 + (-1,)))
        leading = leading if is_written or is_plain else pick((leading,) * 6 + (0, 16))  # rows may overlap
        self.strides = [program.number(f"{name}_stride{k}", 1 if k == inner else leading) for k in (0, 1)]
        self.shift = program.number(f"{name}_start", self.start)
        self.changes = [
            pick(("{}",) * 5 + ("({} % {})", "tl.minimum({}, {} - 1)", "tl.load(order + {})")) for _ in "rc"
        ]
        self.changes = ["{}" if is_written or axis == "K" else each for axis, each in zip(self.axes, self.changes)]

    def oriented(self, pair):
        return ", ".join(pair[::-1] if self.is_flipped else pair)

    def spread(self, vectors):
        ends = ("[None, :]", "[:, None]") if self.is_flipped else ("[:, None]", "[None, :]")
        return [f"{vector}{end}" for vector, end in zip(vectors, ends)]

    def indices(self, k):
        return [f"({k} + tl.arange(0, BK))" if axis == "K" else f"r{axis.lower()}" for axis in self.axes]

    def offsets(self, k):
        wide = self.program.pick(("", "", ".to(tl.int64)"))
        changed = [change.format(i, axis) + wide for change, i, axis in zip(self.changes, self.indices(k), self.axes)]
        terms = " + ".join(f"{index} * {stride}" for index, stride in zip(self.spread(changed), self.strides))
        return self.program.pick((terms, f"({terms})"))

    def corner(self, k):
        return self.oriented([k if axis == "K" else axis.lower() for axis in self.axes])

    def before_loop(self):
        name, base = self.name, f"{self.name}_ptr + {self.shift}"
        parts = f"{base}, [{self.oriented(self.axes)}], [{self.oriented(self.strides)}]"
        block = f"[{self.oriented([f'B{axis}' for axis in self.axes])}]"
        return {
            "fresh": f"{name}_at = {base}",
            "pointers": f"{name}_at = {base} + {self.offsets('first')}",
            "offsets": f"{name}_at = {self.offsets('first')}",
            "base": f"{name}_at = {base}",
            "block": f"{name}_at = tl.make_block_ptr({parts}, [{self.corner('first')}], {block}, (1, 0))",
            "descriptor": f"{name}_at = tl.make_tensor_descriptor({parts}, {block})",
        }[self.style]

    def advance(self):
        if self.style == "block":
            steps = self.oriented(["step" if axis == "K" else "0" for axis in self.axes])
            return f"{self.name}_at = tl.advance({self.name}_at, [{steps}])"
        stays = self.style in ("fresh", "descriptor") or "K" not in self.axes
        return "pass" if stays else f"{self.name}_at += step * {self.strides[self.axes.index('K')]}"

    def pointers(self):
        at = f"{self.name}_at"
        return {
            "fresh": f"{at} + {self.offsets('k')}",
            "offsets": f"{self.name}_ptr + {self.shift} + {at}",
            "base": f"{at} + {self.offsets('first')}",
        }.get(self.style, at)

    def mask(self):
        pick, indices = self.program.pick, self.spread(self.indices("k"))
        forms = ("{i} < {n}",) * 6 + (
            "{n} > {i}",
            "{i} <= {n} - 1",
            "{i} + 3 < {n}",
            "{i} - low < {n}",
            "2 * {i} < {n}",
        )
        terms = [pick(forms).format(i=i, n=n) for i, n in zip(indices, self.axes) if pick((1, 1, 1, 0))]
        rare = (f"{pick(indices)} >= low", " >= ".join(indices), "tile != 1", f"{pick(indices)} < low + 40")
        terms += [pick(rare)] * pick((0, 0, 0, 1))
        return pick((" & ",) * 9 + (" | ",)).join(f"({term})" for term in terms)

    def load(self):
        checked = self.program.pick(("0, 1", "0, 1", "0,", "1,"))
        if self.style == "descriptor":
            text = f"{self.name}_at.load([{self.corner('k')}])"
        elif self.style == "block":
            text = f"tl.load({self.name}_at, boundary_check=({checked}), padding_option='zero')"
        else:
            mask = self.mask()
            options = f", mask={mask}, other={self.program.pick((0, 0, 0, 0, 1))}" if mask else ""
            text = f"tl.load({self.pointers()}{options})"
        return text + ".T" * self.is_flipped

    def store(self, value):
        value += ".to(c_ptr.dtype.element_ty)" + ".T" * self.is_flipped
        if self.style == "descriptor":
            return f"c_at.store([{self.corner('k')}], {value})"
        if self.style == "block":
            return f"tl.store(c_at, {value}, boundary_check=(0, 1))"
        function = self.program.pick(("store", "store", "store", "atomic_add"))
        return f"tl.{function}({self.pointers()}, {value}, mask={self.mask() or None})"


class Tiling:
    records = ()

    def __init__(self, seed):
        self.random, self.seed, self.numbers, self.constants = random.Random(seed), seed, {}, {}
        pick = self.pick
        self.dtype, self.num_warps = pick(("float16", "float16", "float16", "float32", "int8")), pick((2, 4, 4, 4, 8))
        self.result = "int32" if self.dtype == "int8" else pick(("float16", "float32"))
        has_product = pick((True, True, False))
        for axis in "MNK":
            self.constants[f"B{axis}"] = pick((32, 64, 64, 128) if axis != "K" else (32, 32, 64))
            self.number(axis, pick((48, 64, 100, 128, 129, 144)))
        self.number("low", pick((0, 5, 16, -16)))
        a, b = (Matrix(self, *each) for each in (("aMK", "bKN") if has_product else ("aMK", "bMN")))
        c, matrices = Matrix(self, *"cMN"), (a, b) if has_product else (a,)
        self.grid = pick((1, 2, 3))

        first, step, loop = pick(
            (
                ("0", "BK", ["for k in range(0, K, BK):"]),
                ("0", "BK", ["for j in range(tl.cdiv(K, BK)):", "    k = j * BK"]),
                ("0", "BK", ["for left in range(K, 0, -BK):", "    k = K - left"]),
                ("low", "BK", ["for k in range(low, K, BK):"]),
                ("n // BN * BK", "2 * BK", ["for k in range(first, K, 2 * BK):"]),
                ("2 * BK", "-BK", ["for k in range(2 * BK, -1, -BK):"]),
            )
        )
        if first == "low" and "descriptor" in (a.style, b.style):  # its corner must be aligned
            first = "low * 16 % 32"
            loop = ["for k in range(first, K, BK):"]
        product = pick(("acc = tl.dot(a, b, acc, out_dtype=acc.dtype)", "acc += tl.dot(a, b)"))
        work = product if has_product else "acc += tl.sum(a.to(acc.dtype), 1)[:, None]"
        body = [*(f"{each.name} = {each.load()}" for each in matrices), work]
        body = ["if k != BK:", *(f"    {line}" for line in body)] if pick(range(6)) == 0 else body
        body += [each.advance() for each in matrices]
        lines = [
            "m, n = tile // tl.cdiv(N, BN) * BM, tile % tl.cdiv(N, BN) * BN",
            "rm, rn = m + tl.arange(0, BM), n + tl.arange(0, BN)",
            f"first, step = {first}, {step}",
            *(each.before_loop() for each in (a, b, c)),
            f"acc = tl.zeros((BM, BN), tl.{'int32' if self.dtype == 'int8' else 'float32'})",
            *loop,
            *(f"    {line}" for line in body),
            *([] if has_product else [f"acc += {b.load()}"]),
            *pick(([], [], [f"acc += {c.load()}", "tl.debug_barrier()"])),
            c.store("acc"),
        ]
        tiles = "tl.cdiv(M, BM) * tl.cdiv(N, BN)"
        if pick((True, False)):
            head = f"for tile in range(tl.program_id(0), {tiles}, tl.num_programs(0)):"
            self.lines = [head, *(f"    {line}" for line in lines)]
        else:
            self.lines = ["tile = tl.program_id(0)", *lines]
            self.grid = -(-self.sizes["M"] // self.sizes["BM"]) * -(-self.sizes["N"] // self.sizes["BN"])

    def pick(self, choices):
        return self.random.choice(choices)

    def number(self, name, value):
        self.pick((self.numbers, self.numbers, self.constants))[name] = value
        return name

    @property
    def sizes(self):
        return self.numbers | self.constants

    @property
    def source(self):
        parameters = [
            "a_ptr, b_ptr, c_ptr, order",
            *self.numbers,
            *(f"{name}: tl.constexpr" for name in self.constants),
        ]
        moves = [f"{name}_ptr += {MIDDLE}" for name in "abc"]
        return "\n    ".join([f"@triton.jit\ndef program({', '.join(parameters)}):", *moves, *self.lines]) + "\n"

    def arguments(self):
        generator, dtypes = np.random.default_rng(self.seed), (self.dtype, self.dtype, self.result)
        arrays = {f"{name}_ptr": generator.integers(-2, 3, 2 * MIDDLE).astype(d) for name, d in zip("abc", dtypes)}
        return arrays | {"order": generator.permutation(256).astype("int32")} | self.sizes
