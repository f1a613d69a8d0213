"""What every layer of kt shares: dtypes, errors, targets, and the contract between the transpiler and the runtime."""
