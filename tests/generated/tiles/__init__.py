"""Generated tile programs, compared with a NumPy model of the language."""
