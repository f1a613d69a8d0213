"""Matrix products: their operations, and the passes that feed them and keep the tensor cores busy."""
