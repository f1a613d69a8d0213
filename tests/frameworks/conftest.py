import pytest


@pytest.fixture
def device(card_arch):
    """Where PyTorch's tensors go."""
    pytest.importorskip("torch").compiler.reset()
    return "cuda" if card_arch else "cpu"
