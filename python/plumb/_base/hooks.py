"""What the extension calls back for: arrays, tracebacks and logging."""

import logging
import sys
import threading
import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .markup import printable

logger = logging.getLogger("plumb")
SEVERITIES = (logging.DEBUG, logging.INFO, logging.WARNING)

# From DLPack.
CUDA, DEFAULT_STREAM = 2, 1


@dataclass(frozen=True)
class InverseTransform:
    """Maps a point of a resized and padded image back to the original."""

    scale_x: float
    scale_y: float

    def __call__(self, x: float, y: float) -> tuple[float, float]:
        return x * self.scale_x, y * self.scale_y


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == "plumb"


def describe(error: BaseException) -> bytes:
    logger.debug("A function that Plumb called has raised", exc_info=error)
    text = traceback.format_exception_only(error)[-1].strip()
    for frame, line in list(traceback.walk_tb(error.__traceback__))[-1:]:
        if not is_ours(frame):
            text += f" (at {frame.f_code.co_filename}:{line})"
    return text.encode(errors="backslashreplace").replace(b"\0", b"\\0")


def _for_log(message: bytes) -> str:
    """Its later lines are indented, so that none passes for a record of its own."""
    return printable(message.decode(errors="backslashreplace"), "\n    ")


def log(level: int, message: bytes) -> None:
    """Which device serves a model matters too much to go unsaid where logging is not set up."""
    text = _for_log(message)
    severity = SEVERITIES[level]
    if logger.hasHandlers():
        logger.log(severity, "%s", text)
    elif severity >= (logger.level or logging.INFO):
        print(f"plumb: {text}", file=sys.stderr)


def note(level: int, message: bytes) -> None:
    """Where logging is not set up, Python shows the warnings and nothing else."""
    logger.log(SEVERITIES[level], "%s", _for_log(message))


def close_elsewhere(pipe: Any) -> None:
    threading.Thread(target=pipe.close, daemon=False).start()


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def export_array(array: Any) -> Any:
    """A DLPack capsule of the array, or of a row-major copy. None if it can have neither."""
    numpy = sys.modules.get("numpy")
    try:
        if numpy is not None and isinstance(array, numpy.ndarray):
            if not (array.flags.c_contiguous and array.dtype.isnative):
                array = array.astype(array.dtype.newbyteorder("="), order="C")
            try:
                return array.__dlpack__(max_version=(1, 0))
            except TypeError:  # Before NumPy 2.1, which also shares nothing that is read-only.
                return (array if array.flags.writeable else array.copy()).__dlpack__()
        on_gpu = array.__dlpack_device__()[0] == CUDA
        current: Any = nullcontext()
        if is_torch(array):
            array = array.detach().resolve_conj().resolve_neg().contiguous()
            current = sys.modules["torch"].cuda.device(array.device) if on_gpu else current
        with current:
            return array.__dlpack__(stream=DEFAULT_STREAM) if on_gpu else array.__dlpack__()
    except (BufferError, RuntimeError, TypeError, ValueError):
        logger.debug("An array cannot be shared, and travels as an object", exc_info=True)
        return None
