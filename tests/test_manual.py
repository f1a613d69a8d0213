"""The manual's snippets run, and what its pages point to exists.

The Python and shell blocks of a page run in order like a notebook's cells, in a folder that has `examples` and `bench`.
A block whose first line is a comment with a file's name, as in `// noise.cuh`, is saved there instead. Readers do not
see what follows a block's language:

    ```python needs=torch,gpu    passed over where one of these modules, programs or a GPU is missing
    ```sh not-run                only parsed: it installs something, takes minutes or waits for a person
"""

import argparse
import ast
import importlib.util
import linecache
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import types
from typing import NamedTuple

import pytest

from kt import cli
from support import ROOT

README, CONTRIBUTING = ROOT / "README.md", ROOT / "CONTRIBUTING.md"
MANUAL, INTERNALS = sorted(ROOT.glob("docs/*.md")), sorted(ROOT.glob("docs/internals/*.md"))
PAGES = [README, CONTRIBUTING, ROOT / "CHANGELOG.md", *MANUAL, *INTERNALS]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    marks: list[str]
    line: int  # of its first statement
    text: str

    @property
    def filename(self):
        found = re.match(r"(?:#|//) (\w+\.\w+)\n", self.text)
        return found and found[1]

    def can_run(self, has_gpu):
        needs = [need for mark in self.marks for need in mark.partition("needs=")[2].split(",") if need]
        found = (has_gpu if need == "gpu" else shutil.which(need) or importlib.util.find_spec(need) for need in needs)
        return "not-run" not in self.marks and all(found)


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        language, *marks = fence[1].split() or [""]
        yield Block(language, marks, text.count("\n", 0, fence.start(2)) + 1, fence[2])


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: "internals-" * (page in INTERNALS) + page.stem)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory of a reader, in whose shell `kt` and `python` are those under test."""
    (tmp_path / "bin").mkdir()
    for name, words in {"python": [sys.executable], "kt": [sys.executable, "-m", "kt"]}.items():
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    for name in ("examples", "bench"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
    monkeypatch.chdir(tmp_path)
    return tmp_path


@each_of([page for page in PAGES if any(block.language in ("python", "sh") for block in blocks_of(page))])
def test_the_snippets_run(page, folder, card_arch, monkeypatch):
    module = types.ModuleType(f"manual_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks_of(page):
        if not block.can_run(has_gpu=card_arch is not None):
            continue
        if block.filename:
            (folder / block.filename).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            cell, text = f"<{page.stem}, block at {block.line}>", "\n" * (block.line - 1) + block.text
            monkeypatch.setitem(linecache.cache, cell, (len(text), None, text.splitlines(keepends=True), cell))
            exec(compile(text, cell, "exec"), vars(module))
        elif block.language == "sh":
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", block.text], capture_output=True, text=True)
            assert done.returncode == 0, f"{page.name}:{block.line}\n{done.stdout[-2000:]}\n{done.stderr}"


@each_of(PAGES)
def test_every_block_parses(page):
    for block in blocks_of(page):
        assert block.language in ("python", "sh", "cpp", "cmake", "text"), f"line {block.line}"
        assert all(re.fullmatch(r"not-run|needs=[\w,]+", mark) for mark in block.marks), f"line {block.line}"
        if block.language == "python":
            ast.parse(block.text)
        elif block.language == "sh":
            subprocess.run(["bash", "-n", "-c", block.text], check=True)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "code", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@pytest.mark.parametrize("index, pages", [(README, MANUAL), (CONTRIBUTING, INTERNALS)], ids=["manual", "internals"])
def test_an_index_leads_to_every_page(index, pages):
    assert pages
    assert [page.name for page in pages if f"({page.relative_to(ROOT).as_posix()})" not in prose_of(index)] == []


@each_of(PAGES)
def test_the_files_and_names_that_a_page_mentions_exist(page):
    text = page.read_text(encoding="utf-8")
    folders = "bench|examples|golden|runtime|scripts|src|templates|tests|transpiler"
    for path in re.findall(rf"(?<=[` ])(?:{folders})/[\w/.]*[\w/]", text):
        assert (ROOT / path).exists(), path
    for name in set(re.findall(r"`@?(kt\.[a-zA-Z]\w*)", text)) - {"kt.torch"}:
        pkgutil.resolve_name(name)


def test_every_option_of_the_command_is_described():
    manual = "\n".join(page.read_text(encoding="utf-8") for page in [README, *MANUAL])
    [commands] = (each for each in cli.make_parser()._actions if isinstance(each, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        assert f"`kt {name}`" in manual
        for spellings in filter(None, (action.option_strings for action in parser._actions)):
            assert any(re.search(rf"(?<![\w-]){each}(?![\w-])", manual) for each in spellings), (name, spellings)
