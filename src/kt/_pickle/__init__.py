"""Sends kernels to other processes, by name or by value."""
