"""What every kind of result has: a verdict, and the renderings of the library."""

import os
from functools import cached_property
from typing import Any, Literal

from .. import _native
from .errors import FileError, InvalidError, RunError
from .options import PathLike

Format = Literal["text", "json", "html", "junit", "markdown", "csv"]

_EXTENSIONS: dict[str, Format] = {
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
}


def number(figure: float | None) -> float:
    """A figure of a JSON report, which has null for one that is not finite."""
    return float("nan") if figure is None else float(figure)


def _replace(path: str, text: str) -> None:
    target = os.path.realpath(path)
    temporary = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            file.write(text.encode())
        os.replace(temporary, target)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.exists(temporary):
            os.unlink(temporary)


class Report:
    """A result, which is false if it failed. Nothing is rendered until it is asked for.

    A pickled copy has no handle, and carries every rendering instead."""

    _handle: _native.Handle | None

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self.passed: bool = _native.report_passed(handle)

    @cached_property
    def _renderings(self) -> dict[str, str]:
        return {}

    def render(self, format: Format = "text") -> str:
        """The result as the terminal shows it, or as `--save-report` writes it."""
        if format not in self._renderings:
            if self._handle is None:
                raise InvalidError(
                    f"format is {format!r}; use one of {', '.join(self._renderings)}"
                )
            self._renderings[format] = _native.report_render(self._handle, format)
        return self._renderings[format]

    @cached_property
    def report(self) -> dict[str, Any]:
        """The JSON report, whose keys docs/reports.md lists."""
        import json

        return dict(json.loads(self.render("json")))

    def save(self, path: PathLike) -> None:
        """Writes a report. The name ends in .json, .html, .xml for JUnit, or .md."""
        if self._handle is not None:
            return _native.report_save(self._handle, path)
        name = os.fsdecode(path)
        known = {end: kind for end, kind in _EXTENSIONS.items() if kind in self._renderings}
        format = known.get(os.path.splitext(name)[1].lower())
        if format is None:
            raise InvalidError(f"a report's name must end in {', '.join(known)}; {name} does not")
        _replace(name, self.render(format))

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.render("text").rstrip("\n")

    def __repr__(self) -> str:
        return f"<plumb.{type(self).__name__}: {'passed' if self.passed else 'failed'}>"

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        import html

        page = self.render("html")
        lines = sum(map(page.count, ("<p", "<dt", "<li", "<tr", "<h2")))
        height = 32 if "<svg" in page else min(32, 7 + 2 * lines)
        return (
            f'<iframe srcdoc="{html.escape(page)}" sandbox="allow-scripts" '
            f'title="{html.escape(repr(self))}" '
            f'style="width:100%;height:{height}em;border:0;resize:vertical"></iframe>'
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __getstate__(self) -> dict[str, Any]:
        for format in ("text", *_EXTENSIONS.values()) if self._handle is not None else ():
            try:
                self.render(format)
            except (InvalidError, RunError):
                if format in ("text", "json"):
                    raise
        return {**self.__dict__, "_handle": None}
