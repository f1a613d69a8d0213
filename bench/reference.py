"""Random inputs for each problem, its expected output from float32 arithmetic, and the check against that."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.suite import EPSILON, EXPERT_ROWS, Problem

# The largest relative error of any row of an output. Rounding to bfloat16 alone gives 0.002.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def make_arrays(problem: Problem, device: str) -> list[Tensor]:
    """Return the inputs, then the output."""
    *inputs, out = problem.buffers
    arrays = [torch.randn(buffer.shape, device=device) for buffer in inputs]
    if problem.kind == "linear":
        arrays[1] /= math.sqrt(arrays[1].shape[1])  # so that the sums lie where GELU bends
    elif problem.kind == "fp8_matmul":
        arrays[2:] = [scale.abs() + 0.5 for scale in arrays[2:]]
    elif problem.kind == "grouped_matmul":
        arrays[2] = torch.randint(len(arrays[1]), inputs[2].shape, device=device).sort().values
    arrays = [array.to(getattr(torch, buffer.dtype)) for array, buffer in zip(arrays, inputs)]
    return [*arrays, torch.empty(out.shape, dtype=getattr(torch, out.dtype), device=device)]


def _attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    out = torch.empty_like(q)
    queries, keys, values, results = (array.flatten(0, -3) for array in (q, k, v, out))
    group, seq = len(queries) // len(keys), q.shape[-2]
    future = torch.ones(seq, seq, dtype=torch.bool, device=q.device).triu(1)
    for head, query in enumerate(queries):  # one at a time, as the scores of all would not fit
        scores = query / math.sqrt(q.shape[-1]) @ keys[head // group].T
        if causal:
            scores.masked_fill_(future, -math.inf)
        results[head] = scores.softmax(1) @ values[head // group]
    return out


def expected_output(problem: Problem, inputs: list[Tensor]) -> Tensor:
    match problem.kind, [array.float() for array in inputs]:
        case "add", [x, y]:
            return x + y
        case "transpose", [x]:
            return x.T.contiguous()
        case "softmax", [x]:
            return x.softmax(1)
        case "rms_norm", [x, weight]:
            return x * torch.rsqrt(x.square().mean(1, keepdim=True) + EPSILON) * weight
        case "swiglu", [gate, up]:
            return F.silu(gate) * up
        case "matmul", [a, b]:
            return a @ b
        case "attention" | "gqa", [q, k, v]:
            return _attention(q, k, v, problem.causal)
        case "linear", [x, weight, bias]:
            return F.gelu(x @ weight.T + bias, approximate="tanh")
        case "fp8_matmul", [a, b, a_scale, b_scale]:
            return a @ b.T * a_scale[:, None] * b_scale
        case "grouped_matmul", [tokens, weights, experts]:
            return torch.cat([rows @ weights[int(e)] for rows, e in zip(tokens.split(EXPERT_ROWS), experts.tolist())])
    raise ValueError(f"no reference for {problem.name}")


def fault_in(output: Tensor, expected: Tensor) -> str:
    """Say what is wrong with an output, or return an empty string. Rows are judged singly, so one bad tile shows."""
    if output.shape != expected.shape:
        return f"wrong: shape {tuple(output.shape)}, not {tuple(expected.shape)}"
    errors = (output.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    wrong = int((~(errors <= TOLERANCE[output.dtype])).sum())  # NaN never passes
    return f"wrong: {wrong} of {errors.numel()} rows, relative error up to {errors.max():.1e}" if wrong else ""
