"""A Hugging Face Llama whose RMSNorm, rotary embedding, SwiGLU and attention are kt kernels."""

from .layers import use_kt

__all__ = ["use_kt"]
