"""A torch.nn.Module as a runner. Whoever has a module has imported PyTorch, so this may too."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from .._base.data import Arrays
from .._base.errors import InvalidError
from . import by_parameters
from .nested import leaves
from .pairing import PairedRunner

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def to_torch(array: Any) -> Any:
    """Shares a NumPy array's memory. One of a type that PyTorch lacks stays as it is."""
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype.kind in "biufc":
        return torch.from_numpy(array if array.flags.writeable else array.copy())
    dtype = getattr(torch, array.dtype.name, None)
    if array.dtype.name.startswith(("bfloat", "float8")) and dtype:
        return torch.from_numpy(array.view(f"i{array.itemsize}").copy()).view(dtype)
    return array


def signature_of(module: Any) -> inspect.Signature:
    try:
        return inspect.signature(module.forward)
    except (TypeError, ValueError):  # As for a traced module.
        return inspect.signature(lambda *inputs: None)


@contextmanager
def unchanged(module: Any) -> Iterator[None]:
    """What a call does to buffers and attributes is undone, since an export keeps no state."""
    layers = list(module.modules())
    attributes = [dict(vars(layer)) for layer in layers]
    buffers = [dict(layer._buffers.items()) for layer in layers]
    try:
        copies = {id(buffer): buffer.clone() for buffer in module.buffers()}
        for layer, own in zip(layers, buffers, strict=True):
            for name, buffer in own.items():
                layer._buffers[name] = copies.get(id(buffer))
        yield
    finally:
        for layer, before, own in zip(layers, attributes, buffers, strict=True):
            for name in vars(layer).keys() - before.keys():
                del vars(layer)[name]
            vars(layer).update(before)
            for name in [name for name, _ in layer._buffers.items() if name not in own]:
                del layer._buffers[name]
            for name, buffer in own.items():
                layer._buffers[name] = buffer


class ModuleRunner(PairedRunner):
    """With an `example`, the module is given that in place of the model's inputs."""

    def __init__(
        self,
        module: Any,
        chosen: Sequence[str | int] | None = None,
        strict: bool = False,
    ) -> None:
        # What torch.compile wraps has the names that an export has.
        self.module = getattr(module, "_orig_mod", module)
        self.example: Arguments | None = None
        kind = type(self.module).__name__
        super().__init__(kind, self._run, f"PyTorch {torch.__version__}", chosen, strict)

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """Training mode would draw random numbers, and change the module's statistics for good."""
        modes = [(layer, getattr(layer, "training", False)) for layer in self.module.modules()]
        training = any(mode for _, mode in modes)
        try:
            if training:
                try:
                    self.module.eval()
                except NotImplementedError:  # What torch.export made has its mode built in.
                    training = False
            if training:
                self.warn(
                    f"{self.name} is in training mode, all or in part; it was run in evaluation "
                    "mode and put back. Call .eval() on it before exporting it"
                )
            with torch.inference_mode(False), torch.no_grad():
                yield
        finally:
            if training:
                self.module.train(modes[0][1])
                for layer, mode in modes:
                    layer.training = mode

    def _bind(self, inputs: Mapping[str, Any]) -> Arguments:
        signature = signature_of(self.module)
        parameters = list(signature.parameters.values())
        # Most models of transformers end in **kwargs, which would swallow an input named otherwise.
        if sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters) >= len(inputs):
            parameters = [p for p in parameters if p.kind != p.VAR_KEYWORD]

        def bound(*args: Any, **kwargs: Any) -> Arguments:
            return args, kwargs

        bound.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        arguments: Arguments = by_parameters(bound)(dict(inputs))
        try:
            signature.bind(*arguments[0], **arguments[1])
        except TypeError as error:
            raise InvalidError(
                f"the inputs ({', '.join(inputs)}) do not fit {self.name}.forward: {error}; give "
                "check_export the arguments that the export was made with"
            ) from None
        return arguments

    def arguments(self, inputs: Mapping[str, Any], wide: bool = False) -> Arguments:
        """Copies, which the module may change, on its device. With `wide`, floats are float64."""
        state = list(chain(self.module.parameters(), self.module.buffers()))
        device = state[0].device if state else None
        types = {p.dtype for p in self.module.parameters() if p.is_floating_point()}
        own = types.pop() if len(types) == 1 and not self.example else None
        dtype = torch.float64 if wide else own

        def fresh(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            return value.detach().to(
                device, dtype if value.is_floating_point() else None, copy=True
            )

        given = self.example or self._bind({name: to_torch(x) for name, x in inputs.items()})
        return copy.deepcopy(given, {id(leaf): fresh(leaf) for _, leaf in leaves(given)})

    def forward(self, inputs: Mapping[str, Any]) -> Any:
        args, kwargs = self.arguments(inputs)
        with unchanged(self.module):
            return self.module(*args, **kwargs)

    def _run(self, inputs: Arrays) -> Any:
        with self.inferring():
            return self.forward(inputs)
