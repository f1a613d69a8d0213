"""NVRTC, the cache, arrays, launches and the CPU back end. Knows no IR."""
