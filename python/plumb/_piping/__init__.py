"""Pipes, and the names that TorchPipe's users know."""

from .._base.errors import QueueFull
from .._base.hooks import InverseTransform
from .._native import Tensor
from .config import parse_toml
from .pipeline import NodeStats, pipe
from .stages import Status, register_backend, register_filter

__all__ = [
    "TASK_BOX_KEY",
    "TASK_CONTEXT_KEY",
    "TASK_DATA_KEY",
    "TASK_INFO_KEY",
    "TASK_NODE_NAME_KEY",
    "TASK_RESULT_KEY",
    "InverseTransform",
    "NodeStats",
    "QueueFull",
    "Status",
    "Tensor",
    "parse_toml",
    "pipe",
    "register_backend",
    "register_filter",
]

TASK_BOX_KEY = "box"
TASK_CONTEXT_KEY = "context"
TASK_DATA_KEY = "data"
TASK_INFO_KEY = "info"
TASK_NODE_NAME_KEY = "node_name"
TASK_RESULT_KEY = "result"
