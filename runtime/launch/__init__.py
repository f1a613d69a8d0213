"""Launches a loaded kernel, on a GPU or on the CPU back end."""
