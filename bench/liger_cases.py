"""Calls of every Triton operator of Liger-Kernel, on the widths of an 8B language model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from liger_kernel import ops
from liger_kernel.ops import mhc, swiglu
from liger_kernel.ops.experimental import mm_int8int2
from torch import Tensor

HIDDEN, INNER, VOCABULARY, ODD_VOCABULARY = 4096, 14336, 128256, 50257
HEADS, KV_HEADS, HEAD = 32, 8, 128
IGNORED = -100

# The most that an element may differ, as a part of its own size plus the mean size in its tensor.
BFLOAT16 = 2**-6  # two roundings
FLOAT32 = 2**-13  # sums of many terms, in another order
CHAINED = 2**-4  # later sums take bfloat16 values that were rounded another way, or atomics add them


@dataclass(frozen=True)
class Inputs:
    """Makes a case's tensors. Those of `trained` get gradients."""

    tokens: int
    device: str
    dtype: torch.dtype

    def normal(self, *shape: int, scale: float = 1.0, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, device=self.device, dtype=dtype or self.dtype).normal_(std=scale)

    def trained(self, *shape: int, scale: float = 1.0, dtype: torch.dtype | None = None) -> Tensor:
        return self.normal(*shape, scale=scale, dtype=dtype).requires_grad_()

    def rows(self, width: int = HIDDEN) -> Tensor:
        return self.trained(self.tokens, width)

    def weight(self, *shape: int) -> Tensor:
        return self.trained(*shape, scale=shape[-1] ** -0.5)

    def integers(self, end: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(end, shape, device=self.device, dtype=dtype)

    @property
    def scored(self) -> int:
        """The tokens of one chunk of a loss."""
        return self.tokens // 4

    def logits(self, width: int = VOCABULARY) -> Tensor:
        return self.trained(self.scored, width, scale=2.0)

    def probabilities(self, width: int = VOCABULARY) -> Tensor:
        return self.normal(self.scored, width).softmax(-1)

    def labels(self, width: int = VOCABULARY) -> Tensor:
        labels = self.integers(width, self.scored)
        labels[1::32] = IGNORED
        return labels

    def heads(self, count: int) -> Tensor:
        return self.trained(1, self.tokens, count, HEAD)


@dataclass(frozen=True)
class Case:
    operator: Callable[..., Any]
    arguments: Callable[[Inputs], tuple[Any, ...]]
    dtype: torch.dtype = torch.bfloat16
    tolerance: float = BFLOAT16


def _in_float32(operator: Callable[..., Any], arguments: Callable[[Inputs], tuple[Any, ...]]) -> Case:
    return Case(operator, arguments, torch.float32, FLOAT32)


class _TiledSwiGLU(ops.LigerSiLUMulFunction):
    """Liger picks these kernels on Blackwell alone."""

    on_blackwell = mock.patch.object(swiglu, "infer_device_arch", lambda: "blackwell")
    forward = staticmethod(on_blackwell(ops.LigerSiLUMulFunction.forward))
    backward = staticmethod(on_blackwell(ops.LigerSiLUMulFunction.backward))


def _rope(m: Inputs, *tables: int) -> tuple[Any, ...]:
    q, k = (m.heads(count).detach().transpose(1, 2).requires_grad_() for count in (HEADS, KV_HEADS))
    angles = m.normal(*tables, m.tokens, HEAD)
    return q, k, angles.cos(), angles.sin()


def _llama4_rope(m: Inputs) -> tuple[Any, ...]:
    return m.heads(HEADS), m.heads(KV_HEADS), m.normal(m.tokens, HEAD // 2, 2, dtype=torch.float32)


def _cross_entropy_with_options(m: Inputs) -> tuple[Any, ...]:
    weights = m.normal(32000).abs()
    return m.logits(32000), m.labels(32000), weights, IGNORED, 1e-4, 0.1, "none", 30.0, True, True, True, None, True


def _embedding(m: Inputs) -> tuple[Any, ...]:
    """Each row is picked twice or never, so the order of the gradient's atomics changes no bit."""
    return m.trained(32000, HIDDEN), torch.randperm(m.tokens, device=m.device) // 2 * 7


def _student_and_teacher(m: Inputs) -> tuple[Any, ...]:
    """Their probabilities are never nearly equal, since the gradient jumps there."""
    student = m.logits()
    return student, student.detach() + m.normal(*student.shape).sign(), m.labels()


def _divergence(m: Inputs, *options: Any) -> tuple[Any, ...]:
    return m.probabilities().log().requires_grad_(), m.probabilities(), *options


def _distillation(m: Inputs) -> tuple[Any, ...]:
    student = m.trained(m.scored, HIDDEN), m.weight(32000, HIDDEN)
    return *student, m.normal(m.scored, HIDDEN), m.weight(32000, HIDDEN).detach(), m.labels(32000)


def _score_centering(m: Inputs) -> tuple[Any, ...]:
    shape, real = (1, m.scored), functools.partial(m.normal, dtype=torch.float32)
    top = (m.integers(32000, *shape, 1) + 7 * torch.arange(32, device=m.device)) % 32000
    sampled = m.integers(32000, *shape), torch.ones(shape, device=m.device), real(1), real(*shape) - 10
    return m.trained(*shape, HIDDEN), m.weight(32000, HIDDEN), *sampled, top, real(*shape, 32) - 10


def _grpo(m: Inputs, level: str) -> tuple[Any, ...]:
    shape, real = (2, m.scored // 2), functools.partial(m.normal, dtype=torch.float32)
    old, reference = (real(*shape, scale=0.1) - 12 for _ in range(2))
    tensors = old, reference, m.integers(VOCABULARY, *shape), real(2), (m.integers(32, *shape) > 0).int()
    return m.trained(2, shape[1] + 1, VOCABULARY), *tensors, 0.9, 0.04, 0.2, 0.4, True, "grpo", None, True, level


def _experts(m: Inputs) -> tuple[Any, ...]:
    experts, hidden, inner, tokens = 32, 2048, 768, m.tokens // 2
    shares, chosen = m.normal(tokens, experts, dtype=torch.float32).softmax(-1).topk(4)
    weights = m.weight(experts, 2 * inner, hidden), m.weight(experts, hidden, inner)
    return m.trained(tokens, hidden), *weights, chosen.int(), shares.to(m.dtype).requires_grad_()


def _mlp(m: Inputs) -> tuple[Tensor, ...]:
    return m.trained(1, m.tokens // 2, 2048), m.weight(8192, 2048), m.weight(8192, 2048), m.weight(2048, 8192)


def _streams(m: Inputs, *shapes: tuple[int, ...]) -> tuple[Any, ...]:
    return m.trained(m.tokens, 4, 1024), *(m.trained(m.tokens, *shape, dtype=torch.float32) for shape in shapes)


def _mhc_coefficients(m: Inputs) -> tuple[Any, ...]:
    small = (m.trained(*shape, dtype=torch.float32) for shape in [(24,), (), (), ()])
    return *_streams(m), m.trained(4096, 24, scale=1 / 64), *small, False, 20, 1e-6, 0.0, 1e-6, 2.0


def _mhc_post(m: Inputs) -> tuple[Any, ...]:
    x, post, residual = _streams(m, (4,), (4, 4))
    return x, m.rows(1024), post, residual


def _packed_product(m: Inputs) -> tuple[Any, ...]:
    return m.integers(100, m.tokens // 2, HIDDEN, dtype=torch.int8), m.integers(256, 1024, HIDDEN, dtype=torch.uint8)


_rms_norm, _softmax = ops.LigerRMSNormFunction.apply, ops.LigerSoftmaxFunction.apply
_cross_entropy, _kl_div = ops.LigerCrossEntropyFunction.apply, ops.LigerKLDivLossFunction.apply

CASES = {
    "rms_norm": Case(_rms_norm, lambda m: (m.rows(), m.trained(HIDDEN), 1e-6)),
    "rms_norm_gemma": Case(_rms_norm, lambda m: (m.rows(2304), m.trained(2304), 1e-6, 1.0, "gemma", False)),
    "rms_norm_heads": Case(_rms_norm, lambda m: (m.heads(HEADS), m.trained(HEAD), 1e-6)),
    "fused_add_rms_norm": Case(
        ops.LigerFusedAddRMSNormFunction.apply, lambda m: (m.rows(), m.rows(), m.trained(HIDDEN), 1e-6)
    ),
    "modulated_rms_norm": Case(
        ops.LigerModulatedRMSNormFunction.apply,
        lambda m: (m.rows(3072), m.trained(3072), m.trained(8, 3072), m.trained(8, 3072), 1e-6),
    ),
    "layer_norm": Case(
        ops.LigerLayerNormFunction.apply, lambda m: (m.rows(), m.trained(HIDDEN), m.trained(HIDDEN), 1e-6)
    ),
    "group_norm": _in_float32(
        ops.LigerGroupNormFunction.apply,
        lambda m: (m.trained(max(m.tokens // 128, 1), 256, 1024), m.trained(256), m.trained(256), 256, 32, 1e-6),
    ),
    "poly_norm": Case(ops.LigerPolyNormFunction.apply, lambda m: (m.rows(), m.trained(3), m.trained())),
    "dyt": Case(ops.LigerDyTFunction.apply, lambda m: (m.rows(), m.trained(1), m.trained(HIDDEN), m.trained(HIDDEN))),
    "attn_res": Case(
        ops.LigerAttnResFunction.apply,
        lambda m: (m.trained(8, m.tokens // 2, HIDDEN), m.weight(HIDDEN), m.trained(HIDDEN), 1e-6),
        tolerance=CHAINED,
    ),
    "swiglu": Case(ops.LigerSiLUMulFunction.apply, lambda m: (m.rows(INNER), m.rows(INNER))),
    "swiglu_tiled": Case(_TiledSwiGLU.apply, lambda m: (m.rows(INNER), m.rows(INNER))),
    "swiglu_fused": Case(ops.LigerFusedGateUpSiLUMulFunction.apply, lambda m: (m.rows(2 * 11008),)),
    "geglu": Case(ops.LigerGELUMulFunction.apply, lambda m: (m.rows(INNER), m.rows(INNER))),
    "relu_squared": Case(ops.LigerReLUSquaredFunction.apply, lambda m: (m.rows(INNER),)),
    "rope": Case(ops.LigerRopeFunction.apply, lambda m: _rope(m, 1)),
    "rope_strided": Case(
        ops.LigerStridedRopeFunction.apply,
        lambda m: (m.heads(HEADS), m.heads(KV_HEADS), m.normal(m.tokens, 48), m.normal(m.tokens, 48), 96, 1),
    ),
    "qwen2vl_mrope": Case(ops.LigerQwen2VLMRopeFunction.apply, lambda m: (*_rope(m, 3, 1), [16, 24, 24])),
    "llama4_rope": Case(ops.LigerLlama4RopeFunction.apply, _llama4_rope),
    "softmax": Case(_softmax, lambda m: (m.rows(),)),
    "softmax_wide": _in_float32(_softmax, lambda m: (m.logits(32000),)),
    "softmax_blocks": _in_float32(_softmax, lambda m: (m.logits(),)),
    "sparsemax": _in_float32(ops.LigerSparsemaxFunction.apply, lambda m: (m.rows(), -1)),
    "embedding": Case(ops.LigerEmbeddingFunction.apply, _embedding),
    "cross_entropy": Case(_cross_entropy, lambda m: (m.logits(), m.labels(), None)),
    "cross_entropy_odd": Case(_cross_entropy, lambda m: (m.logits(ODD_VOCABULARY), m.labels(ODD_VOCABULARY), None)),
    "cross_entropy_options": _in_float32(_cross_entropy, _cross_entropy_with_options),
    "vocab_parallel_cross_entropy": Case(
        ops.LigerVocabParallelCEFunction.apply,
        lambda m: (m.trained(m.scored, 1, VOCABULARY), m.labels()[:, None], None, IGNORED, 0.0, "pytorch", "global"),
    ),
    "fused_ce_tvd": Case(ops.LigerFusedCETVDFunction.apply, _student_and_teacher),
    "kl_div": Case(_kl_div, _divergence),
    "kl_div_unreduced": _in_float32(_kl_div, lambda m: _divergence(m, "none")),
    "jsd": Case(ops.LigerJSDFunction.apply, lambda m: (*_divergence(m)[:1], m.probabilities().log(), m.labels())),
    "tvd": Case(ops.LigerTVDLossFunction.apply, lambda m: (m.probabilities().requires_grad_(), m.probabilities())),
    "grpo": Case(ops.GrpoLossFunction.apply, lambda m: _grpo(m, "token")),
    "grpo_sequence": Case(ops.GrpoLossFunction.apply, lambda m: _grpo(m, "sequence")),
    "fused_linear_cross_entropy": Case(
        ops.LigerFusedLinearCrossEntropyFunction.apply,
        lambda m: (m.trained(m.scored, HIDDEN), m.weight(32000, HIDDEN), m.labels(32000)),
        tolerance=CHAINED,
    ),
    "fused_linear_jsd": Case(ops.LigerFusedLinearJSDFunction.apply, _distillation, tolerance=CHAINED),
    "fused_linear_kl_div": Case(
        ops.LigerFusedLinearKLDivFunction.apply,
        lambda m: (m.trained(m.scored, HIDDEN), m.weight(32000, HIDDEN), m.probabilities(32000), m.labels(32000)),
        tolerance=CHAINED,
    ),
    "fused_linear_score_centering": Case(
        ops.LigerFusedLinearScoreCenteringFunction.apply, _score_centering, tolerance=CHAINED
    ),
    "multi_token_attention": _in_float32(
        ops.LigerMultiTokenAttentionFunction.apply,
        lambda m: (m.trained(max(m.tokens // 2048, 1), 8, 1024, 1024), m.trained(8, 8, 1, 1)),
    ),
    "neighborhood_attention": Case(
        ops.LigerFusedNeighborhoodAttentionFunction.apply,
        lambda m: tuple(m.trained(1, max(m.tokens // 256, 1), 1024, 64) for _ in range(3)),
        torch.float16,
    ),
    "mhc_coefficients": Case(ops.LigerMHCCoeffsFunction.apply, _mhc_coefficients, tolerance=CHAINED),
    "mhc_recomputed": _in_float32(
        functools.partial(mhc.mhc_sinkhorn_bwd, tmax=20, sinkhorn_eps=1e-6),
        lambda m: (m.normal(m.tokens, 24), m.normal(24), m.normal(1), m.normal(m.tokens, 4, 4)),
    ),
    "mhc_pre": Case(ops.LigerMHCPreFunction.apply, lambda m: _streams(m, (4,))),
    "mhc_post": Case(ops.LigerMHCPostResFunction.apply, _mhc_post),
    "mlp": Case(ops.LigerMLPFunction.apply, _mlp, tolerance=CHAINED),
    "mlp_inference": Case(ops.LigerMLPFunction.apply, lambda m: tuple(map(Tensor.detach, _mlp(m))), tolerance=CHAINED),
    "fused_moe": Case(ops.LigerFusedMoEFunction.apply, _experts, tolerance=CHAINED),
    "int8_int2_matmul": Case(mm_int8int2.matmul, _packed_product, tolerance=0.0),
}
