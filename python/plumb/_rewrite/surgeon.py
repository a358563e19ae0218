"""`plumb surgeon`. Each function gives a new model, and leaves the original as it is."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from .. import _native
from .._base.data import DataLike
from .._base.errors import InvalidError
from .._base.help import lists
from .._base.model import Model, ModelLike, TensorSpec, model_handle
from .._base.options import Shape, check_keywords, marks, shapes
from .checked import CheckingKeywords, Rewritten, VerifyKeywords, checking, rewritten

Names = str | Iterable[str]
Tensors = str | TensorSpec | Iterable[str | TensorSpec]
Attribute = int | float | str | Iterable[int] | Iterable[float] | Iterable[str]

_LARGEST_BOUND = 2**31 - 1


def _overrides(
    given: Mapping[str, Shape] | None, types: Mapping[str, Any] | None
) -> list[dict[str, Any]]:
    if not isinstance(types, Mapping | None):
        raise TypeError("override_input_types must be a dict of types, such as {'ids': 'int32'}")
    specs = {spec["name"]: spec for spec in shapes(given, "override_input_shapes") or ()}
    for name, dtype in (types or {}).items():
        specs.setdefault(name, {"name": name})["dtype"] = dtype
    return list(specs.values())


def _bounds(given: int | Mapping[str, int] | None) -> list[dict[str, Any]] | None:
    if given is None:
        return None
    pairs = given.items() if isinstance(given, Mapping) else [("", given)]
    if not all(0 <= operator.index(most) <= _LARGEST_BOUND for _, most in pairs):
        raise InvalidError(f"upper_bounds must be from 0 to {_LARGEST_BOUND}")
    return [{"name": name or None, "most": most} for name, most in pairs]


@lists(VerifyKeywords)
def sanitize(
    model: ModelLike,
    *,
    outputs: Names | None = None,
    exclude_outputs: Names | None = None,
    override_input_shapes: Mapping[str, Shape] | None = None,
    override_input_types: Mapping[str, Any] | None = None,
    upper_bounds: int | Mapping[str, int] | None = None,
    cleanup: bool = False,
    fold_constants: bool = False,
    fold_size_threshold: int | None = None,
    fold_shapes: bool = True,
    shape_inference: bool = True,
    **options: Unpack[VerifyKeywords],
) -> Rewritten:
    """Sorts a model's nodes, declares its shapes and does what is asked, as the command does.

    `outputs` names the new outputs, or is "all". A size in `override_input_shapes` may be a name,
    and an input with a new type gets a Cast. `upper_bounds` caps the lengths of Range and TopK that
    the data decides. The result is compared with the original, and a difference raises
    VerificationError."""
    check_keywords("sanitize", options, VerifyKeywords)
    if not fold_constants and (fold_size_threshold is not None or not fold_shapes):
        raise InvalidError(
            "fold_size_threshold and fold_shapes apply only with fold_constants=True; add that"
        )
    fields = {
        "inputs": _overrides(override_input_shapes, override_input_types),
        "marks": marks(outputs, exclude_outputs),
        "bounds": _bounds(upper_bounds),
        "cleanup": cleanup,
        "fold_constants": fold_constants,
        "keep_shape_nodes": not fold_shapes,
        # To the library, 0 means the default.
        "fold_max_bytes": 1 if fold_size_threshold == 0 else fold_size_threshold,
        "skip_inference": not shape_inference,
    }
    return rewritten(_native.sanitize(model_handle(model), fields, checking(options)))


@lists(VerifyKeywords)
def fold(
    model: ModelLike,
    *,
    override_input_shapes: Mapping[str, Shape] | None = None,
    fold_size_threshold: int | None = None,
    fold_shapes: bool = True,
    **options: Unpack[VerifyKeywords],
) -> Rewritten:
    """Computes now what no input can change. It is `sanitize` with `fold_constants=True`."""
    check_keywords("fold", options, VerifyKeywords)
    return sanitize(
        model,
        override_input_shapes=override_input_shapes,
        fold_constants=True,
        fold_size_threshold=fold_size_threshold,
        fold_shapes=fold_shapes,
        **options,
    )


def _specs(given: Tensors | None, keyword: str) -> list[dict[str, Any]]:
    items = [given] if isinstance(given, str | TensorSpec) else () if given is None else given
    specs = [TensorSpec(item, None, None) if isinstance(item, str) else item for item in items]
    if isinstance(given, Mapping) or not all(
        isinstance(spec, TensorSpec) and isinstance(spec.name, str) for spec in specs
    ):
        raise TypeError(f"{keyword} must list tensors, each as its name or a plumb.TensorSpec")
    return [{"name": spec.name, "dtype": spec.dtype, "dims": spec.shape} for spec in specs]


@lists(CheckingKeywords)
def extract(
    model: ModelLike,
    inputs: Tensors | None = None,
    outputs: Tensors | None = None,
    *,
    load_inputs: DataLike = None,
    **options: Unpack[CheckingKeywords],
) -> Rewritten:
    """Cuts out the part between some tensors, which by default are the model's own ends.

    A tensor is a name or a TensorSpec, and what that leaves unsaid is found out. `load_inputs` is
    data for the original, on whose values the part is checked."""
    check_keywords("extract", options, CheckingKeywords)
    fields = {"inputs": _specs(inputs, "inputs"), "outputs": _specs(outputs, "outputs")}
    check = checking({**options, "inputs": load_inputs})
    return rewritten(_native.extract(model_handle(model), fields, check))


def _word(name: str, value: Any, listed: bool) -> str:
    if isinstance(value, str):
        if listed and "," in value:
            raise InvalidError(f"a text in the list {name} cannot hold a comma")
        return f"'{value}'"
    if not hasattr(value, "__index__"):
        return repr(float(value))
    if not -(2**63) <= operator.index(value) < 2**63:
        raise InvalidError(f"the attribute {name} does not fit in 64 bits")
    return str(int(value))


def _attribute(name: str, value: Any) -> str:
    if not isinstance(name, str) or "=" in name:
        raise InvalidError(f"{name!r} is no name for an attribute")
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) or not isinstance(value, Iterable):
        return f"{name}={_word(name, value, False)}"
    if isinstance(value, bytes | Mapping):
        raise TypeError(f"the attribute {name} must be a number, a text or a list of them")
    return f"{name}=[{','.join(_word(name, item, True) for item in value)}]"


def insert(
    model: ModelLike,
    op: str,
    inputs: Names,
    outputs: Names,
    *,
    attrs: Mapping[str, Attribute] | None = None,
    name: str | None = None,
    domain: str | None = None,
) -> Model:
    """Puts a node in the place of those that gave its outputs.

    A name in both lists puts it into that edge. It is meant to change the answers, so nothing is
    compared."""
    if not isinstance(attrs, Mapping | None):
        raise TypeError("attrs must be a dict, such as {'alpha': 0.1}")
    fields = {"op": op, "inputs": inputs, "outputs": outputs, "name": name, "domain": domain}
    words = [_attribute(*pair) for pair in (attrs or {}).items()]
    return Model(_native.insert(model_handle(model), {**fields, "attributes": words}))


def prune(model: ModelLike, *, exclude: Names | None = None) -> Model:
    """Makes the weights 2:4 sparse, but for those in `exclude`. That changes the answers."""
    return Model(_native.prune(model_handle(model), {"exclude": exclude}))


def strip_weights(model: ModelLike, *, exclude: Names | None = None) -> Model:
    """Empties the large weights, so that the graph can be shared without them."""
    return Model(_native.strip_weights(model_handle(model), {"exclude": exclude}))


def reconstruct_weights(model: ModelLike, *, exclude: Names | None = None) -> Model:
    """Fills stripped weights with random numbers, so that the model runs again."""
    return Model(_native.reconstruct_weights(model_handle(model), {"exclude": exclude}))
