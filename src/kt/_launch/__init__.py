"""From a call's arguments to a launch: variants, grids, and the generated fast paths."""
