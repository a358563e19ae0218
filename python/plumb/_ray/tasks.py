"""Tasks on a Ray cluster, and the files that they need, which reach each node once."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._base.errors import Error, InvalidError, RunError, need

RETRIES = 5
_log = logging.getLogger("plumb")


def connected() -> Any:
    """The module `ray`. Left to itself it would start a cluster of this one machine."""
    ray = need("ray", "ray")
    if not ray.is_initialized():
        raise InvalidError("there is no Ray cluster to work on; call ray.init() first")
    return ray


def _node_folder(session: str) -> Path:
    node = connected().get_runtime_context().get_node_id()
    return Path(tempfile.gettempdir(), f"plumb-{session}-{node[:8]}")


def _task(
    session: str, files: Mapping[str, Any], work: Callable[..., Any], *args: Any
) -> tuple[str, Any]:
    ray = connected()
    folder = _node_folder(session)
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, stored in files.items():
        if not (folder / name).exists():
            # The node's other workers may be doing the same, and may have mapped theirs by now.
            partial = folder / f"{name}.{os.getpid()}"
            ray.get(stored).tofile(partial)
            with contextlib.suppress(FileExistsError):
                os.link(partial, folder / name)
            partial.unlink()
    return ray.get_runtime_context().get_node_id(), work(folder, *args)


def _tidy(session: str) -> None:
    shutil.rmtree(_node_folder(session), ignore_errors=True)


def _room(ray: Any, options: Mapping[str, Any]) -> int:
    """How many such tasks the cluster has room for."""
    needs = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus")}
    needs |= options.get("resources") or {}
    return sum(
        min((int(node["Resources"].get(k, 0) / n) for k, n in needs.items() if n), default=1)
        for node in ray.nodes()
        if node["Alive"]
    )


class Session:
    """One job's tasks. Threads may share it. Leaving its `with` block clears the nodes."""

    def __init__(
        self,
        remote_args: Mapping[str, Any] | None,
        jobs: int | None,
        *,
        limits_threads: bool = True,
    ) -> None:
        if not isinstance(remote_args, Mapping | None):
            raise TypeError("remote_args must be a dictionary of Ray's options for a task")
        if jobs is not None and (not isinstance(jobs, int) or not 0 < jobs <= 4096):
            raise InvalidError(f"jobs must be a whole number from 1 to 4096, not {jobs!r}")
        self.ray = connected()
        # Ray would give each task that has a GPU a process of its own.
        options = {"num_cpus": 1, "max_retries": RETRIES, "max_calls": 0, **(remote_args or {})}
        environment = dict(options.get("runtime_env") or {})
        threads = {"PLUMB_THREADS": str(max(int(options["num_cpus"]), 1))}
        if limits_threads:
            environment["env_vars"] = threads | environment.get("env_vars", {})
        self._options = options | {"runtime_env": environment}
        self._remote = self.ray.remote(**self._options)(_task)
        room = _room(self.ray, options)
        if not room:
            _log.warning("No node of the cluster has room for a task, so this waits for one")
        self.jobs = jobs or max(room, 1)
        self._name = uuid.uuid4().hex[:16]
        self._files: dict[str, Any] = {}
        self._pending: set[Any] = set()
        self._nodes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def share(self, path: str | os.PathLike[str], name: str | None = None) -> str:
        """Put a file into the object store, unless one of its name is there. Gives the name."""
        name = name or Path(path).name
        with self._lock:
            if name not in self._files:
                contents = np.asarray(np.memmap(path, mode="r") if os.path.getsize(path) else [])
                self._files[name] = self.ray.put(contents)
                _log.debug("Shared %s: %d bytes", name, contents.size)
        return name

    def submit(
        self,
        work: Callable[..., Any],
        names: Iterable[str],
        *args: Any,
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        """Start `work(folder, *args)`, where the folder has the shared files of those names."""
        files = {name: self._files[name] for name in names}
        remote = self._remote.options(**options) if options else self._remote
        task = remote.remote(self._name, files, work, *args)
        self._pending.add(task)
        return task

    def waiting(self, task: Any) -> Iterator[None]:
        """Yields now and then until a task has ended."""
        while not self.ray.wait([task], timeout=0.2)[0]:
            yield

    def wait(self, task: Any) -> Any:
        """What a task gives or raises. One whose worker dies is run again."""
        failures = self.ray.exceptions
        try:
            node, value = self.ray.get(task)
        except failures.RayTaskError as error:
            if isinstance(error.cause, Error):
                raise error.cause from None
            raise RunError(f"a Ray task failed with {error.cause!r}") from error
        except failures.RayError as error:
            raise RunError(
                "Ray could not finish a task, which says nothing about the model. Each is tried "
                f"again up to {self._options['max_retries']} times if its worker dies: {error}"
            ) from error
        with self._lock:
            self._pending.discard(task)
            self._nodes[node] += 1
        _log.debug("A task ran on the node %s", node)
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        ray = self.ray
        for task in self._pending:
            ray.cancel(task, force=True)
        if self._pending:
            ray.wait(list(self._pending), num_returns=len(self._pending), timeout=10)
        # Where a task that never answered has been is not known.
        visited = [
            node["NodeID"]
            for node in ray.nodes()
            if node["Alive"]
            and (node["NodeID"] in self._nodes or (self._pending and "CPU" in node["Resources"]))
        ]
        tidy = ray.remote(num_cpus=0, runtime_env=self._options["runtime_env"])(_tidy)
        tasks = [
            tidy.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(
                self._name
            )
            for node in visited
        ]
        if tasks:
            ray.wait(tasks, num_returns=len(tasks), timeout=10)
        _log.info("Ray ran %d tasks on %d nodes", self._nodes.total(), len(self._nodes))
        self._files.clear()
