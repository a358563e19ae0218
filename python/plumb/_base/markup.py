"""Text for a terminal and small pieces of HTML for a notebook, in which a name stays text."""

import re
from collections.abc import Iterable, Sequence

# What the library's own renderings escape, but for the end of a line.
_HIDDEN = (
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    r"\ud800-\udfff\ufeff\ufffe\uffff]"
)


def printable(text: str, line_end: str = "\\n") -> str:
    """It cannot act on a terminal or turn the text around it, and UTF-8 can hold it."""
    if text.isprintable():
        return text
    return re.sub(_HIDDEN, lambda found: ascii(found[0])[1:-1], text).replace("\n", line_end)


def _escaped(value: object) -> str:
    import html

    if isinstance(value, float):
        return "" if value != value else f"{value:.4g}"
    if isinstance(value, tuple) and value and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return "" if value is None else html.escape(printable(str(value), "\n"))


def element(tag: str, text: object) -> str:
    style = "text-align:left;white-space:pre-wrap" + (";padding:.2em .6em" if tag[0] == "t" else "")
    return f'<{tag} style="{style}">{_escaped(text)}</{tag}>'


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """It scrolls if it is long."""
    lines = ["".join(element("th", title) for title in titles)]
    lines += ["".join(element("td", cell) for cell in row) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div style="max-height:32em;overflow:auto"><table>{body}</table></div>'
