"""The operations of thread kernels, of owned arguments and of checked mode."""
