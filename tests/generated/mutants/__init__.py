"""Mutates real kernels, and checks that each mutant compiles or is refused with its line."""
