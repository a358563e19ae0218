"""The keywords of the searches, and the library's options for each, wherever its trials run."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Protocol, TypedDict, TypeVar

from .. import _native
from .._base.data import DataLike, PathLike, paths_in
from .._base.errors import InvalidError
from .._base.files import save_results
from .._base.help import group
from .._base.model import ModelLike, model_handle
from .._base.options import (
    InputKeywords,
    JudgeKeywords,
    Keywords,
    LoweringKeywords,
    Precision,
    RunKeywords,
    RunnerKeywords,
    Runners,
    check_keywords,
    choice,
    first_given,
    input_fields,
    judge_options,
    lowering,
    marks,
    runner_fields,
    switch,
)
from .checker import CandidateKeywords, Check, CheckKeywords, CheckLike, RepeatedCheck
from .diagnosis import Blame, Diagnosis, Fuzzing, MixedPrecision, Reduction, Repetition

Until = int | Literal["good", "bad"]
Found = TypeVar("Found", bound=Diagnosis)


@group
class SearchKeywords(TypedDict, total=False):
    """`state` is a file that keeps the trials as they end, and goes on from those that it holds.
    The next two only load or only save it. `jobs` is how many trials may run at once."""

    state: PathLike | None
    load_debug_replay: PathLike | None
    save_debug_replay: PathLike | None
    jobs: int | None


class BlameKeywords(RunKeywords, SearchKeywords, total=False):
    """`rounding` is what the suspect computes in where the graph says a wider type. `outputs` are
    compared in the place of the model's. `charts` costs one more run, for the HTML report."""

    rounding: Literal["fp16", "bf16", "tf32", "fp32"] | None
    outputs: str | Iterable[str] | None
    exclude_outputs: str | Iterable[str] | None
    charts: bool


class PrecisionKeywords(
    RunKeywords, LoweringKeywords, SearchKeywords, CandidateKeywords, total=False
):
    """The last of `runners` runs the candidates, and the first the original: by default "ref".
    `load_outputs` stands in for the original's results, and `check` judges in the place of all
    that. `keep_in="fp16"` is for int8. With `mode` or `direction` the first or last nodes are
    kept, as Polygraphy does, and not any set. `save_trials` is a folder for every candidate."""

    runners: Runners
    check: CheckLike | None
    load_outputs: DataLike
    keep_in: Literal["fp32", "fp16"] | None
    mode: Literal["bisect", "linear"] | None
    direction: Literal["forward", "reverse"] | None
    save_trials: PathLike | None


class ReduceKeywords(InputKeywords, RunnerKeywords, SearchKeywords, CandidateKeywords, total=False):
    """`runner` gives the values of what is cut: by default ONNX Runtime unoptimized, or else the
    reference. With `reduce_inputs=False` nothing is cut off the start, and with the next nothing
    off the end. A command finds its inputs in `iter_inputs`, or polygraphy_debug_inputs.npz."""

    runner: str | None
    mode: Literal["bisect", "linear"] | None
    reduce_inputs: bool
    reduce_outputs: bool
    iter_inputs: PathLike | None


class RepeatKeywords(SearchKeywords, CheckKeywords, total=False):
    pass


class BuildKeywords(RunKeywords, CandidateKeywords, total=False):
    """`check` is given each engine, in the place of a comparison. `until` is a number of builds,
    "good" or "bad": by default as many as try every tactic."""

    check: CheckLike | None
    until: Until | None


class FuzzKeywords(RunnerKeywords, total=False):
    """The first graph has the `seed`, and each further one the next. There are 1,000 `graphs`, or
    as many as a `time_limit` in seconds allows, each of up to about 12 `nodes`. `passes` are
    among "cleanup", "fold", "shapes", "extract", "fp16", "bf16" and "int8", or "none".
    `save_graphs` is a folder for every graph. Here the `timeout` is 20 by default."""

    seed: int | None
    graphs: int | None
    time_limit: float | None
    nodes: int | None
    ops: str | Iterable[str] | None
    exclude_ops: str | Iterable[str] | None
    types: str | Iterable[str] | None
    exclude_types: str | Iterable[str] | None
    passes: str | Iterable[str] | None
    save_graphs: PathLike | None
    jobs: int | None


class Elsewhere(Protocol):
    """Other machines, on which a search runs its trials."""

    jobs: int

    def executor(self, check: Check | None) -> object: ...


def _until(until: Until | None) -> dict[str, Any]:
    if isinstance(until, str):
        return {f"until_{choice({'until': until}, 'until', 'good', 'bad')}": True}
    if until is not None and not 0 < until <= 100_000:
        raise InvalidError(f"until takes 'good', 'bad' or a number from 1 to 100000, not {until}")
    return {"iterations": until}


def _state(options: Keywords) -> dict[str, Any]:
    state, jobs = options.get("state"), options.get("jobs")
    if jobs is not None and not 0 < jobs <= 4096:
        raise InvalidError(f"jobs must be from 1 to 4096, not {jobs}")
    if state is None:
        load, save = options.get("load_debug_replay"), options.get("save_debug_replay")
        return {"load_state": load, "save_state": save, "jobs": jobs}
    if other := first_given(options, ["load_debug_replay", "save_debug_replay"]):
        raise InvalidError(f"state both loads and saves; drop it, or {other}")
    known = os.path.exists(os.fspath(state))
    return {"load_state": state if known else None, "save_state": state, "jobs": jobs}


@contextlib.contextmanager
def _checking(
    check: CheckLike | RepeatedCheck | None,
    options: Any,
    elsewhere: Elsewhere | None,
    candidate: str = "polygraphy_debug.onnx",
) -> Iterator[Check | None]:
    import tempfile

    if check is None:
        if unused := first_given(options, CandidateKeywords.__annotations__):
            raise InvalidError(f"{unused} is for a check; give one")
        yield None
        return
    if unused := first_given(options, JudgeKeywords.__annotations__):
        raise InvalidError(f"a check judges the candidates, so {unused} would not be used")
    with tempfile.TemporaryDirectory(prefix="plumb-") as folder:
        inputs = options.get("iter_inputs")
        yield Check(check, options, "" if elsewhere else folder, candidate, inputs)


def _cutting_runners(runners: Runners, options: Keywords) -> dict[str, Any]:
    fields = runner_fields(runners, options)
    if fields["runner_options"]["own_runners"]:
        raise InvalidError(
            "a search runs parts of the model, which a function cannot do; name a runner such as "
            "'onnxrt', or judge with check="
        )
    return fields


def _search(
    runners: Runners, options: Keywords, check: Check | None, elsewhere: Elsewhere | None
) -> dict[str, Any]:
    fields = _cutting_runners(runners, options) | input_fields(options) | _state(options)
    fields |= {"judge_options": judge_options(options), "check": check and check.fields}
    if elsewhere:
        fields |= {"executor": elsewhere.executor(check), "jobs": elsewhere.jobs}
    return fields


def _found(kind: type[Found], search: Callable[..., _native.Handle], *arguments: Any) -> Found:
    try:
        return kind(search(*arguments))
    except BaseException as stop:
        if isinstance(handle := getattr(stop, "result", None), _native.Handle):
            stop.result = kind(handle)  # type: ignore[attr-defined]
        raise


def blame(
    model: ModelLike, runners: Runners, options: Keywords, elsewhere: Elsewhere | None = None
) -> Blame:
    check_keywords("blame", options, BlameKeywords)
    rounding = choice(options, "rounding", "fp16", "bf16", "tf32", "fp32")
    fields = {
        "search": _search(runners, options, None, elsewhere),
        # TF32 has float16's digits.
        "rounding": {"tf32": "fp16", "fp32": "float32"}.get(rounding or "", rounding),
        "marks": marks(options.get("outputs"), options.get("exclude_outputs")),
        "charts": options.get("charts"),
    }
    return _found(Blame, _native.debug_blame, model_handle(model), fields)


@contextlib.contextmanager
def _as_files(outputs: DataLike) -> Iterator[list[PathLike] | None]:
    import tempfile

    if outputs is None or paths_in(outputs):
        yield paths_in(outputs)
        return
    with tempfile.TemporaryDirectory(prefix="plumb-") as folder:
        save_results(outputs, path := os.path.join(folder, "load_outputs.npz"))
        yield [path]


def precision(
    model: ModelLike, lowered: Precision, options: Keywords, elsewhere: Elsewhere | None = None
) -> MixedPrecision:
    check_keywords("precision", options, PrecisionKeywords)
    direction = choice(options, "direction", "forward", "reverse")
    if lowered is None:
        raise InvalidError("say which precision to lower to: 'fp16', 'bf16' or 'int8'")
    with (
        _checking(options.get("check"), options, elsewhere) as check,
        _as_files(options.get("load_outputs")) as expected,
    ):
        fields = {
            "search": _search(options.get("runners") or (), options, check, elsewhere),
            "lowering": lowering(lowered, options),
            "mode": choice(options, "mode", "bisect", "linear") or (direction and "bisect"),
            "reverse": direction == "reverse",
            "keep_in_float16": choice(options, "keep_in", "fp32", "fp16") == "fp16",
            "load_outputs": expected,
            "save_trials": options.get("save_trials"),
        }
        return _found(MixedPrecision, _native.debug_precision, model_handle(model), fields)


def reduce(
    model: ModelLike, check: CheckLike, options: Keywords, elsewhere: Elsewhere | None = None
) -> Reduction:
    check_keywords("reduce", options, ReduceKeywords)
    keeps = [not switch(options, end, True) for end in ("reduce_inputs", "reduce_outputs")]
    if all(keeps):
        raise InvalidError("with neither reduce_inputs nor reduce_outputs nothing can be cut")
    with _checking([] if check is None else check, options, elsewhere) as judge:
        fields = {
            "search": _search(options.get("runner") or (), options, judge, elsewhere),
            "mode": choice(options, "mode", "bisect", "linear"),
            "keep_inputs": keeps[0],
            "keep_outputs": keeps[1],
            "fix_input_shapes": options.get("input_shapes") is not None,
            "candidate_inputs": judge and judge.inputs,
        }
        return _found(Reduction, _native.debug_reduce, model_handle(model), fields)


def repeat(
    check: RepeatedCheck, until: Until, options: Keywords, elsewhere: Elsewhere | None = None
) -> Repetition:
    check_keywords("repeat", options, RepeatKeywords)
    if until is None:
        raise InvalidError("say how long to repeat: until is a number, 'good' or 'bad'")
    with _checking([] if check is None else check, options, elsewhere) as judge:
        fields = {"search": _search((), options, judge, elsewhere), **_until(until)}
        return _found(Repetition, _native.debug_repeat, fields | {"fail_if_bad": True})


def build(model: ModelLike, runners: Runners, options: Keywords) -> Diagnosis:
    check_keywords("debug_build", options, BuildKeywords)
    # Where the replays go matters without a check too.
    for_check = {**options, "art_dir": None}
    with _checking(options.get("check"), for_check, None, "polygraphy_debug.engine") as check:
        fields = {
            "search": _search(runners, options, check, None),
            "artifacts_dir": options.get("art_dir"),
            **_until(options.get("until")),
        }
        return _found(Diagnosis, _native.debug_build, model_handle(model), fields)


def fuzz(runners: Runners, options: Keywords) -> Fuzzing:
    check_keywords("fuzz", options, FuzzKeywords)
    for count in ("graphs", "nodes"):
        if options.get(count) == 0:
            raise InvalidError(f"{count} must be at least 1")
    given = {key: options.get(key) for key in FuzzKeywords.__annotations__}
    running = {key: given.pop(key) for key in (*RunnerKeywords.__annotations__, "jobs")}
    if running["timeout"] is None and not running["in_process"]:
        running["timeout"] = 20
    search = _cutting_runners(runners, running) | _state(running)
    given["time_limit_s"] = given.pop("time_limit")
    return _found(Fuzzing, _native.debug_fuzz, given | {"search": search})
