"""Generated loops of MMAs, shaped so that the pipelining passes apply."""
