"""The arguments that an export was made with, as the inputs of its model."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from typing import Any

import torch

from .._base.data import Arrays
from .._base.elements import dtype_name, is_array
from .._base.errors import InvalidError, RunError, need
from .._base.model import Model, TensorSpec, load
from .._callables.nested import leaves
from .._callables.torch_module import Arguments, ModuleRunner, signature_of, to_torch, unchanged

MOST_CHOICES = 10_000


def _from_numpy(value: Any) -> Any:
    return to_torch(value) if is_array(value) and hasattr(value, "flags") else value


def as_arguments(module: Any, args: Any, kwargs: Mapping[str, Any] | None) -> Arguments:
    """As torch.onnx.export takes them: a lone tensor, a tuple, or a tuple that ends in keywords."""
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}")
    args = () if args is None else tuple(args) if isinstance(args, tuple) else (args,)
    signature = signature_of(module)
    parameters = list(signature.parameters.values())
    if args and isinstance(args[-1], Mapping) and kwargs is None:
        later = {p.name for p in parameters[len(args) - 1 :]}
        only_keywords = all(p.kind == p.VAR_KEYWORD for p in parameters[len(args) - 1 :])
        if only_keywords or later.issuperset(args[-1]):
            args, kwargs = args[:-1], args[-1]
    args = tuple(map(_from_numpy, args))
    named = {name: _from_numpy(value) for name, value in (kwargs or {}).items()}
    try:
        signature.bind(*args, **named)
    except TypeError as error:
        raise TypeError(
            f"the arguments do not fit {type(module).__name__}.forward: {error}"
        ) from None
    return args, named


def export(runner: ModuleRunner) -> Model:
    """What PyTorch's current exporter makes of the module, for the shapes of its example."""
    if runner.example is None:
        raise InvalidError("give the exported model, or the arguments to export the module with")
    need("onnxscript", "torch")
    args, kwargs = runner.arguments({})
    with runner.inferring(), unchanged(runner.module):
        try:
            program = torch.onnx.export(
                runner.module, args, kwargs=kwargs, dynamo=True, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            raise RunError(f"PyTorch cannot export {runner.name}: {error}") from error
    return load(program)


def _values(module: Any, example: Arguments) -> dict[str, Any]:
    """Tensors and numbers in the order of the parameters, named as the dynamo exporter does."""
    bound = signature_of(module).bind(*example[0], **example[1])
    found = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        start = () if parameter.kind == parameter.VAR_KEYWORD else (name,)
        for place, leaf in leaves(value, start):
            if is_array(leaf) or isinstance(leaf, int | float):
                found["_".join(map(str, place))] = leaf
    return found


def _fits(value: Any, spec: TensorSpec) -> bool:
    tensor = torch.as_tensor(value)
    if ("float" in dtype_name(tensor.dtype)) != ("float" in (spec.dtype or "")):
        return False
    return spec.shape is None or (
        len(spec.shape) == tensor.ndim
        and all(a == b or not isinstance(a, int) for a, b in zip(spec.shape, tensor.shape))  # noqa: B905
    )


def _in_order(values: Mapping[str, Any], specs: Sequence[TensorSpec]) -> Sequence[str] | None:
    """An exporter leaves out what is unused, and may or may not make an input of a number."""
    choices = list(islice(combinations(values, len(specs)), MOST_CHOICES))
    fitting = [
        names
        for names in choices
        if all(_fits(values[name], spec) for name, spec in zip(names, specs, strict=True))
    ]
    tensors = [name for name, value in values.items() if is_array(value)]
    if len(fitting) == 1 and len(choices) < MOST_CHOICES:
        return fitting[0]
    return tensors if len(tensors) == len(specs) else None


def model_inputs(module: Any, example: Arguments, specs: Sequence[TensorSpec]) -> Arrays:
    """Each input takes the argument of its name, and the rest take the others in order."""
    values = _values(module, example)
    feed = {spec.name: values.pop(spec.name) for spec in specs if spec.name in values}
    rest = [spec for spec in specs if spec.name not in feed]
    names = _in_order(values, rest)
    if names is None:
        raise InvalidError(
            f"cannot tell which arguments ({', '.join(values) or 'none is left'}) are the model's "
            f"inputs ({', '.join(spec.name for spec in rest)}); give those that the export was "
            "made with, or export with input_names that are the names of forward's parameters"
        )
    feed |= {spec.name: values[name] for spec, name in zip(rest, names, strict=True)}
    return {
        spec.name: torch.as_tensor(value, dtype=getattr(torch, spec.dtype or "", None))
        if isinstance(value := feed[spec.name], int | float)
        else value
        for spec in specs
    }
