"""What `bench` and `tune` have measured, and reading that back."""

import math
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from .. import _native
from .._base.data import count_of, listed
from .._base.errors import InvalidError
from .._base.options import PathLike
from .._base.report import Report, number


class Estimate(NamedTuple):
    """A figure and its 95% interval. What is not known is NaN, and `high` is infinite where there
    were too few requests to bound it."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)


class StageConfig(NamedTuple):
    """How one model, or one node of a pipeline, is served."""

    name: str
    runner: str | None
    threads: int
    instances: int
    max_batch_size: int
    max_queue_delay_us: int
    on_gpu: bool


class Config(NamedTuple):
    name: str
    stages: tuple[StageConfig, ...]

    @property
    def stage(self) -> StageConfig:
        """The only one."""
        if len(self.stages) != 1:
            raise InvalidError(f"{self.name} has {len(self.stages)} stages; take one of .stages")
        return self.stages[0]


class Point(NamedTuple):
    """One load on one model. It has a `concurrency` or a `request_rate`. `report` has every key of
    its JSON, such as the server's own times and the use of the CPU and memory."""

    model: str
    concurrency: int | None
    request_rate: float | None
    batch_size: int
    throughput: Estimate
    mean_ms: Estimate
    p50_ms: Estimate
    p90_ms: Estimate
    p95_ms: Estimate
    p99_ms: Estimate
    percentile_ms: Estimate
    max_ms: float
    seconds: float
    requests: int
    errors: int
    checked: int
    mismatches: int
    steady: bool
    overloaded: bool
    generator_limited: bool
    warnings: tuple[str, ...]
    machine: str | None
    config: Config | None
    meets_constraints: bool | None
    failure: str | None
    reused: bool
    confirms: bool
    parts: tuple["Point", ...]
    report: dict[str, Any]

    def __repr__(self) -> str:
        rate = self.request_rate
        load = f"{rate:g} requests/s" if rate else f"concurrency {self.concurrency}"
        name = self.config.name if self.config else self.model
        return f"<plumb.Point {name} at {load}: {_figures(self)}>"


def _figures(point: Point) -> str:
    return point.failure or f"{point.throughput} a second, p99 {point.p99_ms:.4g} ms"


class Search(NamedTuple):
    """What one search came to. `nearest` is there only without a `best`, and `gain` is the best's
    throughput over the default's."""

    name: str
    best: Point | None
    default: Point | None
    nearest: Point | None
    gain: Estimate


def _estimate(row: Mapping[str, Any], key: str) -> Estimate:
    low, high = row.get(f"{key}_interval") or (math.nan, math.nan)
    return Estimate(number(row.get(key)), number(low), math.inf if high is None else float(high))


def _config(row: Mapping[str, Any]) -> Config:
    stages = (StageConfig(*(stage[key] for key in StageConfig._fields)) for stage in row["stages"])
    return Config(row["name"], tuple(stages))


def point_of(row: dict[str, Any]) -> Point:
    fields: dict[str, Any] = {key: row.get(key) for key in Point._fields}
    fields |= {key: _estimate(row, key) for key in fields if f"{key}_interval" in row}
    fields |= {
        "max_ms": number(row["max_ms"]),
        "seconds": number(row["seconds"]),
        "warnings": tuple(row["warnings"]),
        "config": row["config"] and _config(row["config"]),
        "meets_constraints": row.get("standing", {}).get("passed"),
        "parts": tuple(map(point_of, row["parts"])),
        "report": row,
    }
    return Point(**fields)


class Study(Report):
    """The points of `bench` or `tune`, in the order of measuring.

    That of `bench` passes if every point settled with no request failed and no reply wrong, and
    that of `tune` if some setting met the constraints. It can also be saved as .csv."""

    @cached_property
    def points(self) -> tuple[Point, ...]:
        return tuple(map(point_of, self.report["points"]))

    @cached_property
    def searches(self) -> tuple[Search, ...]:
        """One for each model that was tuned by itself, or one for all that ran together."""

        def chosen(row: Mapping[str, Any], key: str) -> Point | None:
            index = row[f"{key}_index"]
            return None if index is None else self.points[int(index)]

        return tuple(
            Search(
                row["name"],
                chosen(row, "best"),
                chosen(row, "default"),
                chosen(row, "nearest"),
                _estimate(row, "gain"),
            )
            for row in self.report.get("searches", ())
        )

    @property
    def best(self) -> Point | None:
        """The winner of the first search, if a setting met its constraints."""
        return self.searches[0].best if self.searches else None

    @property
    def config(self) -> Config | None:
        """That winner's settings."""
        return self.best.config if self.best else None

    @property
    def machine(self) -> str | None:
        """The kind that made the measurements, in words. It is not known of another's server."""
        machine: str | None = self.report["machine"]
        return machine

    @property
    def warnings(self) -> list[str]:
        return list(self.report["warnings"])

    @property
    def rejected(self) -> tuple[tuple[str, str], ...]:
        """Each runner or batch that a search left out, and why."""
        return tuple((row["what"], row["why"]) for row in self.report.get("rejected", ()))

    @property
    def written(self) -> tuple[str, ...]:
        """The files that hold the winners."""
        return tuple(self.report.get("written", ()))

    def save_perf_csv(self, path: PathLike, *, verbose: bool = False) -> None:
        """Writes perf_analyzer's CSV."""
        assert self._handle is not None
        _native.study_save_perf_csv(self._handle, path, verbose)

    def __repr__(self) -> str:
        point = self.best or (self.points[0] if len(self.points) == 1 else None)
        figures = f", {'best ' if self.best else ''}{_figures(point)}" if point else ""
        return f"{super().__repr__()[:-1]}: {count_of(len(self.points), 'point')}{figures}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse, (self.render("json"),)


def _parse(text: str) -> Study:
    return Study(_native.study_parse(text))


def flag_text(name: str, value: Any) -> str:
    """A value as it is written after a flag."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple | range):
        return ",".join(flag_text(name, item) for item in value[:10000])
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be text, a number or a list, not {type(value).__name__}")
    return str(value)


def report(
    *paths: PathLike,
    latency_budget: float | None = None,
    output: PathLike | Iterable[PathLike] | None = None,
    config_file: PathLike | None = None,
    report_model_configs: str | list[str] | None = None,
    checkpoint_directory: PathLike | None = None,
    export_path: PathLike | None = None,
) -> Study:
    """Reads what was measured before, as `plumb report` does.

    A path is the JSON of `bench` or `tune`, a checkpoint folder, or perf_analyzer's output or CSV.
    Several are set side by side, and with none the last search is read. `latency_budget` judges
    every point by that limit on p99, in ms, and makes `best` the winner under it. `output` names
    reports to write."""
    if latency_budget is not None and not latency_budget > 0:
        raise InvalidError(f"latency_budget takes milliseconds above 0, and not {latency_budget}")
    settings = {
        "report_model_configs": report_model_configs,
        "checkpoint_directory": checkpoint_directory,
        "export_path": export_path,
    }
    options = {
        "paths": paths,
        "config_file": config_file,
        "settings": {k: flag_text(k, v) for k, v in settings.items() if v is not None},
        "latency_budget_ms": latency_budget,
        "outputs": listed(output),
    }
    return Study(_native.study_gather(options))
