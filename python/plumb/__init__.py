"""Plumb's pipes, which batch many callers onto a model, and its records of measurements."""

from . import records, testing
from ._config import parse_toml
from ._errors import QueueFull
from ._hooks import InverseTransform
from ._native import Tensor
from ._native import version as __version__
from ._pipe import NodeStats, pipe
from ._stages import Status, register_backend, register_filter

# isort: split
from ._debug import *  # noqa: F403
from ._export import *  # noqa: F403
from ._measure import *  # noqa: F403
from ._rewrite import *  # noqa: F403
from ._verify import *  # noqa: F403

TASK_BOX_KEY = "box"
TASK_CONTEXT_KEY = "context"
TASK_DATA_KEY = "data"
TASK_INFO_KEY = "info"
TASK_NODE_NAME_KEY = "node_name"
TASK_RESULT_KEY = "result"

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
    "__version__",
    "parse_toml",
    "pipe",
    "records",
    "register_backend",
    "register_filter",
    "testing",
]
