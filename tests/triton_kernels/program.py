"""A Triton program that knows nothing of kt. It prints which package's object each launch returned."""

import sys

import torch
import triton
import triton.language as tl

STEP = tl.constexpr(1)


@triton.jit
def stepped(x):
    return x + STEP


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], key=["n"])
@triton.jit
def increment(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, stepped(tl.load(x_ptr + offsets, mask=offsets < n)), mask=offsets < n)


class Counted(triton.KernelInterface):
    """A library's own wrapper."""

    def __init__(self, fn):
        self.fn, self.arg_names, self.count = fn, fn.arg_names, 0

    def run(self, *arguments, **keywords):
        self.count += 1
        return self.fn.run(*arguments, **keywords)


def incremented(x, kernel=increment):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
    return out


def example():
    return torch.arange(101.0, device=triton.runtime.driver.active.get_active_torch_device())


def plain():
    x = example()
    result = increment.fn[(2,)](x, x, 101, 64)
    print(type(result).__module__.partition(".")[0], incremented(x)[100].item(), flush=True)


def wrapped():
    counted = Counted(increment.fn)
    kernel = triton.heuristics({"BLOCK": lambda named: 64})(counted)
    print(incremented(example(), kernel)[100].item(), counted.count, increment.best_config in increment.configs)
    print(triton.testing.do_bench(lambda: incremented(example()), warmup=1, rep=1) > 0, flush=True)


def compiled():
    @torch.library.triton_op("program::incremented", mutates_args={})
    def operator(x: torch.Tensor) -> torch.Tensor:
        return incremented(x, torch.library.wrap_triton(increment))

    x = example()
    backend = "inductor" if x.is_cuda else "aot_eager"
    function = torch.compile(lambda x: operator(incremented(2 * x)) + 1, fullgraph=True, backend=backend)
    function(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        print(function(x)[100].item(), end=" ")
    print(sum(event.name == "kt::launch" for event in profile.events()) >= 2, flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
