"""What a run or a comparison found."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

from .. import _native
from .data import HasOutputs, Series, series_of
from .errors import NotFoundError
from .report import Report, number


class TensorResult(NamedTuple):
    """One tensor. The largest errors are over every pair and iteration. The other figures are of
    the first comparison that failed, or else of the worst, and are NaN if they are not finite."""

    name: str
    passed: bool
    max_abs_diff: float
    max_rel_diff: float
    mean_abs_diff: float
    mean_rel_diff: float
    cosine: float
    snr_db: float
    passing_atol: float
    passing_rtol: float
    mismatches: int
    nans: int
    infinities: int
    worst_index: tuple[int, ...] | None
    node: str | None
    op: str | None
    verdict: str | None

    def __bool__(self) -> bool:
        return self.passed


def _tensor(row: dict[str, Any], largest: tuple[float, float]) -> TensorResult:
    fields = {name: row.get(name) for name in TensorResult._fields}
    for name, kind in TensorResult.__annotations__.items():
        if kind is float or kind is int:
            fields[name] = number(fields[name]) if kind is float else fields[name] or 0
    fields["max_abs_diff"], fields["max_rel_diff"] = largest
    fields["worst_index"] = tuple(row["worst_index"]) if "worst_index" in row else None
    return TensorResult._make(fields.values())


class Result(Report, HasOutputs):
    """Whether the runners or the arrays agree, and where they first part."""

    _judge: Callable[[], _native.Handle]

    @classmethod
    def _of_passed(cls, judge: Callable[[], _native.Handle]) -> Self:
        """A verdict that is known already. Its figures are worked out if they are asked for."""
        result = cls.__new__(cls)
        result.passed, result._judge = True, judge
        return result

    @cached_property
    def _handle(self) -> _native.Handle | None:  # type: ignore[override]
        return self._judge()

    @cached_property
    def tensors(self) -> tuple[TensorResult, ...]:
        """In graph order. `result[name]` gives one."""
        assert self._handle is not None
        return tuple(map(_tensor, self.report["tensors"], _native.result_largest(self._handle)))

    @property
    def first_failure(self) -> TensorResult | None:
        return next((tensor for tensor in self.tensors if not tensor.passed), None)

    @property
    def warnings(self) -> list[str]:
        """Why the verdict may say less than it seems to."""
        return list(self.report["warnings"])

    @property
    def unchecked(self) -> list[str]:
        """What the verdict does not cover. `strict=True` gives no pass beside any of it."""
        return list(self.report["unchecked"])

    def _data(self, inputs: bool) -> list[Series]:
        return [] if self._handle is None else series_of(_native.result_data(self._handle, inputs))

    @cached_property
    def inputs(self) -> Series:
        """What `run` fed to its first runner: a dict of arrays for each iteration."""
        return next(iter(self._data(True)), Series())

    @cached_property
    def outputs(self) -> list[Series]:
        """What the runners of `run` gave, as in `outputs[runner][iteration][name]`."""
        return self._data(False)

    def __getitem__(self, name: str) -> TensorResult:
        for tensor in self.tensors:
            if tensor.name == name:
                return tensor
        raise NotFoundError(f"no tensor is named {name!r}; `tensors` lists them")

    def __iter__(self) -> Iterator[TensorResult]:
        return iter(self.tensors)

    def __repr__(self) -> str:
        failure = None if self.passed else self.first_failure
        where = (
            f" at {failure.name!r}: {failure.verdict or 'not finite'}"
            if failure is not None
            else ""
        )
        return f"{super().__repr__()[:-1]}{where}>"

    def __getstate__(self) -> dict[str, Any]:
        kept = {
            "tensors": self.tensors,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "_judge": None,
        }
        return super().__getstate__() | kept
