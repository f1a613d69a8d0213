"""One self-contained HTML page about a variant of a kernel."""

from kt._explain.page import MARK, render

__all__ = ["MARK", "render"]
