"""Passes: one module each, with one public function named for its effect."""
