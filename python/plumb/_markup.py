"""Small pieces of HTML for a notebook, in which a user's text stays text."""

from collections.abc import Iterable, Sequence


def _escaped(value: object) -> str:
    import html

    if isinstance(value, float):
        return "" if value != value else f"{value:.4g}"
    if isinstance(value, tuple) and value and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return "" if value is None else html.escape(str(value))


def element(tag: str, text: object) -> str:
    style = "text-align:left;white-space:pre-wrap" + (";padding:.2em .6em" if tag[0] == "t" else "")
    return f'<{tag} style="{style}">{_escaped(text)}</{tag}>'


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """It scrolls if it is long."""
    lines = ["".join(element("th", title) for title in titles)]
    lines += ["".join(element("td", cell) for cell in row) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div style="max-height:32em;overflow:auto"><table>{body}</table></div>'
