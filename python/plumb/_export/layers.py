"""The search for the first layer in which a module and its export differ.

Names only suggest which of the graph's tensors is a layer's. A difference counts once the match has
been tried both ways: what comes next agrees if the module goes on with the graph's value, and does
not if it goes on with its own. Otherwise the comparison is dropped, and the next covers its code.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch.overrides import BaseTorchFunctionMode

from .._base.model import Model
from .._callables.torch_module import ModuleRunner, to_torch
from .lockstep import Call, Check, Counterparts, Lockstep, Point, distance, watching
from .scopes import Scope, ScopedGraph, short_name
from .verdict import LayerDifference, LayerSearch, quoted

MOST_RUNS = 24
# Of the distance between PyTorch's own results in its type and in float64, rounding explains this
# many times. A distance past the second figure is no rounding, but a change of course.
NOISE_FACTOR, MOST_NOISE = 8, 0.1
# How much further the floor reaches where the module cannot run in float64.
BLIND_FACTOR = 8

SCRIPTED = "it is scripted or traced, all or in part. Check the module that it was made from"
OTHER_PATH = (
    "gives other results when its operations are watched, as they are in an export. "
    "nn.TransformerEncoder does, at padded positions, unless you call "
    "torch.backends.mha.set_fastpath_enabled(False)"
)
NO_NOTES = (
    "the nodes do not say that they came from those layers. Check the file as torch.onnx.export "
    "wrote it, before any optimizer"
)


def _floor(types: Sequence[Any]) -> float:
    """What `debug blame` takes for rounding without measuring, in the coarsest of the types."""
    spacing = max((torch.finfo(t).eps for t in types if t.is_floating_point), default=0.0)
    return float(spacing * (64 if spacing < 1e-6 else 2))


class Search:
    def __init__(self, runner: ModuleRunner, model: Model, feed: Mapping[str, Any]) -> None:
        self.runner, self.feed = runner, feed
        self.names = [value.name for value in model.outputs]
        self.root = Scope(paths=[""])
        self.calls: list[Call] = []
        with watching(runner.module, self.root, self._record), BaseTorchFunctionMode():
            returned = runner.forward(feed)
        self.outputs = self.name_outputs(returned)
        self.graph = ScopedGraph(model, self.root)
        self.runs = 0
        module = runner.module
        called = {module, *(module.get_submodule(call.path) for call in self.calls)}
        self.idle = [
            Call(path, 0, Scope()) for path, layer in module.named_modules() if layer not in called
        ]

    def name_outputs(self, returned: Any) -> Mapping[str, Any]:
        named = self.runner._name_outputs(returned, self.names)
        return {name: torch.as_tensor(value) for name, value in named.items()}

    def _record(self, stack: list[Call], side: str, value: Any) -> None:
        if side == "input":
            self.calls.append(stack[-1])
            stack[-1].scope.paths.append(stack[-1].path)

    def _folded(self) -> dict[Call, Call]:
        """Each call that a batch normalization follows, where only one of the two has nodes."""
        layer = self.runner.module.get_submodule
        return {
            first: second
            for first, second in pairwise(self.calls)
            if isinstance(layer(second.path), torch.nn.modules.batchnorm._BatchNorm)
            and hasattr(layer(first.path), "weight")
            and not (first.scope.has_nodes and second.scope.has_nodes)
        }

    def take(self, arrays: Mapping[str, Any]) -> None:
        """Takes the graph's values."""
        names = sorted(arrays, key=lambda name: self.graph.makers.get(name, -1))
        values = {name: to_torch(arrays[name]) for name in names}
        values = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
        types = [tensor.dtype for tensor in (*values.values(), *self.outputs.values())]
        self.folded = self._folded()
        leaders = {first for first, second in self.folded.items() if not second.scope.has_nodes}
        self.counterparts = Counterparts(self.root, values, _floor(types), leaders, self.idle)

    def _run(self, **options: Any) -> Lockstep:
        arguments = self.runner.arguments(self.feed, wide="replay" in options)
        step = Lockstep(self.counterparts, **options)
        return step.run(self.runner.module, arguments, self.name_outputs)

    def attempt(self, skipped: set[Point]) -> tuple[Lockstep, list[Point]]:
        """A run, and in order the points that differ by more than rounding explains."""
        self.runs += 1
        floor = self.counterparts.floor
        run = self._run(skipped=skipped)
        odd = [point for point, check in run.checks.items() if check.error > floor]
        if not any(run.checks[point].error < NOISE_FACTOR * MOST_NOISE for point in odd):
            return run, odd
        exact = self._run(replay=run.checks).checks

        def is_rounding(point: Point) -> bool:
            check = run.checks[point]
            if point not in exact:
                return check.error <= BLIND_FACTOR * floor
            noise = distance(check.ours, exact[point].ours)
            return noise < MOST_NOISE and check.error <= NOISE_FACTOR * noise + floor

        return run, [point for point in odd if not is_rounding(point)]

    def find(self) -> LayerSearch:
        skipped: set[Point] = set()
        run, wrong = self.attempt(skipped)
        while wrong and self.runs < MOST_RUNS:
            agreeing = [point for point in run.checks if point not in wrong]
            leading_on = {source for p in agreeing for source in run.checks[p].trail.sources}
            first = wrong[0]
            if first[0].scope is self.root:
                return self._found(run, wrong)
            if first not in leading_on:
                skipped.update(p for p in wrong if p not in leading_on)
                run, wrong = self.attempt(skipped)
                continue
            skipped.add(first)
            without, wrong_without = self.attempt(skipped)
            after = [point for point in agreeing if first in run.checks[point].trail.sources]
            if any(point in wrong_without or point not in without.checks for point in after):
                return self._found(run, wrong)
            run, wrong = without, wrong_without
        return self._result(run, None, settled=run.finished and not wrong)

    def _result(
        self, run: Lockstep, difference: LayerDifference | None, settled: bool
    ) -> LayerSearch:
        covered = {call for check in run.checks.values() for call in check.trail.calls}
        compared = sum(call.scope is not self.root for call, _, _ in run.checks)
        matched = (self.graph.matched and bool(covered)) or not self.calls
        # No hook sees what a scripted part does, so its faults would be laid at another's door.
        scripted = any(isinstance(m, torch.jit.ScriptModule) for m in self.runner.module.modules())
        unmatched = SCRIPTED if scripted else None if matched else NO_NOTES
        return LayerSearch(unmatched, compared, settled, difference)

    def _suspects(self, check: Check, nodes: Sequence[int]) -> list[Call]:
        """The calls whose code, on either side, lies between the last agreement and the check."""
        calls = set(check.trail.calls)
        seen = {call.scope for call in calls}
        everyone = [Call("", 1, self.root), *self.calls]
        for index in nodes:
            scope = self.graph.scopes.get(index)
            if scope and scope not in seen and self.graph.nodes[index].op != "Identity":
                calls.update(call._replace(number=0) for call in everyone if call.scope is scope)
        if all(call in self.idle for call in calls):
            calls.add(check.caller)
        order = {call.path: i for i, call in reversed(list(enumerate(everyone + self.idle)))}
        return sorted(calls, key=lambda call: (order[call.path], call.number))

    def _remarks(self, calls: Sequence[Call], nodes: Sequence[int]) -> list[str]:
        remarks, explained = [], set()
        for first, second in self.folded.items():
            if first in calls and second in calls:
                explained |= {first, second}
                remarks.append(f"The export has folded '{second.path}' into '{first.path}'")
        bare = (c for c in calls if c.path and c.number and not c.scope.has_nodes)
        if paths := tuple(dict.fromkeys(call.path for call in bare if call not in explained)):
            remarks.append(f"The export has no nodes from {quoted(paths)}")
        idle = {short_name(call.path) for call in self.idle}
        strangers = dict.fromkeys(map(self.graph.uncalled.get, nodes))
        if uncalled := tuple(name for name in strangers if name and name in idle):
            remarks.append(
                f"The export has nodes from {quoted(uncalled)}, which PyTorch did not call for "
                "these inputs; an export keeps only the branch that its example took"
            )
        return list(dict.fromkeys(remarks))

    def _found(self, run: Lockstep, wrong: Sequence[Point]) -> LayerSearch:
        points = list(run.checks)
        check = run.checks[wrong[0]]
        known = {run.checks[point].name for point in points[: points.index(wrong[0])]}
        nodes = self.graph.between(known, check.name)
        calls = self._suspects(check, nodes)
        paths = tuple(dict.fromkeys(call.path for call in calls))
        repeated = len(calls) == 1 and sum(c.path == paths[0] for c in self.calls) > 1
        theirs = self.counterparts.values[check.name]
        gap = float("nan")
        if theirs.shape == check.ours.shape and not theirs.is_complex():
            gaps = (theirs.double() - check.ours.cpu().double()).abs()
            gap = float(gaps.masked_fill(theirs == check.ours.cpu(), 0).max())
        difference = LayerDifference(
            layers=paths,
            kinds=tuple(type(self.runner.module.get_submodule(path)).__name__ for path in paths),
            own_code=len(paths) == 1 and bool(calls[0].scope.children),
            call=calls[0].number or None if repeated else None,
            nodes=tuple(self.graph.nodes[i].name or self.graph.nodes[i].outputs[0] for i in nodes),
            tensor=check.name,
            max_abs_diff=gap,
            alone=run.finished and len(wrong) == 1,
            remarks=tuple(self._remarks(calls, nodes)),
        )
        return self._result(run, difference, settled=True)


def _differ(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    floor = BLIND_FACTOR * _floor([tensor.dtype for tensor in ours.values()])
    return any(distance(ours[name], theirs[name]) > floor for name in ours)


def search_layers(
    runner: ModuleRunner,
    model: Model,
    feed: Mapping[str, Any],
    compute: Callable[[list[str]], Mapping[str, Any]],
) -> LayerSearch | str:
    """`compute` gives the graph's tensors of those names. Text says why no search can be made."""
    with runner.inferring():
        search = Search(runner, model, feed)
        plain = search.name_outputs(runner.forward(feed))
        if _differ(plain, search.outputs):
            if _differ(plain, search.name_outputs(runner.forward(feed))):
                return f"{runner.name} gives other results each time that it runs"
            return f"{runner.name} {OTHER_PATH}"
        search.take(compute(list(dict.fromkeys([*search.graph.borders, *search.names]))))
        return search.find()
