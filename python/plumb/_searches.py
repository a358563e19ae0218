"""The keywords of the searches, and the library's options for each, wherever its trials run."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, Protocol, TypedDict, TypeVar

from . import _native
from ._checker import CandidateKeywords, Check, CheckKeywords, CheckLike, RepeatedCheck
from ._data import PathLike, listed
from ._diagnosis import Blame, Diagnosis, MixedPrecision, Reduction, Repetition
from ._errors import InvalidError
from ._model import ModelLike, model_handle
from ._options import (
    InputKeywords,
    JudgeKeywords,
    Keywords,
    RunKeywords,
    RunnerKeywords,
    RunnerLike,
    check_keywords,
    input_fields,
    judge_options,
    marks,
    runner_fields,
)

Runners = RunnerLike | Iterable[RunnerLike]
Until = int | Literal["good", "bad"]
Lowered = Literal["fp16", "bf16", "int8"]
Found = TypeVar("Found", bound=Diagnosis)


class SearchKeywords(TypedDict, total=False):
    state: PathLike | None
    """Keeps the trials as they end, and goes on from those that it holds."""
    load_debug_replay: PathLike | None
    """Only the second of those,"""
    save_debug_replay: PathLike | None
    """or only the first. Without one of these three, no file is written."""
    jobs: int | None
    """How many trials may run at once."""


class BlameKeywords(RunKeywords, SearchKeywords, total=False):
    rounding: Literal["fp16", "bf16", "tf32", "fp32"] | None
    """What the suspect computes in where the graph says a wider type."""
    outputs: str | Iterable[str] | None
    """The tensors that are compared, in the place of the model's outputs."""
    exclude_outputs: str | Iterable[str] | None
    charts: bool
    """Also measure what the HTML report draws, at the cost of one more run."""


class PrecisionKeywords(RunKeywords, SearchKeywords, CandidateKeywords, total=False):
    runners: Runners
    """The last runs the candidates, and the first the original. Default: "ref"."""
    check: CheckLike | None
    """Judges the candidates, in the place of runners and criteria."""
    load_outputs: PathLike | Sequence[PathLike] | None
    """Saved results, in the place of the original's."""
    keep: str | Iterable[str] | None
    """Nodes that stay float32 in any case, with wildcards."""
    keep_ops: str | Iterable[str] | None
    keep_in: Literal["fp32", "fp16"] | None
    """What nodes are kept in, as `--precision` says. The second is for int8."""
    mode: Literal["bisect", "linear"] | None
    """Keep the first nodes, as Polygraphy does, and not any set."""
    direction: Literal["forward", "reverse"] | None
    save_trials: PathLike | None
    """A folder for every candidate."""
    calibration: Literal["max", "percentile", "entropy"] | None
    quantile: float | None
    calibration_cache: PathLike | None


class ReduceKeywords(InputKeywords, RunnerKeywords, SearchKeywords, CandidateKeywords, total=False):
    runner: str | None
    """Gives the values of what is cut. Default: ONNX Runtime unoptimized, or else the reference."""
    mode: Literal["bisect", "linear"] | None
    reduce_inputs: bool
    """With False, nothing is cut off the start,"""
    reduce_outputs: bool
    """or nothing off the end."""
    iter_inputs: PathLike | None
    """Where a command finds each candidate's inputs. Default: polygraphy_debug_inputs.npz."""


class RepeatKeywords(SearchKeywords, CheckKeywords, total=False):
    pass


class BuildKeywords(RunKeywords, CandidateKeywords, total=False):
    check: CheckLike | None
    """Is given each engine, in the place of a comparison."""
    until: Until | None
    """That many builds, or up to the first such. Default: as many as try every tactic."""


class Elsewhere(Protocol):
    """Other machines, on which a search runs its trials."""

    jobs: int

    def executor(self, check: Check | None) -> object: ...


def _choice(options: Keywords, keyword: str, *choices: str) -> str | None:
    value = options.get(keyword)
    if value is not None and (not isinstance(value, str) or value.lower() not in choices):
        raise InvalidError(f"{keyword} is {value!r:.60}; use one of {', '.join(choices)}")
    return value and value.lower()


def _given(options: Keywords, keywords: Iterable[str]) -> str | None:
    return next((name for name in keywords if options.get(name) is not None), None)


def _until(until: Until | None) -> dict[str, Any]:
    if isinstance(until, str):
        return {f"until_{_choice({'until': until}, 'until', 'good', 'bad')}": True}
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
    if other := _given(options, ["load_debug_replay", "save_debug_replay"]):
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
        if unused := _given(options, CandidateKeywords.__annotations__):
            raise InvalidError(f"{unused} is for a check; give one")
        yield None
        return
    if unused := _given(options, JudgeKeywords.__annotations__):
        raise InvalidError(f"a check judges the candidates, so {unused} would not be used")
    with tempfile.TemporaryDirectory(prefix="plumb-") as folder:
        inputs = options.get("iter_inputs")
        yield Check(check, options, "" if elsewhere else folder, candidate, inputs)


def _search(
    runners: Runners, options: Keywords, check: Check | None, elsewhere: Elsewhere | None
) -> dict[str, Any]:
    fields = runner_fields(runners, options) | input_fields(options) | _state(options)
    if fields["runner_options"]["own_runners"]:
        raise InvalidError(
            "a search runs parts of the model, which a function cannot do; name a runner such as "
            "'onnxrt', or judge with check="
        )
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
    rounding = _choice(options, "rounding", "fp16", "bf16", "tf32", "fp32")
    fields = {
        "search": _search(runners, options, None, elsewhere),
        # TF32 has float16's digits.
        "rounding": {"tf32": "fp16", "fp32": "float32"}.get(rounding or "", rounding),
        "marks": marks(options.get("outputs"), options.get("exclude_outputs")),
        "charts": options.get("charts"),
    }
    return _found(Blame, _native.debug_blame, model_handle(model), fields)


def _lowering(lowered: Lowered, options: Keywords) -> dict[str, Any]:
    dtype = _choice({"precision": lowered or ""}, "precision", "fp16", "bf16", "int8")
    quantile = options.get("quantile")
    method = _choice(options, "calibration", "max", "percentile", "entropy")
    method = method or ("max" if quantile is None else "percentile")
    unused = _given(options, ["calibration", "quantile", "calibration_cache"])
    if unused and dtype != "int8":
        raise InvalidError(f"{unused} applies only to int8")
    if quantile is not None and not (method == "percentile" and 0 < quantile <= 1):
        raise InvalidError("quantile goes with calibration='percentile', and is a share up to 1")
    return {
        "dtype": dtype,
        "keep_nodes": options.get("keep"),
        "keep_ops": options.get("keep_ops"),
        "calibration": method,
        "quantile": quantile,
        "calibration_cache": options.get("calibration_cache"),
    }


def precision(
    model: ModelLike, lowered: Lowered, options: Keywords, elsewhere: Elsewhere | None = None
) -> MixedPrecision:
    check_keywords("precision", options, PrecisionKeywords)
    direction = _choice(options, "direction", "forward", "reverse")
    with _checking(options.get("check"), options, elsewhere) as check:
        fields = {
            "search": _search(options.get("runners") or (), options, check, elsewhere),
            "lowering": _lowering(lowered, options),
            "mode": _choice(options, "mode", "bisect", "linear") or (direction and "bisect"),
            "reverse": direction == "reverse",
            "keep_in_float16": _choice(options, "keep_in", "fp32", "fp16") == "fp16",
            "load_outputs": listed(options.get("load_outputs")),
            "save_trials": options.get("save_trials"),
        }
        return _found(MixedPrecision, _native.debug_precision, model_handle(model), fields)


def reduce(
    model: ModelLike, check: CheckLike, options: Keywords, elsewhere: Elsewhere | None = None
) -> Reduction:
    check_keywords("reduce", options, ReduceKeywords)
    keeps = [options.get(end) is False for end in ("reduce_inputs", "reduce_outputs")]
    if all(keeps):
        raise InvalidError("with neither reduce_inputs nor reduce_outputs nothing can be cut")
    with _checking([] if check is None else check, options, elsewhere) as judge:
        fields = {
            "search": _search(options.get("runner") or (), options, judge, elsewhere),
            "mode": _choice(options, "mode", "bisect", "linear"),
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
