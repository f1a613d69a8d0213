"""These tests run with the code of each architecture."""

from mma.fixtures import arch, launch  # noqa: F401
