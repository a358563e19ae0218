"""The measurements of `tune` as Ray tasks, each with a machine to itself."""

from __future__ import annotations

import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from .._base.errors import InvalidError, RunError
from .._base.help import lists
from .._base.model import ModelLike
from .._base.options import PathLike, check_keywords
from .._measure import tuning
from .._measure.study import Study
from .._measure.tuning import Machine, TuneKeywords, TuneTask, Workers
from .tasks import RETRIES, Session

__all__ = ["tune"]

# For a node to take the place of the last one, and before saying that a node is busy.
PATIENCE_S = 60
_log = logging.getLogger("plumb")


class Node(NamedTuple):
    id: str
    resources: dict[str, float]
    machine: Machine
    host: str


def _survey(folder: Path) -> tuple[Machine, str]:
    """Containers that share a kernel have one boot_id."""
    return Machine.here(), Path("/proc/sys/kernel/random/boot_id").read_text()


@contextmanager
def _host_lock() -> Iterator[None]:
    """Another search may have another node of this host. The lock ends with its process."""
    path = f"/tmp/plumb-measuring-{os.getuid()}.lock"
    file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
    finally:
        os.close(file)


def _measure(folder: Path, order: str, names: list[str]) -> str:
    # What a killed worker leaves behind is then cleared with the folder.
    before = os.environ.get("TMPDIR")
    os.environ["TMPDIR"] = str(folder)
    try:
        with _host_lock():
            return TuneTask(order, [folder / name for name in names]).run()
    finally:
        os.environ.pop("TMPDIR")
        os.environ.update({} if before is None else {"TMPDIR": before})


class Farm(Session):
    """The nodes of one kind. Ray retries nothing here, since it could choose any node."""

    def __init__(self, wanted: str | None, jobs: int | None) -> None:
        super().__init__({"num_cpus": 0, "max_retries": 0}, jobs, limits_threads=False)
        self._surveyed: set[str] = set()
        self._names: dict[PathLike, str] = {}
        self.nodes: list[Node] = []
        self.wanted, self.limit = wanted, jobs

    def _start(
        self, node: str, work: Callable[..., Any], names: list[str], *args: Any, **needs: Any
    ) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        place = NodeAffinitySchedulingStrategy(node, soft=False)
        return self.submit(work, names, *args, options={"scheduling_strategy": place, **needs})

    def _result(self, task: Any) -> Any:
        """None if its worker or its node has died."""
        began, has_said = time.monotonic(), False
        for _ in self.waiting(task):
            if not has_said and time.monotonic() > began + PATIENCE_S:
                _log.warning("A measurement has not ended yet; it starts when its node is idle")
                has_said = True
        try:
            return self.wait(task)
        except RunError as error:
            cause, failures = error.__cause__, self.ray.exceptions
            if not isinstance(cause, failures.RayError) or isinstance(cause, failures.RayTaskError):
                raise
            _log.warning("A worker was lost with %s", type(cause).__name__)
            return None

    def _refresh(self) -> None:
        """Drops the nodes that have died, and asks those that are new what they are."""
        alive = {
            node["NodeID"]: node["Resources"]
            for node in self.ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        self.nodes = [node for node in self.nodes if node.id in alive]
        asked = {id: self._start(id, _survey, []) for id in alive if id not in self._surveyed}
        for id, task in asked.items():
            if answer := self._result(task):
                self._surveyed.add(id)
                self.nodes.append(Node(id, alive[id], *answer))

    def _apart(self, machine: Machine) -> list[Node]:
        """One node of that kind on each host."""
        hosts: dict[str, Node] = {}
        for node in self.nodes:
            if node.machine == machine:
                hosts.setdefault(node.host, node)
        return list(hosts.values())

    def choose(self) -> Machine:
        """The kind with the most hosts, and then the most nodes."""
        self._refresh()
        all_kinds = [node.machine for node in self.nodes]
        kinds = sorted(
            set(all_kinds), key=lambda m: (len(self._apart(m)), all_kinds.count(m), m.cores, m)
        )[::-1]
        told = {m: f"{all_kinds.count(m)} of '{m.description}' ({m.software[:8]})" for m in kinds}
        fitting = [
            m for m in kinds if (self.wanted or "").lower() in told[m].partition("'")[2].lower()
        ]
        if not kinds:
            raise InvalidError("the cluster has no node with a CPU to measure on; add one")
        if not fitting:
            raise InvalidError(
                f"no node is a {self.wanted!r}; the cluster has {', '.join(told.values())}"
            )
        self.machine = fitting[0]
        if others := [told[m] for m in kinds if m != self.machine]:
            _log.warning(
                "Only like machines are compared, so the search uses the %s and leaves out the %s. "
                "Choose with machine=, which takes any part of those texts",
                told[self.machine],
                " and the ".join(others),
            )
        return self.machine

    def room(self) -> int:
        hosts = len(self._apart(self.machine))
        return min(hosts, self.limit or hosts)

    def _await_nodes(self) -> list[Node]:
        deadline = time.monotonic() + PATIENCE_S
        self._refresh()
        while not (nodes := self._apart(self.machine)):
            if time.monotonic() > deadline:
                raise RunError(
                    f"the cluster has no '{self.machine.description}' left; add one and run this "
                    "again, which goes on from here"
                )
            time.sleep(1)
            self._refresh()
        return nodes

    def _begin(self, task: TuneTask, node: Node) -> Any:
        for path in task.files:
            if path not in self._names:
                self._names[path] = self.share(path, str(len(self._names)))
        names = [self._names[path] for path in task.files]
        whole = {"num_cpus": node.resources["CPU"], "num_gpus": node.resources.get("GPU", 0)}
        return self._start(node.id, _measure, names, task.order, names, **whole)

    def measure(self, tasks: list[TuneTask]) -> list[str]:
        replies: dict[int, str] = {}
        losses = [0] * len(tasks)
        while left := [i for i in range(len(tasks)) if i not in replies]:
            pairs = zip(left, self._await_nodes(), strict=False)
            for i, node, started in [(i, node, self._begin(tasks[i], node)) for i, node in pairs]:
                if (reply := self._result(started)) is not None:
                    replies[i] = reply
                    continue
                # Ray may not know yet that the node has died, so the others come first.
                self.nodes.remove(node)
                self.nodes.append(node)
                losses[i] += 1
                if losses[i] > RETRIES:
                    raise RunError(
                        f"one measurement lost its worker {losses[i]} times, which says nothing "
                        "about the setting; see Ray's logs, and run this again to go on from here"
                    )
        return [replies[i] for i in range(len(tasks))]


@lists(TuneKeywords)
def tune(
    model: ModelLike | None = None,
    *,
    machine: str | None = None,
    jobs: int | None = None,
    **options: Unpack[TuneKeywords],
) -> Study:
    """`plumb.tune`, with the measurements made on the cluster's nodes.

    Each takes all the CPUs and GPUs of its node, and a host makes one at a time. Only one kind of
    machine is used: that whose description has `machine` in it, or else the commonest. `jobs`
    limits how many measure at once."""
    check_keywords("tune", options, TuneKeywords)
    if not isinstance(machine, str | None):
        raise TypeError(f"machine must be text, not {type(machine).__name__}")
    with Farm(machine, jobs) as farm:
        kind = farm.choose()
        return tuning.tune(model, workers=Workers(kind, farm.measure, farm.room()), **options)
