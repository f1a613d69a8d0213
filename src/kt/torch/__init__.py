"""kt in PyTorch. Launches need nothing from here: `op` is for making an operator that autograd can differentiate."""

from kt.torch._operators import op

__all__ = ["op"]
