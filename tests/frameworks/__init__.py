"""kt with the real PyTorch, JAX, CuPy and Jupyter. Each test runs on the GPU if there is one."""
