"""Python's functions as runners."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._base.data import Arrays, unnamed
from .._base.errors import InvalidError


class NamedRunner:
    """A runner whose function takes one dict of all the inputs.

    It returns a dict, or the model's outputs in their order. Whatever it puts into `warnings` ends
    up in the result's."""

    def __init__(self, name: str, run: Callable[[Arrays], Any], runtime: str | None = None) -> None:
        if not isinstance(name, str) or not callable(run):
            raise TypeError("a NamedRunner takes a name and a function")
        self.name, self.run, self.runtime = name, run, runtime or name
        self.warnings: list[str] = []

    def _name_outputs(self, returned: Any, outputs: list[str]) -> Arrays:
        return _with_names(returned, outputs)


RunnerLike = str | NamedRunner | Callable[..., Any]


def by_parameters(function: Callable[..., Any]) -> Callable[[Arrays], Any]:
    """Inputs go to the parameters that have their names, and the rest to the others in order."""
    import inspect

    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    kinds = {parameter.kind for parameter in parameters}
    kind = inspect.Parameter
    ordered = [
        p for p in parameters if p.kind in (kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD)
    ]
    only_named = {p.name for p in parameters if p.kind == kind.KEYWORD_ONLY}
    takes_any_name = kind.VAR_KEYWORD in kinds and kind.VAR_POSITIONAL not in kinds

    def run(inputs: Arrays) -> Any:
        names = only_named | {p.name for p in ordered}
        rest = [name for name in inputs if name not in names]
        keywords = {name: array for name, array in inputs.items() if name in names}
        arguments = []
        for parameter in ordered:
            if parameter.name in keywords:
                arguments.append(keywords.pop(parameter.name))
            elif rest and (parameter.default is kind.empty or not takes_any_name):
                arguments.append(inputs[rest.pop(0)])
            else:
                break
        if takes_any_name:
            return function(*arguments, **keywords, **{name: inputs[name] for name in rest})
        return function(*arguments, *(inputs[name] for name in rest), **keywords)

    return run


def is_module(value: Any) -> bool:
    """Whether it is a torch.nn.Module, which it cannot be unless PyTorch has been imported."""
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def named(runner: Any) -> NamedRunner:
    if isinstance(runner, NamedRunner):
        return runner
    if is_module(runner):
        from .torch_module import ModuleRunner

        return ModuleRunner(runner)
    if not callable(runner):
        raise TypeError(f"a runner is text, such as 'onnxrt', or a function, not {runner!r:.60}")
    name = str(getattr(runner, "__name__", type(runner).__name__))
    return NamedRunner(name, by_parameters(runner), f"Python: {name}")


def _with_names(returned: Any, outputs: list[str]) -> Arrays:
    if isinstance(returned, Mapping):
        return dict(returned)
    arrays = None if returned is None else unnamed(returned)
    if isinstance(returned, tuple) and len(returned) == len(outputs) > 1:
        arrays = list(returned)
    if arrays is None:
        raise TypeError(
            f"it must return an array, a tuple or a dict, not {type(returned).__name__}"
        )
    if outputs and len(arrays) != len(outputs):
        raise InvalidError(
            f"it returned {len(arrays)} arrays without names, and the model's outputs are "
            f"{', '.join(outputs)}; return one for each, or a dict"
        )
    return dict(zip(outputs or (f"arr_{i}" for i in range(len(arrays))), arrays, strict=True))


def _for_library(runner: NamedRunner) -> Callable[[Arrays, list[str]], Any]:
    def run(inputs: Arrays, outputs: list[str]) -> tuple[Arrays, tuple[str, ...]]:
        return runner._name_outputs(runner.run(inputs), outputs), tuple(runner.warnings)

    return run


def split_runners(runners: Iterable[RunnerLike]) -> tuple[list[str], list[dict[str, Any]]]:
    """A spec for each runner, and the functions that some of those name."""
    specs: list[str] = []
    own: dict[int, dict[str, Any]] = {}
    for given in list(runners):
        if not isinstance(given, str) and id(given) not in own:
            runner = named(given)
            word = "".join(c for c in runner.name.lower() if c.isalnum() or c in "_-") or "function"
            # The prefix keeps a function that is called `ref` from standing in for the reference.
            name = f"python-{word}"
            while any(other["name"] == name for other in own.values()):
                name += f"-{len(specs)}"
            own[id(given)] = {"name": name, "runtime": runner.runtime, "run": _for_library(runner)}
        specs.append(given if isinstance(given, str) else own[id(given)]["name"])
    return specs, list(own.values())
