"""Where the elements of a tile live: in which thread and register, or at which shared address."""
