"""Generated Triton programs."""
