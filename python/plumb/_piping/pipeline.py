"""The class `pipe`."""

import atexit
import os
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from .._base.arrays import WRAPPERS
from .._base.errors import InvalidError
from .._native import Pipe
from . import stages
from .config import parse_toml, settings_of

if TYPE_CHECKING:
    from concurrent.futures import Future


class NodeStats(NamedTuple):
    """What a node has done since its pipe was made."""

    instances: int
    max: int
    queued: int
    requests: int
    batches: int
    failures: int
    expired: int
    queue_s: float
    run_s: float
    batch_sizes: dict[int, int]


class pipe(Pipe):
    """Batches the calls of many threads onto a model, or onto a graph of stages.

    `config` has TorchPipe's keys: a dictionary for one node, a dictionary of them, or the path of a
    TOML, YAML or JSON file. Calling the pipe with a dictionary, or a list of them, sets the
    "result" of each from its "data".

    Results are PyTorch tensors where the data is, and else NumPy arrays. `tensors` fixes the kind.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | str | os.PathLike[str],
        *,
        tensors: Literal["auto", "numpy", "torch", "dlpack"] = "auto",
    ) -> None:
        if tensors not in WRAPPERS:
            raise InvalidError(f"tensors is {tensors!r}, and must be one of {', '.join(WRAPPERS)}")
        wrap, file = WRAPPERS[tensors], b""
        if not isinstance(config, Mapping):
            file = os.fsencode(config)
            config, file = (
                (parse_toml(config), b"") if file[-5:].lower() == b".toml" else ({}, file)
            )
        self._open(
            tuple((node, key, os.fsencode(value)) for node, key, value in settings_of(config)),
            file,
            tuple((name, (opener, wrap)) for name, opener in stages.backends.items()),
            tuple((name, (decide, wrap)) for name, decide in stages.filters.items()),
            wrap,
        )
        _open_pipes.add(self)

    def submit(self, request: dict[str, Any]) -> "Future[dict[str, Any]]":
        """Start a request, and return a future of it. Raises `QueueFull` if there is no room."""
        from concurrent.futures import Future

        future: Future[dict[str, Any]] = Future()
        future.set_running_or_notify_cancel()
        self._submit(
            request,
            lambda error: future.set_exception(error) if error else future.set_result(request),
        )
        return future

    def stats(self) -> dict[str, NodeStats]:
        return {
            node: NodeStats(*counts, {n: k for n, k in enumerate(memoryview(sizes).cast("Q")) if k})
            for node, sizes, counts in self._stats()
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_open_pipes: weakref.WeakSet[pipe] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A pipe's threads must end while they can still have the interpreter."""
    for one in list(_open_pipes):
        with suppress(RuntimeError):
            one.close()
