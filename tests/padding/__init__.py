"""Ragged tiles: default padding, padding values and `load_like`."""
