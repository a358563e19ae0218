"""`plumb convert`: lower precision, and engines."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack, get_args

from .. import _native
from .._base.data import Arrays, PathLike, by_name
from .._base.errors import InvalidError
from .._base.help import lists
from .._base.markup import element
from .._base.model import Model, ModelLike, model_handle
from .._base.options import (
    Keywords,
    LoweringKeywords,
    Precision,
    Shape,
    check_keywords,
    lowering,
    marks,
    shapes,
)
from .checked import Checked, Rewritten, VerifyKeywords, checking, conclude, rewritten
from .inspection import EngineInspection
from .inspection import Profile as Profile

Shapes = Mapping[str, Shape]

_MOST_PROFILES = 64


class ConvertKeywords(VerifyKeywords, LoweringKeywords, total=False):
    """`layer_precisions` gives nodes another type, and `outputs` are the new outputs."""

    layer_precisions: Mapping[str, str] | None
    outputs: str | Iterable[str] | None
    exclude_outputs: str | Iterable[str] | None


def _conversion(precision: Any, options: Keywords) -> dict[str, Any]:
    """For a plumb_convert_options."""
    layers = options.get("layer_precisions")
    if not isinstance(layers, Mapping | None):
        raise TypeError("layer_precisions must be a dict, such as {'*/Softmax': 'float32'}")
    return {
        "marks": marks(options.get("outputs"), options.get("exclude_outputs")),
        "layer_precisions": [f"{node}:{dtype}" for node, dtype in (layers or {}).items()],
        "precision": lowering(precision, options),
    }


@lists(ConvertKeywords)
def convert(
    model: ModelLike, precision: Precision | None = None, **options: Unpack[ConvertKeywords]
) -> Rewritten:
    """Lowers a model's precision, as `plumb convert` does. Its inputs and outputs keep their types.

    The result is compared with the original on the reference, and a miss raises
    VerificationError."""
    check_keywords("convert", options, ConvertKeywords)
    fields = _conversion(precision, options)
    return rewritten(_native.convert(model_handle(model), fields, checking(options), None))


class Engine(Checked, EngineInspection):
    """A model that is fused and tuned for a device. It comes from `build` or `load_engine`.

    Threads may share one, and run side by side. It may itself be a runner of `run`. `model` is the
    graph that it computes, and `wrong_tactics` says what `verify_tactics` dropped."""

    def __init__(self, handle: _native.Handle) -> None:
        if not isinstance(handle, _native.Handle):
            raise TypeError("an Engine comes from plumb.build or plumb.load_engine")
        super().__init__(_native.inspect_engine(handle))
        model, wrong_tactics = _native.engine_parts(handle)
        self.model, self.wrong_tactics = Model(model), tuple(wrong_tactics)
        how = self._facts["verified"]
        self.verified = how is not None
        self.summary = f"Verified {how}" if how else "The engine is not verified"
        self._handle = handle
        self._idle: list[_native.Handle] = []

    def run(self, /, *arrays: Any, **named: Any) -> Arrays:
        """Takes arrays in the order of the model's inputs, or by name, or one dict of them."""
        inputs = by_name([spec.name for spec in self.model.inputs], arrays, named)
        try:
            execution = self._idle.pop()
        except IndexError:
            execution = _native.execution_new(self._handle)
        try:
            return _native.execution_run(self._handle, execution, [inputs])
        finally:
            self._idle.append(execution)
            if self._handle.closed:
                self._idle.clear()

    __call__ = run

    def save(self, path: PathLike) -> None:
        """Writes a .plumb file, which every command takes in the place of a model."""
        _native.engine_save(self._handle, path, False)

    def save_tactics(self, path: PathLike) -> None:
        """Writes a replay, with which `load_tactics` builds the same engine again."""
        _native.engine_save(self._handle, path, True)

    def close(self) -> None:
        """Frees its memory, once any run on another thread has returned."""
        self._handle.close()
        self._idle.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            self.save(path := os.path.join(folder, "engine.plumb"))
            with open(path, "rb") as file:
                return _engine_from, (file.read(), self._facts["threads"])

    def __repr__(self) -> str:
        state = "closed" if self._handle.closed else "verified" if self.verified else "not verified"
        return f"<plumb.Engine for '{self.device}': {len(self.layers)} layers, {state}>"

    def _repr_html_(self) -> str:
        reason = "" if self.verified else element("p", self.summary)
        return reason + super()._repr_html_() + self._failure_html()


def _engine_from(data: bytes, threads: int) -> Engine:
    import tempfile

    # The file is mapped, and so may lose its name.
    with tempfile.NamedTemporaryFile(suffix=".plumb") as file:
        file.write(data)
        file.flush()
        return load_engine(file.name, threads=threads or None)


def _device(device: Any, threads: int | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise TypeError("device_options must be a dict, such as {'gpu': 1}")
    if threads is not None and operator.index(threads) < 1:
        raise InvalidError("threads must be 1 or more")
    texts = {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in (options or {}).items()
    }
    return {"device": device, "threads": threads, "device_options": texts}


def _profiles(
    first: Profile, others: Iterable[Profile] | None, input_shapes: Shapes | None
) -> list[list[list[dict[str, Any]]]]:
    """For each profile, the shapes of its three bounds."""
    bounded = any(bound is not None for bound in first)
    if bounded and others is not None:
        raise InvalidError("give either profiles, or min_shapes, opt_shapes and max_shapes")
    if others is None:
        given = [first] if bounded or input_shapes else []
    else:
        given = [others] if isinstance(others, Profile) else list(others)
    if not all(isinstance(profile, Profile) for profile in given):
        raise TypeError("profiles must be a list of plumb.Profile")
    if len(given) > _MOST_PROFILES:
        raise InvalidError(f"an engine can have up to {_MOST_PROFILES} profiles")
    found = [
        [shapes(bound, f"{name}_shapes") or [] for name, bound in profile._asdict().items()]
        for profile in given
    ]
    if found:
        found[0][0][:0] = shapes(input_shapes, "input_shapes") or ()
    return found


@lists(ConvertKeywords)
def build(
    model: ModelLike,
    device: str | None = None,
    *,
    precision: Precision | None = None,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    profiles: Iterable[Profile] | None = None,
    save_tactics: PathLike | None = None,
    load_tactics: PathLike | None = None,
    timing_cache: PathLike | None = None,
    load_timing_cache: PathLike | None = None,
    save_timing_cache: PathLike | None = None,
    error_on_timing_cache_miss: bool = False,
    verify_tactics: bool = False,
    optimization_profile: int | None = None,
    threads: int | None = None,
    device_options: Mapping[str, Any] | None = None,
    **options: Unpack[ConvertKeywords],
) -> Engine:
    """Builds an engine for "cpu" or "cuda", as `plumb convert --cpu` does.

    The default device is that of an engine file, and else the CPU. The engine takes the shapes from
    `min_shapes` to `max_shapes`, or those of any of `profiles`, or else those of `inputs`.
    `device_options` are the device's own keys, such as {"gpu": 1, "tf32": True}. The engine is
    compared with the model at the corners of each profile, and a difference raises
    VerificationError."""
    check_keywords("build", options, ConvertKeywords)
    if isinstance(device, str) and device in get_args(Precision):
        raise InvalidError(f'the device is "cpu" or "cuda"; write precision="{device}"')
    if timing_cache is not None and (load_timing_cache, save_timing_cache) != (None, None):
        raise InvalidError("timing_cache stands for both load_timing_cache and save_timing_cache")
    chosen = None if optimization_profile is None else operator.index(optimization_profile)
    if chosen is not None and chosen < 0:
        raise InvalidError("optimization_profile cannot be negative")
    first: Any = (min_shapes, opt_shapes, max_shapes)
    bounds = _profiles(Profile(*first), profiles, options.get("input_shapes"))
    fields = _conversion(precision, options) | {
        "save_tactics": save_tactics,
        "only_profile": None if chosen is None else chosen + 1,
    }
    engine = _device(device, threads, device_options) | {
        "profiles": [dict(zip(Profile._fields, profile, strict=True)) for profile in bounds],
        "load_tactics": load_tactics,
        "load_timing_cache": load_timing_cache if timing_cache is None else timing_cache,
        "save_timing_cache": save_timing_cache if timing_cache is None else timing_cache,
        "must_be_cached": error_on_timing_cache_miss,
        "verify_tactics": verify_tactics,
    }
    check = checking(options)
    drawing = check["verify_options"]["input_options"]
    drawing["profile"] = chosen
    if not drawing["shapes"] and options.get("inputs") is None:
        # Shapes carry forward to the smallest of the profile, and the last for an input counts.
        steps = [bound for profile in bounds for bound in profile][: 3 * (chosen or 0) + 1]
        drawing["shapes"] = [shape for bound in steps for shape in bound]
    returned = _native.convert(model_handle(model), fields, check, engine)
    return conclude(Engine(returned[4]), returned)


def load_engine(
    path: PathLike, *, threads: int | None = None, device_options: Mapping[str, Any] | None = None
) -> Engine:
    """Loads an engine file onto the device that it was built for, with its profiles and tactics."""
    return Engine(_native.engine_load(path, _device(None, threads, device_options)))
