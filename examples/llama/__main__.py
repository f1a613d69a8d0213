"""Compare a Llama that uses kt's kernels with the stock one.

python -m examples.llama prefill     # random weights: the logits, and on a GPU the time of a prefill
python -m examples.llama generate    # real weights from the Hugging Face hub: the next tokens
"""

import argparse
import copy
import statistics
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from . import use_kt

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"

# The shapes of Llama 3.2 1B; and for the CPU back end, which models a GPU and is slow, something far smaller.
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
FULL = dict(zip(SIZES, (2048, 8192, 16, 32, 8)), vocab_size=128256)
SMALL = dict(zip(SIZES, (256, 512, 2, 4, 2)), vocab_size=512)


def prefill_ms(model, tokens) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    model(tokens, logits_to_keep=1)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def prefill(options) -> bool:
    torch.manual_seed(0)
    config = LlamaConfig(**(FULL if ON_GPU else SMALL), max_position_embeddings=options.tokens)
    with torch.device(DEVICE):
        stock = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa").eval()
        tokens = torch.randint(config.vocab_size, (1, options.tokens))
    ours = use_kt(copy.deepcopy(stock))

    # Two bfloat16 models round differently, so each is held against the same weights in float32.
    exact = copy.deepcopy(stock).float()(tokens).logits
    stock_error, our_error = (((model(tokens).logits - exact).norm() / exact.norm()).item() for model in (stock, ours))
    matches = our_error <= 1.25 * stock_error
    print(f"The logits {'match' if matches else 'DIFFER'}: against float32, ", end="")
    print(f"kt's have a relative error of {our_error:.2e} and the stock model's {stock_error:.2e}")
    if ON_GPU:
        rounds = [(prefill_ms(stock, tokens), prefill_ms(ours, tokens)) for _ in range(25)]
        stock_ms, our_ms = map(statistics.median, zip(*rounds[5:]))
        print(f"Prefill of {options.tokens} tokens on the {torch.cuda.get_device_name()}: ", end="")
        print(f"kt {our_ms:.2f} ms, stock {stock_ms:.2f} ms, so {stock_ms / our_ms:.2f}x as fast")
    return matches


def generate(options) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(DEVICE)
    prompt = tokenizer(options.prompt, return_tensors="pt").to(DEVICE)
    stock = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)[0]
    ours = use_kt(model).generate(**prompt, max_new_tokens=options.tokens, do_sample=False)[0]
    print(f"stock: {tokenizer.decode(stock)!r}\nkt:    {tokenizer.decode(ours)!r}")
    print("The tokens match" if torch.equal(ours, stock) else "The tokens DIFFER")
    return torch.equal(ours, stock)


def main(words=None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, metavar="prefill|generate")
    command = commands.add_parser("prefill")
    command.add_argument("--tokens", type=int, default=2048 if ON_GPU else 150, help="the length of the prompt")
    command.set_defaults(run=prefill)
    command = commands.add_parser("generate")
    command.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder"
    )
    command.add_argument("--prompt", default="The capital of France is")
    command.add_argument("--tokens", type=int, default=8, help="how many to add")
    command.set_defaults(run=generate)
    options = parser.parse_args(words)
    with torch.inference_mode():
        return 0 if options.run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
