"""The keywords that many functions share, and the library's options that they stand for.

Each is named as its flag is. None is the default of every one. `help` shows the docstrings."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from .._callables import RunnerLike as RunnerLike
from .._callables import split_runners
from .data import Arrays, DataLike, iterations, paths_in
from .data import PathLike as PathLike
from .elements import dtype_name
from .errors import InvalidError
from .help import group

Statistic = Literal["elemwise", "max", "mean", "median", "quantile"]
Shape = Sequence[int | str | None]
Range = tuple[float, float]
Precision = Literal["fp16", "bf16", "int8"]
Runners = RunnerLike | Iterable[RunnerLike]
Keywords = Mapping[str, Any]


@group
class CriteriaKeywords(TypedDict, total=False):
    """What passes. By default each element must be within `atol` or `rtol`, both 1e-5. A dict
    gives a value for each output, and under "" for the rest."""

    atol: float | Mapping[str, float] | None
    rtol: float | Mapping[str, float] | None
    check_error_stat: Statistic | Mapping[str, Statistic] | None
    error_quantile: float | Mapping[str, float] | None
    min_cosine: float | Mapping[str, float] | None
    min_snr: float | Mapping[str, float] | None
    max_ulps: float | Mapping[str, float] | None
    top_k: int | Mapping[str, int] | None
    top_k_axis: int | Mapping[str, int] | None
    compare_indices: bool | None
    index_tolerance: int | Mapping[str, int] | None
    infinities_compare_equal: bool | None
    shape_check: bool | None
    nans_compare_equal: bool | None


@group
class JudgeKeywords(CriteriaKeywords, total=False):
    """`validate` also fails on NaN and infinities. `compare_func` takes two dicts of arrays, and
    gives one verdict or a dict of them. With `strict`, a pass that leaves anything unchecked is
    an error, and ids get no relative tolerance."""

    validate: bool | None
    check_nan: bool | None
    check_inf: bool | None
    fail_fast: bool | None
    exact_names: bool | None
    strict: bool | None
    min_pass_rate: float | None
    compare_func: Callable[[Arrays, Arrays], bool | Mapping[str, bool]] | None


@group
class GenerateKeywords(TypedDict, total=False):
    """How random inputs are drawn, as with input_shapes={"x": (8, 3)} and val_range=(-1, 1)."""

    input_shapes: Mapping[str, Shape] | None
    val_range: Range | Mapping[str, Range] | None
    seed: int | None
    iterations: int | None
    infer_inputs: bool | None


@group
class InputKeywords(GenerateKeywords, total=False):
    """Real inputs: a dict of arrays, an iterable of those for several iterations, or files."""

    inputs: DataLike


@group
class RunnerKeywords(TypedDict, total=False):
    """`timeout` is in seconds for each load and each inference: 600 by default, and 0 for none."""

    timeout: float | None
    in_process: bool | None


class RunKeywords(JudgeKeywords, InputKeywords, RunnerKeywords, total=False):
    pass


@group
class LoweringKeywords(TypedDict, total=False):
    """`keep` and `keep_ops` name the nodes and operators that stay float32, with wildcards. The
    others are for int8, which is calibrated on `inputs`."""

    keep: str | Iterable[str] | None
    keep_ops: str | Iterable[str] | None
    calibration: Literal["max", "percentile", "entropy"] | None
    quantile: float | None
    calibration_cache: PathLike | None


# The keywords stand in the order of plumb_setting, and the statistics in that of plumb_stat.
_SETTINGS = {name: place for place, name in enumerate(CriteriaKeywords.__annotations__)}
_STATISTICS = ("elemwise", "max", "mean", "median", "quantile")
_MOST_ITERATIONS = 1_000_000


def check_keywords(function: str, options: Keywords, kind: Any) -> None:
    for name in options:
        if name not in kind.__annotations__:
            import difflib

            near = difflib.get_close_matches(name, kind.__annotations__, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")


def switch(options: Keywords, name: str, default: bool = False) -> bool:
    value = options.get(name)
    if isinstance(value, str | bytes):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return default if value is None else bool(value)


def choice(options: Keywords, name: str, *choices: str) -> str | None:
    value = options.get(name)
    if value is not None and (not isinstance(value, str) or value.lower() not in choices):
        raise InvalidError(f"{name} is {value!r:.60}; use one of {', '.join(choices)}")
    return value and value.lower()


def first_given(options: Keywords, names: Iterable[str]) -> str | None:
    return next((name for name in names if options.get(name) is not None), None)


def _for_each(value: Any) -> list[tuple[str | None, Any]]:
    if isinstance(value, Mapping):
        return [(None if name == "" else name, item) for name, item in value.items()]
    return [(None, value)]


def _figure(keyword: str, value: Any) -> Any:
    if keyword == "shape_check":
        return not switch({keyword: value}, keyword)
    if keyword != "check_error_stat":
        return value
    return _STATISTICS.index(choice({keyword: value or ""}, keyword, *_STATISTICS))


def criteria(options: Keywords) -> list[tuple[str, int, str | None, Any]] | None:
    rows = [
        (keyword, _SETTINGS[keyword], output, _figure(keyword, item))
        for keyword, value in options.items()
        if keyword in _SETTINGS and value is not None
        for output, item in _for_each(value)
    ]
    if options.get("index_tolerance") is not None and not options.get("compare_indices"):
        raise InvalidError("index_tolerance applies only with compare_indices=True; add that")
    if options.get("top_k_axis") is not None and options.get("top_k") is None:
        raise InvalidError("top_k_axis applies only with top_k; add that")
    return rows or None


def _verdicts(function: Callable[[Arrays, Arrays], Any]) -> Callable[[Arrays, Arrays], Any]:
    def judge(a: Arrays, b: Arrays) -> list[tuple[str, bool]]:
        given = function(a, b)
        verdicts = given if isinstance(given, Mapping) else dict.fromkeys(a, given)
        for verdict in verdicts.values():
            # Much that is no verdict is true, such as a tuple or the size of an error.
            truthful = isinstance(verdict, bool) or hasattr(verdict, "passed")
            if not truthful and not str(getattr(verdict, "dtype", "")).endswith("bool"):
                raise TypeError(f"it must give True or False, or a dict of them: {verdict!r:.60}")
        return [(name, bool(verdict)) for name, verdict in verdicts.items()]

    return judge


def judge_options(options: Keywords) -> dict[str, Any]:
    found: dict[str, Any] = {"criteria": criteria(options)}
    if options.keys() <= _SETTINGS.keys():
        return found
    rate, function = options.get("min_pass_rate"), options.get("compare_func")
    if rate is not None and not 0 < rate <= 1:
        raise InvalidError(f"min_pass_rate takes a share above 0 and up to 1, not {rate}")
    if function is not None and not callable(function):
        raise TypeError(f"compare_func must be a function, not {type(function).__name__}")
    if function is not None and found["criteria"]:
        raise InvalidError("compare_func judges alone; drop the tolerances and other criteria")
    return found | {
        "check_nan": switch(options, "validate") or switch(options, "check_nan"),
        "check_inf": switch(options, "validate") or switch(options, "check_inf"),
        "fail_fast": options.get("fail_fast"),
        "exact_names": options.get("exact_names"),
        "strict": switch(options, "strict"),
        "min_pass_rate": rate,
        "compare": None if function is None else _verdicts(function),
    }


def shapes(given: Mapping[str, Shape] | None, keyword: str) -> list[dict[str, Any]] | None:
    """For an array of plumb_input_shape."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or any(dims is None for dims in given.values()):
        raise TypeError(f"{keyword} must be a dict of shapes, such as {{'images': (1, 3, 8, 8)}}")
    return [{"name": name, "dims": dims} for name, dims in given.items()]


def _range(name: str | None, bounds: Any) -> dict[str, Any]:
    if not isinstance(bounds, list | tuple) or len(bounds) != 2 or None in bounds:
        raise TypeError(f"val_range must be (low, high) or a dict of those, not {bounds!r:.60}")
    return {"name": name, "low": bounds[0], "high": bounds[1]}


def input_options(options: Keywords) -> dict[str, Any]:
    count, ranges = options.get("iterations"), options.get("val_range")
    if count is not None and not 1 <= operator.index(count) <= _MOST_ITERATIONS:
        raise InvalidError(f"iterations must be from 1 to {_MOST_ITERATIONS}")
    return {
        "shapes": shapes(options.get("input_shapes"), "input_shapes"),
        "ranges": None if ranges is None else [_range(*pair) for pair in _for_each(ranges)],
        "seed": options.get("seed"),
        "iterations": count,
        "infer": switch(options, "infer_inputs"),
    }


def input_fields(options: Keywords) -> dict[str, Any]:
    given = options.get("inputs")
    paths = paths_in(given)
    return {
        "inputs": None if given is None or paths else iterations(given),
        "load_inputs": paths,
        "input_options": input_options(options),
    }


def runner_options(options: Keywords) -> dict[str, Any]:
    timeout, in_process = options.get("timeout"), switch(options, "in_process")
    if timeout is not None and not timeout >= 0:
        raise InvalidError("timeout cannot be negative; 0 means no limit")
    if timeout is not None and in_process:
        raise InvalidError("timeout needs a worker process; drop in_process")
    return {"isolate": not in_process, "timeout_s": 600 if timeout is None else timeout}


def runner_list(runners: Runners) -> list[Any]:
    # Some callables, such as torch.nn.Sequential, can be iterated too.
    if isinstance(runners, str) or callable(runners) or not isinstance(runners, Iterable):
        return [runners]
    return list(runners)


def runner_fields(runners: Runners, options: Keywords) -> dict[str, Any]:
    specs, own = split_runners(runner_list(runners))
    return {"runners": specs, "runner_options": runner_options(options) | {"own_runners": own}}


def lower_type(precision: Any, *choices: Precision) -> str | None:
    """Plumb's name for one of those types, which may also be spelt as NumPy or PyTorch has it."""
    if precision is not None and dtype_name(precision) not in map(dtype_name, choices):
        raise InvalidError(f"precision is {precision!r:.60}; use one of {', '.join(choices)}")
    return None if precision is None else dtype_name(precision)


def lowering(precision: Precision | None, options: Keywords) -> dict[str, Any]:
    """For a plumb_precision_options."""
    dtype, quantile = lower_type(precision, "fp16", "bf16", "int8"), options.get("quantile")
    method = choice(options, "calibration", "max", "percentile", "entropy")
    unused = first_given(options, ["calibration", "quantile", "calibration_cache"])
    if unused and dtype != "int8":
        raise InvalidError(f"{unused} applies only to int8")
    if quantile is not None and (method not in (None, "percentile") or not 0 < quantile <= 1):
        raise InvalidError(
            'quantile goes with calibration="percentile", and takes a share up to 1, such as 0.9999'
        )
    return {
        "dtype": dtype,
        "keep_nodes": options.get("keep"),
        "keep_ops": options.get("keep_ops"),
        "calibration": method if quantile is None else "percentile",
        "quantile": quantile,
        "calibration_cache": options.get("calibration_cache"),
    }


def marks(
    outputs: str | Iterable[str] | None, exclude_outputs: str | Iterable[str] | None = None
) -> dict[str, Any] | None:
    """A tensor that is itself called "all" is named in a list."""
    if outputs is None and exclude_outputs is None:
        return None
    everything = isinstance(outputs, str) and outputs in ("all", "mark all")
    return {"all": everything, "names": None if everything else outputs, "exclude": exclude_outputs}
