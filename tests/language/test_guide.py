"""The snippets of docs/tiles.md run in order, and pass their own checks."""

import re

from support import ROOT

from .modules import import_text


def test_the_snippets_run(tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tiles.md").read_text(encoding="utf-8"), re.DOTALL)
    assert len(snippets) >= 5 and all("assert" in snippet for snippet in snippets)
    import_text(tmp_path / "guide.py", "\n".join(snippets))
