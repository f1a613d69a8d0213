"""Writes an exported kernel: its variants, and the function that checks a call and launches one of them."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kt import templates
from kt._arguments.flatten import flatten
from kt._arguments.specialize import inspect_call
from kt._core.abi import GridParameter, MemoryMapParameter, Parameter, SourceParts, TensorMapParameter
from kt._core.errors import Error
from kt._core.launch_sizes import as_python
from kt._export import checks, grids, shared_sizes, text, variants
from kt._export.arguments import Argument, arguments_of, as_passed, constants_of
from kt._export.c_interface import CInterface, c_interface, c_query
from kt._export.checks import Refusal
from kt._export.request import Request
from kt._export.structs import HostStruct, structs_of
from kt._export.variants import Variant
from kt._kernel import Kernel
from kt.runtime.build import binaries
from kt.runtime.build.stack import stack_bytes
from kt.runtime.launch.param_buffer import DERIVED
from kt.templates import versioned
from kt.transpiler.cpp.names import Names
from kt.transpiler.emit.unit import signature

_COOPERATIVE = (
    "The kernel synchronises its grid, so the launch is cooperative. If the blocks cannot all be resident at once, it "
    "returns cudaErrorCooperativeLaunchTooLarge."
)
_OUTCOME = (
    "Returns without waiting for the kernel. cudaErrorInvalidValue means that the call broke one of these rules, and "
    "cudaErrorNoKernelImageForDevice that no variant was compiled for the GPU; kt::last_refusal() says more."
)


@dataclass(frozen=True)
class WrittenVariant:
    name: str
    comment: str
    guard: str
    parts: SourceParts
    signature: str
    stand_in_threads: int
    description: str


@dataclass(frozen=True)
class ResidencyQuery:
    """The function that gives the largest grid of a kernel that synchronises it."""

    declaration: str
    definition: str
    body: str
    c: CInterface | None


@dataclass(frozen=True)
class Launcher:
    """The context of `export/launcher.*.j2`."""

    name: str
    namespace: str
    banner: str
    build_notes: list[str]
    type_headers: list[str]
    structs: list[HostStruct]
    includes: list[str]
    kt_namespace: str
    foreign: list[str]
    calls: text.Calls
    constants: list[str]
    doc: list[str]
    declaration: str
    definition: str
    variants: list[WrittenVariant]
    body: str
    c: CInterface | None
    residency: ResidencyQuery | None


def export_kernel(kernel: Kernel, examples: Mapping[str, Any], request: Request) -> dict[str, str]:
    """Return the text of each file of an export, by its path."""
    if hasattr(kernel._pyfunc, "__kt_program__"):
        raise Error(f"`{kernel.__name__}` is C++ already, so there is nothing to export", help="build its own file")
    writer = _Writer(kernel, examples, request)
    launcher = writer.launcher()
    files = {name: templates.render(template, launcher) for name, template in _templates(request).items()}
    return files | versioned.copies(writer.includes())


def _templates(request: Request) -> dict[str, str]:
    """Return the template of each of the export's own files, by the file's name."""
    suffixes = [".h", ".cu", *["_c.h"] * request.c_interface]
    return {request.name + suffix: f"export/launcher{suffix}.j2" for suffix in suffixes}


class _Writer:
    def __init__(self, kernel: Kernel, examples: Mapping[str, Any], request: Request) -> None:
        self._kernel, self._request = kernel, request
        given = kernel._parameters.bind((), examples)
        self._leaves, _ = flatten(kernel._parameters, given)
        of_examples, _ = inspect_call(kernel._parameters, given)
        self._signature = as_passed(self._leaves, of_examples)
        self._variants = variants.choose(kernel, of_examples, self._signature, request.archs)
        self._programs = [variant.program for variant in self._variants]
        self._names = names = Names(self._leaves.names)
        self._arguments = arguments_of(self._leaves, self._signature, self._programs, names)
        self._partitions = [each for each in self._arguments if each.array and each.array.partition]
        self._takes_grid = not self._partitions and (kernel._grid is DERIVED or request.explicit_grid)
        self._grid, self._blocks, self._stream = names.local("grid"), names.local("blocks"), names.local("stream")
        self._is_sized = any(program.launch_sized for program in self._programs)
        self._sized = names.local("shared") if self._is_sized else "kt::SizedAtLaunch{}"

    def includes(self) -> list[str]:
        passed = (each for program in self._programs for each in program.parameters)
        has_maps = any(isinstance(each, TensorMapParameter | MemoryMapParameter) for each in passed)
        names = {name for variant in self._variants for name in variant.parts.includes}
        names.update("kt/launch_list.cuh" for each in self._arguments if each.is_list)
        names.update(["kt/launch_sizes.cuh"] * self._is_sized)
        names.update("kt/launch_stack.cuh" for program in self._programs if program.recursive)
        return sorted({*names, "kt/launch_tma.cuh" if has_maps else "kt/launch.cuh"})

    def launcher(self) -> Launcher:
        request, arguments = self._request, self._arguments
        opening = f"cudaError_t {request.name}("
        parameters = [f"dim3 {self._grid}"] * self._takes_grid + [f"{each.type} {each.name}" for each in arguments]
        passed = {each.argument for program in self._programs for each in program.parameters}
        unused = {f"{each.type} {each.name}" for each in arguments if not each.array and each.index not in passed}
        defined = ["[[maybe_unused]] " * (each in unused) + each for each in parameters]
        qualified_name = f"{request.namespace}::{request.name}".lstrip(":")
        return Launcher(
            name=request.name,
            namespace=request.namespace,
            banner=text.banner(self._kernel._pyfunc),
            build_notes=[line for note in self._build_notes() for line in text.comment(note)],
            type_headers=sorted({header for each in arguments for header in each.headers}),
            structs=list(structs_of(arguments, request.namespace, request.name, self._programs)),
            includes=[versioned.path(name) for name in self.includes()],
            kt_namespace=versioned.namespace(),
            foreign=text.users_cpp(self._programs, _templates(request)),
            calls=text.calls(request, {f"{self._name(each)}_variant": each.program for each in self._variants}),
            constants=constants_of(self._leaves, self._signature),
            doc=self._doc(),
            declaration=text.listed(opening, [*parameters, f"cudaStream_t {self._stream} = 0"], ")"),
            definition=text.listed(opening, [*defined, f"cudaStream_t {self._stream}"], ")"),
            variants=[self._written(variant) for variant in self._variants],
            body="\n".join([*self._contracts(), *self._sizing(), *self._stack(), "", *self._choice()]),
            c=c_interface(qualified_name, arguments, takes_grid=self._takes_grid) if request.c_interface else None,
            residency=self._residency(qualified_name) if self._programs[0].syncs_grid else None,
        )

    def _residency(self, qualified_name: str) -> ResidencyQuery:
        opening, result = f"cudaError_t {self._request.name}_max_resident_blocks(", f"int* {self._blocks}"
        parameters = [f"{each.type} {each.name}" for each in self._arguments]
        inputs = [self._blocks, self._sized, *map(self._path, self._variants)]
        return ResidencyQuery(
            declaration=text.listed(opening, [result, *parameters], ")"),
            definition=text.listed(opening, [result, *(f"[[maybe_unused]] {each}" for each in parameters)], ")"),
            body="\n".join([*self._sizing(), text.listed("return kt::max_resident_blocks(", inputs, ");", indent=2)]),
            c=c_query(qualified_name, "max_resident_blocks", self._arguments) if self._request.c_interface else None,
        )

    # What people read

    def _build_notes(self) -> Iterable[str]:
        if targets := dict.fromkeys(variant.gpus for variant in reversed(self._variants) if variant.is_specific):
            yield f"The fastest variant is built only if nvcc's targets include {' or '.join(targets)}."
        if (level := self._kernel._hints.for_arch(self._request.archs[0])["opt_level"]) != 3:
            yield f"Python compiles this kernel with -Xptxas=-O{level}."
        if not self._programs[0].fuses:
            yield "Python compiles this kernel with -fmad=false."
        linked = {os.path.basename(path) for p in self._programs for each in p.foreign for path in each.link}
        if linked:
            yield f"Compile with -rdc=true, and link with {', '.join(sorted(linked))}."

    def _doc(self) -> list[str]:
        rows = [(each.name, self._describe(each)) for each in self._arguments if each.array]
        threads = " x ".join(str(extent) for extent in self._programs[0].block if extent > 1) or "1"
        if self._takes_grid:
            block = f" of {threads} threads" if self._kernel._hints.block else ""
            rows.insert(0, (self._grid, f"counts blocks{block}; an empty grid does nothing"))
        width = max((len(name) for name, _ in rows), default=0)
        table = "".join(f"  {name:{width}}  {description}\n" for name, description in rows)
        speed = ""
        if self._variants[-1].is_general:
            layout = self._any_layout()
            speed = (
                f"{layout[0].upper()}{layout[1:]} will do. The fast path is for {self._fast_arrays()}; "
                "others take a slower variant, whose sums may round differently."
            )
        summary = inspect.getdoc(self._kernel._pyfunc) or f"Launches the kernel `{self._kernel.__name__}`."
        return text.comment(summary, table, speed, _COOPERATIVE * self._programs[0].syncs_grid, _OUTCOME)

    def _describe(self, argument: Argument) -> str:
        assert argument.array
        use = "written" if argument.is_written else "read"
        if argument.is_pointer:
            return f"device memory, {use}; may overlap the others"
        extents = ", ".join("any" if extent is None else str(extent) for extent in argument.array.extents)
        pieces = f", a block for each piece of {list(argument.array.partition)}" if argument.array.partition else ""
        alone = "; must overlap nothing" * argument.is_exclusive
        shape = "arrays of " * argument.is_list + f"[{extents}]"
        return f"{shape}, {use}{pieces}{alone}"

    def _any_layout(self) -> str:
        if self._signature.has_pointers:
            needed = [test for group in checks.assumptions(self._variants[-1], self._arguments) for test in group]
            return "any arguments" + f" with {' and '.join(needed)}" * bool(needed)
        is_bound = any(spec.unit_axis is not None for spec in self._variants[-1].signature.arrays)
        return "contiguous arrays of any alignment" if is_bound else "arrays of any strides and alignment"

    def _fast_arrays(self) -> str:
        if self._signature.has_pointers:
            return "aligned pointers, and integers that are 1 or multiples of 8 or 16 where the exported examples were"
        specs = [spec for spec in self._variants[0].signature.arrays if spec.rank]
        is_row_major = all(spec.unit_axis == spec.rank - 1 for spec in specs)
        rows = "contiguous rows" if is_row_major else "the axis order that was exported"
        if all(spec.whole_vectors for spec in specs):
            return f"separate arrays with {rows} whose addresses and lengths are multiples of 16 bytes"
        alignment = ", aligned as the exported examples were" if any(spec.aligned for spec in specs) else ""
        return f"separate arrays with {rows}{alignment}"

    # The variants

    def _name(self, variant: Variant) -> str:
        kind = "general" if variant.is_general else "fast"
        last = [each for each in self._variants if each.is_general == variant.is_general][-1]
        return kind if variant is last else f"{kind}_{variant.program.target.replace('_', '')}"

    def _written(self, variant: Variant) -> WrittenVariant:
        program = variant.program
        facts = [program.name, f"/*block=*/{{{', '.join(map(str, program.block))}}}"]
        facts.append(f"/*shared_bytes=*/{program.shared_bytes}")
        grid = program.grid_parameter
        if not grid.is_persistent:
            along_y = ", /*packs_y=*/true" * grid.packs_y
            facts.append(f"kt::Ratio{{/*ctas=*/{grid.ctas_per_block}, /*blocks=*/{grid.blocks_per_cta}{along_y}}}")
        elif program.cluster > 1:
            facts.append(f"/*cluster=*/{program.cluster}")
        arrays = (
            self._any_layout()
            if variant.is_general
            else f"the fast path's {'arguments' if self._signature.has_pointers else 'arrays'}"
        )
        return WrittenVariant(
            name=self._name(variant),
            comment=f"For {arrays}, on {variant.gpus}",
            guard=variant.guard,
            parts=variant.parts,
            signature=signature(program.name, variant.parts.parameters),
            stand_in_threads=1 if math.prod(program.block) > 1 else 64,
            description=text.listed(f"kt::Variant {self._object(variant)}{{", facts, "}"),
        )

    def _object(self, variant: Variant) -> str:
        """Name the `kt::Variant`, clear of the kernel's own names."""
        return Names([variant.program.name, *variant.parts.declared_names]).global_("variant")

    def _path(self, variant: Variant) -> str:
        return f"{self._request.name}_variants::{self._name(variant)}::{self._object(variant)}"

    # The launcher's body

    def _refuse(self, refusals: Iterable[Refusal]) -> list[str]:
        lines = []
        for condition, reason in refusals:
            test, action = f"if ({condition})", f'return kt::refuse("{self._request.name}: {reason}");'
            fits = len(test) + len(action) + 3 <= text.WIDTH
            lines += [f"  {test} {action}"] if fits else [f"  {test} {{", f"    {action}", "  }"]
        return lines

    def _contracts(self) -> list[str]:
        blocks, refusals = self._blocks, []
        lines = self._refuse(checks.array_refusals(self._arguments))
        lines += self._refuse(checks.extent_refusals(self._programs[0], self._arguments))
        lines += [""] * bool(lines)
        if self._partitions:
            extents = grids.of_partition(self._partitions[0])
            for other in self._partitions[1:]:
                condition = f"{blocks} != kt::Grid{{{', '.join(grids.of_partition(other))}}}"
                refusals.append(Refusal(condition, f"{other.name} and {self._partitions[0].name} make different grids"))
        elif self._takes_grid:
            extents = [f"{self._grid}.{axis}" for axis in "xyz"]
        else:
            grid = grids.declared(self._kernel, self._signature, self._arguments)
            extents = grid.extents
            lines += self._refuse(Refusal(f"{each} == 0", "the grid divides by zero") for each in grid.divisors)
        lines.append(text.listed(f"const kt::Grid {blocks}{{", extents, "};", indent=2))
        lines += self._refuse([*refusals, Refusal(f"!{blocks}.is_valid()", "the grid is out of range")])
        lines.append(f"  if ({blocks}.is_empty()) return cudaSuccess;")
        if self._kernel._hints.block is None:
            return lines
        cluster = self._kernel._hints.cluster or 1
        return lines + self._refuse(checks.thread_refusals(blocks, self._programs[0], cluster, self._arguments))

    def _sizing(self) -> list[str]:
        if not self._is_sized:
            return []
        names = {each.index: each.name for each in self._arguments}
        by_variant = {tuple(shared_sizes.refusals(program, self._sized, names)) for program in self._programs}
        if len(by_variant) > 1:
            raise Error(
                f"the shared arrays of `{self._kernel.__name__}` differ between the variants of its export",
                help="export it for one architecture, and give each tuned constant a value",
            )
        return [f"  kt::SizedAtLaunch {self._sized};", *self._refuse(by_variant.pop())]

    def _stack(self) -> list[str]:
        """NVRTC measures the frames. Those of nvcc may be larger, for another target or in another release."""
        level = self._kernel._hints.for_arch(self._request.archs[0])["opt_level"]
        sizes = [stack_bytes(p, binaries.cubin(p, p.target, level)) for p in self._programs if p.recursive]
        if not sizes:
            return []
        return [f"  if (const cudaError_t error = kt::reserve_stack(/*bytes=*/{max(sizes) * 3 // 2})) return error;"]

    def _choice(self) -> list[str]:
        *preferred, last = self._variants
        lines, shared = [], []
        if groups := last.is_general and checks.assumptions(self._variants[0], self._arguments):
            shared.append(self._names.local("is_fast"))
            tests = [" && ".join(group) for group in groups]
            lines.append(text.listed(f"const bool {shared[0]} = ", tests, ";", indent=2, between=" &&"))
        arch = self._names.local("arch")
        if any(variant.passed_over_on for variant in preferred):
            lines.append(f"  const int {arch} = kt::gpu_arch();  // some GPUs have a variant of their own further down")

        def offer(variant: Variant, conditions: Iterable[str]) -> list[str]:
            tests = [*conditions, *checks.tensor_map_assumptions(variant.program, self._arguments)]
            tests += [*(f"{arch} != {each}" for each in variant.passed_over_on), f"{self._path(variant)}.runs_here()"]
            return [text.listed("if (", tests, ") {", indent=2, between=" &&"), self._launch(variant, 4), "  }"]

        lines += [line for each in preferred if not each.is_general for line in offer(each, shared)]
        needed = [test for group in checks.assumptions(last, self._arguments) for test in group]
        lines += self._refuse(Refusal(checks.negated(test), f"the kernel needs {test}") for test in needed)
        lines += [line for each in preferred if each.is_general for line in offer(each, ())]
        return [*lines, self._launch(last, 2)]

    def _launch(self, variant: Variant, indent: int) -> str:
        by_index = {argument.index: argument for argument in self._arguments}
        passed = [
            self._blocks if isinstance(each, GridParameter) else _passed(each, by_index, self._stream)
            for each in variant.program.parameters
        ]
        is_cooperative = variant.program.syncs_grid
        opening = f"return {self._path(variant)}.launch{'_cooperatively' * is_cooperative}("
        configuration = ", ".join([self._blocks, *[self._sized] * (is_cooperative or self._is_sized), self._stream])
        return text.listed(opening, [configuration, *passed], ");", indent=indent)


def _memory_map(parameter: MemoryMapParameter, arguments: Mapping[int, Argument]) -> str:
    pitch = as_python(parameter.pitch, lambda index: f"cuuint64_t({arguments[index].name})")
    windows, box = (", ".join(map(str, numbers)) for numbers in (parameter.windows, parameter.box))
    data_type = "TFLOAT32" if parameter.rounds else parameter.adds_as or f"UINT{8 * parameter.itemsize}"
    return (
        f"kt::MemoryMap{{{arguments[parameter.argument].name}, /*itemsize=*/{parameter.itemsize}, /*pitch=*/{pitch}, "
        f"/*windows=*/{{{windows}}}, /*box=*/{{{box}}}, {parameter.swizzle_bytes}, "
        f"CU_TENSOR_MAP_DATA_TYPE_{data_type}}}"
    )


def _passed(parameter: Parameter, arguments: Mapping[int, Argument], stream: str) -> str:
    if isinstance(parameter, MemoryMapParameter):
        return _memory_map(parameter, arguments)
    argument = arguments[parameter.argument]
    if argument.is_list:
        return f"kt::Table({argument.name}, {stream})"
    if not isinstance(parameter, TensorMapParameter):
        return argument.name
    others = [axis for axis in range(argument.array.rank) if axis not in parameter.axes] if argument.array else []
    padded = (*parameter.axes, *others), (*parameter.box, *[1] * len(others))  # a map with windows has no use for these
    axes, box = (", ".join(map(str, numbers)) for numbers in padded)
    data_type = "TFLOAT32" if parameter.rounds else parameter.adds_as
    options = f"{parameter.swizzle_bytes}{f', CU_TENSOR_MAP_DATA_TYPE_{data_type}' * bool(data_type)}"
    windows = f".in_windows({', '.join(map(str, parameter.windows))})" * bool(parameter.windows)
    return f"kt::tensor_map({argument.name}, /*axes=*/{{{axes}}}, /*box=*/{{{box}}}, {options}){windows}"
