"""Times the memory-bound operators of `kt.ops` beside PyTorch's own, and beside a copy of as many bytes.

python -m bench.ops_rows [PATTERN ...]
"""

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.events import timed
from kt import ops

ELEMENTS = 1 << 27  # of each large array, which is then several times the L2 cache
MAX_ERROR = 1e-2  # of a result's norm, against PyTorch's in float32
Make = Callable[..., Tensor]  # from a shape to a random bfloat16 tensor


class Case(NamedTuple):
    name: str
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]
    arguments: Callable[[Make], Sequence[Any]]
    passes: tuple[float, float]  # how many times the forward and the backward pass must move the first argument's bytes


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def _rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)


def _softmax_arguments(shape: Sequence[int], dim: int, make: Make) -> Sequence[Any]:
    return make(*shape).requires_grad_(), dim


def _norm_arguments(shape: Sequence[int], vectors: int, make: Make) -> Sequence[Any]:
    return make(*shape).requires_grad_(), shape[1:], *(make(shape[1]).requires_grad_() for _ in range(vectors))


def _loss_arguments(shape: Sequence[int], make: Make) -> Sequence[Any]:
    logits = make(*shape).requires_grad_()
    return logits, torch.randint(shape[1], shape[:1], device=logits.device)


def _swiglu_arguments(shape: Sequence[int], make: Make) -> Sequence[Any]:
    return make(*shape).requires_grad_(), make(*shape).requires_grad_()


def _rope_arguments(positions: int, features: int, make: Make) -> Sequence[Any]:
    heads = make(1, positions, 32, features).transpose(1, 2).requires_grad_()
    return heads, make(positions, features // 2), make(positions, features // 2)


def cases(elements: int = ELEMENTS) -> Iterator[Case]:
    def shape(length: int) -> tuple[int, int]:
        return max(1, elements // length), length

    for n in (128, 1000, 4096, 5001, 32768, 131072):
        yield Case(f"softmax {n}", ops.softmax, torch.softmax, partial(_softmax_arguments, shape(n), 1), (2, 3))
    across = partial(_softmax_arguments, shape(256)[::-1], 0)
    yield Case("softmax 256, strided", ops.softmax, torch.softmax, across, (2, 3))
    for n in (128, 2048, 4096, 8192, 65536):
        yield Case(f"rms_norm {n}", ops.rms_norm, F.rms_norm, partial(_norm_arguments, shape(n), 1), (2, 3))
    for n in (768, 5120, 16384):
        yield Case(f"layer_norm {n}", ops.layer_norm, F.layer_norm, partial(_norm_arguments, shape(n), 2), (2, 3))
    for n in (1000, 50257, 128256):
        arguments = partial(_loss_arguments, shape(n))
        yield Case(f"cross_entropy {n}", ops.cross_entropy, F.cross_entropy, arguments, (1, 2))
    yield Case("swiglu 8192", ops.swiglu, _swiglu, partial(_swiglu_arguments, shape(8192)), (3, 5))
    for n in (64, 128):
        yield Case(f"rope {n}", ops.rope, _rope, partial(_rope_arguments, shape(32 * n)[0], n), (2, 2))


def both_passes(function: Callable[..., Tensor], arguments: Sequence[Any], grad: Tensor) -> list[Callable[[], Any]]:
    leaves = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    result = function(*arguments)
    backward = partial(torch.autograd.grad, result, leaves, grad.to(result.dtype), retain_graph=True)
    return [torch.no_grad()(lambda: [function(*arguments)]), backward]


def _in_float32(value: Any) -> Any:
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    return value.detach().float().requires_grad_(value.requires_grad) if is_float else value


def gpu_ms(function: Callable[[], Any]) -> float:
    """Return the median time of a call from a cold L2 cache. The GPU is kept busy until the host has made the call."""
    flush, times = torch.empty(1 << 26, dtype=torch.int32, device="cuda"), []
    for _ in range(11):
        torch.cuda._sleep(2_000_000)
        flush.zero_()
        times.append(timed(function))
    return statistics.median(wait() for wait in times)


def measure(case: Case, make: Make, timer: Callable[[Callable[[], Any]], float] = gpu_ms) -> Iterator[dict[str, Any]]:
    arguments = case.arguments(make)
    grad = torch.randn_like(case.theirs(*arguments))
    ours, theirs = both_passes(case.ours, arguments, grad), both_passes(case.theirs, arguments, grad)
    exact = both_passes(case.theirs, [_in_float32(argument) for argument in arguments], grad)
    source = arguments[0].detach()
    copy_ms = timer(partial(torch.empty_like(source).copy_, source)) / 2
    for i, direction in enumerate(("forward", "backward")):
        for found, expected in zip(ours[i](), exact[i](), strict=True):
            if not (found - expected).norm() <= MAX_ERROR * expected.norm():
                raise RuntimeError(f"the {direction} pass of {case.name} is wrong")
        ms = timer(ours[i])
        ratios = {"kt/torch": timer(theirs[i]) / ms, "kt/copy": case.passes[i] * copy_ms / ms}
        yield {"name": f"{case.name}, {direction}", "us": ms * 1e3, **ratios}


def random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def rows(patterns: Sequence[str] = ("",)) -> list[dict[str, Any]]:
    chosen = [case for case in cases() if any(pattern in case.name for pattern in patterns)]
    return [row for case in chosen for row in measure(case, random)]


if __name__ == "__main__":
    for row in rows(sys.argv[1:] or [""]):
        print(f"{row['name']:36} {row['us']:8.1f} us {row['kt/torch']:6.2f}x PyTorch {row['kt/copy']:6.2f}x a copy")
