"""Running a model, and judging what comes out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack

from . import _native
from ._base.data import Arrays, DataLike, PathLike, Series, by_name, paths_in, results, unnamed
from ._base.errors import (
    Error,
    FileError,
    InvalidError,
    NotFoundError,
    NotInstalledError,
    RunError,
    TimedOutError,
)
from ._base.files import (
    generate_inputs,
    load_data,
    load_results,
    merge_data,
    save_data,
    save_results,
)
from ._base.help import lists
from ._base.model import Model, ModelLike, Node, TensorSpec, load, model_handle
from ._base.options import (
    JudgeKeywords,
    RunKeywords,
    RunnerKeywords,
    RunnerLike,
    Runners,
    check_keywords,
    input_fields,
    judge_options,
    marks,
    runner_fields,
)
from ._base.report import Report
from ._base.result import Result, TensorResult
from ._callables import NamedRunner

__all__ = [
    "Error",
    "FileError",
    "InvalidError",
    "Model",
    "NamedRunner",
    "Node",
    "NotFoundError",
    "NotInstalledError",
    "Report",
    "Result",
    "RunError",
    "Runner",
    "Series",
    "TensorResult",
    "TensorSpec",
    "TimedOutError",
    "compare",
    "generate_inputs",
    "load",
    "load_data",
    "load_results",
    "merge_data",
    "run",
    "save_data",
    "save_results",
    "validate",
]


_TOLERANCES = {"atol", "rtol"}


def _any_model(model: ModelLike | None) -> _native.Handle | None:
    return None if model is None else model_handle(model)


def _if_whole(result: Result) -> Result:
    """The library stops with the shortest series, so a generator that ended early would pass."""
    runners = result.report["runners"] if result else ()
    if len({runner["iterations"] for runner in runners}) > 1:
        counts = ", ".join(f"{runner['name']} has {runner['iterations']}" for runner in runners)
        raise InvalidError(f"some iterations would go unchecked: {counts}; give each side as many")
    return result


@lists(RunKeywords)
def run(
    model: ModelLike | None,
    runners: Runners = (),
    *,
    outputs: str | Iterable[str] | None = None,
    exclude_outputs: str | Iterable[str] | None = None,
    load_outputs: DataLike = None,
    save_inputs: PathLike | None = None,
    save_outputs: PathLike | None = None,
    save_onnx: PathLike | None = None,
    save_external_data: str | None = None,
    shape_inference: bool = False,
    warm_up: int = 0,
    carry: Mapping[str, str] | None = None,
    precision: Literal["fp16", "bf16"] | None = None,
    optimization_profile: int = 0,
    **options: Unpack[RunKeywords],
) -> Result:
    """Runs a model on each runner in turn, and compares each with the next, as `plumb run` does.

    A runner is a spec, such as "onnxrt", "ref" or "openvino:threads=2", or any function of the
    inputs. Functions need no model. Relative errors divide by the later runner's values.

    `outputs` names the tensors to compare, or is "all". `load_outputs` is saved results, arrays
    or an earlier result, which are compared after the runners' own. `carry` maps outputs to the
    inputs that they feed in the next iteration. `precision` lowers the model for every runner."""
    check_keywords("run", options, RunKeywords)
    fields = runner_fields(runners, options) | input_fields(options)
    if not isinstance(carry, Mapping | None):
        raise TypeError("carry must be a dict from outputs to inputs")
    if save_external_data is not None and save_onnx is None:
        raise InvalidError("external data is saved only with a model; add save_onnx")
    fields["input_options"] |= {
        "carry": [f"{output}:{fed}" for output, fed in (carry or {}).items()],
        "profile": optimization_profile,
    }
    files = paths_in(load_outputs)
    fields |= {
        "loaded_model": _any_model(model),
        "marks": marks(outputs, exclude_outputs),
        "load_outputs": files,
        "outputs": None if files or load_outputs is None else results(load_outputs, "expected"),
        "save_inputs": save_inputs,
        "save_outputs": save_outputs,
        "save_model": save_onnx,
        "save_options": {"external_data": save_external_data},
        "infer_shapes": shape_inference,
        "warm_up": warm_up,
        "precision": precision,
        "judge_options": judge_options(options),
        "keep_data": True,
    }
    result = Result(_native.run(fields))
    return _if_whole(result) if fields["outputs"] else result


def _sides(actual: DataLike, expected: DataLike) -> list[tuple[str, Any]]:
    if hasattr(actual, "__dlpack__") and hasattr(expected, "__dlpack__"):
        return [("actual", [{"array": actual}]), ("expected", [{"array": expected}])]
    a, b = (None if isinstance(side, str) else unnamed(side) for side in (actual, expected))
    if a and b and len(a) != len(b) and not paths_in(actual) and not paths_in(expected):
        raise InvalidError(
            f"{len(a)} and {len(b)} arrays without names cannot be paired; use dicts"
        )
    return _series(actual, "actual") + _series(expected, "expected")


def _series(data: DataLike, name: str) -> list[tuple[str, Any]]:
    if isinstance(data, list | tuple) and not data and not isinstance(data, Series):
        return [(name, [{"arr_0": data}])]
    return results(data, name)


def _judge(
    sides: list[tuple[str, Any]], model: ModelLike | None, options: JudgeKeywords
) -> _native.Handle:
    return _native.judge(sides, _any_model(model), judge_options(options))


@lists(JudgeKeywords)
def compare(
    actual: DataLike,
    expected: DataLike,
    *,
    model: ModelLike | None = None,
    **options: Unpack[JudgeKeywords],
) -> Result:
    """Judges results that are at hand. Relative errors divide by `expected`.

    Each side is an array of any kind, a tuple or a dict of arrays, a list of dicts with one for
    each iteration, or a file of saved results. With `model`, tensors come in graph order and name
    their nodes. Large arrays are not copied, so change none before the result is shown."""
    plain = model is None and options.keys() <= _TOLERANCES
    if plain and _native.agree(actual, expected, options.get("atol"), options.get("rtol")):
        copies = actual.copy(), expected.copy()
        return Result._of_passed(lambda: _judge(_sides(*copies), None, options))
    check_keywords("compare", options, JudgeKeywords)
    sides = _sides(actual, expected)
    result = Result(_judge(sides, model, options))
    single = all(isinstance(series, list) and len(series) == 1 for _, series in sides)
    return result if single else _if_whole(result)


def validate(
    outputs: DataLike, *, model: ModelLike | None = None, nan: bool = True, inf: bool = True
) -> Result:
    """Fails if any array holds NaN or an infinity. It takes what one side of `compare` does."""
    options = judge_options({"check_nan": nan, "check_inf": inf})
    if not nan and not inf:
        raise InvalidError("with neither nan nor inf there is nothing to check")
    return Result(
        _native.judge(_series(outputs, "outputs"), _any_model(model), options | {"pairs": []})
    )


@lists(RunnerKeywords)
class Runner:
    """A runtime with a model loaded, which is called like a function and gives a dict of arrays.

    Threads may share one, and take turns. It may itself be a runner of `run`."""

    def __init__(
        self, runner: RunnerLike, model: ModelLike | None = None, **options: Unpack[RunnerKeywords]
    ) -> None:
        check_keywords("Runner", options, RunnerKeywords)
        fields = runner_fields([runner], options)
        loaded = None if model is None else load(model)
        self._inputs = None if loaded is None else [spec.name for spec in loaded.inputs]
        self.runtime: str
        self._handle, self.runtime = _native.runner_open(
            fields["runners"][0], _any_model(loaded), fields["runner_options"]
        )

    def __call__(self, /, *arrays: Any, **named: Any) -> Arrays:
        """Takes arrays in the order of the model's inputs, or by name, or one dict of them."""
        names = self._inputs or [f"arr_{place}" for place in range(len(arrays))]
        return _native.runner_run(self._handle, [by_name(names, arrays, named)])

    def close(self) -> None:
        """Ends the runtime, once any call on another thread has returned."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<plumb.Runner: {self.runtime}{', closed' if self._handle.closed else ''}>"
