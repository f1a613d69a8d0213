"""Chooses the instructions of each MMA, and brings its operands to where those read them."""
