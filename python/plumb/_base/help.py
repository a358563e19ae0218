"""What `help` says of the keywords that `**options` stands for.

A module that uses it leaves its annotations as text, which keeps the signatures short."""

from collections.abc import Callable
from typing import Any, TypeVar

_Documented = TypeVar("_Documented")
_groups: list[Any] = []


def group(kind: _Documented) -> _Documented:
    """Marks keywords that other kinds inherit, so that they are shown with their own docstring."""
    _groups.append(kind)
    return kind


def _paragraph(names: list[str], meaning: str | None) -> str:
    lines = [""]
    for name in names:
        if len(lines[-1] + name) > 90:
            lines.append("")
        lines[-1] += f"{name}, "
    lines[-1] = lines[-1].rstrip(", ")
    lines += [f"    {line.strip()}" for line in (meaning or "").splitlines()]
    return "".join(f"\n    {line.rstrip()}" for line in lines)


def lists(kind: Any) -> Callable[[_Documented], _Documented]:
    """Ends a docstring with the keywords of that kind."""
    left = dict.fromkeys(kind.__annotations__, True)
    text = "\n\n    Its options, which are named as the flags are:\n"
    for part in (*_groups, kind):
        if part.__annotations__.keys() <= kind.__annotations__.keys():
            names = [name for name in part.__annotations__ if left.pop(name, False)]
            text += _paragraph(names, part.__doc__) if names else ""

    def document(function: _Documented) -> _Documented:
        function.__doc__ = (function.__doc__ or "") + text
        return function

    return document
