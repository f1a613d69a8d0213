"""Makes the `Schedule`, each part as soon as the facts that it needs exist. It changes no operation."""
