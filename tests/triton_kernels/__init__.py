"""Triton's kernels on kt."""
