"""Generators of programs, each with the oracle that it is compared with."""
