"""Pairing what Python code returns with a model's outputs, as an exporter flattens it."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

from .._base.data import Arrays
from .._base.elements import is_array
from .._base.errors import InvalidError
from . import NamedRunner
from .nested import leaves


class OutputsDiffer(InvalidError):
    """What was returned cannot be paired with a model's outputs."""


def _flat(returned: Any) -> Arrays:
    """Under its keys, as in `hidden_states.0`, or where there are none as numpy.savez names it."""
    found: Arrays = {}
    for place, leaf in leaves(returned):
        has_key = any(isinstance(key, str) for key in place)
        name = ".".join(map(str, place)) if has_key else f"arr_{len(found)}"
        if not is_array(leaf) and not isinstance(leaf, Number) and not hasattr(leaf, "dtype"):
            raise OutputsDiffer(f"its output {name} is a {type(leaf).__name__}, and no tensor")
        if name in found:
            raise OutputsDiffer(f"two outputs would both be named {name}; rename one")
        found[name] = leaf
    return found


def _choose(found: Arrays, chosen: Sequence[str | int]) -> Arrays:
    names = list(found)
    known: dict[str | int, str] = {**dict(enumerate(names)), **{name: name for name in names}}
    for key in chosen:
        if key not in known:
            raise InvalidError(
                f"module_outputs has {key!r}; use positions below {len(names)}, or the names "
                f"{', '.join(names)}"
            )
    return {known[key]: found[known[key]] for key in chosen}


def _pair(
    returned: Any, outputs: Sequence[str], chosen: Sequence[str | int] | None, strict: bool
) -> Arrays:
    """Gives the tensors the names of a model's outputs: their own, and else by position. Those that
    are left over keep their own. With `strict`, none of the model's may be left over."""
    found = _flat(returned) if chosen is None else _choose(_flat(returned), chosen)
    ours = [name for name in found if name not in outputs]
    theirs = [name for name in outputs if name not in found]
    if found and len(ours) == len(theirs):
        names = dict(zip(ours, theirs, strict=True))
        return {names.get(name, name): value for name, value in found.items()}
    some_match = len(ours) < len(found)
    if found and (not theirs or (some_match and not strict)):
        return found
    advice = "; say which the model has with module_outputs" if len(ours) > len(theirs) else ""
    raise OutputsDiffer(
        f"it returns {len(found)} tensors ({', '.join(found)}), and the model has {len(outputs)} "
        f"outputs ({', '.join(outputs)}){advice if strict else ''}"
    )


class PairedRunner(NamedRunner):
    """`chosen` are those of its outputs that the model has. With `strict` it gives out just the
    model's, and notes any others in `left_out`."""

    def __init__(
        self,
        name: str,
        run: Callable[[Arrays], Any],
        runtime: str,
        chosen: Sequence[str | int] | None = None,
        strict: bool = False,
    ) -> None:
        super().__init__(name, run, runtime)
        self.chosen = [chosen] if isinstance(chosen, str | int) else chosen
        self.strict = strict
        self.left_out: list[str] = []

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _name_outputs(self, returned: Any, outputs: list[str]) -> Arrays:
        paired = _pair(returned, outputs, self.chosen, self.strict)
        if self.strict and (extra := [name for name in paired if name not in outputs]):
            self.left_out = extra
            self.warn(f"Not compared, since the model has no such output: {', '.join(extra)}")
            return {name: paired[name] for name in outputs}
        return paired
