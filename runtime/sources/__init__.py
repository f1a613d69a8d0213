"""Reads the user's C++ files, for both back ends."""
