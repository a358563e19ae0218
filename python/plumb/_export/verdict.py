"""What the check of an export found."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

from .._base.data import PathLike
from .._base.errors import InvalidError
from .._base.report import Format, Report
from .._base.result import Result

Cause = Literal["export", "runtime", "rounding", "unexplained"]

_FORMATS: tuple[Format, ...] = ("text", "json", "html", "junit", "markdown")
_MOST_NAMED = 3


def quoted(names: tuple[str, ...], most: int = 4) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


class LayerDifference(NamedTuple):
    """The first place at which the two differ, though all that went into it agrees."""

    layers: tuple[str, ...]  # It arises in the own code of one of these. "" is the whole module.
    kinds: tuple[str, ...]  # Their classes.
    own_code: bool  # It is one layer, which has others inside it, and they are not at fault.
    call: int | None  # Which one, from 1, of a layer that is called several times.
    nodes: tuple[str, ...]  # The graph's, that stand for that code.
    tensor: str  # The graph's, in which it shows.
    max_abs_diff: float  # NaN where the shapes differ, or one side has NaN.
    alone: bool  # With the export's values in its place, nothing else differs.
    remarks: tuple[str, ...]

    @property
    def name(self) -> str | None:
        """One layer, or a few joined by " + ". None if it lies somewhere among many."""
        names = [layer or kind for layer, kind in zip(self.layers, self.kinds, strict=True)]
        return " + ".join(names) if len(names) <= _MOST_NAMED else None

    def lines(self) -> list[str]:
        shown = [
            f"'{layer}' ({kind})" if layer else f"{kind}.forward"
            for layer, kind in zip(self.layers, self.kinds, strict=True)
        ]
        if self.name is None:
            where = (
                f"No single layer can be named. The difference arises in one of {len(shown)}: "
                f"{', '.join(shown[:_MOST_NAMED])} and so on, up to {shown[-1]}"
            )
        else:
            where = f"First layer that differs: {' with '.join(shown)}"
            where += f", in its call {self.call}" if self.call else ""
            where += ", in its own code and not in a layer that it calls" if self.own_code else ""
        known = self.max_abs_diff == self.max_abs_diff
        gap = f"is off by up to {self.max_abs_diff:.3g}" if known else "differs in shape or in NaN"
        return [
            where,
            f"From the same inputs, the graph's '{self.tensor}' {gap}",
            *([f"Nodes: {quoted(self.nodes)}"] if self.nodes else []),
            *self.remarks,
            "With the export's values in its place, all else agrees"
            if self.alone
            else "With the export's values in its place, later layers still differ",
        ]


class LayerSearch(NamedTuple):
    unmatched: str | None  # Why layers and nodes cannot be matched.
    compared: int  # Tensors that enter or leave a layer.
    settled: bool  # The search came to its end.
    difference: LayerDifference | None


class Explanation(NamedTuple):
    cause: Cause
    lines: tuple[str, ...]  # A headline, and what it rests on.
    difference: LayerDifference | None = None
    culprits: tuple[str, ...] = ()


class ExportCheck(Report):
    """Whether an export computes what its module does, and if not, why.

    `comparison` is the result for the model's outputs, and decides `passed`. `cause` is None if it
    passed. `difference` is set where a layer can be told, and `culprits` has the nodes that the
    runtime gets wrong."""

    def __init__(self, comparison: Result, explanation: Explanation | None) -> None:
        self._handle = None
        self.comparison, self.passed = comparison, comparison.passed
        self.cause = explanation.cause if explanation else None
        self.difference = explanation.difference if explanation else None
        self.culprits = explanation.culprits if explanation else ()
        # A name may hold anything, and must not pass for a line or for markup.
        self._lines = [
            "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
            for line in (explanation.lines if explanation else ())
        ]

    @property
    def layer(self) -> str | None:
        """The first layer that differs, as `named_modules()` names it."""
        return self.difference.name if self.difference else None

    @property
    def warnings(self) -> list[str]:
        return self.comparison.warnings

    @cached_property
    def _diagnosis(self) -> str:
        return "\n    ".join(self._lines)

    def _json(self) -> str:
        import json

        difference: Any = self.difference and self.difference._asdict()
        if difference and not difference["max_abs_diff"] < float("inf"):
            difference["max_abs_diff"] = None
        export = {
            "cause": self.cause,
            "layer": self.layer,
            "difference": difference,
            "culprits": self.culprits,
            "diagnosis": self._lines,
        }
        return json.dumps(self.comparison.report | {"export": export}, indent=1) + "\n"

    def _with_diagnosis(self, format: Format, page: str) -> str:
        import html
        import re

        # The diagnosis has asked the reference already.
        page = re.sub(r"(?m)^(\[I\] |<p>)To learn which runner.*\n", "", page)
        page = re.sub(r"\*\*Next\*\*\n\n- To learn which runner.*\n(?!-)", "", page)
        text, escaped = self._diagnosis, html.escape(self._diagnosis)
        if format == "text":
            return f"[E] {text}\n{page}"
        # Only the first line starts in the margin, and with our words, so none can end the fence.
        after, added = {
            "html": (r"</h1>", f"<pre style='white-space:pre-wrap'>{escaped}</pre>"),
            "junit": (r"<failure [^>]*>", f"{escaped}\n"),
            "markdown": (r"(?m)^### .*\n", f"\n```text\n{text}\n```\n"),
        }[format]
        return re.sub(after, lambda match: match[0] + added, page, count=1)

    def render(self, format: Format = "text") -> str:
        if format not in _FORMATS:
            raise InvalidError(f"format is {format!r}; use one of {', '.join(_FORMATS)}")
        if format not in self._renderings:
            page = self._json() if format == "json" else self.comparison.render(format)
            plain = format == "json" or not self._lines
            self._renderings[format] = page if plain else self._with_diagnosis(format, page)
        return self._renderings[format]

    def save(self, path: PathLike) -> None:
        for format in _FORMATS:
            self.render(format)
        super().save(path)

    def __repr__(self) -> str:
        layer = f", in {self.layer}" if self.layer else ""
        return f"{super().__repr__()[:-1]}{f': {self.cause}' if self.cause else ''}{layer}>"
