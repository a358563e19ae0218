"""A search's errands as Ray tasks. include/plumb/cluster.h describes them."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._debug.checker import Check
from .tasks import Session

# This worker's open runtimes, by the folder of their search.
_sites: dict[Path, _native.Handle] = {}


def _close_when_over(folder: Path) -> None:
    """The worker outlives the search, and a runtime may hold a GPU's memory."""
    while folder.exists():
        time.sleep(0.5)
    _sites.pop(folder).close()


def _site(folder: Path) -> _native.Handle:
    if folder not in _sites:
        _sites[folder] = _native.site_new()
        threading.Thread(target=_close_when_over, args=[folder], daemon=True).start()
    return _sites[folder]


@contextlib.contextmanager
def _in_own_folder(folder: Path, own_files: Collection[str]) -> Iterator[None]:
    """Checks on one node must not share their files, and yet must find their scripts."""
    folder.mkdir()
    for name in os.listdir():
        if name not in own_files:
            (folder / name).symlink_to(Path.cwd() / name)
    with contextlib.chdir(folder):
        yield


def _run_errand(
    folder: Path,
    order: NDArray[np.uint8],
    own_files: Collection[str] | None,
    ask: Callable[[bytes | None], bool] | None,
) -> NDArray[np.uint8]:
    with tempfile.TemporaryDirectory(dir=folder) as name, contextlib.ExitStack() as stack:
        paths = {"order": Path(name, "order"), "reply": Path(name, "reply"), "shared_dir": folder}
        order.tofile(paths["order"])
        if own_files is not None:
            stack.enter_context(_in_own_folder(Path(name, "check"), own_files))
        _native.site_run(_site(folder), {**paths, "ask": ask})
        return np.fromfile(paths["reply"], np.uint8)


class Errands:
    """Has a search run its trials in a session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.jobs = session.jobs

    def executor(
        self, check: Check | None
    ) -> Callable[[bytes, list[bytes], bytes], Iterator[None]]:
        session = self._session
        ask = session.ray.put(check.ask) if check and check.ask else None
        own_files = check.files if check else None

        def send(order: bytes, shared: list[bytes], reply: bytes) -> Iterator[None]:
            names = [session.share(os.fsdecode(path)) for path in shared]
            contents = np.fromfile(os.fsdecode(order), np.uint8)
            task = session.submit(_run_errand, names, contents, own_files, ask)
            yield from session.waiting(task)
            session.wait(task).tofile(os.fsdecode(reply))

        return send
