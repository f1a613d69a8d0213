"""Compiles programs that bring in the user's own C++."""
