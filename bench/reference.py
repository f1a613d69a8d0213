"""Random inputs for each problem, its expected output from float32 arithmetic, and the check against that."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.suite import ALPHA, EPSILON, EXPERT_ROWS, Problem
from bench.thread_kernels import SOFTENING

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
    elif problem.kind == "int8_weights":
        arrays[1] = torch.randint(-128, 128, inputs[1].shape, device=device)
    elif problem.kind == "histogram":
        arrays[0] = torch.randint(256, inputs[0].shape, device=device, dtype=torch.uint8)
    elif problem.kind == "nbody":
        arrays[0] = arrays[0].abs()
    elif problem.kind == "spmv":  # a band, with equally many elements in each row
        rows, places = len(arrays[3]), torch.arange(len(arrays[1]), device=device)
        per_row = len(places) // rows
        arrays[0] = torch.arange(rows + 1, device=device) * per_row
        arrays[1] = (places // per_row + torch.randint_like(places, 2000)) % rows
    arrays = [array.to(getattr(torch, buffer.dtype)) for array, buffer in zip(arrays, inputs)]
    arrays = [array.T.contiguous().T if buffer.column_major else array for array, buffer in zip(arrays, inputs)]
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


def _histograms(data: Tensor, blocks: int) -> Tensor:
    rounds = data.view(-1, blocks, 256)  # what each block reads on each trip
    return torch.stack(
        [torch.bincount(rounds[:, block].flatten().int(), minlength=256) for block in range(blocks)]
    ).float()


def _gravity(bodies: Tensor) -> Tensor:
    """Each body's acceleration and potential, summed in float64."""
    places, masses, parts = bodies[:, :3].double(), bodies[:, 3].double(), []
    for some in places.split(128):
        apart = places - some[:, None]
        inverse = torch.rsqrt(apart.square().sum(2) + SOFTENING)
        pulls = (apart * (masses * inverse**3)[..., None]).sum(1)
        parts.append(torch.cat([pulls, (masses * inverse).sum(1, keepdim=True)], 1))
    return torch.cat(parts).float()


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
        case "matmul" | "tf32_matmul", [a, b]:
            return a @ b
        case "int8_weights", [x, weight, scale]:
            return x @ (weight * scale)
        case "attention" | "gqa", [q, k, v]:
            return _attention(q, k, v, problem.causal)
        case "linear", [x, weight, bias]:
            return F.gelu(x @ weight.T + bias, approximate="tanh")
        case "fp8_matmul", [a, b, a_scale, b_scale]:
            return a @ b.T * a_scale[:, None] * b_scale
        case "grouped_matmul", [tokens, weights, experts]:
            return torch.cat([rows @ weights[int(e)] for rows, e in zip(tokens.split(EXPERT_ROWS), experts.tolist())])
        case "saxpy", [x, y]:
            return ALPHA * x + y
        case "histogram", [data]:
            return _histograms(data, problem.buffers[1].shape[0])
        case "stencil", [u]:
            p = F.pad(u, (1, 1, 1, 1))
            return u + ALPHA * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)
        case "nbody", [bodies]:
            return _gravity(bodies)
        case "convolution", [image, weights]:
            return F.conv2d(image[None].double(), weights[None, None].double(), padding="same")[0].float()
        case "sgemm", [a, b]:
            return (a.double() @ b.double()).float()
        case "spmv", [_, _, values, x]:
            return (values * x[inputs[1]]).view(len(x), -1).sum(1)
    raise ValueError(f"no reference for {problem.name}")


def fault_in(problem: Problem, output: Tensor, expected: Tensor) -> str:
    """Say what is wrong with an output, or return an empty string. Rows are judged singly, so one bad tile shows."""
    if output.shape != expected.shape:
        return f"wrong: shape {tuple(output.shape)}, not {tuple(expected.shape)}"
    errors = (output.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    precision = torch.float16 if problem.kind == "tf32_matmul" else output.dtype  # both have ten fraction bits
    wrong = int((~(errors <= TOLERANCE[precision])).sum())  # NaN never passes
    return f"wrong: {wrong} of {errors.numel()} rows, relative error up to {errors.max():.1e}" if wrong else ""
