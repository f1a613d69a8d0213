"""Trains a small Hugging Face Llama that Liger-Kernel has patched, and prints its losses."""

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = {"hidden_size": 256, "intermediate_size": 704, "num_attention_heads": 4, "num_key_value_heads": 2}


def losses(device="cuda", steps=20):
    """In float32, so that they show more than rounding."""
    apply_liger_kernel_to_llama()
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=1000, num_hidden_layers=2, **SIZES)).to(device).train()
    optimizer, tokens = torch.optim.AdamW(model.parameters(), lr=1e-3), torch.randint(1000, (4, 64), device=device)
    for _ in range(steps):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


if __name__ == "__main__":
    print(*losses(), sep="\n")
