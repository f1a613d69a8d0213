"""Random thread kernels, and a model of their language in which Python runs them."""
