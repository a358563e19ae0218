"""Assertions for tests, with Plumb's diagnosis as their message."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, Unpack

from ._base.elements import as_ndarray, is_array
from ._base.errors import InvalidError
from ._base.help import lists
from ._base.model import Model, load
from ._base.options import JudgeKeywords, RunKeywords, check_keywords
from ._base.report import Report
from ._callables import is_module, named
from ._callables.nested import Place, parts
from ._callables.pairing import OutputsDiffer, PairedRunner
from ._export import check_module, run_beside, strict_criteria
from ._verify import compare

__all__ = ["assert_close"]

# pytest and unittest leave this module's frames out of a failure's traceback.
__tracebackhide__ = __unittest = True


def _is_model(value: Any) -> bool:
    in_memory = hasattr(type(value), "model_proto") or type(value).__name__ == "ModelProto"
    return in_memory or isinstance(value, Model | str | os.PathLike | bytes)


def _is_plain_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Number) for item in value)


def _kind(value: Any) -> str:
    return "None" if value is None else type(value).__name__


def _pairs(actual: Any, expected: Any, place: Place = ()) -> Iterator[tuple[Place, Any, Any]]:
    """The leaves of two structures, which must be built alike."""
    where = f" at {'.'.join(map(str, place))}" if place else ""
    sides = (actual, expected)
    if all(isinstance(side, list | tuple) for side in sides):
        if len(actual) != len(expected):
            raise AssertionError(
                f"Lengths differ{where}: actual has {len(actual)} items, expected {len(expected)}"
            )
        if not all(map(_is_plain_list, sides)):
            for index, pair in enumerate(zip(*sides, strict=True)):
                yield from _pairs(*pair, (*place, index))
            return
    a, b = (
        None if isinstance(side, list) or type(side) is tuple else parts(side) for side in sides
    )
    if a is not None and b is not None:
        lone = [
            f"only {side} has {', '.join(repr(key) for key in ours if key not in theirs)}"
            for side, ours, theirs in (("actual", a, b), ("expected", b, a))
            if not ours.keys() <= theirs.keys()
        ]
        if lone:
            raise AssertionError(f"Keys differ{where}: {'; '.join(lone)}")
        for key in b:
            yield from _pairs(a[key], b[key], (*place, key))
    elif a is not None or b is not None or (actual is None) != (expected is None):
        raise AssertionError(
            f"Structures differ{where}: actual is {_kind(actual)}, and expected {_kind(expected)}"
        )
    elif actual is not None:
        yield place, actual, expected


def _compare_structures(actual: Any, expected: Any, options: Any) -> Report:
    ours: dict[str, Any] = {}
    theirs: dict[str, Any] = {}
    for place, a, b in _pairs(actual, expected):
        name = ".".join(map(str, place)) or "array"
        while name in ours:
            name += "'"
        ours[name], theirs[name] = (x if is_array(x) else as_ndarray(name, x) for x in (a, b))
    if all(0 in getattr(value, "shape", ()) for value in (*ours.values(), *theirs.values())):
        raise AssertionError("Nothing was compared: neither side holds an element")
    options = strict_criteria(options, {k: getattr(x, "dtype", None) for k, x in theirs.items()})
    return compare(ours, theirs, **{**options, "exact_names": True})


def _compare_function(
    function: Any, model: Any, args: Any, kwargs: Any, runner: Any, chosen: Any, options: Any
) -> tuple[PairedRunner, Report]:
    loaded, plain = load(model), named(function)
    if args is not None or kwargs is not None:
        values = () if args is None else args if isinstance(args, tuple) else (args,)
        names = [spec.name for spec in loaded.inputs if spec.name not in (kwargs or {})]
        if len(values) != len(names) or options.get("inputs") is not None:
            raise InvalidError(f"give each of the model's inputs once: {', '.join(names)}")
        options = {**options, "inputs": {**dict(zip(names, values, strict=True)), **(kwargs or {})}}
    own = PairedRunner(plain.name, plain.run, plain.runtime, chosen, strict=True)
    options = strict_criteria(options, {spec.name: spec.dtype for spec in loaded.outputs})
    return own, run_beside(own, loaded, runner, options)[1]


@lists(RunKeywords)
def assert_close(
    actual: Any,
    expected: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    runner: str | None = None,
    module_outputs: Sequence[str | int] | None = None,
    **options: Unpack[RunKeywords],
) -> None:
    """Raises AssertionError unless the two agree.

    They are arrays of any kind, or tuples, lists, dicts and dataclasses of them, built alike. Or
    one is a model and the other a torch.nn.Module or a function, as for `check_export`.
    Every key and output must be on both sides, and at least one element must be compared."""
    check_keywords("assert_close", options, RunKeywords)
    model, code = (expected, actual) if _is_model(expected) else (actual, expected)
    result: Report
    if _is_model(model) and not _is_model(code) and (callable(code) or hasattr(code, "run")):
        try:
            own, result = (
                check_module(code, model, (args, kwargs), runner, module_outputs, options)
                if is_module(code)
                else _compare_function(code, model, args, kwargs, runner, module_outputs, options)
            )
        except OutputsDiffer as error:
            raise AssertionError(str(error)) from None
        if result and own.left_out:
            raise AssertionError(
                f"The model lacks {own.name}'s outputs {', '.join(own.left_out)}; if that is "
                "meant, name those that it has in module_outputs"
            )
        for warning in own.warnings:
            warnings.warn(warning, stacklevel=2)
    else:
        if any(_is_model(side) or callable(side) for side in (actual, expected)):
            raise TypeError(
                "assert_close takes two arrays or structures of arrays, or a model and a module or "
                f"a function, not {_kind(actual)} and {_kind(expected)}"
            )
        extras = {
            "args": args,
            "kwargs": kwargs,
            "runner": runner,
            "module_outputs": module_outputs,
        }
        for name, value in {**extras, **options}.items():
            if value is not None and name not in JudgeKeywords.__annotations__:
                raise TypeError(f"{name} applies only to a model; tolerances are atol= and rtol=")
        judging = {k: v for k, v in options.items() if k in JudgeKeywords.__annotations__}
        result = _compare_structures(actual, expected, judging)
    if not result:
        lines = str(result).splitlines()
        headline = next((line for line in lines if line.startswith("[E] ")), lines[0])
        # Test runners show the first line in their summary.
        raise AssertionError("\n".join(lines if headline == lines[0] else [headline[4:], *lines]))
