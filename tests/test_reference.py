"""Every public name has documentation and a test of its results, and the reference page is current."""

import ast
import re
import runpy

from support import ROOT

reference = runpy.run_path(str(ROOT / "scripts/reference.py"))
ENTRIES = list(reference["entries"]())


def test_the_page_is_current():
    is_current = reference["PAGE"].read_text(encoding="utf-8") == reference["page"]()
    assert is_current, "run `python scripts/reference.py`"


def test_every_name_is_documented():
    assert [entry.name for entry in ENTRIES if not entry.text] == []


def _definitions(tree):
    """Return the top-level statements that give each name its meaning."""
    found = {}
    for statement in tree.body:
        targets = [
            node.id
            for node in ast.walk(statement)
            if isinstance(getattr(node, "ctx", None), ast.Store) and isinstance(node, ast.Name)
        ]
        for name in [statement.name] if hasattr(statement, "name") else targets:
            found.setdefault(name, []).append(statement)
    return found


def _code_of_tests():
    """Yield the code of each test, with that of the helpers and tables that it reaches."""
    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(ROOT.glob("tests/**/*.py"))}
    for path, tree in trees.items():
        if path.parent == ROOT / "tests/generated/tiles" or path.name == "test_reference.py":
            continue
        definitions = _definitions(tree)
        for node in tree.body:  # kernels that a neighbouring module holds
            neighbour = trees.get(path.with_name(f"{getattr(node, 'module', None) or ''}".rpartition(".")[2] + ".py"))
            if neighbour and node.module.rpartition(".")[2] not in ("evaluation", "support"):
                definitions = _definitions(neighbour) | definitions
        for test in (node for node in tree.body if getattr(node, "name", "").startswith("test_")):
            reached, pending = [], [test]
            while pending:
                reached.append(node := pending.pop())
                names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
                pending += {each for name in names for each in definitions.get(name, ())} - {*reached, *pending}
            yield "\n".join(map(ast.unparse, reached))


def _is_used(name, code):
    """A test names a thing outright, or gives `getattr` a string that is all or part of its name."""
    *owners, last = name.split(".")
    module = "kt" if not owners else owners[-1] if owners[-1].islower() else ""  # none, for a member of a class
    if re.search(rf"{module}\.{last}\b", code) or (module and last[0].isupper() and re.search(rf"\b{last}[(.]", code)):
        return True
    if "getattr(" not in code:
        return False
    forms = re.findall(r"getattr\(.*?, f'(\w*)\{\w+\}(\w*)'", code)
    parts = [last] + [last[len(a) : len(last) - len(b)] for a, b in forms if last.startswith(a) and last.endswith(b)]
    return any(f"'{part}'" in code for part in parts)


def test_every_name_has_a_test_of_its_results():
    tests = list(_code_of_tests())
    comparing = [code for code in tests if re.search(r"\bassert[ _]", code)]

    def is_tested(entry):
        last = entry.name.rpartition(".")[2]
        chosen = tests if entry.section == "Errors" else comparing  # being raised is an error's result
        return any(_is_used(entry.name, code) for code in chosen if last in code or "getattr(" in code)

    # Programs use the members of raw memory but cannot name it, and multicast memory has no results.
    wanted = [entry for entry in ENTRIES if entry.name != "RawMemory" and "multicast" not in entry.name.lower()]
    assert [entry.name for entry in wanted if not is_tested(entry)] == []
