"""The limits, source as people save it, and the faults that similar compilers have had."""
