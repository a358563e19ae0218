"""Putting a model under load."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Literal, Unpack

from .. import _native
from .._base.data import listed
from .._base.errors import FileError, InvalidError
from .._base.help import group, lists
from .._base.model import ModelLike
from .._base.options import (
    InputKeywords,
    Keywords,
    PathLike,
    check_keywords,
    criteria,
    input_fields,
)
from .._rewrite.engine import Engine
from .serving import (
    ServingKeywords,
    TokenKeywords,
    ToleranceKeywords,
    served_path,
    serving_fields,
    token_of,
)
from .study import Point, Study, flag_text, point_of

Sweep = float | tuple[float, float] | tuple[float, float, float] | range | str


@group
class RequestKeywords(InputKeywords, ToleranceKeywords, total=False):
    """`shape` has one sample's sizes, without the batch's axis. `on_point` is told of each point as
    it comes, and what it raises ends the call."""

    shape: Mapping[str, Sequence[int]] | None
    input_data: PathLike | Iterable[PathLike] | None
    string_length: int | None
    string_data: str | None
    request_distribution: Literal["constant", "poisson"] | None
    save_report: PathLike | Iterable[PathLike] | None
    on_point: Callable[[Point], object] | None


class BenchKeywords(RequestKeywords, ServingKeywords, TokenKeywords, total=False):
    """The flags of `plumb bench`, in their units. A sweep is one level, a `range`, or
    `(start, end)` or `(start, end, step)`, which include their end."""

    model_name: str | None
    model_version: str | int | None
    url: str | None
    protocol: Literal["http", "grpc"] | None
    headers: Mapping[str, str] | None
    streaming: bool | None
    batch_size: int | None
    concurrency_range: Sweep | None
    request_rate_range: Sweep | None
    request_intervals: PathLike | None
    fixed_schedule: bool | None
    latency_threshold: float | None
    binary_search: bool | None
    measurement_interval: float | None
    max_trials: int | None
    stability_percentage: float | None
    percentile: float | None
    measurement_mode: Literal["time_windows", "count_windows"] | None
    measurement_request_count: int | None
    request_count: int | None
    warmup_request_count: int | None
    timeout: float | None
    input_tensor_format: Literal["binary", "json"] | None
    output_tensor_format: Literal["binary", "json"] | None
    shared_memory: Literal["none", "system"] | None
    output_shared_memory_size: int | None
    collect_metrics: bool | None
    metrics_url: str | None
    metrics_interval: float | None
    profile_export_file: PathLike | None
    check: bool | str | None
    latency_report_file: PathLike | None
    verbose_csv: bool | None


REQUEST_FLAGS = ("shape", "input_data", "string_length", "string_data", "request_distribution")
_OWN_FLAGS = BenchKeywords.__annotations__.keys() - {
    *RequestKeywords.__annotations__,
    *ServingKeywords.__annotations__,
    *TokenKeywords.__annotations__,
    *("check", "latency_report_file", "verbose_csv"),
}


def _values_of(name: str, value: Any) -> list[str]:
    if name in ("shape", "headers"):
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} must be a dict, not {type(value).__name__}")
        return [f"{key}:{flag_text(name, item)}" for key, item in value.items()]
    if not name.endswith("_range"):
        return [
            flag_text(name, item) for item in (listed(value) if name == "input_data" else [value])
        ]
    if isinstance(value, range):
        if not value:
            raise InvalidError(f"{name} is empty")
        value = (value[0], value[-1], value.step)
    if isinstance(value, list):
        raise TypeError(f"{name} is one level, a range or a tuple (start, end, step), not a list")
    return [
        ":".join(flag_text(name, end) for end in (value if isinstance(value, tuple) else [value]))
    ]


def flags_of(options: Keywords, names: Iterable[str]) -> list[tuple[str, str]]:
    """Those keywords as perf_analyzer's flags."""
    return [
        ("H" if name == "headers" else name.replace("_", "-"), text)
        for name in sorted(names)
        if options.get(name) is not None
        for text in _values_of(name, options[name])
    ]


def measure(
    start: Callable[[dict[str, Any], list[_native.Handle]], None],
    model: ModelLike | Engine | None,
    fields: dict[str, Any],
    options: Keywords,
) -> Study:
    """Calls `bench` or `tune` with what they share. After a failure or Ctrl-C the points until then
    are saved too, and are the exception's `result`."""
    import json

    reports, listener = listed(options.get("save_report")), options.get("on_point")
    if listener is not None and not callable(listener):
        raise TypeError(f"on_point must be a function, not {type(listener).__name__}")
    for path in reports:
        _native.study_check_path(path)
    fields["requests"] = input_fields(options) | {"criteria": criteria(options)}
    if listener is not None:
        fields["context"] = lambda text: listener(point_of(json.loads(text)))

    def finish(handle: _native.Handle) -> Study:
        study = Study(handle)
        if options.get("latency_report_file") is not None:
            study.save_perf_csv(
                options["latency_report_file"], verbose=bool(options.get("verbose_csv"))
            )
        for path in reports:
            study.save(path)
        return study

    handles: list[_native.Handle] = []
    try:
        with ExitStack() as stack:
            start(fields | {"path": None if model is None else served_path(model, stack)}, handles)
    except BaseException as error:
        vars(error)["result"] = finish(handles[0]) if handles else None
        raise
    return finish(handles[0])


@lists(BenchKeywords)
def bench(model: ModelLike | Engine | None = None, **options: Unpack[BenchKeywords]) -> Study:
    """Measures throughput and latency under load, as `plumb bench` does.

    `model` is a model, an engine, a pipeline's file or a repository, which is served in this
    process. With `url` that server is measured, and `model` may be its graph. `check` compares the
    replies with a runner's, or with "alone" with the server's own to lone requests; True
    chooses."""
    check_keywords("bench", options, BenchKeywords)
    given: Keywords = options
    url, check, table = map(given.get, ("url", "check", "latency_report_file"))
    if model is None and url is None:
        raise InvalidError("give a model to measure in this process, or a server's url")
    for name in ServingKeywords.__annotations__:
        if url is not None and given.get(name) is not None:
            raise InvalidError(f"{name} sets up a model in process, and a server has its own")
    if table is not None and not os.access(os.path.dirname(table) or ".", os.W_OK):
        raise FileError(f"cannot write {os.fsdecode(table)}; its folder is missing or read-only")
    fields = {
        "serving": serving_fields(options),
        "token": token_of(options),
        "check": "" if check is True else None if check is False else check,
        "flags": flags_of(options, _OWN_FLAGS.union(REQUEST_FLAGS)),
    }
    return measure(_native.bench, model, fields, options)
