"""The CUDA driver and NVRTC."""
