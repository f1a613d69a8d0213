"""Loops whose loads, MMAs and stores overlap."""
