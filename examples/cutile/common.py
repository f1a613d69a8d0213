"""What the examples share: the device, its stream, test data and the check of a result."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def stream():
    return torch.cuda.current_stream() if DEVICE == "cuda" else 0


def randn(*shape, dtype=torch.float32, scale=1.0):
    """Return normally distributed values, which are the same on every device."""
    return (torch.randn(shape) * scale).to(dtype).to(DEVICE)


def unwritten(*shape, dtype=torch.float32):
    """Return an output in which an element that is never written fails the check."""
    return torch.full(shape, torch.nan, dtype=dtype, device=DEVICE)


def check(name, actual, expected, tolerance):
    """Compare with a float64 reference. Each error is relative to its element plus the root mean square of all."""
    assert actual.shape == expected.shape and expected.dtype == torch.float64
    scale = expected.abs() + expected.square().mean().sqrt()
    error = ((actual.double() - expected).abs() / scale).max().item()
    assert error <= tolerance, f"{name}: the largest error is {error:.1e}, above {tolerance:.0e}"
    print(f"{name} matches PyTorch: the largest error is {error:.1e}")


torch.manual_seed(0)
