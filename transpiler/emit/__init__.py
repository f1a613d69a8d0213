"""From the IR to C++ text."""
