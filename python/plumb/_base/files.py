"""Inputs and results in files, in the formats of `--save-inputs` and `--save-outputs`."""

from __future__ import annotations

from typing import Unpack

from .. import _native
from .data import DataLike, PathLike, Series, is_path, iterations, results, series_of
from .errors import InvalidError
from .help import lists
from .model import ModelLike, model_handle
from .options import GenerateKeywords, check_keywords, input_options


def _only_series(data: _native.Handle, source: object = None) -> Series:
    found = series_of(_native.data_contents(data))
    if len(found) > 1:
        raise InvalidError(f"{source} holds the results of {len(found)} runners; use load_results")
    return found[0] if found else Series()


@lists(GenerateKeywords)
def generate_inputs(model: ModelLike, **options: Unpack[GenerateKeywords]) -> Series:
    """The random inputs that `run` draws with the same keywords: a dict for each iteration."""
    check_keywords("generate_inputs", options, GenerateKeywords)
    return _only_series(_native.inputs_generate(model_handle(model), input_options(options)))


def load_data(path: PathLike) -> Series:
    """Inputs, or one runner's results, as a dict of arrays for each iteration.

    Reads .npz, Polygraphy's JSON, .npy, .safetensors, .pb and ONNX's test_data_set folders."""
    return _only_series(_native.data_load(path, False), path)


def load_results(path: PathLike) -> list[Series]:
    """The saved results of each runner."""
    return series_of(_native.data_contents(_native.data_load(path, True)))


def save_data(data: DataLike, path: PathLike) -> None:
    """Writes inputs as .npz, or else as Polygraphy's JSON. Given a file, it converts that."""
    _native.data_save(
        _native.data_load(data, False) if is_path(data) else iterations(data), False, path
    )


def save_results(outputs: DataLike, path: PathLike) -> None:
    """Writes one runner's outputs, or all those of a result, for `load_outputs` to compare with."""
    _native.data_save(results(outputs, "python"), True, path)


def merge_data(*sources: DataLike) -> Series:
    """Merges inputs and results into inputs, iteration by iteration. Later names win."""
    series: list[tuple[str, object]] = []
    for source in sources:
        loaded = is_path(source) and [(str(source), _native.data_load(source, False))]
        series += loaded or results(source, "data")
    return _only_series(_native.data_merge(series))
