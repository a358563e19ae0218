"""Does an export match the PyTorch module that it came from?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from .._base.elements import dtype_name
from .._base.errors import Error, InvalidError, NotInstalledError, RunError, need
from .._base.help import lists
from .._base.model import Model, ModelLike, load
from .._base.options import CriteriaKeywords, InputKeywords, RunKeywords, check_keywords
from .._base.result import Result
from .._callables import is_module
from .._callables.pairing import OutputsDiffer, PairedRunner
from .._verify import run
from .verdict import ExportCheck, LayerDifference

__all__ = ["ExportCheck", "LayerDifference", "check_export"]

_OWN_MEASURES = ("rtol", "min_cosine", "min_snr", "max_ulps", "top_k", "compare_indices")


def _is_set_for(name: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        value = value.get(name, value.get(""))
    return value is not None and value is not False


def strict_criteria(options: Mapping[str, Any], dtypes: Mapping[str, Any]) -> Mapping[str, Any]:
    """For the outputs in `dtypes`. A misspelt name would leave its output on the defaults, and the
    default rtol would let token 128000 pass for 128001, so integers get none unasked."""
    for keyword in CriteriaKeywords.__annotations__:
        for name in given if isinstance(given := options.get(keyword), Mapping) else ():
            # The elements of a sequence are named as in `boxes[0]`.
            if name != "" and name not in dtypes and str(name).rpartition("[")[0] not in dtypes:
                raise InvalidError(
                    f"{keyword} names {name!r}, which is not compared; use {', '.join(dtypes):.300}"
                )
    exact = [
        name
        for name, dtype in dtypes.items()
        if "int" in dtype_name(dtype)
        and not any(_is_set_for(name, options.get(keyword)) for keyword in _OWN_MEASURES)
    ]
    if not exact or options.get("compare_func") is not None:
        return options
    return {**options, "rtol": {**dict.fromkeys(exact, 0), **(options.get("rtol") or {})}}


def run_beside(
    own: PairedRunner, model: Model, runner: str | None, options: Mapping[str, Any]
) -> tuple[str, Result]:
    """Holds the model against Python code. Also gives the runner, which by default is ONNX Runtime,
    or where that is not installed the reference."""
    if not isinstance(runner, str | None):
        raise TypeError(f"runner must be text, such as 'openvino', not {type(runner).__name__}")
    given: Any = {**options, "exact_names": True}
    try:
        result = run(model, [runner or "onnxrt", own], **given)
    except NotInstalledError as error:
        if runner:
            raise
        own.warn(f"The model ran on Plumb's reference: {error}")
        return run_beside(own, model, "ref", options)
    except Error as error:
        cause = error.__cause__
        if isinstance(cause, InvalidError):
            raise type(cause)(f"{own.name} against {model.name}: {cause}") from None
        if runner is None and "Could not find an implementation" in str(error):
            raise RunError(f"{error}; runner='ref' checks the export on the reference") from None
        raise
    if not any(array.size for side in result.outputs for one in side for array in one.values()):
        raise OutputsDiffer("every output is empty, so nothing was compared; give other inputs")
    if result and own.left_out and options.get("strict"):
        raise OutputsDiffer(f"the model lacks {', '.join(own.left_out)}, which would go unchecked")
    return runner or "onnxrt", result


def check_module(
    module: Any,
    model: ModelLike | None,
    example: tuple[Any, Mapping[str, Any] | None],
    runner: str | None,
    chosen: Sequence[str | int] | None,
    options: Mapping[str, Any],
) -> tuple[PairedRunner, ExportCheck]:
    from .._callables.torch_module import ModuleRunner
    from .example import as_arguments, export, model_inputs
    from .explain import explain

    own = ModuleRunner(module, chosen=chosen, strict=True)
    if any(part is not None for part in example):
        for name in InputKeywords.__annotations__:
            if options.get(name) is not None:
                raise InvalidError(f"the module's arguments are the inputs; drop them or {name}")
        own.example = as_arguments(own.module, *example)
    loaded = export(own) if model is None else load(model)
    if own.example:
        options = {**options, "inputs": model_inputs(own.module, own.example, loaded.inputs)}
    elif options.get("inputs") is None and options.get("infer_inputs") is None:
        options = {**options, "infer_inputs": options.get("val_range") is None}
    options = strict_criteria(options, {spec.name: spec.dtype for spec in loaded.outputs})
    runtime, result = run_beside(own, loaded, runner, options)
    explanation = None if result else explain(own, loaded, runtime, result, options)
    return own, ExportCheck(result, explanation)


@lists(RunKeywords)
def check_export(
    module: Any,
    model: ModelLike | None = None,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    runner: str | None = None,
    module_outputs: Sequence[str | int] | None = None,
    **options: Unpack[RunKeywords],
) -> ExportCheck:
    """Runs a torch.nn.Module and its ONNX export, and compares their outputs. On a mismatch it
    names the cause (the export, the runtime or rounding) and the first layer that differs.

    `args` and `kwargs` are the module's arguments, as torch.onnx.export takes them. Without them,
    the inputs are `inputs`, or are generated. `runner` runs the model, and is ONNX Runtime by
    default. `module_outputs` has the names or positions of those of the module's outputs that the
    model has, if it has only some. With no model, the module is first exported in memory."""
    check_keywords("check_export", options, RunKeywords)
    if not is_module(module):
        need("torch", "torch")
        raise TypeError(
            f"check_export takes a torch.nn.Module first, not {type(module).__name__}; "
            "plumb.run compares a model with any other function"
        )
    return check_module(module, model, (args, kwargs), runner, module_outputs, options)[1]
