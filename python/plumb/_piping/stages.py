"""Users' own stages and filters."""

import operator
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from .._base.hooks import is_torch


class Status(IntEnum):
    """What a filter decides."""

    Run = 0
    Skip = 1
    SerialSkip = 2
    SubGraphSkip = 3
    Break = 4
    Error = 5


backends: dict[str, Callable[[dict[str, str]], tuple[Any, int]]] = {}
filters: dict[str, Callable[[dict[str, Any]], int]] = {}


def _snapshots(value: Any, depth: int = 2) -> list[tuple[Any, Any]]:
    """Each part of the data that can be changed in place, and a copy of it."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, list | tuple) and depth:
        own = [(value, value.copy())] if isinstance(value, list) else []
        return own + [pair for item in value for pair in _snapshots(item, depth - 1)]
    if is_torch(value):
        return [(value.detach(), value.detach().clone())]
    if numpy is not None and isinstance(value, numpy.ndarray):
        return [(value, value.copy())] if value.flags.writeable else []
    return [(value, value.copy())] if isinstance(value, bytearray) else []


def _undoing(forward: Callable[[list[dict[str, Any]]], Any]) -> Callable[..., None]:
    """A batch that fails is run again request by request, which must find the data as it was."""

    def run(requests: list[dict[str, Any]]) -> None:
        batch = requests if len(requests) > 1 else []
        kept = [pair for request in batch for pair in _snapshots(request.get("data"))]
        try:
            forward(requests)
        except BaseException:
            for value, copy in kept:
                if isinstance(value, list | bytearray):
                    value[:] = copy
                elif (value != copy).any():
                    value[...] = copy
            raise

    return run


def register_backend(cls: Callable[[], Any], name: str) -> None:
    """Make `Python[name]` a backend of the pipes that are made from now on.

    Each instance is one `cls()`. Its `forward(requests)` sets each one's "result". It may have
    `init(config)`, which must return true, and `max()`, the size of its batches.
    """

    def open_instance(config: dict[str, str]) -> tuple[Any, int]:
        stage = cls()
        if hasattr(stage, "init") and not stage.init(config):
            raise RuntimeError("its init() must return True")
        size = operator.index(stage.max()) if hasattr(stage, "max") else 1
        return _undoing(stage.forward) if size > 1 else stage.forward, min(size, sys.maxsize)

    if not callable(cls):
        raise TypeError("register_backend takes the class first, and then its name")
    backends[name] = open_instance


def register_filter(decide: Callable[..., Any], name: str) -> None:
    """Make `Python[name]` a filter of the pipes that are made from now on.

    It is a function from a request to a `Status`, or a class whose `forward` is one. Several
    threads may be in it at once.
    """
    if not callable(decide):
        raise TypeError("register_filter takes the function or class first, and then its name")
    function = decide().forward if isinstance(decide, type) else decide

    def status_of(request: dict[str, Any]) -> int:
        status = function(request)
        if not isinstance(status, Status):
            raise TypeError(f"it returned {status!r}, which is no plumb.Status")
        return status

    filters[name] = status_of
