"""Runs a module in step with the tensors of its export.

Where a layer's input or output has a counterpart in the graph, the two are compared, and the module
goes on with the graph's value. So no error is handed on, and each comparison tells only of the code
since the ones before it. Every operation is watched, to know what code that is.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .._callables.nested import leaves
from .._callables.torch_module import unchanged
from .scopes import Scope

# Attention masks add numbers below this, which say nothing of the size of the others.
MASKED = -9e3


class Call(NamedTuple):
    path: str  # As named_modules() has it.
    number: int  # Among that module's calls, from 1. It is 0 where that is not known.
    scope: Scope


# A call, "input" or "output", and the tensor's index among those, or the name of a model's output.
Point = tuple[Call, str, int | str]


class Trail(NamedTuple):
    """How a tensor came to be since the last comparisons."""

    calls: frozenset[Call] = frozenset()  # Whose own code worked on it.
    sources: frozenset[Point] = frozenset()
    name: str | None = None  # The graph's tensor that it still is.


@dataclass
class Check:
    name: str  # Of the graph's tensor.
    trail: Trail
    caller: Call  # Whose code held the tensor at that moment.
    error: float
    ours: Any  # PyTorch's value, unless the two agree.


def tensors_in(value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def distance(a: Any, b: Any) -> float:
    """The largest difference, each over the size of `b` there plus its mean size."""
    if a.shape != b.shape:
        return float("inf")
    a, b = (torch.view_as_real(x) if x.is_complex() else x for x in (a.cpu(), b.cpu()))
    if not (a.is_floating_point() or b.is_floating_point()):
        return 0.0 if torch.equal(a.long(), b.long()) else float("inf")
    if a.shape != b.shape or not a.numel():
        return float("inf") if a.numel() else 0.0
    a, b = a.double(), b.double()
    usual = b.isfinite() & (b > MASKED)
    scale = b.abs().where(usual, 0).sum() / usual.sum().clamp(min=1)
    errors = ((a - b).abs() / (b.abs() + scale)).nan_to_num(float("inf"), float("inf"))
    return float(errors.masked_fill((a == b) | (a.isnan() & b.isnan()), 0).max())


@contextmanager
def watching(
    module: Any, root: Scope, notice: Callable[[list[Call], str, Any], None]
) -> Iterator[list[Call]]:
    """Tells `notice` of what enters and leaves each layer. Gives the stack of calls."""
    names: dict[int, list[str]] = {}
    for path, layer in module.named_modules(remove_duplicate=False):
        names.setdefault(id(layer), []).append(path)
    stack = [Call("", 1, root)]
    counts: Counter[str] = Counter()

    def enter(layer: Any, args: Any, kwargs: Any) -> None:
        caller = stack[-1]
        paths = sorted(names[id(layer)], key=lambda path: not path.startswith(caller.path + "."))
        counts[paths[0]] += 1
        stack.append(Call(paths[0], counts[paths[0]], caller.scope.child(paths)))
        notice(stack, "input", (args, kwargs))

    def leave(layer: Any, args: Any, output: Any) -> None:
        notice(stack, "output", output)
        stack.pop()

    hooks = []
    try:
        for layer in module.modules():
            if layer is not module and not isinstance(layer, torch.jit.ScriptModule):
                hooks.append(layer.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.append(layer.register_forward_hook(leave, always_call=True))
        yield stack
    finally:
        for hook in hooks:
            hook.remove()


def _storage(tensor: Any) -> int | None:
    plain = tensor.layout == torch.strided and not tensor.is_nested
    return int(tensor.untyped_storage().data_ptr()) if plain else None


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _widen(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widen, value))
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.double() if is_float else value


@dataclass
class Counterparts:
    """The graph's tensors, and how to hold PyTorch's against them."""

    root: Scope
    values: Mapping[str, Any]  # In graph order.
    floor: float  # The distance up to which two tensors agree.
    folded: Collection[Call]  # Exported with the layer after them.
    idle: Collection[Call]  # Layers that no call was seen of, though their weights may be used.


class Lockstep(TorchFunctionMode):  # type: ignore[misc]
    """One run. It leaves out the `skipped` points, or with `replay` makes that run's comparisons
    again in float64."""

    def __init__(
        self,
        graph: Counterparts,
        skipped: Collection[Point] = (),
        replay: Mapping[Point, Check] | None = None,
    ) -> None:
        super().__init__()
        self.graph, self.skipped, self.replay = graph, skipped, replay
        self.checks: dict[Point, Check] = {}
        self.finished = False
        self._stack: list[Call] = []
        self._trails = WeakIdKeyDictionary()
        self._made: set[int | None] = set()  # Storage that is this run's own, and may be written.
        self._taken: set[str] = set()
        self._paused = False

    def run(
        self, module: Any, arguments: Any, name_outputs: Callable[[Any], Mapping[str, Any]]
    ) -> "Lockstep":
        args, kwargs = arguments
        self._made.update(map(_storage, tensors_in(arguments)))
        with watching(module, self.graph.root, self._notice) as self._stack:
            try:
                with unchanged(module):
                    for call in self.graph.idle:
                        layer = module.get_submodule(call.path)
                        for weight in (*layer.parameters(False), *layer.buffers(False)):
                            self._trails[weight] = Trail(frozenset([call]))
                    with self:
                        result = module(*args, **kwargs)
                outputs = name_outputs(result)
            except Exception:
                # A wrong counterpart may be a bad index, and some code refuses float64.
                return self
        root = self._stack[0]
        for name, value in outputs.items():
            if name in self.graph.values:
                error = distance(self.graph.values[name], value)
                self.checks[root, "output", name] = Check(
                    name, self._trails.get(value, Trail()), root, error, value
                )
        self.finished = True
        return self

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._paused:
            return func(*args, **kwargs)
        if self.replay is not None and getattr(func, "__name__", "") != "__get__":
            args, kwargs = _widen(args), {key: _widen(value) for key, value in kwargs.items()}
        given = tensors_in((args, kwargs))
        versions = [_version(tensor) for tensor in given]
        result = func(*args, **kwargs)
        changed = [t for t, before in zip(given, versions, strict=True) if _version(t) != before]
        changed += [tensor._base for tensor in changed if tensor._base is not None]
        new = [made for made in tensors_in(result) if not any(made is old for old in given)]
        if changed or new:
            trails = [self._trails.get(tensor, Trail()) for tensor in given + changed]
            trail = Trail(
                frozenset(self._stack[-1:]).union(*(trail.calls for trail in trails)),
                frozenset().union(*(trail.sources for trail in trails)),
            )
            for tensor in changed + new:
                self._trails[tensor] = trail
            # What comes from NumPy or a buffer shares memory that no tensor shows.
            if given:
                self._made.update(set(map(_storage, new)) - set(map(_storage, given)))
        return result

    def _notice(self, stack: list[Call], side: str, value: Any) -> None:
        self._paused = True
        try:
            for index, tensor in enumerate(tensors_in(value)):
                point = (stack[-1], side, index)
                if point not in self.skipped and _storage(tensor):
                    self._compare(point, tensor, stack[-2] if side == "input" else stack[-1])
        finally:
            self._paused = False

    def _counterpart(self, point: Point, tensor: Any, trail: Trail) -> tuple[float, str] | None:
        call, side, _ = point
        scopes = [call.scope] if call.scope.has_nodes else [other.scope for other in trail.calls]
        if side == "input":
            border, relays = call.scope.entries, call.scope.relays
        else:
            border = {name: None for scope in scopes for name in scope.exits}
            relays = {name: None for scope in scopes for name in scope.relays}
        if trail.name in border or trail.name in relays:
            return None
        values, differing = self.graph.values, []
        # Where a layer has one such tensor for each of its calls, their order tells which is which.
        alike = [name for name in values if name in border and values[name].shape == tensor.shape]
        due = alike[call.number - 1 : call.number] if len(alike) == len(call.scope.paths) else []
        for name in sorted(border | relays, key=self._taken.__contains__):
            if name not in values or values[name].shape != tensor.shape:
                continue
            error = distance(values[name], tensor)
            if error <= self.graph.floor:
                return error, name
            if values[name].is_floating_point() == tensor.is_floating_point() and (
                side == "input" or name not in self._taken
            ):
                differing.append((name not in due, name not in border, error, name))
        if not differing or (side == "output" and call in self.graph.folded):
            return None
        return min(differing)[2:]

    def _compare(self, point: Point, tensor: Any, caller: Call) -> None:
        trail = self._trails.get(tensor, Trail())
        if self.replay is None:
            found = self._counterpart(point, tensor, trail)
        else:
            before = self.replay.get(point)
            found = (before.error, before.name) if before else None
        if not found:
            return
        error, name = found
        ours = tensor.clone() if error > self.graph.floor else None
        repeats = any(n > 1 and not s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
        if _storage(tensor) in self._made and not repeats:
            tensor.copy_(self.graph.values[name])
        elif ours is not None:
            return
        self.checks[point] = Check(name, trail, caller, error, ours)
        self._trails[tensor] = Trail(sources=frozenset([point]), name=name)
        self._taken.add(name)
