"""Reads the arrays of PyTorch, CuPy, NumPy and the exchange protocols."""
