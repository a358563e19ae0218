"""`plumb inspect`."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

from .. import _native
from .._base.data import DataLike, HasOutputs, PathLike, Series, is_path, iterations, results
from .._base.errors import InvalidError
from .._base.help import lists
from .._base.markup import element, table
from .._base.model import ModelLike, model_handle
from .._base.options import RunnerKeywords, check_keywords, runner_options
from .._base.report import number

if TYPE_CHECKING:
    from .engine import Engine

Part = Literal["layers", "attrs", "weights"]
Dims = tuple[int, ...]


class Inspection:
    """What an inspection found. Its `str` is what the command prints."""

    def __init__(self, found: tuple[str, str]) -> None:
        import json

        self._text = found[0].rstrip("\n")
        self._facts: Any = json.loads(found[1])

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return element("pre", self._text)


def _table_of(kind: Any, rows: Iterable[Any]) -> str:
    return table([field.replace("_", " ").capitalize() for field in kind._fields], rows)


class ModelInspection(Inspection):
    """`plumb.Model` has the inputs, outputs, nodes and weights as data."""

    @property
    def unbounded_sizes(self) -> tuple[str, ...]:
        """With `list_unbounded_dds`, the names that `sanitize` takes in `upper_bounds`."""
        return tuple(self._facts["unbounded_sizes"])


def inspect_model(
    model: ModelLike, *, show: Part | Iterable[Part] = (), list_unbounded_dds: bool = False
) -> ModelInspection:
    """Shows a model's ends, and with `show` its layers, their attributes or its weights."""
    parts = [show] if isinstance(show, str) else list(show)
    for part in parts:
        if part not in ("layers", "attrs", "weights"):
            raise InvalidError(f"show has {part!r:.60}; use layers, attrs or weights")
    view = {
        "layers": "layers" in parts,
        "attributes": "attrs" in parts,
        "weights": "weights" in parts,
        "unbounded_sizes": list_unbounded_dds,
    }
    return ModelInspection(_native.inspect_model(model_handle(model), view))


class TensorSummary(NamedTuple):
    """`series` is the runner's name, in results. A figure that the tensor lacks is NaN."""

    series: str | None
    iteration: int
    name: str
    dtype: str
    shape: Dims
    non_finite: int
    min: float
    max: float
    mean: float
    std: float
    median: float


class DataInspection(Inspection):
    @property
    def tensors(self) -> tuple[TensorSummary, ...]:
        figures = TensorSummary._fields[6:]
        return tuple(
            TensorSummary(
                **row | {"shape": tuple(row["shape"])} | {k: number(row[k]) for k in figures}
            )
            for row in self._facts
        )


def _limit(keyword: str, value: int | None) -> int:
    if value is not None and operator.index(value) < 1:
        raise InvalidError(f"{keyword} must be 1 or more, or None for no limit")
    return 2**62 if value is None else value


def inspect_data(
    data: DataLike,
    *,
    all: bool = False,
    show_values: bool = False,
    histogram: bool = False,
    num_items: int | None = 3,
    line_width: int | None = 75,
) -> DataInspection:
    """Gives the statistics of the tensors in a file, in arrays, or in the outputs of a Result.

    It looks at the first iteration, or with `all` at each."""
    view = {
        "all_iterations": all,
        "values": show_values,
        "histogram": histogram,
        "edge_items": _limit("num_items", num_items),
        "line_width": _limit("line_width", line_width),
    }
    of_runners = isinstance(data, HasOutputs) or (
        isinstance(data, list) and any(isinstance(item, Series) for item in data)
    )
    if is_path(data):
        data = _native.data_load(data, False)
    else:
        data = results(data, "runner") if of_runners else iterations(data)
    return DataInspection(_native.inspect_data(data, of_runners, view))


class Profile(NamedTuple):
    """The smallest, the usual and the largest shapes of an engine's inputs, by name.

    An input that one of the three leaves out keeps the shape that it had in the one before."""

    min: dict[str, Dims] | None = None
    opt: dict[str, Dims] | None = None
    max: dict[str, Dims] | None = None


class Layer(NamedTuple):
    """Nodes that an engine computes in one step. `seconds` is NaN if it was not timed."""

    name: str
    kind: str
    nodes: tuple[str, ...]
    dtype: str
    layout: str
    tactic_name: str | None
    implementation: int
    tactic: int
    seconds: float


class EngineInspection(Inspection):
    """The record of an engine's build."""

    @property
    def report(self) -> dict[str, Any]:
        """All of it, with the keys that docs/reports.md lists."""
        return dict(self._facts)

    @property
    def device(self) -> str:
        return str(self._facts["device"])

    @property
    def hardware(self) -> str:
        return str(self._facts["hardware"])

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return tuple(
            Profile(
                *(
                    {row["name"]: tuple(row[bound]) for row in profile["inputs"] if bound in row}
                    for bound in Profile._fields
                )
            )
            for profile in self._facts["profiles"]
        )

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Those of the first profile, in the order in which they run."""
        return self.layers_of(0)

    def layers_of(self, profile: int) -> tuple[Layer, ...]:
        """Each profile has tactics of its own."""
        return tuple(
            Layer(
                row["name"],
                row["kind"],
                tuple(row["nodes"]),
                row["type"],
                row["layout"],
                row["tactic_name"],
                row["implementation"],
                row["tactic"],
                number(row["seconds"]),
            )
            for row in self._facts["profiles"][profile]["layers"]
        )

    def _repr_html_(self) -> str:
        verified = f"Verified {how}" if (how := self._facts["verified"]) else "Not verified"
        parts = [element("p", f"An engine for '{self.device}', on {self.hardware}. {verified}.")]
        for place, profile in enumerate(self.profiles):
            bounds = [(name, *((b or {})[name] for b in profile)) for name in profile.min or ()]
            layers = [
                (
                    layer.kind,
                    layer.dtype,
                    layer.layout,
                    layer.seconds * 1e3,
                    layer.tactic_name,
                    layer.nodes,
                )
                for layer in self.layers_of(place)
            ]
            parts.append(table((f"Profile {place}", "Min", "Opt", "Max"), bounds))
            parts.append(table(("Kind", "Type", "Layout", "ms", "Tactic", "Nodes"), layers))
        return "".join(parts)


def inspect_engine(engine: Engine | PathLike) -> EngineInspection:
    """Shows an engine's profiles, layers and tactics. For a file, the device need not be there."""
    source = getattr(engine, "_handle", engine) if isinstance(engine, Inspection) else engine
    return EngineInspection(_native.inspect_engine(source))


class Tactic(NamedTuple):
    """A layer's entry in a replay. Only Plumb's replays give it a `name`."""

    layer: str
    implementation: int
    tactic: int
    name: str | None
    algorithm: str


class Tactics(Inspection):
    @property
    def tactics(self) -> tuple[Tactic, ...]:
        return tuple(Tactic(**row) for row in self._facts)

    def _repr_html_(self) -> str:
        return _table_of(Tactic, self.tactics) if self._facts else super()._repr_html_()


def inspect_tactics(replay: PathLike) -> Tactics:
    """Reads a replay file of Plumb's, or one that Polygraphy saved from a TensorRT build."""
    return Tactics(_native.inspect_tactics(replay))


def diff_tactics(
    dir: PathLike = ".", *, good: PathLike | None = None, bad: PathLike | None = None
) -> Tactics:
    """The tactics that bad builds have and no good one has.

    `good` and `bad` are each a replay or a folder of them, by default those in `dir`."""
    return Tactics(
        _native.inspect_tactic_differences(
            os.path.join(dir, "good") if good is None else good,
            os.path.join(dir, "bad") if bad is None else bad,
        )
    )


class Sparsity(Inspection):
    """Of the weights that could be 2:4 sparse, those that are and those that are not."""

    @property
    def sparse(self) -> tuple[str, ...]:
        return tuple(self._facts["sparse"])

    @property
    def dense(self) -> tuple[str, ...]:
        return tuple(self._facts["dense"])


def inspect_sparsity(model: ModelLike) -> Sparsity:
    """Says which weights are 2:4 sparse."""
    return Sparsity(_native.inspect_sparsity(model_handle(model)))


class UnsupportedNode(NamedTuple):
    place: int
    node: str
    op: str
    reason: str


class GraphPart(NamedTuple):
    """Nodes in a row that are all supported or all not, and the file that holds them."""

    first: int
    last: int
    supported: bool
    file: str | None


class Capability(Inspection):
    """It is false unless the runner supports the whole model."""

    @property
    def refusal(self) -> str | None:
        """What the runner says against the whole model."""
        refusal: str | None = self._facts["refusal"]
        return refusal

    @property
    def unsupported(self) -> tuple[UnsupportedNode, ...]:
        return tuple(UnsupportedNode(*row.values()) for row in self._facts["unsupported"])

    @property
    def parts(self) -> tuple[GraphPart, ...]:
        return tuple(GraphPart(**row) for row in self._facts["parts"])

    @property
    def passed(self) -> bool:
        return self.refusal is None and not self.unsupported

    def __bool__(self) -> bool:
        return self.passed

    def _repr_html_(self) -> str:
        if not self.unsupported:
            return super()._repr_html_()
        return element("p", self._text.partition("\n")[0]) + _table_of(
            UnsupportedNode, self.unsupported
        )


@lists(RunnerKeywords)
def inspect_capability(
    model: ModelLike,
    runner: str = "onnxrt",
    *,
    output: PathLike | None = None,
    with_partitioning: bool = False,
    **options: Unpack[RunnerKeywords],
) -> Capability:
    """Finds the nodes that a runner does not support, and why.

    `output` is a folder for results.txt, and with `with_partitioning` for each part as a model."""
    check_keywords("inspect_capability", options, RunnerKeywords)
    fields = {
        "runner": runner,
        "runner_options": runner_options(options),
        "folder": output,
        "partitioning": with_partitioning,
    }
    return Capability(_native.inspect_capability(model_handle(model), fields))
