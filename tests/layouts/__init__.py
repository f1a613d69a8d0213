"""The lowerings under layouts that the compiler would never choose, and the quality of those that it does."""
