"""Calls from a kernel into hand-written C++, and the reverse."""
