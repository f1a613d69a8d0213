"""The Llama example, and training on two ranks."""

import os
import re
import subprocess
import sys

import pytest

from support import ROOT

torch = pytest.importorskip("torch")


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.delitem(sys.modules, "kernels", raising=False)  # a file of another test; transformers knows the name
    pytest.importorskip("transformers")
    from examples.llama import __main__

    return __main__


def test_the_llama_has_the_stock_logits_in_prefill_and_with_a_cache(llama):
    torch.manual_seed(0)
    model = llama.AutoModelForCausalLM.from_config(llama.LlamaConfig(**llama.SMALL)).to(llama.DEVICE).eval()
    tokens = torch.randint(512, (2, 41), device=llama.DEVICE)
    with torch.inference_mode():
        expected = model(tokens).logits
        prefill = llama.use_kt(model)(tokens[:, :40])
        step = model(tokens[:, 40:], past_key_values=prefill.past_key_values)
        torch.testing.assert_close(torch.cat([prefill.logits, step.logits], dim=1), expected, rtol=0, atol=1e-4)
        with pytest.raises(ValueError, match="no padding"):
            model(tokens, attention_mask=(torch.arange(41, device=llama.DEVICE) > 0).expand(2, -1))
    with pytest.raises(RuntimeError, match="no backward pass"):
        model(tokens)


def test_the_llama_is_as_accurate_as_the_stock_one_in_bfloat16(llama, capsys):
    assert llama.main(["prefill", "--tokens", "150"]) == 0
    assert "The logits match" in capsys.readouterr().out


@pytest.mark.skipif(not os.environ.get("KT_TEST_DOWNLOADS"), reason="KT_TEST_DOWNLOADS=1 allows its 270 MB download")
def test_smollm2_picks_the_stock_tokens(llama, capsys):
    try:
        status = llama.main(["generate", "--tokens", "4"])
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    assert status == 0
    assert re.search(r"kt: .*Paris", capsys.readouterr().out)


def test_two_ranks_train_in_step_and_compile_each_kernel_once(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, *rendezvous, ROOT / "examples" / "distributed" / "train.py"],
        env={**os.environ, "KT_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("in step with rank 0") == 2
    work = re.findall(r"^rank \d: (.*)", done.stderr, re.MULTILINE)
    binaries = [line for line in work if line.startswith(("building", "tuning"))]
    assert len(binaries) == len(set(binaries)) >= 3
    assert sum("compiling `silu_" in line for line in work) == 2
