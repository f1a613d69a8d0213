"""Pins what `kt emit` prints for the cases under golden/. `pytest --update-golden` rewrites the expected files.

A case is `golden/<area>/<case>.py`. Its first lines are comments:

    # kt emit: softmax --arch sm_90 --arg x,out=bfloat16[64,4096]
    #     --arg COLS=4096
    # kt emit: softmax --stage ir --arg x,out=bfloat16[64,4096] --arg COLS=4096
    # archs: sm_80 sm_90

Each `kt emit:` gives one file beside the case: `.cu` (without headers), `.ir`, or `.err` if the command fails. The
kernel's name is optional if there is only one, and `--arch` defaults to sm_90. An indented comment continues the line
above. `archs:` narrows the cards that NVRTC compiles a `.cu` case for. Files whose names start with `_` are helpers.

A case in `golden/passes/` is named after a pass, and its `.ir` holds the IR before and after that, without layouts.
"""

import difflib
import re
import shlex

import pytest

import kt
from kt import cli
from kt.cli.selection import select
from kt.transpiler.ir.printer import format_kernel
from kt.transpiler.phases import PHASES
from passes import replacing_passes
from support import ROOT, has_warning, needs_nvrtc

GOLDEN = ROOT / "golden"
CASES = sorted(path for path in GOLDEN.glob("*/*.py") if not path.name.startswith("_"))
SUFFIXES = (".cu", ".ir", ".err")
END = "# The final IR"
ARCHS = ["sm_75", "sm_80", "sm_90", "sm_120"]


def name_of(case):
    return f"{case.parent.name}/{case.stem}"


def directives(case, label):
    header = re.match(r"(#.*\n)*", case.read_text(encoding="utf-8"))[0]
    return re.findall(rf"^# {label}:(.*)", re.sub(r"\n#  +", " ", header), re.MULTILINE)


def commands(case):
    if case.parent.name == "triton":
        pytest.importorskip("triton")
    for line in directives(case, "kt emit"):
        words = shlex.split(line)
        selector = f"{case}:{words.pop(0)}" if words and not words[0].startswith("-") else str(case)
        yield ["emit", selector, "--no-headers", "--arch", "sm_90", *words]


def archs(case):
    return " ".join(directives(case, "archs")).replace(",", " ").split() or ARCHS


def around(name):
    """Print the IR before and after one pass."""
    [run] = [each for phase in PHASES for each in phase.passes if each.__name__ == name]

    def shown(kernel):
        before = format_kernel(kernel, with_layouts=False)
        run(kernel)
        after = format_kernel(kernel, with_layouts=False)
        assert after != before, "the pass does nothing to its case"
        print(f"# Before {name}\n{before}\n# After {name}\n{after}{END}")

    return {run: [shown]}


def outputs(case, capsys):
    """Return the text of each file that should lie beside the case, by suffix."""
    texts = {}
    for command in commands(case):
        options = cli.make_parser().parse_args(command)
        try:
            with replacing_passes(around(case.stem) if case.parent.name == "passes" else {}):
                options.run(options)
            suffix, text = f".{options.stage}", capsys.readouterr().out
        except kt.TileInternalError:
            raise
        except kt.TileError as error:
            suffix, text = ".err", f"{error}\n"
        text = text.partition(END)[0]
        assert suffix in SUFFIXES and suffix not in texts, f"a case has at most one each of {SUFFIXES}, but:\n{text}"
        texts[suffix] = text.replace(f"{ROOT}/", "")
    assert texts, "a case starts with a `# kt emit:` comment"
    return texts


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_output_is_as_pinned(case, capsys, monkeypatch, request):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.chdir(ROOT)  # errors give paths relative to the working directory
    texts = outputs(case, capsys)
    for suffix in SUFFIXES:
        # Not even an update may do this, or a case that broke would be pinned as an error.
        stale = case.with_suffix(suffix)
        assert suffix in texts or not stale.exists(), f"{stale.name} is no longer produced\n{texts.get('.err', '')}"

    for suffix, text in texts.items():
        path = case.with_suffix(suffix)
        if request.config.getoption("--update-golden"):
            path.write_text(text, encoding="utf-8")
        pinned = path.read_text(encoding="utf-8") if path.exists() else ""
        if text != pinned:
            diff = difflib.unified_diff(pinned.splitlines(True), text.splitlines(True), path.name, "now")
            pytest.fail("".join(diff) + "\nIf this is right, run `pytest --update-golden`.", pytrace=False)


@needs_nvrtc
@pytest.mark.parametrize(
    "case, arch",
    [
        pytest.param(case, arch, id=f"{name_of(case)}-{arch}")
        for case in CASES
        if case.with_suffix(".cu").exists()
        for arch in archs(case)
    ],
)
def test_nvrtc_compiles_without_complaint(case, arch):
    [options] = [o for o in map(cli.make_parser().parse_args, commands(case)) if o.stage == "cu"]
    chosen = select(options)
    built = chosen.kernel.compile(*chosen.arguments, arch=arch)
    assert built.cubin.startswith(b"\x7fELF")
    assert not has_warning(built.log), built.log


def test_every_file_belongs_to_a_case():
    owned = {case.with_suffix(suffix) for case in CASES for suffix in (".py", *SUFFIXES)}
    files = {path for path in GOLDEN.rglob("[!.]*") if path.is_file() and path.suffix not in (".pyc", ".md")}
    assert CASES
    assert sorted(path for path in files - owned if not path.match("_*.py")) == []
