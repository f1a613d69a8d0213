"""Makes the slips that people make, and some that they do not. Every mutant is valid Python."""

import ast
import copy
import dataclasses
import functools
import inspect
import random
import re
import warnings

import kt
from generated.mutants.corpus import KERNELS, original
from kt import simt

DTYPES = """bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 tfloat32
    float8_e4m3fn float8_e5m2 complex64""".split()
EXTENTS = [0, 1, 2, 3, 4, 7, 8, 16, 24, 32, 48, 64, 100, 128, 256]
LITERALS = """0; 1; -1; 2; 3; 33; 255; 2**31; -2**31; 2**32; 2**63; 2**64; 10**400; 0.0; -0.0; 0.5; 1e39; 1e-50;
    math.inf; math.nan; 1j; True; False; None; ...; 'text'; b'text'; (); (0,); (1, 1); (0, 0, 0); [1, 2]; {}; {'a': 1};
    {1, 2}; 18446744073709551617; -2**100; '%s\\n'; kt.float16; kt.uint8(200); kt.int64(-1); kt.float64(0.1);
    kt; kt.load; int; range(3); lambda: 0; kt.PaddingMode.NAN; kt.RoundingMode.RZ; kt.bid(0); simt.thread_idx();
    kt.arange(8, dtype=kt.int32); kt.ones((1,), kt.float32); kt.ones((4, 8), kt.float16); slice(1)""".split(";")
# In these, X is what stood there, Y and Z are other expressions of the function, and DTYPE and NUMBER are drawn.
EXPRESSIONS = """-X; ~X; not X; +X; X + Y; X * Y; X // Y; X % Y; X ** Y; X << Y; X & Y; X @ Y; X < Y; X == Y; X >= 0;
    X and Y; X or Y; X is None; X in (Y, Z); X if Y else Z; Y if X else X; (X,); (X, Y); (*X,); X[0]; X[Y]; X[None];
    X[:, None]; X[1:]; X[::2]; X[...]; X[Y:Z]; X[Y, Z]; (X, Y)[Z]; X(); X(Y); X.shape; X.dtype; X.ndim; X.item();
    X.astype(DTYPE); DTYPE(X); X.reshape(NUMBER); X.reshape((-1,)); X.slice(0, Y, Z); X.tiled_view(Y);
    f'{X}'; f'{X:{Y}}'; X.astype(DTYPE).astype(X.dtype); (X + NUMBER); X * 0; X - X; kt.where(X > 0, X, NUMBER);
    int(X); float(X); bool(X); abs(X); len(X); round(X); min(X, Y); max(X); sum(X); divmod(X, Y)[0]; tuple(X); str(X);
    complex(X, Y); math.sqrt(X); math.floor(X); math.prod(X); math.hypot(X, Y); [X for _ in range(2)][1]; {X: Y}[X];
    (lambda v: v)(X); dict(a=X)[Y]; isinstance(X, Y); getattr(X, Y); kt.where(Y, X, Z); kt.sum(X); kt.max(X, 0);
    kt.cumsum(X, 0); kt.transpose(X); kt.static_eval(X); kt.broadcast_to(X, (NUMBER, NUMBER));
    (w := X); (w := X) if Y else (w := Z); Y and (w := X); [(w := v) for v in (X, Y)][0]; [X] == [Y]; [X, *Y];
    any(v for v in (X, Y)); all(X for _ in Y); (X for _ in Y); {'a': X}.get(Y, Z); {'a': X} == Y; X is Y;
    (X, Y) < (Y, Z); slice(X, Y).start; kt.static_eval([X, Y])[0]""".split(";")
# Here S is the statement that stood there, and V a variable.
STATEMENTS = [
    *("if X:\n S", "if X:\n S\nelse:\n V = Y", "if X:\n return\nS", "while X:\n S", "while True:\n S\n if X: break"),
    *("for V in range(X):\n S", "for _ in range(2):\n S", "for _ in (0, 1):\n S", "for V in X:\n S", "S\nS", "pass"),
    *("for _ in range(X, Y, Z):\n S\n if Y: continue\nelse:\n S", "S\nbreak", "if X: continue\nS", "S\nreturn X"),
    *("S\nV = X", "S\nV += X", "S\nV, _ = X", "S\nV[X] = Y", "S\nV[X] += Y", "S\ndel V", "S\nV: int = X", "S\nX"),
    *("S\nprint(X, Y)", "S\nassert X", "S\nassert X, Y", "S\nkt.printf('%d', X)", "S\nsimt.sync()", "with X:\n S"),
    *("try:\n S\nfinally:\n pass", "def inner(V):\n S\ninner(X)", "S\nraise X", "S\nyield X", "S\nimport V"),
    *("match X:\n case _:\n  S", "S\n(V := X)", "S\nclass V: pass", "global V\nS", "S\nV.attribute = X"),
    *(
        "while (V := X) > Y:\n S",
        "if Y and (V := X):\n S",
        "S\nV = Y if (V := X) else Z",
        "for V in (v for v in X):\n S",
    ),
    *("match X:\n case 0 | 1:\n  S\n case V if Y:\n  S", "match X, Y:\n case (0, V) | (V, None):\n  S\n case _: V = Z"),
    *("match X:\n case [V, *_] if Y:\n  S\n case int(V) | kt.Tile(ndim=V):\n  S", "match X:\n case True: return\nS"),
    *("w = {'a': X}\nfor _ in range(Y):\n w = {'a': Z}\n S\nV = w['a']", "w = [X]\nw += Y\nS"),
]
BINARY = "Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor MatMult".split()
COMPARISONS = "Lt LtE Gt GtE Eq NotEq Is In".split()
TOKENS = "( ) [ ] , : . * - = not None 0 if else".split()
FUNCTIONS = {
    f"{prefix}.{name}": list(inspect.signature(item).parameters.values())
    for prefix, module in (("kt", kt), ("simt", simt), ("kt.random", kt.random))
    for name in sorted(module.__all__)
    if inspect.isfunction(item := getattr(module, name)) and item.__module__.startswith("kt.transpiler")
}


def mutant(seed):
    """Return the case that this number stands for."""
    draw = random.Random(seed)
    case = original(draw.choice(list(KERNELS)))
    arch = "sm_90" if "cluster=" in case.text else draw.choice(["sm_75", "sm_80", "sm_90", "sm_90"])
    case = dataclasses.replace(case, arch=arch, checked=draw.random() < 0.1)
    for _ in range(draw.choice([1, 1, 1, 2, 3])):
        while (changed := _Mutator(case, draw).attempt()) in (None, case):
            pass
        case = changed
    return case


def is_python(text):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "mutant", "exec")
    except SyntaxError:
        return False
    return True


def filled(template, draw, operand, **given):
    holes = {hole: f"({operand()})" for hole in "XYZ"} | given
    holes |= {"DTYPE": f"kt.{draw.choice(DTYPES)}", "NUMBER": str(draw.choice(EXTENTS))}

    def indented(match):
        return match[1] + holes[match[2]].replace("\n", "\n" + match[1])

    return re.sub(r"( *)\b([SVXYZ]|DTYPE|NUMBER)\b", indented, template.strip())


def suitable(name, draw):
    """Something that suits a parameter of this name, if the name says what would."""
    extent = draw.choice(EXTENTS)
    choices = {
        "axis": draw.choice(["0", "1", "-1", "None", "(0, 1)"]),
        "dtype": f"kt.{draw.choice(DTYPES)}",
        "shape": draw.choice([f"({extent},)", f"({extent}, {draw.choice(EXTENTS)})", "()"]),
        "order": draw.choice(["'F'", "(1, 0)"]),
        "padding_mode": f"kt.{draw.choice(list(kt.PaddingMode))}",
        "rounding_mode": f"kt.{draw.choice(list(kt.RoundingMode))}",
        "memory_order": f"kt.{draw.choice(list(kt.MemoryOrder))}",
        "memory_scope": f"kt.{draw.choice(list(kt.MemoryScope))}",
        **dict.fromkeys(["keepdims", "reverse", "check_bounds", "propagate_nan", "flush_to_zero"], "True"),
    }
    return choices.get(name)


def _expression(text):
    return ast.parse(text.strip(), mode="eval").body


class _Mutator:
    """Changes one thing in the body of a function, in a dtype of its annotations, or in its arguments."""

    def __init__(self, case, draw):
        self.case, self.draw = case, draw
        self.tree = ast.parse(case.text)
        self.function = draw.choice([each for each in self.tree.body if isinstance(each, ast.FunctionDef)])
        self.nodes = [node for statement in self.function.body for node in ast.walk(statement)]
        self.loads = [n for n in self.all(ast.expr) if not isinstance(getattr(n, "ctx", None), ast.Store | ast.Del)]
        modules = ("kt", "simt", "math")
        self.values = [n for n in self.loads if not re.fullmatch(rf"({'|'.join(modules)})[.\w]*", ast.unparse(n))]
        self.variables = [each.arg for each in self.function.args.args]
        self.variables += [node.id for node in self.all(ast.Name) if isinstance(node.ctx, ast.Store)]

    def attempt(self):
        """Return the changed case, or None if the change had nothing to work on or is not Python."""
        kinds = [self.token, self.name, self.literal, self.operator, self.call_arguments, self.callee, self.dtype]
        kinds += [self.new_call, self.wrap, self.statement, self.launch_argument] * 2
        if not (self.values and self.variables):
            return self.case if self.draw.random() < 0.5 else None
        case = self.draw.choice(kinds)() or dataclasses.replace(self.case, text=ast.unparse(self.tree) + "\n")
        return case if is_python(case.text) else None

    def all(self, kind):
        return [node for node in self.nodes if isinstance(node, kind)]

    def some(self, kind):
        """One node of that kind, or none if there is none."""
        nodes = self.all(kind)
        return self.draw.sample(nodes, min(len(nodes), 1))

    def replace(self, old, text):
        """Put text in the place of a node. `ast.unparse` writes a name as it is."""
        if isinstance(old, ast.stmt):
            new = ast.Expr(ast.Name(text.replace("\n", "\n" + " " * old.col_offset)))
        else:
            new = ast.Name(f"({text})")
        old.__class__, old.__dict__ = type(new), vars(new)

    def operand(self, before=None):
        """An expression of the function, mostly one from an earlier line, or a literal."""
        if self.draw.random() < 0.25:
            return self.draw.choice(LITERALS).strip()
        earlier = [node for node in self.values if before is None or node.lineno <= before.lineno]
        return ast.unparse(self.draw.choice(earlier or self.values))

    def token(self):
        node = self.draw.choice(self.values)
        tokens = re.findall(r"[\w.]+|\S", ast.unparse(node))
        place = self.draw.randrange(len(tokens))
        tokens[place] = self.draw.choice(["", self.draw.choice(TOKENS), f"{tokens[place]} {self.draw.choice(TOKENS)}"])
        text = " ".join(tokens)
        if text.count("(") == text.count(")"):
            self.replace(node, text)

    def name(self):
        for node in self.some(ast.Name):
            node.id = self.draw.choice(self.variables)

    def literal(self):
        node = self.draw.choice(self.values)
        self.replace(node, self.draw.choice([self.operand(node), str(self.draw.choice(EXTENTS))]))

    def operator(self):
        for node in self.some(ast.BinOp | ast.AugAssign | ast.Compare):
            if isinstance(node, ast.Compare):
                node.ops[0] = getattr(ast, self.draw.choice(COMPARISONS))()
            else:
                node.op = getattr(ast, self.draw.choice(BINARY))()

    def call_arguments(self):
        for node in self.some(ast.Call | ast.Tuple):
            items = node.args if isinstance(node, ast.Call) else node.elts
            known = FUNCTIONS.get(ast.unparse(node.func)) if isinstance(node, ast.Call) else None
            if known and self.draw.random() < 0.6:
                name = self.draw.choice(known).name
                node.keywords = [each for each in node.keywords if each.arg != name]
                node.keywords.append(ast.keyword(name, ast.Name(f"({self.argument(name, node)})")))
            elif items and self.draw.random() < 0.5:
                self.draw.shuffle(items)
                del items[: self.draw.randrange(2)]
            else:
                items.append(copy.deepcopy(self.draw.choice(items or self.values)))

    def argument(self, name, node):
        """Something that mostly suits a parameter of this name."""
        found = self.draw.choice(self.variables[:3]) if name == "array" else suitable(name, self.draw)
        return found if found and self.draw.random() < 0.8 else self.operand(node)

    def callee(self):
        for node in self.some(ast.Call):
            alike = [name for name, known in FUNCTIONS.items() if required(known) <= len(node.args) <= len(known)]
            node.func = _expression(self.draw.choice(alike or list(FUNCTIONS)))

    def new_call(self):
        node, name = self.draw.choice(self.values), self.draw.choice(list(FUNCTIONS))
        known = [each for each in FUNCTIONS[name] if each.kind is not each.VAR_KEYWORD]
        texts = [self.argument(each.name, node) for each in known[: required(known)]]
        texts[:1] = [ast.unparse(node)] if texts and known[0].name not in ("array", "shape") else texts[:1]
        for each in known[required(known) :]:
            if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD) and self.draw.random() < 0.3:
                texts.append(f"{each.name}=({self.argument(each.name, node)})")
        self.replace(node, f"{name}({', '.join(texts)})")

    def dtype(self):
        nodes = [n for n in ast.walk(self.function) if isinstance(n, ast.Attribute) and n.attr in DTYPES]
        dtype = self.draw.choice(DTYPES)
        for node in nodes if self.draw.random() < 0.3 else self.draw.sample(nodes, min(len(nodes), 1)):
            node.attr = dtype

    def wrap(self):
        node = self.draw.choice(self.values)
        template, old = self.draw.choice(EXPRESSIONS), f"({ast.unparse(node)})"
        self.replace(node, filled(template, self.draw, functools.partial(self.operand, node), X=old))

    def statement(self):
        for node in self.some(ast.stmt):
            template, given = (
                self.draw.choice(STATEMENTS),
                {"S": ast.unparse(node), "V": self.draw.choice(self.variables)},
            )
            self.replace(node, filled(template, self.draw, functools.partial(self.operand, node), **given))

    def launch_argument(self):
        arguments = list(self.case.arguments)
        if not arguments:
            return self.case
        names, _, value = arguments.pop(self.draw.randrange(len(arguments))).partition("=")
        if "," in names and self.draw.random() < 0.5:
            *others, names = self.draw.sample(names.split(","), names.count(",") + 1)
            arguments.append(f"{','.join(others)}={value}")
        if "[" not in value:
            value = self.draw.choice(EXTENTS)
        elif self.draw.random() < 0.7:
            value = re.sub(r"^\w+", self.draw.choice(DTYPES), value)
        else:
            extents = self.draw.choices(EXTENTS, k=self.draw.choice([value.count(",") + 1, self.draw.randrange(4)]))
            value = re.sub(r"\[.*\]", str(extents).replace(" ", ""), value)
        return dataclasses.replace(self.case, arguments=(*arguments, f"{names}={value}"))


def required(parameters):
    return sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters)
