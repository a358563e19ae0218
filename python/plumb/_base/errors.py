"""The exceptions that Plumb raises. An argument of the wrong type is a plain TypeError."""

import importlib
from typing import Any

from .markup import printable


class Error(RuntimeError):
    """Plumb could not do what was asked. A mismatch is a result, and never an error."""


class InvalidError(Error, ValueError):
    """An argument, a model or a file is not valid."""


class NotInstalledError(Error, ImportError):
    """A runtime or a package is missing. The message says how to install it."""


class FileError(Error, OSError):
    """A file or a connection could not be opened, read or written."""


class TimedOutError(Error, TimeoutError):
    """A runtime or a request took longer than its limit."""


class NotFoundError(Error, IndexError):
    """Nothing has that name, or a request lacks its data."""


class RunError(Error):
    """A runtime or a function failed or crashed, or does not support the model."""


class QueueFull(Error):
    """`submit` found no room. The request was not taken."""


for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = "plumb"

# By plumb_code, of plumb/core.h.
_KINDS: dict[int, type[Exception]] = {
    1: InvalidError,
    3: FileError,
    4: MemoryError,
    5: NotInstalledError,
    8: TimedOutError,
    10: NotFoundError,
    11: QueueFull,
    12: InvalidError,
    13: InvalidError,
    14: InvalidError,
}


def exception(code: int, message: str, opening: bool) -> Exception:
    """What a pipe finds invalid after it has opened is a failure of the run."""
    kind = _KINDS.get(code, RunError)
    return (RunError if kind is InvalidError and not opening else kind)(printable(message, "\n"))


def need(module: str, extra: str | None = None) -> Any:
    """Imports a module, which comes with that extra of Plumb's, or else is a package of its own."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (module, package):
            raise
        wanted = f'"plumb-onnx[{extra}]"' if extra else package
        raise NotInstalledError(f"{package} is not installed; run: pip install {wanted}") from None
