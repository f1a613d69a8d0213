"""Overlaps loads, MMAs and stores."""
