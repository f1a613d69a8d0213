"""The commands and tools round a kernel: doctor, new, cache, explain, bench, and Python lines in debuggers."""
