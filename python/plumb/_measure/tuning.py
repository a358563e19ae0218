"""Searching for the best settings to serve with, here or on other machines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Unpack

from .. import _native
from .._base.errors import InvalidError
from .._base.help import lists
from .._base.model import ModelLike
from .._base.options import Keywords, PathLike, check_keywords, lower_type
from .benching import REQUEST_FLAGS, RequestKeywords, flags_of, measure
from .study import Study, flag_text


class Machine(NamedTuple):
    """A kind of machine. Like ones are equal: `description` has the CPU, the cores, the memory and
    the GPUs, and `software` is a digest of the builds of Plumb and of its runtimes."""

    description: str
    software: str
    cores: int

    @classmethod
    def here(cls) -> Machine:
        return cls(*_native.machine_describe())


class TuneTask(NamedTuple):
    """One measurement of a search. It needs nothing but its `order` and its `files`, which do not
    change during the search."""

    order: str
    files: Sequence[PathLike]

    def run(self) -> str:
        """Measures on this machine, and gives the reply. `files` may be copies under any names.

        A setting that fails is told in the reply, so what this raises is the machine's fault."""
        if not isinstance(self.order, str):
            raise TypeError(f"order must be text, not {type(self.order).__name__}")
        return _native.measurement_make(self._asdict())


class Workers(NamedTuple):
    """Machines of one kind that measure for `tune`. `measure` gets up to `jobs` tasks, has each run
    on a machine of its own, and gives their replies in order."""

    machine: Machine
    measure: Callable[[list[TuneTask]], Iterable[str]]
    jobs: int = 1


class TuneKeywords(RequestKeywords, total=False):
    """The flags of `plumb tune`. From `latency_budget` on they are keys of Model Analyzer's YAML,
    and win over `config_file`."""

    config_file: PathLike | None
    runners: str | Iterable[str] | None
    precision: Literal["fp16", "bf16"] | None

    latency_budget: float | None
    min_throughput: float | None
    output: PathLike | None
    mode: Literal["predict", "quick", "brute"] | None
    time_limit: float | None
    profile_models: str | Sequence[str] | None
    cpu_only_composing_models: str | Sequence[str] | None
    batch_sizes: int | Sequence[int] | None
    concurrency: int | Sequence[int] | None
    request_rate: float | Sequence[float] | None
    request_rate_search_enable: bool | None
    run_config_search_disable: bool | None
    run_config_search_min_concurrency: int | None
    run_config_search_max_concurrency: int | None
    run_config_search_min_model_batch_size: int | None
    run_config_search_max_model_batch_size: int | None
    run_config_search_min_instance_count: int | None
    run_config_search_max_instance_count: int | None
    run_config_search_min_request_rate: float | None
    run_config_search_max_request_rate: float | None
    run_config_search_max_binary_search_steps: int | None
    run_config_profile_models_concurrently_enable: bool | None
    early_exit_enable: bool | None
    concurrency_sweep_disable: bool | None
    client_protocol: Literal["http", "grpc"] | None
    gpus: str | Sequence[str | int] | None
    monitoring_interval: float | None
    duration_seconds: float | None
    perf_analyzer_timeout: float | None
    checkpoint_directory: PathLike | None
    output_model_repository_path: PathLike | None
    override_output_model_repository: bool | None
    export_path: PathLike | None
    skip_summary_reports: bool | None
    num_configs_per_model: int | None
    inference_output_fields: str | Sequence[str] | None
    gpu_output_fields: str | Sequence[str] | None
    report_model_configs: str | Sequence[str] | None


_KEYS = TuneKeywords.__annotations__.keys() - {
    *RequestKeywords.__annotations__,
    *("config_file", "runners", "precision"),
}


def _workers_fields(workers: Workers) -> dict[str, Any]:
    if not isinstance(workers, Workers):
        raise TypeError(f"workers must be a plumb.Workers, not {type(workers).__name__}")
    replies: tuple[bytes, ...] = ()  # The library reads them until the next call.

    def hand_out(rows: list[tuple[str, list[str]]]) -> tuple[bytes, ...]:
        nonlocal replies
        given = list(workers.measure([TuneTask(order, tuple(files)) for order, files in rows]))
        if len(given) != len(rows) or not all(isinstance(reply, str) for reply in given):
            raise InvalidError("the workers' function must give what run() gave for each task")
        replies = tuple(reply.encode() for reply in given)
        return replies

    return {"machine": workers.machine, "count": workers.jobs, "measure": hand_out}


@lists(TuneKeywords)
def tune(
    model: ModelLike | None = None,
    *,
    workers: Workers | None = None,
    **options: Unpack[TuneKeywords],
) -> Study:
    """Finds the settings that serve the most within `latency_budget`, as `plumb tune` does, and
    writes them to `output` for `serve`.

    `model` is a model, a pipeline's file or a repository. Constraints that nothing meets give a
    study that has failed. With `workers`, other machines make the measurements."""
    check_keywords("tune", options, TuneKeywords)
    given: Keywords = options
    fields = {
        "config_file": given.get("config_file"),
        "settings": {
            "run_config_search_mode" if key == "mode" else key: flag_text(key, value)
            for key, value in given.items()
            if key in _KEYS and value is not None
        },
        "runners": given.get("runners"),
        "lowered_to": lower_type(given.get("precision"), "fp16", "bf16"),
        "bench_flags": flags_of(options, REQUEST_FLAGS),
        "workers": None if workers is None else _workers_fields(workers),
    }
    return measure(_native.tune, model, fields, options)
