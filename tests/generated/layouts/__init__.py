"""Every lowering, under layouts that the compiler would never choose."""
