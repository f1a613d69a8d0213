"""Code as highlighted HTML, for notebooks and reports."""

from __future__ import annotations


def highlighted_lines(text: str, language: str) -> list[str]:
    """Return each line as escaped HTML, in spans with Pygments' classes. `language` is a Pygments name."""
    import pygments
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    lexer = get_lexer_by_name(language, stripnl=False)
    lines: list[str] = pygments.highlight(text, lexer, HtmlFormatter(nowrap=True)).split("\n")
    return lines[:-1]


def colours(selector: str, style: str = "default") -> str:
    """Return the CSS that colours those spans inside an element."""
    from pygments.formatters import HtmlFormatter

    return "\n".join(HtmlFormatter(style=style).get_token_style_defs(selector))


def cell_output(title: str, source: str) -> str:
    """Return C++ under a title, on a background of its own so that it reads in any notebook's theme."""
    import html

    box = "background: #f8f8f8; color: #222; padding: 0.8em; max-height: 40em; overflow: auto; line-height: 1.3"
    code = "\n".join(highlighted_lines(source, "cuda"))
    heading = f"<style>{colours('.kt-code')}</style><p><b>{html.escape(title)}</b></p>"
    return f'{heading}<pre class="kt-code" style="{box}">{code}</pre>'
