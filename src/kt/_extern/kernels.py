"""`kt.load_cuda`: hand-written kernels, behind the same checks, cache and launcher as kt's own.

Each becomes a Python function whose annotations are the C++ parameters' types, and which supplies its own program.
"""

from __future__ import annotations

import dataclasses
import keyword
import numbers
import os
import re
import sys
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any

from kt._arguments.annotations import Access, DeclaredArray, DeclaredScalar
from kt._arguments.options import Hints
from kt._core.abi import Foreign, Options, Program, Signature
from kt._core.errors import CallError, CompileError, HintError
from kt._extern import passing, probes, sources
from kt._extern.probes import CppType, Passing
from kt._extern.sources import BuildOptions
from kt._kernel import GridLike, Kernel
from kt.runtime.line_map import locate
from kt.runtime.sources import files, host_code

if TYPE_CHECKING:
    from typing_extensions import Unpack

_IMPLIED_BY_NVCC = "#include <cuda_runtime.h>"
_TYPE_WORDS = {"bool", "char", "const", "double", "float", "int", "long", "short", "unsigned"}  # end unnamed parameters


class CudaFile:
    """A file of CUDA C++. Nothing is compiled until one of its kernels is asked for."""

    def __init__(self, path: str, found: str, source: Foreign) -> None:
        self._path, self._found, self._source = path, found, source
        self._kernels: dict[object, Kernel] = {}

    def kernel(
        self, name: str, *, block: int | tuple[int, ...], shared_bytes: int = 0, grid: GridLike | None = None
    ) -> Kernel:
        """Return a `__global__` function as a kernel.

        Args:
            name: Its C++ name, with namespaces and template arguments: `"filters::blur<float, 3>"`.
            block: Its threads in a block, as x or (x, y, z).
            shared_bytes: The size of its `extern __shared__` array.
            grid: The grid for calls that give none, as in `kt.transpile`.
        """
        name = sources.cpp_name(name)
        if block is None or not isinstance(shared_bytes, numbers.Integral) or shared_bytes < 0:
            raise HintError(f"`{name}` needs a block, and shared_bytes from 0 up, but got {block} and {shared_bytes!r}")
        hints = Hints().replace({"block": block})
        key = name, hints, shared_bytes, repr(grid)
        if key not in self._kernels:
            self._kernels[key] = Kernel(self._function(name, int(shared_bytes)), hints, grid, {})
        return self._kernels[key]

    def _function(self, name: str, shared_bytes: int) -> FunctionType:
        source, short_name = self._source, name.partition("<")[0].rpartition("::")[2].strip()
        heads = self._heads()
        described = probes.describe(source, "parameters", name)
        if described is None:
            known = f"its kernels are {', '.join(heads)}" if heads else "it seems to have no kernels"
            help = f"{known}; give the namespaces and a template's arguments, and rename overloads"
            help += "; an `#if` may also have left it out" * (short_name in heads)
            raise CompileError(f"{self._path} has no one kernel `{name}`", source.location, help=help)
        symbol, types = described
        if not symbol.is_kernel:
            raise CompileError(f"`{name}` is not a __global__ function", source.location, help="see kt.extern")
        names = _parameter_names(heads.get(short_name, ""), len(types))

        def program(signature: Signature, options: Options) -> Program:
            assert options.block
            passed = passing.match(source, name, names, types, signature)
            return Program(
                name,
                f"{source.preamble}\n",
                f"sm_{options.arch}{'a' * (options.arch == 90)}",
                passed.parameters,
                passed.written,
                options.block,
                shared_bytes,
                foreign=(source,),
                symbol=symbol.mangled,
                slots=passed.slots,
            )

        scope: dict[str, FunctionType] = {}
        exec(f"def kernel({', '.join(names)}): ...", scope)
        function = scope["kernel"]
        function.__name__ = function.__qualname__ = name
        function.__annotations__ = {n: self._annotation(name, n, type) for n, type in zip(names, types, strict=True)}
        vars(function)["__kt_program__"] = program
        vars(function)["__kt_recipe__"] = _Recipe(self, name, shared_bytes)
        return function

    def _heads(self) -> dict[str, str]:
        """Return the text of each kernel's parameters, by its bare name. Only messages and keywords rest on it."""
        code = "\n".join(map(host_code.masked, files.reached([self._source]).values()))
        code = re.sub(r"__\w+__\s*\((?:[^()]|\([^()]*\))*\)", "", code)
        return dict(re.findall(r"__global__[\w\s:]*?(\w+)\s*\(([^()]*)\)", code))

    def _annotation(self, kernel: str, parameter: str, type: CppType) -> Any:
        if type.passing is Passing.REFERENCE:
            problem = f"parameter `{parameter}` of `{kernel}` is a reference or a function, which Python cannot give"
            raise CompileError(problem, self._source.location, help="take a value, a pointer or a template argument")
        if type.passing is not Passing.VALUE:
            access = Access.READ if type.passing is Passing.CONST_POINTER else Access.SHARED
            return Annotated[Any, DeclaredArray(access, type.dtype)] | None
        if type.is_struct:
            return Any  # checked field by field, once there is an argument
        assert type.dtype
        return Annotated[Any, DeclaredScalar(type.dtype)]

    def __reduce__(self) -> tuple[Any, ...]:
        sources.refuse_to_send_constants(self._source, self._path)
        return _reopen, (self._path, self._found, self._source)

    def __deepcopy__(self, memo: object) -> CudaFile:
        return self

    def __repr__(self) -> str:
        return f"<kt CUDA file {self._path}>"


def _reopen(path: str, found: str, source: Foreign) -> CudaFile:
    if not os.path.isfile(found):
        help = "a pickle holds only the path of C++, so put the file in the same place on every machine"
        raise CompileError(f"there is no file {found}", source.location, help=help)
    return CudaFile(path, found, source)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """Is pickled in place of a kernel's function, and arrives as one."""

    file: CudaFile
    name: str
    shared_bytes: int

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaFile._function, (self.file, self.name, self.shared_bytes)


def _parameter_names(head: str, count: int) -> list[str]:
    declarations = re.sub(r"<[^<>]*>|\[[^\]]*\]|=[^,]*", "", head).split(",")
    names = [(re.findall(r"[\s*&](\w+)$", each.strip()) or [""])[0] for each in declarations]
    names = [f"{name}_" if keyword.iskeyword(name) else name for name in names]
    usable = len(names) == len(set(names) - _TYPE_WORDS) == count and all(name.isidentifier() for name in names)
    return names if usable else [f"parameter{place + 1}" for place in range(count)]


def load_cuda(path: sources.PathLike, /, **options: Unpack[BuildOptions]) -> CudaFile:
    """Open a `.cu` file, to launch its kernels. Its host code is left out.

    Args:
        path: Found beside the calling file, in `include_dirs`, or from the working directory.
        include_dirs: Where else to look for headers.
        defines: Macros, by name.
        link: Files that define device functions that this one only declares.
    """
    caller = sys._getframe(1)
    location = locate(caller.f_code.co_filename, caller.f_lineno)
    path = sources.path_of(path, "the argument of kt.load_cuda")
    if "__global__" in path:
        raise CallError("kt.load_cuda takes the path of a file, but got C++ text", help="save it in a .cu file")
    folders = dict.fromkeys([*sources.describe(None, None, options, location).include_dirs, os.getcwd()])
    found = files.find(path, folders)
    if found is None:
        raise CompileError(f"there is no file {path}", location, help=f"it was looked for in {', '.join(folders)}")
    source = sources.describe(found, None, options, location)
    return CudaFile(path, found, dataclasses.replace(source, preamble=f"{_IMPLIED_BY_NVCC}\n{source.preamble}"))
