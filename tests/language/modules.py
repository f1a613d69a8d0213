"""Makes modules from text, for tests of source that a formatter would not leave alone."""

import importlib.util
import textwrap


def import_text(path, text, newline="\n", encoding="utf-8"):
    with open(path, "w", newline=newline, encoding=encoding) as file:
        file.write(text if text.startswith("#") else textwrap.dedent(text))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
