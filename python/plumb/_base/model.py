"""Models in memory."""

import os
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

from .. import _native
from .data import Array, PathLike, some_of
from .markup import printable


class TensorSpec(NamedTuple):
    """An input or an output as the model declares it. An open size is its name, or None."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False


class Node(NamedTuple):
    name: str
    op: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    metadata: dict[str, str]


def _side(specs: tuple[TensorSpec, ...]) -> str:
    """The names, and for a lone one its type and shape."""
    if len(specs) != 1:
        return f"({some_of([spec.name for spec in specs])})"
    name, dtype, shape, _ = specs[0]
    sizes = ", ".join("?" if size is None else str(size) for size in shape or ())
    return f"({name}: {dtype}{'' if shape is None else f'[{sizes}]'})"


class Model:
    """An ONNX model, which `plumb.load` gives. It never changes, and threads may share it."""

    def __init__(self, handle: _native.Handle) -> None:
        if not isinstance(handle, _native.Handle):
            raise TypeError("a Model comes from plumb.load")
        self._handle = handle

    @cached_property
    def _outline(self) -> Any:
        return _native.model_outline(self._handle)

    @property
    def name(self) -> str:
        """What messages call it, which is usually its path."""
        return _native.model_name(self._handle)

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """Those that must be fed."""
        return tuple(TensorSpec(*row) for row in self._outline[0])

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(*row) for row in self._outline[1])

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Those of the main graph."""
        return tuple(Node(*row) for row in self._outline[2])

    @property
    def weights(self) -> tuple[str, ...]:
        """The names of the initializers."""
        return tuple(self._outline[3])

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each domain. ONNX's own is ""."""
        return dict(self._outline[4])

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._outline[5])

    def weight(self, name: str) -> Array:
        """A copy of an initializer, as a NumPy array."""
        array: Array = _native.array_of(_native.model_weight(self._handle, name))
        return array

    def to_bytes(self) -> bytes:
        """The model with all its weights inside, as `onnx.load_from_string` takes it."""
        return _native.model_to_bytes(self._handle)

    def save(
        self,
        path: PathLike,
        *,
        external_data: str | None = None,
        external_min_bytes: int | None = None,
        file_per_weight: bool = False,
    ) -> None:
        """Writes ONNX. `external_data` names a file beside the model for its large weights.

        A .plumb file comes from `plumb.build(model).save`, and such a name is refused here."""
        options = {
            "external_data": external_data,
            "external_min_bytes": external_min_bytes,
            "file_per_weight": file_per_weight,
        }
        _native.model_save(self._handle, path, options)

    def close(self) -> None:
        """Lets go of its file now. What was made from it goes on working."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __bytes__(self) -> bytes:
        return self.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),)

    def __repr__(self) -> str:
        if self._handle.closed:
            return "<plumb.Model: closed>"

        ends = f"{_side(self.inputs)} -> {_side(self.outputs)}"
        name = os.path.basename(self.name)
        return printable(f"<plumb.Model {name}: {len(self.nodes)} nodes, {ends}>")


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


class _ONNXProgram(Protocol):
    @property
    def model_proto(self) -> object: ...


ModelLike = Model | PathLike | bytes | _ModelProto | _ONNXProgram


def model_handle(
    model: ModelLike, data_dir: PathLike | None = None, skip_weights: bool = False
) -> _native.Handle:
    if isinstance(model, Model):
        return model._handle
    options = {"data_dir": data_dir, "skip_weights": skip_weights}
    if isinstance(model, str | os.PathLike):
        return _native.model_load(model, options)
    data: Any = getattr(model, "model_proto", model)
    if hasattr(data, "SerializeToString"):
        data = data.SerializeToString()
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(
            "a model is a path, bytes, a plumb.Model or an onnx.ModelProto, "
            f"not {type(model).__name__}"
        )
    return _native.model_from_bytes(data, options)


def load(
    model: ModelLike, *, external_data_dir: PathLike | None = None, skip_weights: bool = False
) -> Model:
    """Loads a model from a file, which is mapped and not read, from bytes or from a ModelProto.

    External data is looked for beside the file, or in `external_data_dir`. With `skip_weights` it
    is left unopened."""
    if isinstance(model, Model):
        return model
    return Model(model_handle(model, external_data_dir, skip_weights))
