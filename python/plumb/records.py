"""Records of what was measured, their aggregator, monitors, and the order of measurements."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import total_ordering
from numbers import Real
from typing import Any, Literal, Self, TypeVar

from . import _native

__all__ = [
    "TYPES",
    "Aggregator",
    "Goal",
    "Measurement",
    "Monitor",
    "Record",
    "RecordType",
    "parse_perf",
    "read_perf",
    "record_type",
]

Combination = Literal["max", "mean", "sum"]
_COMBINATIONS: tuple[Combination, ...] = ("max", "mean", "sum")  # As in plumb/records.h.
_Row = tuple[str, float, int, str | None]
Key = TypeVar("Key")


@dataclass(frozen=True)
class RecordType:
    """What a record measures. Calling it makes a record."""

    tag: str
    header: str
    higher_is_better: bool
    aggregate: Combination
    merge: Combination

    def __call__(self, value: float, timestamp: int = 0, device: str | None = None) -> "Record":
        return Record(self, value, timestamp, device)

    def __repr__(self) -> str:
        return f"record_type({self.tag!r})"


TYPES: Mapping[str, RecordType] = {
    tag: RecordType(tag, header, higher, _COMBINATIONS[aggregate], _COMBINATIONS[merge])
    for tag, header, higher, aggregate, merge in _native.record_types()
}
Type = RecordType | str


def record_type(tag: Type) -> RecordType:
    return TYPES[_native.record_tag(tag.tag if isinstance(tag, RecordType) else tag)]


def _tags(types: Type | Iterable[Type] | None) -> tuple[str, ...] | None:
    if types is None:
        return None
    return tuple(record_type(each).tag for each in ([types] if isinstance(types, Type) else types))


@dataclass(frozen=True, eq=False, init=False)
class Record:
    """Greater means better, so for a latency the order and the difference are reversed."""

    type: RecordType
    value: float
    timestamp: int
    device: str | None

    def __init__(
        self, type: Type, value: float, timestamp: int = 0, device: str | None = None
    ) -> None:
        if not math.isfinite(value):
            raise ValueError(f"a record cannot be {value}; leave out what was not measured")
        vars(self).update(
            type=record_type(type), value=float(value), timestamp=timestamp, device=device
        )

    @property
    def _row(self) -> _Row:
        return self.type.tag, self.value, self.timestamp, self.device

    def _is_like(self, other: object) -> bool:
        if isinstance(other, Record) and other.type != self.type:
            raise TypeError(f"{self.type.tag} and {other.type.tag} measure different things")
        return isinstance(other, Record)

    def _order(self, other: "Record") -> int:
        return _native.record_compare(self._row, other._row)

    def __eq__(self, other: object) -> bool:
        return self.value == other.value if isinstance(other, Record) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)

    def __lt__(self, other: "Record") -> bool:
        return self._order(other) < 0 if self._is_like(other) else NotImplemented

    def __le__(self, other: "Record") -> bool:
        return self._order(other) <= 0 if self._is_like(other) else NotImplemented

    def __add__(self, other: "Record") -> "Record":
        if not self._is_like(other):
            return NotImplemented
        return Record(*_native.record_add(self._row, other._row, False))

    def __radd__(self, other: Literal[0]) -> "Record":
        """For sum(), which starts at 0."""
        return self if other == 0 else NotImplemented

    def __sub__(self, other: "Record") -> "Record":
        if not self._is_like(other):
            return NotImplemented
        return Record(*_native.record_add(self._row, other._row, True))

    def __mul__(self, factor: float) -> "Record":
        if not isinstance(factor, Real):
            return NotImplemented
        return self.type(self.value * factor, device=self.device)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Record":
        if not isinstance(divisor, Real):
            return NotImplemented
        return self.type(self.value / divisor, device=self.device)

    def __float__(self) -> float:
        return self.value


Predicate = Callable[[Record], object]
Reducer = Callable[[list[Record]], Record | float]


def _on_a_row(function: Predicate) -> Callable[[_Row], object]:
    return lambda row: function(Record(*row))


def _on_rows(reducer: Reducer | None) -> Callable[[list[_Row]], _Row] | None:
    if reducer is None:
        return None

    def reduce(rows: list[_Row]) -> _Row:
        result = reducer([Record(*row) for row in rows])
        return (result if isinstance(result, Record) else Record(rows[0][0], result))._row

    return reduce


class Aggregator:
    """A list of records for each type, in the order of insertion. Only `insert` changes it."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._handle = _native.records_new()
        for record in records:
            self.insert(record)

    @classmethod
    def _of(cls, handle: object) -> Self:
        aggregator = cls.__new__(cls)
        aggregator._handle = handle
        return aggregator

    def __reduce__(self) -> tuple[type[Self], tuple[list[Record]]]:
        return type(self), ([record for each in self.get_records().values() for record in each],)

    def __repr__(self) -> str:
        counts = {each.tag: self.total(each) for each in self.record_types()}
        return f"<Aggregator of {counts}>"

    def insert(self, record: Record) -> None:
        if not isinstance(record, Record):
            raise TypeError(f"an aggregator takes records, and not {type(record).__name__}")
        _native.records_insert(self._handle, record._row)

    def total(self, type: Type | None = None) -> int:
        """Raises LookupError for a type that it has never had."""
        return _native.records_total(self._handle, *(_tags(type) or ()))

    def record_types(self) -> list[RecordType]:
        return [TYPES[tag] for tag in _native.records_tags(self._handle)]

    def get(self, type: Type) -> list[Record]:
        return [Record(*row) for row in _native.records_get(self._handle, record_type(type).tag)]

    def get_records(self) -> dict[RecordType, list[Record]]:
        return {each: self.get(each) for each in self.record_types()}

    def filter(
        self, types: Type | Iterable[Type] | None = None, predicates: Iterable[Predicate] = ()
    ) -> Self:
        """A new aggregator of those types. If there are predicates, each type has one."""
        tests = tuple(map(_on_a_row, predicates))
        return self._of(_native.records_filter(self._handle, _tags(types), tests))

    def aggregate(
        self, types: Type | Iterable[Type] | None = None, reducer: Reducer | None = None
    ) -> dict[RecordType, Record]:
        """One record of each type. Raises LookupError for a type that has none."""
        found = self._of(_native.records_aggregate(self._handle, _tags(types), _on_rows(reducer)))
        return {each: record for each, (record,) in found.get_records().items()}

    def groupby(
        self,
        types: Type | Iterable[Type] | None,
        key: Callable[[Record], Key],
        reducer: Reducer | None = None,
    ) -> dict[RecordType, dict[Key, Record]]:
        """For each type, one record for each key. The keys ascend, with None first."""
        tags, numbers = _tags(types), dict[Any, int]()
        number_of = _on_a_row(lambda record: numbers.setdefault(key(record), len(numbers)))
        rows = _native.records_group(self._handle, tags, number_of, _on_rows(reducer))
        keys = list(numbers)
        chosen = self.record_types() if tags is None else map(record_type, tags)
        groups: dict[RecordType, dict[Key, Record]] = {each: {} for each in chosen}
        rows.sort(key=lambda row: (row[1][0], keys[row[0]] is not None, keys[row[0]]))
        for number, row in rows:
            groups[TYPES[row[0]]][keys[number]] = Record(*row)
        return groups


def parse_perf(text: str | bytes) -> Aggregator:
    """The figures in perf_analyzer's standard output or CSV, level after level."""
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return Aggregator._of(_native.records_parse(data))


def read_perf(path: str | os.PathLike[str]) -> Aggregator:
    with open(os.fspath(path), "rb") as file:
        data = file.read()
    try:
        return parse_perf(data)
    except ValueError as error:
        raise ValueError(f"reading {os.fspath(path)}: {error}") from None


class Goal:
    """What is wanted of one model, in the words of Model Analyzer's configuration."""

    def __init__(
        self,
        objectives: Type | Iterable[Type] | Mapping[Any, float] = (),
        constraints: Mapping[Any, Mapping[str, float]] | None = None,
        *,
        weighting: float = 1,
        latency_budget: float | None = None,
        min_throughput: float | None = None,
    ) -> None:
        if not weighting > 0:
            raise ValueError(f"a model's weighting is {weighting}; give a number above 0")
        if not isinstance(objectives, Mapping):
            objectives = dict.fromkeys(_tags(objectives) or (), 1.0)
        if not isinstance(constraints, Mapping | None):
            raise TypeError("constraints must be a dict, such as {'perf_throughput': {'min': 5}}")
        bounded = list((constraints or {}).items())
        if latency_budget is not None:
            bounded.append(("perf_latency_p99", {"max": latency_budget}))
        if min_throughput is not None:
            bounded.append(("perf_throughput", {"min": min_throughput}))
        for tag, bounds in bounded:
            if not isinstance(bounds, Mapping) or not bounds or bounds.keys() - {"min", "max"}:
                raise ValueError(
                    f"the constraint on {record_type(tag).tag} is {bounds!r}; "
                    "give a dictionary of 'min', 'max' or both"
                )
        self._row = (
            tuple((record_type(tag).tag, weight) for tag, weight in objectives.items()),
            tuple(
                (record_type(tag).tag, bounds.get("min", -math.inf), bounds.get("max", math.inf))
                for tag, bounds in bounded
            ),
            weighting,
        )


@total_ordering
class Measurement:
    """The records of one model, or of each that ran together, as judged by a goal.

    Greater means better. `settings` is the caller's own note of what was measured.
    """

    def __init__(
        self,
        records: Aggregator | Sequence[Aggregator],
        goal: Goal | Sequence[Goal] | None = None,
        settings: Any = None,
    ) -> None:
        models = [records] if isinstance(records, Aggregator) else records
        if not all(isinstance(model, Aggregator) for model in models):
            raise TypeError("a measurement takes an aggregator, or one for each model")
        goals = goal if isinstance(goal, Sequence) else [goal or Goal()] * len(models)
        if not all(isinstance(each, Goal) for each in goals):
            raise TypeError("a measurement takes a Goal, or one for each model")
        self.records = tuple(model.filter() for model in models)
        self.settings = settings
        self.passed, self.miss, self.score = _native.records_judge(
            tuple(model._handle for model in self.records),
            tuple(each._row for each in goals),
        )

    def value(self, type: Type) -> float:
        """A figure, merged over the devices and the models."""
        tag = record_type(type).tag
        merged = _native.records_merge(tuple(model._handle for model in self.records), tag)
        if math.isnan(merged):
            raise LookupError(f"{tag} was not measured")
        return merged

    def _order(self, other: "Measurement") -> int:
        return _native.standing_compare(
            (self.passed, self.miss, self.score), (other.passed, other.miss, other.score)
        )

    def __eq__(self, other: object) -> bool:
        return self._order(other) == 0 if isinstance(other, Measurement) else NotImplemented

    def __lt__(self, other: "Measurement") -> bool:
        return self._order(other) < 0 if isinstance(other, Measurement) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.passed, self.miss, self.score))

    def __repr__(self) -> str:
        return f"<Measurement passed={self.passed} miss={self.miss:g} score={self.score:g}>"


class Monitor:
    """Samples the CPU, the memory and the GPUs, from `start` to `stop` or through a `with`."""

    def __init__(
        self,
        interval_s: float = 1,
        *,
        process: int | None = None,
        cpu: bool = True,
        gpus: bool | Sequence[str | int] = True,
        metrics_url: str | None = None,
        token: str | None = None,
    ) -> None:
        if not interval_s > 0:
            raise ValueError(f"a monitor cannot sample every {interval_s} s; give more than 0")
        named = () if isinstance(gpus, bool) else [gpus] if isinstance(gpus, str) else gpus
        chosen = (not cpu, not gpus, tuple(map(str, named)))
        self._options = (interval_s, process or 0, *chosen, metrics_url, token)
        self._lock = threading.Lock()
        self._handle: object = None
        self._records: Aggregator | None = None

    @property
    def records(self) -> Aggregator:
        if self._records is None:
            raise RuntimeError("a monitor has records once it has been started and stopped")
        return self._records

    def start(self) -> Self:
        with self._lock:
            if self._handle is not None:
                raise RuntimeError("the monitor is running already")
            self._handle, self._records = _native.monitor_start(*self._options), None
        return self

    def stop(self) -> Aggregator:
        with self._lock:
            handle, self._handle = self._handle, None
            if handle is not None:
                self._records = Aggregator._of(_native.monitor_stop(handle))
            return self.records

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
