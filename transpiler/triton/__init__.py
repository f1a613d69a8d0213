"""Triton's language, as a thin layer on kt's operations. Nothing here imports Triton."""
