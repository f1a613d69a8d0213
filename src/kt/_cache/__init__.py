"""Finds a kernel's C++ in the cache, and tells when the Python that it was made from has changed."""
