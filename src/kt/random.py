"""Random numbers in kernels of both models. Each is a function of a seed and a counter, with bits that never change."""

from kt.transpiler.simt.random import bits, normal, uniform

__all__ = ["bits", "normal", "uniform"]
