"""Tests of PyTorch's tensors that are quicker than their guards. Each guard names the one that implies it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kt._core.contents import is_plain_tensor
from kt._launch.guards import Guards
from kt.runtime.launch import words
from kt.runtime.launch.codegen import GuardBuilder
from kt.runtime.launch.launcher import Launcher
from kt.runtime.launch.param_buffer import ParamBuffer


class TensorTest(NamedTuple):
    """PyTorch's own test of some tensors, which are given by leaf."""

    examples: Mapping[int, Any]
    call: str = ""

    def require(self, builder: GuardBuilder, paths: Sequence[str]) -> None:
        """Add the test. It must follow the reading of the pointers.

        PyTorch aborts the process here on a tensor that has no strides. `data_ptr` raises for all but a nested one.
        """
        firsts: dict[int, str] = {}
        for index, tensor in self.examples.items():
            path, first = paths[index], firsts.setdefault(id(tensor), paths[index])
            builder.array_tests.append(f"not {path}.is_nested" if path == first else f"{path} is {first}")
        builder.array_tests += [self.call] * bool(self.call)


def tensor_test(builder: GuardBuilder, arrays: Mapping[int, Any], paths: Sequence[str]) -> TensorTest:
    """Return `Shortcut.TENSOR_GUARDS` for those of the arrays that it can serve."""
    examples = {index: array for index, array in arrays.items() if is_plain_tensor(array)}
    if not examples or not (make := _tensor_guards()):
        return TensorTest({})
    distinct = {id(tensor): index for index, tensor in examples.items()}.values()  # it fails on a repeated tensor
    check = make(*(examples[index] for index in distinct))
    return TensorTest(examples, f"{builder.name(check)}({', '.join(paths[index] for index in distinct)})")


class Repeat:
    """An earlier launch, with the watch on its tensors spread over attributes that are quick to read."""

    __slots__ = ("_watch", "buffer", "is_without_grad", "now", "then")

    def __init__(self, watch: words.Watch, buffer: ParamBuffer) -> None:
        self._watch, self.then, self.now, self.buffer = watch, watch.then, watch.now, buffer
        self.is_without_grad = all(watch.without_grad)


def repeat_keeper(guards: Guards, launcher: Launcher) -> Callable[..., None]:
    """Return a function that keeps a launch for `Shortcut.WORDS`."""
    read_pointers = None  # generated at first use, which most launches never come to

    def keep(key: object, buffer: ParamBuffer, given: Sequence[Any], tensors: Sequence[Any], pointers: object) -> None:
        nonlocal read_pointers
        read_pointers = read_pointers or guards.pointer_reader(launcher.arrays)
        # Another thread may have changed a tensor since the launch, so the guards are tested once the watch has begun.
        if (watch := words.watch(tensors, are_held=False)) and read_pointers(*given) == pointers:
            launcher.executable.repeats.setdefault(tensors[-1]._cdata, {})[key] = Repeat(watch, buffer)

    return keep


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
