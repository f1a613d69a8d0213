"""Thread kernels, owned arguments and checked mode."""
