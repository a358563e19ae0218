"""Compare, debug, build, serve and tune ONNX models.

`run` and `compare` say whether runtimes agree, `check_export` whether an export matches PyTorch,
and `blame` which node is wrong. `pipe` batches many callers onto a model."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ._native import version as _version
from ._piping import *  # noqa: F403
from ._verify import *  # noqa: F403

__version__ = _version

# These load when a name of theirs is first used, so that `import plumb` stays quick.
_LATER = ("_rewrite", "_debug", "_measure", "_export")
_MODULES = ("records", "testing")

if TYPE_CHECKING:
    from . import records as records
    from . import testing as testing
    from ._debug import *  # noqa: F403
    from ._export import *  # noqa: F403
    from ._measure import *  # noqa: F403
    from ._rewrite import *  # noqa: F403
else:

    def __dir__() -> list[str]:
        areas = [import_module(f".{area}", __name__) for area in ("_piping", "_verify", *_LATER)]
        return ["__version__", *_MODULES, *(name for area in areas for name in area.__all__)]

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        for area in () if name.startswith("_") else _LATER:
            module = import_module(f".{area}", __name__)
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(
            f"module 'plumb' has no attribute {name!r}", name=name, obj=sys.modules[__name__]
        )
