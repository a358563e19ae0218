"""Plumb's long jobs on a Ray cluster, which `ray.init()` has connected to. See docs/ray.md.

Each job takes what the one of its name in `plumb` takes, and gives the same result.
`remote_args` are Ray's options for each task, such as `num_cpus`, `num_gpus` or `resources`.
`jobs` is how many tasks run at once: by default, as many as the cluster has room for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from ._base.errors import InvalidError
from ._base.help import lists
from ._base.model import ModelLike
from ._base.options import (
    Keywords,
    Precision,
    Runners,
    check_keywords,
    judge_options,
    runner_fields,
    runner_list,
)
from ._base.result import Result
from ._debug import searches
from ._debug.checker import CheckLike, RepeatedCheck
from ._debug.diagnosis import Blame, MixedPrecision, Reduction, Repetition
from ._debug.searches import (
    BlameKeywords,
    PrecisionKeywords,
    ReduceKeywords,
    RepeatKeywords,
    Until,
)
from ._ray.serve import deployment
from ._ray.shards import ShardKeywords, run_in_shards
from ._ray.tasks import Session
from ._ray.trials import Errands
from ._ray.tune import tune

__all__ = ["blame", "deployment", "precision", "reduce", "repeat", "run", "tune"]

RemoteArgs = Mapping[str, Any] | None


@lists(ShardKeywords)
def run(
    model: ModelLike | None,
    runners: Runners,
    *,
    shard_size: int = 64,
    batch_size: int | None = None,
    jobs: int | None = None,
    remote_args: RemoteArgs = None,
    **options: Unpack[ShardKeywords],
) -> Result:
    """Compares runners on a large data set, of which each task takes `shard_size` iterations.

    `inputs` is files, any iterable of iterations, or a ray.data.Dataset, of which `batch_size`
    rows make one iteration. It is read only as fast as the tasks run."""
    check_keywords("run", options, ShardKeywords)
    listed = runner_list(runners)
    for keyword, size in (
        ("shard_size", shard_size),
        ("batch_size", 1 if batch_size is None else batch_size),
    ):
        if not isinstance(size, int) or not 0 < size < 1 << 31:
            raise InvalidError(f"{keyword} must be a whole number above 0")
    # What can be refused without a task is.
    judge_options(options)
    if not runner_fields(listed, options)["runners"]:
        raise InvalidError("there is nothing to run; name runners, such as ['onnxrt', 'openvino']")
    with Session(remote_args, jobs) as session:
        return run_in_shards(session, model, listed, shard_size, batch_size, options)


@contextlib.contextmanager
def _errands(remote_args: RemoteArgs, options: Keywords) -> Iterator[Errands]:
    with Session(remote_args, options.get("jobs")) as session:
        yield Errands(session)


@lists(BlameKeywords)
def blame(
    model: ModelLike,
    runners: Runners,
    *,
    remote_args: RemoteArgs = None,
    **options: Unpack[BlameKeywords],
) -> Blame:
    """The suspect runs in tasks, and the trusted runner here."""
    with _errands(remote_args, options) as errands:
        return searches.blame(model, runners, options, errands)


@lists(PrecisionKeywords)
def precision(
    model: ModelLike,
    precision: Precision = "fp16",
    *,
    remote_args: RemoteArgs = None,
    **options: Unpack[PrecisionKeywords],
) -> MixedPrecision:
    """The candidates are run, or checked, in tasks."""
    with _errands(remote_args, options) as errands:
        return searches.precision(model, precision, options, errands)


@lists(ReduceKeywords)
def reduce(
    model: ModelLike,
    check: CheckLike,
    *,
    remote_args: RemoteArgs = None,
    **options: Unpack[ReduceKeywords],
) -> Reduction:
    """The check runs in tasks, also on the candidates that the next steps may ask for."""
    with _errands(remote_args, options) as errands:
        return searches.reduce(model, check, options, errands)


@lists(RepeatKeywords)
def repeat(
    check: RepeatedCheck,
    until: Until,
    *,
    remote_args: RemoteArgs = None,
    **options: Unpack[RepeatKeywords],
) -> Repetition:
    """The check runs in tasks, so it may run a few times more than are counted."""
    with _errands(remote_args, options) as errands:
        return searches.repeat(check, until, options, errands)
