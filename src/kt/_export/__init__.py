"""`kt export`: a kernel as C++ source, with a launcher that needs only the CUDA runtime."""
