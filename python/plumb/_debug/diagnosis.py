"""What a search found."""

from functools import cached_property
from typing import Any, NamedTuple

from .. import _native
from .._base.data import PathLike, Series, series_of
from .._base.errors import InvalidError
from .._base.model import Model
from .._base.report import Report, number


class NamedNode(NamedTuple):
    """A node goes by its name, or if it has none by its first output's."""

    node: str
    op: str
    reason: str | None = None
    detail: str | None = None


class Fault(NamedTuple):
    """Nodes that are wrong together. `outcome` is "bad", "refused", "crashed" or "hung"."""

    culprits: tuple[NamedNode, ...]
    outcome: str
    finding: str
    iteration: int
    inside: str | None
    optimization_level: str | None
    optimizers: tuple[str, ...]


class Trial(NamedTuple):
    """`nodes` counts those in the candidate, or those that were kept in it."""

    outcome: str
    nodes: int
    passing_atol: float


def _node(row: dict[str, Any]) -> NamedNode:
    return NamedNode._make(map(row.get, NamedNode._fields))


class Diagnosis(Report):
    """What every search gives. It is true if the search came to a result."""

    @property
    def verdict(self) -> str:
        """In blame and builds: sound, fault, rounding or unexplained. Otherwise found or none."""
        return str(self.report["verdict"])

    @property
    def summary(self) -> str:
        return str(self.report["summary"])

    @property
    def trials(self) -> int:
        return int(self.report["trials"])

    @property
    def log(self) -> tuple[Trial, ...]:
        """The trials in their order. Blame keeps none."""
        return tuple(
            Trial(row["outcome"], row["nodes"], number(row["passing_atol"]))
            for row in self.report["log"]
        )

    @property
    def stopped(self) -> bool:
        return bool(self.report["stopped"])

    @property
    def warnings(self) -> list[str]:
        return list(self.report["warnings"])

    @property
    def unchecked(self) -> list[str]:
        """What a pass does not cover."""
        return list(self.report["unchecked"])

    @property
    def nodes(self) -> tuple[NamedNode, ...]:
        """The culprits, the kept nodes, the reduced model's, or the layers with a bad tactic."""
        return tuple(map(_node, self.report.get("nodes") or self.report.get("culprits", ())))

    @property
    def passing_atol(self) -> float:
        """The absolute tolerance that would pass, or NaN."""
        return number(self.report["passing_atol"])

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}: {self.summary}>"


class _WithFaults(Diagnosis):
    @property
    def culprits(self) -> tuple[NamedNode, ...]:
        return self.nodes

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(
            Fault(
                tuple(_node(node) for node in self.report["culprits"] if node["fault"] == index),
                *map(row.get, Fault._fields[1:-1]),
                tuple(row["optimizers"]),  # type: ignore[call-arg]
            )
            for index, row in enumerate(self.report["faults"])
        )

    def save_faults(self, folder: PathLike) -> None:
        """Writes a bug report that stands alone for each fault, as `-o` does."""
        if self._handle is None:
            raise InvalidError("a pickled result has no bug reports; save them before pickling")
        if not self.faults:
            raise InvalidError(f"there is no fault to report: {self.summary}")
        _native.diagnosis_save_faults(self._handle, folder)


class Blame(_WithFaults):
    """It is true if the two runners agree."""

    @property
    def passing_rtol(self) -> float:
        return number(self.report["passing_rtol"])


class FuzzFinding(NamedTuple):
    """`kind` is "fault", "unexplained" or "refused", and `suspect` a runner or a pass. `replay` is
    the command for the first of the `seeds` that show it."""

    kind: str
    suspect: str
    after_pass: str | None
    replay: str
    seeds: list[int]
    fault: Fault


class Fuzzing(_WithFaults):
    """It is true if only rounding and refusals were found, and enough was compared."""

    @property
    def graphs(self) -> int:
        return int(self.report["graphs"])

    @property
    def findings(self) -> tuple[FuzzFinding, ...]:
        """Each of the `faults`, with where it showed."""
        return tuple(
            FuzzFinding._make([*map(row.get, FuzzFinding._fields[:-1]), fault])
            for row, fault in zip(self.report["faults"], self.faults, strict=True)
        )


class _WithModel(Diagnosis):
    @cached_property
    def _parts(self) -> tuple[Model | None, Model | None, Series | None]:
        assert self._handle is not None
        model, good, inputs = _native.diagnosis_parts(self._handle)
        return (
            model and Model(model),
            good and Model(good),
            inputs and series_of(_native.data_contents(inputs))[0],
        )

    @property
    def model(self) -> Model | None:
        """The search's result, or None if it has none."""
        return self._parts[0]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_parts": self._parts}


class MixedPrecision(_WithModel):
    """It is true if some mix passes. `model` is that mix, and `nodes` say why each is kept."""

    @property
    def kept(self) -> list[str]:
        """The nodes that stay in the wider type."""
        return list(self.report["kept"])


class Reduction(_WithModel):
    """`model` is the smallest that fails."""

    @property
    def good_model(self) -> Model | None:
        """The good candidate that is nearest to it in size."""
        return self._parts[1]

    @property
    def inputs(self) -> Series | None:
        """The true inputs of `model` for every iteration, if a runner could give them."""
        return self._parts[2]


class Repetition(Diagnosis):
    """It is true only if every answer was good, though the command exits 0 in any case."""

    @property
    def good(self) -> int:
        return sum(trial.outcome == "good" for trial in self.log)

    @property
    def bad(self) -> int:
        return len(self.log) - self.good
