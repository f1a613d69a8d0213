"""Generated scalar programs, whose oracle is CPython itself."""
