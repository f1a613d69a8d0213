"""Turns a program's C++ into a cubin or a host library."""
