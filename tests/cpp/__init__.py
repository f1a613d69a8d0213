"""C++ in both directions."""
