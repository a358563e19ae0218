"""One comparison over many iterations, in shards that Ray tasks run and judge."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base.data import Arrays, DataLike, iterations, named, paths_in, results
from .._base.errors import Error, InvalidError, RunError
from .._base.files import generate_inputs, load_data, load_results
from .._base.model import Model, ModelLike, load
from .._base.options import GenerateKeywords, Keywords, RunKeywords, RunnerLike
from .._base.result import Result
from .._verify import run
from .tasks import Session

Bytes = NDArray[np.uint8]
_MODEL_KEY = re.compile(r"(?<=[:,]model=)(?:\\.|[^,\\])+")


class ShardKeywords(RunKeywords, total=False):
    """Those of `plumb.run` that mean the same for each shard."""

    outputs: str | Iterable[str] | None
    exclude_outputs: str | Iterable[str] | None
    load_outputs: DataLike
    warm_up: int
    precision: Literal["fp16", "bf16"] | None
    optimization_profile: int


def _batches(dataset: Any, batch_size: int, model: Model | None) -> Iterator[Arrays]:
    # Otherwise an iteration's number would be another on each run.
    dataset = type(dataset).copy(dataset, _deep_copy=True)
    dataset.context.execution_options.preserve_order = True
    fed = {spec.name for spec in model.inputs} if model is not None else set()
    for batch in dataset.iter_batches(batch_size=batch_size, batch_format="numpy"):
        yield {name: batch[name] for name in batch if name in fed or not fed & batch.keys()}


def _feeds(model: Model | None, batch_size: int | None, options: Keywords) -> Iterator[Arrays]:
    given = options.get("inputs")
    drawing = {key: options[key] for key in GenerateKeywords.__annotations__ if key in options}
    if given is not None and any(value is not None for value in drawing.values()):
        raise InvalidError(f"the inputs are given, so {', '.join(drawing)} would not be used")
    if hasattr(given, "iter_batches"):
        return _batches(given, batch_size or 1, model)
    if batch_size is not None:
        raise InvalidError("batch_size is for inputs that are a ray.data.Dataset")
    if given is None:
        if model is None:
            raise InvalidError("without a model no inputs can be made; give them")
        return iter(generate_inputs(model, **drawing))
    if not (paths := paths_in(given)):
        return iter(iterations(given))
    if (
        model is not None
        and len(model.inputs) > 1
        and any(Path(p).suffix in (".npy", ".pb") for p in paths)
    ):
        raise InvalidError("each file must hold whole iterations, as an .npz does")
    return chain.from_iterable(map(load_data, paths))


def _expected(given: DataLike) -> list[tuple[str, Iterator[Arrays]]]:
    """Saved results, under the names that `plumb.run` gives them."""
    if given is None:
        return []
    if not (paths := paths_in(given)):
        return [(name, iter(series)) for name, series in results(given, "expected")]
    return [
        (str(path) if len(saved) == 1 else f"{series.name} ({path})", iter(series))
        for path, saved in zip(paths, map(load_results, paths), strict=True)
        for series in saved
    ]


def _as_bytes(data: Any, are_results: bool, folder: Path) -> Bytes:
    _native.data_save(data, are_results, folder / "data.npz")
    return np.fromfile(folder / "data.npz", np.uint8)


def _shards(
    feeds: Iterator[Arrays], expected: list[tuple[str, Iterator[Arrays]]], size: int, folder: Path
) -> Iterator[tuple[int, Bytes, Bytes | None]]:
    """Each with the number of its first iteration. Only one is read at a time."""
    done = 0

    def counted(first: Arrays) -> Iterator[Arrays]:
        nonlocal done
        for feed in chain([first], islice(feeds, size - 1)):
            done += 1
            yield named(feed)

    def matching(name: str, series: Iterator[Arrays], count: int) -> Iterator[Arrays]:
        for _ in range(count):
            if (outputs := next(series, None)) is None:
                raise InvalidError(f"{name} has fewer iterations than the inputs")
            yield outputs

    for first in feeds:
        start = done
        inputs = _as_bytes(counted(first), False, folder)
        saved = [(name, matching(name, series, done - start)) for name, series in expected]
        yield start, inputs, _as_bytes(saved, True, folder) if saved else None
    if not done:
        raise InvalidError("the inputs hold no iteration, so nothing can be run")
    for name, series in expected:
        if next(series, None) is not None:
            raise InvalidError(f"{name} has more iterations than the {done} of the inputs")


class _Models:
    """The models of a run, as shared files."""

    def __init__(self, session: Session, folder: Path) -> None:
        self._session, self._folder = session, folder
        self.files: list[str] = []
        self.names: dict[str, str] = {}  # What the caller knows each file by.

    def _stands_alone(self, given: ModelLike) -> bool:
        if not isinstance(given, str | os.PathLike) or not os.path.isfile(given):
            return False
        try:
            with TemporaryDirectory(dir=self._folder) as empty:
                load(given, external_data_dir=empty).close()
        except Error:
            return False
        return True

    def share(self, given: ModelLike) -> str:
        model = load(given)
        suffix = Path(model.name).suffix
        path = self._folder / f"model-{len(self.names)}.onnx"
        data = path.with_suffix(".data")
        # An engine or a TensorFlow graph is more than the ONNX model that it gives.
        if self._stands_alone(given):
            path = path.with_suffix(suffix if suffix[1:].isalnum() else "")
            path.symlink_to(os.path.abspath(model.name))
        elif isinstance(given, Model) and suffix.lower() in (".plumb", ".engine", ".pb"):
            raise InvalidError(
                f"{model.name} may be an engine or a TensorFlow graph, which travels only as its "
                "file; give its path, or for an ONNX model bytes(model)"
            )
        else:
            model.save(path, external_data=data.name)
        self.files += [self._session.share(file) for file in (path, data) if file.exists()]
        self.names[path.name] = model.name
        return path.name

    def share_in(self, runner: RunnerLike) -> RunnerLike:
        if not isinstance(runner, str):
            return runner
        if re.search("[:,]precision=int8", runner):
            raise InvalidError(
                "each shard would be calibrated on its own inputs; quantize the model first, and "
                "name the result with model=FILE"
            )
        return _MODEL_KEY.sub(lambda key: self.share(re.sub(r"\\(.)", r"\1", key[0])), runner)


def _run_shard(
    folder: Path,
    plan: tuple[str | None, dict[str, str], list[RunnerLike], dict[str, Any]],
    first: int,
    inputs: Bytes,
    expected: Bytes | None,
) -> Bytes:
    model, names, runners, options = plan
    escaped = re.sub(r"([\\,])", r"\\\1", f"{folder}/")
    runners = [
        _MODEL_KEY.sub(lambda key: escaped + key[0], r) if isinstance(r, str) else r
        for r in runners
    ]
    with TemporaryDirectory(dir=folder) as name:
        own = Path(name)
        inputs.tofile(own / "inputs.npz")
        options = options | {"inputs": own / "inputs.npz"}
        if expected is not None:
            expected.tofile(own / "expected.npz")
            options["load_outputs"] = load_results(own / "expected.npz")
        try:
            result = _outliving_one_kill(model and folder / model, runners, options)
        except Error as error:
            message = str(error)
            for file, known_as in names.items():
                message = message.replace(str(folder / file), known_as)
            raise type(error)(f"counting from iteration {first}: {message}") from None
        assert result._handle is not None
        _native.shard_save(result._handle, own / "shard")
        return np.fromfile(own / "shard", np.uint8)


def _outliving_one_kill(
    model: ModelLike | None, runners: list[RunnerLike], options: Keywords
) -> Result:
    """Those signals come from outside, as when a machine is shut down, unless they come again."""
    try:
        return run(model, runners, **options)
    except RunError as error:
        if not re.search(r"\(signal (9|15),", str(error)):
            raise
    return run(model, runners, **options)


def _in_order(session: Session, tasks: Iterator[Any]) -> Iterator[Bytes]:
    """Twice as many as can run are under way, so that no worker waits for the driver."""
    started = deque(islice(tasks, 2 * session.jobs))
    while started:
        yield session.wait(started.popleft())
        started.extend(islice(tasks, 1))


def run_in_shards(
    session: Session,
    model: ModelLike | None,
    runners: list[RunnerLike],
    shard_size: int,
    batch_size: int | None,
    options: Keywords,
) -> Result:
    feeds = _feeds(None if model is None else load(model), batch_size, options)
    expected = _expected(options.get("load_outputs"))
    for_driver = {"inputs", "load_outputs", *GenerateKeywords.__annotations__}
    whole = None
    with TemporaryDirectory(prefix="plumb-") as name:
        folder = Path(name)
        models = _Models(session, folder)
        file = None if model is None else models.share(model)
        specs = [models.share_in(runner) for runner in runners]
        rest = {key: value for key, value in options.items() if key not in for_driver}
        plan = session.ray.put((file, models.names, specs, rest))
        # As in one process, the first runner's model is the one that names the nodes.
        own = _MODEL_KEY.search(specs[0]) if isinstance(specs[0], str) else None
        title = models.names.get(own[0] if own else file or "")
        shards = _shards(feeds, expected, shard_size, folder)
        tasks = (session.submit(_run_shard, models.files, plan, *shard) for shard in shards)
        for number, judged in enumerate(_in_order(session, tasks)):
            # The result may go on mapping a shard's file, which is therefore never overwritten.
            path = folder / f"shard-{number}"
            judged.tofile(path)
            whole, enough = _native.shard_merge(whole, path, title)
            path.unlink()
            if enough:
                break
    assert whole is not None
    return Result(whole)
