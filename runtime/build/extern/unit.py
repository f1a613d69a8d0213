"""One translation unit with the user's C++ in it, which NVRTC may be asked to compile several times."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from kt import templates
from kt._core.abi import Foreign
from kt.runtime.build.extern import diagnostics, dialect, standard
from kt.runtime.cuda import nvrtc
from kt.runtime.sources import files
from kt.runtime.sources.files import Files

# Always the same, since the names of static functions are mangled with it. NVRTC looks for a header beside the unit
# first, so with no folder here a file in the working directory would take the place of the user's.
NAME = "<kt>/kt_unit.cu"
BESIDE_LIBCUDACXX = "-DKT_BESIDE_LIBCUDACXX"  # see kt/std/integers.h
_END = "kt_end_of_the_check"
_FLAGS = ("-default-device", "-Xcudafe=--error_limit=100000", *dialect.NVRTC_FLAGS)


def part_name(number: int) -> str:
    """Return what stands for the path of a `Foreign`'s preamble."""
    return f"<part {number}>"


def lines_of(source: str, preamble: str) -> range:
    start = source.count("\n", 0, source.find(preamble)) + 1
    return range(start, start + preamble.count("\n") + 1)


class Unit:
    def __init__(
        self, source: str, sources: Sequence[Foreign], originals: Files, flags: Sequence[str], wanted: Sequence[str]
    ) -> None:
        self.source, self.sources, self.wanted = source, sources, wanted
        self.flags = [flag for flag in flags if flag != "-minimal"]
        preambles = sorted({each.preamble for each in sources}, key=source.find)
        self.parts = {part_name(number): text for number, text in enumerate(preambles)}
        self.texts = dialect.as_under_nvcc({**originals, **self.parts})
        self.folders = files.include_dirs(sources)
        self.host_headers = {name for each in sources for name in each.host_headers}
        self.supplied = standard.headers(self.texts, host=False) | templates.headers(source)
        own_folders = [*self.folders, *map(os.path.dirname, originals)]
        named = {name for text in self.texts.values() for _, name in files.header_names(text)}
        for name in (name for name in standard.CUBLAS if not files.find(name, own_folders)):
            if not files.find(name, files.nvidia_dirs()) or (name in named and not self._can_include(name)):
                self.supplied[name] = standard.for_cublas([*own_folders, *files.nvidia_dirs()])

    def _can_include(self, name: str) -> bool:
        """A wheel of cuBLAS may be newer than that of the runtime, as in PyTorch's set, and then does not compile."""
        try:
            self._compile(f"#include <{name}>\n", self.texts, ())
        except nvrtc.Rejected:
            return False
        return True

    def find(self, header: str, includer: str) -> str | None:
        """Return the path of `<name>` or `"name"`, or just the name if kt supplies it."""
        if (name := header[1:-1]) in self.supplied:
            return name
        beside = [os.path.dirname(includer)] * (header.startswith('"') and includer not in self.parts)
        return files.find(name, [*beside, *self.folders, *files.nvidia_dirs()])

    def with_parts(self, texts: Mapping[str, str]) -> str:
        """Return the source with other texts for the preambles."""
        done, rest = "", self.source
        for name, part in self.parts.items():
            before, found, after = rest.partition(part)
            done, rest = (done + before + texts[name], after) if found else (done, rest)
        return done + rest

    def in_part(self, line: int) -> tuple[str, int] | None:
        """Return the preamble that a line of the source lies in, and the line of that."""
        for name, part in self.parts.items():
            if line in (lines := lines_of(self.source, part)):
                return name, line - lines.start + 1
        return None

    def compile(self, source: str, texts: Files, wanted: Sequence[str]) -> nvrtc.Output:
        if any("<" in name for name in wanted):
            self._check(source, texts, wanted)
        return self._compile(source, texts, wanted)

    def _check(self, source: str, texts: Files, wanted: Sequence[str]) -> None:
        """NVRTC can crash if it is asked for a template's instance in a unit that has errors. So find those first.

        An assertion that always fails saves generating any code.
        """
        names = "".join(f"using kt_wanted{place} = decltype({name});" for place, name in enumerate(wanted))
        try:
            self._compile(f'{source}\n{names}\nstatic_assert(false, "{_END}");\n', texts, ())
        except nvrtc.Rejected as rejection:
            if others := [each.text for each in diagnostics.errors(str(rejection)) if _END not in each.message]:
                raise nvrtc.Rejected("\n\n".join(others)) from None

    def _compile(self, source: str, texts: Files, wanted: Sequence[str]) -> nvrtc.Output:
        headers = {name: templates.guarded(name, text) for name, text in self.supplied.items()}
        with files.mirrored({path: text for path, text in texts.items() if path not in self.parts}) as root:
            source = files.with_linked(f"{standard.IMPLIED}#line 1\n{source}", self.sources, root)
            folders = [*(files.under(root, folder) for folder in self.folders), *files.nvidia_dirs()]
            while True:
                try:
                    options = [*self.flags, *_FLAGS, *(f"-I{folder}" for folder in folders)]
                    return nvrtc.compile_source(source, NAME, headers, options, wanted)
                except nvrtc.Rejected as rejection:
                    clashes = 'redeclaration of type name "int64_t"' in str(rejection) and "cuda/std/" in str(rejection)
                    if not clashes or BESIDE_LIBCUDACXX in self.flags:
                        raise
                    self.flags.append(BESIDE_LIBCUDACXX)
