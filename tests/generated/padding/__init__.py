"""Generated programs on ragged tiles, compared with NumPy on the unpadded arrays."""
