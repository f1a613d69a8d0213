"""Matrix products, on each of the three tiers."""
