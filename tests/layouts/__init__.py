"""The quality of the layouts that the compiler chooses."""
