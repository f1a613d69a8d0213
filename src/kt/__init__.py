"""kt: typed Python kernels, compiled through readable CUDA C++."""
