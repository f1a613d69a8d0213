"""Checks every candidate of one problem, then times the right ones in turn."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

import torch
from torch import Tensor

from bench.candidates import Candidate
from bench.problem import Problem
from bench.reference import expected_output, fault_in
from bench.results import Result, Variant

Timer = Callable[[Callable[[], Any]], float]  # milliseconds for one call
Faults = dict[tuple[str, str], str]  # by side and variant


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:600]}"


def _build_facts(built: Any) -> dict[str, int | str]:
    return {
        "threads": built.threads,
        "registers": built.registers,
        "spill_bytes": built.spill_bytes,
        "shared_bytes": built.shared_bytes,
        "tiers": "+".join(dict.fromkeys(product.tier for product in built.products)),
    }


def _check(problem: Problem, candidate: Candidate, out: Tensor, expected: Tensor) -> Variant:
    variant = Variant(candidate.side, candidate.variant)
    try:
        out.fill_(math.nan)
        returned = candidate.call()
        if isinstance(returned, tuple):
            returned = torch.cat(returned)
        variant.fault = fault_in(problem, out if returned is None else returned, expected)
        if candidate.compile:
            variant.build = _build_facts(candidate.compile())
    except Exception as error:
        variant.fault = describe(error)
    return variant


def measure(
    problem: Problem, arrays: list[Tensor], candidates: list[Candidate], timer: Timer, rounds: int, known: Faults
) -> Result:
    """Candidates with a `known` fault are reported, and never run."""
    *inputs, out = arrays
    expected = expected_output(problem, inputs)
    variants = []
    for candidate in candidates:
        fault = known.get((candidate.side, candidate.variant))
        variants.append(
            Variant(candidate.side, candidate.variant, fault) if fault else _check(problem, candidate, out, expected)
        )

    # The GPU's clock follows the power that the last candidate drew, so each round has another order.
    turns, random = list(zip(candidates, variants)), Random(problem.name)
    for _ in range(rounds):
        for candidate, variant in random.sample(turns, len(turns)):
            if not variant.fault:
                out.fill_(math.nan)
                variant.rounds_ms.append(timer(candidate.call))
                if candidate.compile:  # a race may show only under load
                    variant.fault = fault_in(problem, out, expected)

    if problem.flops:
        return Result(problem.name, problem.group, "TFLOP/s", problem.flops / 1e12, variants)
    return Result(problem.name, problem.group, "GB/s", sum(array.nbytes for array in arrays) / 1e9, variants)
