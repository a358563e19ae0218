"""The kinds of array that results come as."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from .._native import Tensor
from .hooks import CUDA, is_torch


@cache
def _numpy() -> Any:
    try:
        return importlib.import_module("numpy")
    except ImportError:
        return None


def _as_numpy(tensor: Tensor, like: Any) -> Any:
    """What NumPy cannot hold stays as it is."""
    on_gpu = tensor.__dlpack_device__()[0] == CUDA
    lacks_type = tensor.dtype.startswith(("bfloat", "float8", "float4")) or tensor.dtype.endswith(
        ("int4", "int2")
    )
    return tensor if on_gpu or lacks_type or not _numpy() else _numpy().from_dlpack(tensor)


def _as_torch(tensor: Tensor, like: Any) -> Any:
    return importlib.import_module("torch").from_dlpack(tensor)


def _as_the_data(tensor: Tensor, like: Any) -> Any:
    first = like[0] if isinstance(like, list | tuple) and like else like
    unseen_on_gpu = not hasattr(first, "__dlpack__") and tensor.__dlpack_device__()[0] == CUDA
    if is_torch(first) or (unseen_on_gpu and "torch" in sys.modules):
        return _as_torch(tensor, like)
    return _as_numpy(tensor, like)


WRAPPERS: dict[str, Callable[[Tensor, Any], Any]] = {
    "auto": _as_the_data,
    "numpy": _as_numpy,
    "torch": _as_torch,
    "dlpack": lambda tensor, like: tensor,
}
