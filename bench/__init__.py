"""Checks and times kt beside PyTorch, Triton and cuTile. Run `python -m bench --help`."""
