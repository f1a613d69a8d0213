"""The tile language, tested through the public API against NumPy and Python."""
