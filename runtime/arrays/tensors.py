"""Read PyTorch's tensors. PyTorch is never imported here: whoever passes a tensor has done that."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from kt.runtime.array_view import HOST, ArrayView, BadArray, Geometry, Library, element_dtype, make_geometry
from kt.runtime.arrays import overlap

NAME = "PyTorch"
_ANY_SIZE = 16  # stands for a number that depends on a tensor's contents


@functools.cache
def library() -> Library:
    torch = sys.modules["torch"]

    def public_stream(ordinal: int) -> int:
        return int(torch.cuda.current_stream(ordinal).cuda_stream)

    # The private function is ten times as quick, and PyTorch's own compiler relies on it.
    return Library(NAME, getattr(torch._C, "_cuda_getCurrentRawStream", public_stream))


@functools.cache
def version_counter() -> Callable[[tuple[Any, ...]], object]:
    """Return the quickest function that bumps the versions of some tensors."""
    torch = sys.modules["torch"]

    def bump_each(tensors: tuple[Any, ...]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    try:
        bump_all: Callable[[tuple[Any, ...]], object] = torch._C._increment_version
        bump_all(())
    except (AttributeError, TypeError, RuntimeError):
        return bump_each
    return bump_all


@functools.cache
def guard_maker() -> Callable[..., Callable[..., bool]] | None:
    """Return a maker of tests of type, dtype, device, shape, strides and `requires_grad`, in one C call.

    The class is private to PyTorch, so it is trusted only after it has told apart what it must. It also
    tests the dispatch keys that the thread adds, as tracers and autocast do.
    """
    torch = sys.modules["torch"]

    def make(*tensors: Any) -> Any:
        return torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    from concurrent.futures import ThreadPoolExecutor  # which PyTorch has imported, and `import kt` need not

    try:
        with ThreadPoolExecutor(1) as clean:  # this thread may be tracing, or be inside PyTorch's dispatcher
            return make if clean.submit(_tells_tensors_apart, make).result() else None
    except (AttributeError, TypeError, RuntimeError):
        return None


def _tells_tensors_apart(make: Callable[..., Callable[..., bool]]) -> bool:
    torch = sys.modules["torch"]
    sample = torch.empty((2, 2), dtype=torch.complex64, device="cpu").detach()
    check = make(sample)
    unlike = (
        sample.as_subclass(torch.nn.Parameter),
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
    return check(sample.detach()) and not (misses_tracer or any(map(check, unlike)))


def is_fake(kind: type) -> bool:
    """Return whether a type is that of the tensors without memory on which PyTorch traces a program."""
    return kind.__name__ in ("FakeTensor", "FunctionalTensor") and kind.__module__.startswith("torch.")


def view(tensor: Any) -> ArrayView:
    if tensor.device.type not in ("cpu", "cuda"):
        raise BadArray(f"is on the device {tensor.device}, which is neither the host nor a CUDA GPU")
    dtype = element_dtype(tensor.dtype)
    if tensor.is_neg():
        raise BadArray("is a lazily negated view, whose memory holds the wrong sign", "pass its .resolve_neg()")
    if tensor.is_conj():
        raise BadArray("is a lazily conjugated view, whose memory holds the wrong sign", "pass its .resolve_conj()")
    if sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise BadArray(
            "is being transformed by torch.func, and has no memory of its own",
            "launch inside a torch.autograd.Function that has the `backward`, `jvp` or `vmap` that the transform needs",
        )
    try:
        pointer, shape, strides, storage = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.untyped_storage()
    except RuntimeError as error:
        raise BadArray(f"is not a dense tensor with memory of its own: {error}") from None
    strides_bytes = [stride * dtype.itemsize for stride in strides]
    device = tensor.get_device() if tensor.is_cuda else HOST
    geometry = make_geometry(pointer, dtype, shape, strides_bytes, device=device, read_only=False, library=library())
    if not geometry.is_empty:
        help = "if its storage was freed or shrunk, as FSDP does to parameters, restore it before the launch"
        if pointer <= offset_bytes(tensor):
            raise BadArray(f"is a {type(tensor).__name__} with no memory of its own", help)
        if (end := offset_bytes(tensor) + geometry.span()[1]) > storage.nbytes():
            raise BadArray(f"needs {end} bytes of its storage, which holds only {storage.nbytes()}", help)
    return ArrayView(pointer, geometry, storage)  # `tensor.data = ...` makes the tensor itself let go


# These take fake tensors too, whose sizes may be symbols.


def base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def offset_bytes(tensor: Any) -> Any:
    return tensor.storage_offset() * tensor.itemsize


def example_number(number: Any) -> Any:
    """Return the value that a symbol has in the trace, without tying the graph to it."""
    if not hasattr(number, "node"):
        return number
    return number.node.pytype(_ANY_SIZE if number.node.hint is None else number.node.hint)


def example_geometry(tensor: Any) -> Geometry:
    shape, strides = (tuple(map(example_number, numbers)) for numbers in (tensor.shape, tensor.stride()))
    return Geometry(tensor.dtype, shape, strides, 0, HOST, False, library())  # only the dtype's size is asked for


def is_dense(tensor: Any) -> bool:
    geometry = example_geometry(tensor)
    return geometry.span()[1] == math.prod(geometry.shape) * tensor.itemsize and not overlap.overlaps_itself(geometry)


def share_memory(first: Any, second: Any) -> bool:
    if first.untyped_storage()._cdata != second.untyped_storage()._cdata:
        return False
    distance = example_number(offset_bytes(first)) - example_number(offset_bytes(second))
    return overlap.overlaps(example_geometry(first), example_geometry(second), distance)
