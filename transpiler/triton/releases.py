"""The rules that Triton has changed since 3.6, by the release that brought each. A kernel gets the installed one's."""

from __future__ import annotations

from kt.transpiler.ir.builder import builder

CONSTEXPR_RESULTS = (3, 7)  # a helper that returns a constexpr gives one, and not a tensor
NEGATIVE_ZERO = (3, 8)  # `-x` changes the sign of a zero too
# A constexpr takes a tensor's dtype in comparisons, `maximum` and `fma` too. Nothing but a sum with another dtype makes
# bfloat16 float32. `cumprod` widens as `cumsum` does, and `softmax` keeps its axis. A stored bool is its value's truth.
UNIFORM_TYPES = (3, 9)


def follows(rule: tuple[int, int]) -> bool:
    return builder().kernel.options.triton_release >= rule
