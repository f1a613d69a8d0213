"""The cheapest tests that an array has the geometry that another one had."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from kt._core.abi import VECTOR_BYTES
from kt._core.contents import is_plain_tensor
from kt.runtime.arrays import recognize
from kt.runtime.launch.codegen import GuardBuilder
from kt.runtime.launch.launcher import Launcher


class Guard(NamedTuple):
    """PyTorch's own test of some tensors."""

    examples: Mapping[int, Any]
    test: str = ""


def require_same_geometry(snippet: GuardBuilder, examples: Mapping[int, Any], paths: Mapping[int, str]) -> Guard:
    """Add tests that the array at each path is like its example, and that leave its pointer in `value<index>`."""
    guarded: dict[int, int] = {}  # from an object's id to the first index that holds it
    aligned = []
    for index, array in examples.items():
        path, value, kind = paths[index], f"value{index}", type(array)
        if not _can_guard(array):
            peek = recognize.PEEK[kind]
            snippet.require_of_arrays(
                f"type({path}) is {{}} and (seen := {{}}({path}))[1] == {{}}", kind, peek, peek(array)[1]
            )
            snippet.require_of_arrays(f"(({value} := seen[0]) or True)")
        elif (first := guarded.setdefault(id(array), index)) != index:  # PyTorch's guard fails on a repeated tensor
            snippet.require_of_arrays(f"{path} is {paths[first]} and ({value} := value{first})")
        else:
            # PyTorch's guard aborts the process on a tensor that has no strides. `data_ptr` raises for all of those
            # but a nested one.
            if len(guarded) == 1:  # a fake tensor warns when it is asked for its pointer, and comes among its like
                snippet.require_of_arrays(f"type({path}) is {{}}", kind)
            snippet.require_of_arrays(f"not {path}.is_nested and ({value} := {path}.data_ptr())")
            if misalignment := array.data_ptr() % VECTOR_BYTES:
                snippet.require_of_pointers(f"{value} % {VECTOR_BYTES} == {misalignment}")
            else:
                aligned.append(value)
    if aligned:
        snippet.require_of_pointers(f"not ({' | '.join(aligned)}) & {VECTOR_BYTES - 1}")
    if not guarded or not (make := _tensor_guards()):
        return Guard({})
    check = make(*(examples[index] for index in guarded.values()))
    snippet.require_of_arrays(f"{{}}({', '.join(paths[index] for index in guarded.values())})", check)
    return Guard({index: array for index, array in examples.items() if id(array) in guarded}, snippet.array_tests[-1])


def require_covered(
    snippet: GuardBuilder, launcher: Launcher, paths: Mapping[int, str], guarded: Collection[int]
) -> None:
    """Add tests that each tensor's storage holds all of it. They read `value<index>`."""
    for index in launcher.tensors:
        if not (geometry := launcher.arrays[index]).is_empty:
            offset = f"{paths[index]}.storage_offset() * {geometry.dtype.itemsize}"
            snippet.require_of_arrays(f"len({paths[index]}.untyped_storage()) - {offset} >= {{}}", geometry.span()[1])
            if index not in guarded:  # a meta tensor's storage has a size, but is at address zero
                snippet.require_of_arrays(f"{offset} < value{index}")


def _can_guard(array: Any) -> bool:
    return is_plain_tensor(array) and bool(array.data_ptr()) and _tensor_guards() is not None


@functools.cache
def _tensor_guards() -> Callable[..., Callable[..., bool]] | None:
    """Return a maker of tests of type, dtype, device, shape, strides, lazy signs and `requires_grad`, in one C call.

    The class is private to PyTorch, so it is trusted only after it has told apart what it must. It also
    tests the dispatch keys that the thread adds, as tracers and autocast do.
    """
    torch = sys.modules["torch"]

    def make(*tensors: Any) -> Any:
        return torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    try:
        sample = torch.empty((2, 2), dtype=torch.complex64, device="cpu").detach()
        check = make(sample)
        other_type = sample.as_subclass(torch.nn.Parameter)
        unlike = (
            other_type,
            sample.t(),
            sample[:1],
            sample.view(torch.int64),
            sample.conj(),
            sample._neg_view(),
            sample.to("meta"),
            sample.detach().requires_grad_(),
        )
        with torch._C._IncludeDispatchKeyGuard(torch._C._dispatch_key_parse("Tracer")):
            misses_tracer = check(sample)
        with torch.enable_grad():
            return make if check(sample.detach()) and not (misses_tracer or any(map(check, unlike))) else None
    except (AttributeError, TypeError, RuntimeError):
        return None
