"""Puts kt's kernels into a Hugging Face Llama, for inference."""

import torch
from transformers import Cache
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaMLP, LlamaRMSNorm

from . import kernels


def _for_inference(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.requires_grad:
        raise RuntimeError("these layers have no backward pass: run the model under torch.inference_mode()")
    return tensor


class RMSNorm(LlamaRMSNorm):
    def forward(self, hidden_states):
        rows = _for_inference(hidden_states).flatten(0, -2)
        out = torch.empty_like(rows)
        kernels.rms_norm(rows, self.weight, out, self.variance_epsilon, rows.shape[1])
        return out.view(hidden_states.shape)


class MLP(LlamaMLP):
    def forward(self, x):
        gate, up = _for_inference(self.gate_proj(x)), self.up_proj(x)
        out = torch.empty_like(gate)
        kernels.swiglu(gate.view(-1), up.view(-1), out.view(-1))
        return self.down_proj(out)


class Attention(LlamaAttention):
    def forward(self, hidden_states, position_embeddings, attention_mask=None, **options):
        # The cache's keyword differs between releases of transformers.
        cache = next((option for option in options.values() if isinstance(option, Cache)), None)
        if attention_mask is not None or getattr(cache, "is_compileable", False):
            raise ValueError("this attention takes only the causal mask: no padding, static cache or chunked prefill")
        heads = (*hidden_states.shape[:-1], -1, self.head_dim)
        q = _for_inference(self.q_proj(hidden_states)).view(heads).transpose(1, 2)
        k = self.k_proj(hidden_states).view(heads).transpose(1, 2)
        v = self.v_proj(hidden_states).view(heads).transpose(1, 2)
        kernels.rotary(q, *position_embeddings, self.head_dim // 2)
        kernels.rotary(k, *position_embeddings, self.head_dim // 2)
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx)

        out = torch.empty_like(q)  # with the strides of `q`, so that joining the heads again copies nothing
        # Tensor cores want large tiles. float32 and a few new tokens are better off with small ones.
        tile_m, tile_n = (128, 128) if q.element_size() == 2 and q.shape[2] > 16 else (16, 32)
        kernels.attention(q, k, v, out, self.scaling, self.head_dim, tile_m, tile_n)
        return self.o_proj(out.transpose(1, 2).flatten(2)), None


_REPLACEMENTS = {LlamaRMSNorm: RMSNorm, LlamaMLP: MLP, LlamaAttention: Attention}


def use_kt(model):
    """Replace a model's RMSNorm, rotary embedding, SwiGLU and attention, in place. The weights stay as they are."""
    if model.config.model_type != "llama" or model.config.hidden_act != "silu":
        raise ValueError(f"expected a Llama with SwiGLU, but got a {model.config.model_type} model")
    model.set_attn_implementation("sdpa")  # for which the model leaves out a mask that is merely causal
    for module in model.modules():
        module.__class__ = _REPLACEMENTS.get(type(module), type(module))
    return model
