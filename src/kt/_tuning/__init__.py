"""Times kernels, and chooses among the candidates of a search."""
