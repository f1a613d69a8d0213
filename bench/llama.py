"""Times `examples/llama` beside the stock model under `torch.compile`, on the shapes of Llama 3.2 1B in bfloat16.

python -m bench.llama [prefill|graph|decode|train ...]

Compiling the stock model takes a minute or two for each.
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

from bench.events import timed

TOKENS = 2048  # of the prompt, and of each sequence in training
TRAINING_BATCH = 4
ROUNDS = 7
_ROOM = 256  # in the cache, for the tokens that decoding adds
_MAX_ERROR = 0.1  # between the two models' logits, each of which is about 0.03 from float32's

Step = Callable[[], Any]


def _prefill(stock: Any, ours: Any, tokens: Any, compile: Any) -> tuple[Step, Step]:
    import torch

    from examples.llama import Cache

    cache, compiled = Cache(ours, 1, tokens.shape[1]), compile(stock)

    def our_step() -> Any:
        cache.lengths.zero_()
        return ours(tokens, cache)

    return torch.no_grad()(our_step), torch.no_grad()(lambda: compiled(tokens, logits_to_keep=1).logits[:, -1])


def _prefill_in_graph(*arguments: Any) -> tuple[Step, ...]:
    from examples.llama import as_graph

    return tuple(map(as_graph, _prefill(*arguments)))


def _decode(stock: Any, ours: Any, tokens: Any, compile: Any) -> tuple[Step, Step]:
    """Each side has a static cache that holds the prompt, and replays one CUDA graph for each token."""
    import torch
    from transformers import StaticCache

    from examples.llama import Cache, as_graph

    length, token, compiled = tokens.shape[1], tokens[:, :1].clone(), compile(stock)
    our_cache, stock_cache = Cache(ours, 1, length + _ROOM), StaticCache(stock.config, max_cache_len=length + _ROOM)
    position = torch.tensor([length - 1], device=tokens.device)
    with torch.no_grad():
        ours(tokens, our_cache)
        stock(tokens, past_key_values=stock_cache, logits_to_keep=1)

    def stock_step() -> Any:
        place = {"position_ids": position.add_(1)[None], "cache_position": position}
        return compiled(token, past_key_values=stock_cache, **place).logits[:, -1]

    return as_graph(torch.no_grad()(lambda: ours(token, our_cache))), as_graph(torch.no_grad()(stock_step))


def _train(stock: Any, ours: Any, tokens: Any, compile: Any) -> tuple[Step, Step]:
    """A step is the forward pass, the loss, the backward pass and AdamW, for which the stock side has the fused one."""
    import torch

    from examples.llama import AdamW
    from examples.llama.__main__ import train_step

    batch, compiled = torch.cat([tokens.roll(i) for i in range(TRAINING_BATCH)]), compile(stock.train())
    our_optimiser = AdamW(ours.parameters(), lr=1e-5)
    stock_optimiser = torch.optim.AdamW(stock.parameters(), lr=1e-5, fused=True)
    return (
        lambda: train_step(ours.loss(batch), our_optimiser),
        lambda: train_step(compiled(batch, labels=batch, use_cache=False).loss, stock_optimiser),
    )


# The title, the function that makes kt's step and the stock model's, and the calls in one round.
WORKLOADS = {
    "prefill": (f"Prefill of {TOKENS:,} tokens", _prefill, 3),
    "graph": (f"Prefill of {TOKENS:,} tokens, in a CUDA graph", _prefill_in_graph, 3),
    "decode": ("Decoding one token, in a CUDA graph", _decode, 20),
    "train": (f"A training step on {TRAINING_BATCH} x {TOKENS:,} tokens", _train, 1),
}


def prepare(workload: str, length: int = TOKENS, backend: str = "inductor", **sizes: int) -> tuple[Step, Step]:
    """Return kt's step and the stock model's, once both are compiled and have given the same results."""
    import torch

    from examples.llama import Llama
    from examples.llama.__main__ import FULL, random_model

    stock, tokens = random_model(length, sizes=FULL | sizes)
    ours = Llama(stock.eval(), length + _ROOM)
    steps = WORKLOADS[workload][1](stock, ours, tokens, lambda model: torch.compile(model, backend=backend))
    for _ in range(3):
        found, expected = (step().float() for step in steps)
        if not (found - expected).norm() <= (_MAX_ERROR if found.ndim else 0.01) * expected.norm():
            raise RuntimeError(f"the two models differ in {workload}: {found} and {expected}")
    return steps


def measure(workload: str, steps: tuple[Step, Step]) -> dict[str, Any]:
    title, _, calls = WORKLOADS[workload]
    rounds = [[timed(step, calls)() for step in steps] for _ in range(ROUNDS)]  # in turns, as the GPU throttles
    ms, stock_ms = map(statistics.median, zip(*rounds, strict=True))
    return {"name": title, "ms": ms, "stock_ms": stock_ms, "kt/stock": stock_ms / ms}


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        print("{name}: kt {ms:.3f} ms, stock {stock_ms:.3f} ms, {kt/stock:.2f}x".format(**measure(name, prepare(name))))
