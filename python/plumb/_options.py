"""The keywords that many functions share, and the library's options that they stand for.

Each is named as its flag is. None is the default of every one."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._callables import RunnerLike as RunnerLike
from ._callables import split_runners
from ._data import Arrays, DataLike, iterations, paths_in
from ._data import PathLike as PathLike
from ._errors import InvalidError

Statistic = Literal["elemwise", "max", "mean", "median", "quantile"]
Shape = Sequence[int | str | None]
Range = tuple[float, float]
Keywords = Mapping[str, Any]


class CriteriaKeywords(TypedDict, total=False):
    """What counts as a match. A dict gives a value for each output, and under "" for the rest."""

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


class JudgeKeywords(CriteriaKeywords, total=False):
    """`compare_func` takes two dicts of arrays, and gives one verdict or a dict of them."""

    validate: bool | None
    check_nan: bool | None
    check_inf: bool | None
    fail_fast: bool | None
    exact_names: bool | None
    min_pass_rate: float | None
    compare_func: Callable[[Arrays, Arrays], bool | Mapping[str, bool]] | None


class GenerateKeywords(TypedDict, total=False):
    """How random inputs are drawn."""

    input_shapes: Mapping[str, Shape] | None
    val_range: Range | Mapping[str, Range] | None
    seed: int | None
    iterations: int | None
    infer_inputs: bool | None


class InputKeywords(GenerateKeywords, total=False):
    """`inputs` is one iteration, an iterable of them, or files."""

    inputs: DataLike


class RunnerKeywords(TypedDict, total=False):
    """`timeout` is in seconds for each load and each inference: 600 by default, and 0 for none."""

    timeout: float | None
    in_process: bool | None


class RunKeywords(JudgeKeywords, InputKeywords, RunnerKeywords, total=False):
    pass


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


def _switch(options: Keywords, name: str) -> bool:
    value = options.get(name)
    if isinstance(value, str | bytes):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _for_each(value: Any) -> list[tuple[str | None, Any]]:
    if isinstance(value, Mapping):
        return [(None if name == "" else name, item) for name, item in value.items()]
    return [(None, value)]


def _figure(keyword: str, value: Any) -> Any:
    if keyword == "shape_check":
        return not _switch({keyword: value}, keyword)
    if keyword != "check_error_stat":
        return value
    if not isinstance(value, str) or value.lower() not in _STATISTICS:
        raise InvalidError(f"{keyword} is {value!r}; use one of {', '.join(_STATISTICS)}")
    return _STATISTICS.index(value.lower())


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
        "check_nan": _switch(options, "validate") or _switch(options, "check_nan"),
        "check_inf": _switch(options, "validate") or _switch(options, "check_inf"),
        "fail_fast": options.get("fail_fast"),
        "exact_names": options.get("exact_names"),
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
        "infer": _switch(options, "infer_inputs"),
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
    timeout, in_process = options.get("timeout"), _switch(options, "in_process")
    if timeout is not None and not timeout >= 0:
        raise InvalidError("timeout cannot be negative; 0 means no limit")
    if timeout is not None and in_process:
        raise InvalidError("timeout needs a worker process; drop in_process")
    return {"isolate": not in_process, "timeout_s": 600 if timeout is None else timeout}


def runner_fields(runners: RunnerLike | Iterable[RunnerLike], options: Keywords) -> dict[str, Any]:
    # Some callables, such as torch.nn.Sequential, can be iterated too.
    alone = isinstance(runners, str) or callable(runners) or not isinstance(runners, Iterable)
    specs, own = split_runners([runners] if alone else runners)  # type: ignore[arg-type,list-item]
    return {"runners": specs, "runner_options": runner_options(options) | {"own_runners": own}}


def marks(
    outputs: str | Iterable[str] | None, exclude_outputs: str | Iterable[str] | None = None
) -> dict[str, Any] | None:
    """A tensor that is itself called "all" is named in a list."""
    if outputs is None and exclude_outputs is None:
        return None
    everything = isinstance(outputs, str) and outputs in ("all", "mark all")
    return {"all": everything, "names": None if everything else outputs, "exclude": exclude_outputs}
