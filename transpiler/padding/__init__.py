"""Default padding: which elements of each tile are absent, and what skips them. docs/padding.md has the rules."""
