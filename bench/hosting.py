"""Starting Plumb's server and its peers on loopback, and watching their processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

import numpy as np
from harness import PLUMB, ROOT, WORK

Array = np.ndarray[Any, Any]
HOST = "127.0.0.1"
NAME = "model"
SCRIPTS = ROOT / "bench/servers"
DATATYPES = {"float32": "FP32", "int64": "INT64"}
START_S, STOP_S = 120, 10


@dataclass
class Model:
    """A file with one output, a sample for it, and the right answer."""

    path: Path
    inputs: dict[str, Array]
    output: str
    answer: Array


@dataclass(frozen=True)
class Settings:
    workers: int = 1
    threads: int = 1
    batch: int = 1
    delay_ms: int = 0
    queue: int = 0

    def __str__(self) -> str:
        return f"workers {self.workers}, threads {self.threads}, batch {self.batch}"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Server:
    """A server's folder and ports, and once it has started, its tree of processes."""

    ready_path, infer_path = "/v2/health/ready", f"/v2/models/{NAME}/infer"

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.folder = Path(tempfile.mkdtemp(prefix=type(self).__name__, dir=WORK))
        self.log = self.folder.with_suffix(".log")
        self.http, self.grpc, self.metrics = free_ports(3)
        self.command = self.prepare()

    def prepare(self) -> list[str]:
        """Writes what the server reads, and gives its command."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        # A signal to our process group misses the server's, so it must lead to __exit__.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        start = time.perf_counter()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            while not self.ready():
                waited = time.perf_counter() - start
                if self.process.poll() is not None or waited > START_S:
                    sys.exit(f"{type(self).__name__} did not get ready; see {self.log}")
                time.sleep(max(0.002, waited / 100))
        except BaseException:
            self.__exit__()
            raise
        self.start_s = time.perf_counter() - start
        return self

    def __exit__(self, *_: object) -> None:
        self.signal(signal.SIGCONT)
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_S)
        self.signal(signal.SIGKILL)
        self.process.wait()

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def pause(self) -> None:
        """Some servers poll while they are idle, which would slow the one whose turn it is."""
        self.signal(signal.SIGSTOP)

    @contextmanager
    def turn(self) -> Iterator[None]:
        self.signal(signal.SIGCONT)
        yield
        self.pause()

    def ask(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        connection = HTTPConnection(HOST, self.http, timeout=START_S)
        try:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def ready(self) -> bool:
        try:
            return self.ask(self.ready_path)[0] == 200
        except ConnectionError:
            return False

    def processes(self) -> dict[Path, list[str]]:
        """The folder in /proc of each process in the tree, and its `stat` from the state on."""
        everyone = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                everyone[folder.name] = (folder / "stat").read_text().rpartition(")")[2].split()
        tree = [str(self.process.pid)]
        for parent in tree:
            tree += [pid for pid, stat in everyone.items() if stat[1] == parent]
        return {Path("/proc", pid): everyone[pid] for pid in tree}

    def cpu_s(self) -> float:
        ticks = sum(int(field) for stat in self.processes().values() for field in stat[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def resident(self) -> int:
        return sum(int(stat[21]) for stat in self.processes().values()) * os.sysconf("SC_PAGESIZE")

    def descriptors(self) -> int:
        return sum(len(os.listdir(folder / "fd")) for folder in self.processes())


def program(peer: str, name: str = "python") -> str:
    return str(ROOT / ".deps/servers" / peer / "bin" / name)


class RepositoryServer(Server):
    """One that reads Triton's layout."""

    def write_repository(self, *lines: str) -> None:
        model, settings = self.model, self.settings
        self.file = self.folder / NAME / "1" / f"model{model.path.suffix}"
        self.file.parent.mkdir(parents=True)
        shutil.copyfile(model.path, self.file)
        tensors = [("input", *item) for item in model.inputs.items()]
        config = [
            f'name: "{NAME}"',
            f"max_batch_size: {settings.batch}",
            *(
                f'{kind} {{ name: "{name}" data_type: TYPE_{DATATYPES[array.dtype.name]} '
                f"dims: {list(array.shape[1:])} }}"
                for kind, name, array in [*tensors, ("output", model.output, model.answer)]
            ),
            f"instance_group {{ count: {settings.workers} kind: KIND_CPU }}",
            f'parameters {{ key: "threads" value {{ string_value: "{settings.threads}" }} }}',
            *lines,
        ]
        if settings.batch > 1:
            config.append(
                f"dynamic_batching {{ max_queue_delay_microseconds: {settings.delay_ms * 1000} "
                f"default_queue_policy {{ max_queue_size: {settings.queue} }} }}"
            )
        (self.folder / NAME / "config.pbtxt").write_text("\n".join(config) + "\n")

    def ports(self) -> list[str]:
        line = f"--http-port {self.http} --grpc-port {self.grpc} --metrics-port {self.metrics}"
        return line.split()


class Plumb(RepositoryServer):
    def prepare(self) -> list[str]:
        self.write_repository()
        control = ["--model-control-mode", "explicit", "--load-model", NAME]
        return [*PLUMB, "serve", str(self.folder), *self.ports(), *control]


class Triton(RepositoryServer):
    def prepare(self) -> list[str]:
        self.write_repository('backend: "python"')
        script = [program("triton"), str(SCRIPTS / "triton_server.py"), str(self.folder)]
        lean = ["--allow-metrics=false", "--log-info=false", "--http-thread-count=2"]
        return [*script, *self.ports(), *lean]


class ScriptServer(Server):
    """One that a script of ours sets up."""

    def prepare(self) -> list[str]:
        peer = type(self).__name__.lower()
        settings = asdict(self.settings) | {"model": str(self.model.path), "port": self.http}
        return [program(peer), str(SCRIPTS / f"{peer}_server.py"), json.dumps(settings)]


class Mosec(ScriptServer):
    ready_path, infer_path = "/", "/inference"


class LitServe(ScriptServer):
    ready_path, infer_path = "/health", "/predict"


class MLServer(Server):
    ready_path = f"/v2/models/{NAME}/ready"

    def prepare(self) -> list[str]:
        settings = self.settings
        server = {
            "host": HOST,
            "http_port": self.http,
            "grpc_port": self.grpc,
            "metrics_port": self.metrics,
            "metrics_endpoint": None,
            "debug": False,
            "gzip_enabled": False,
            # With none, the model runs in the server's own process.
            "parallel_workers": settings.workers if settings.workers > 1 else 0,
        }
        model = {
            "name": NAME,
            "implementation": "mlserver_model.Model",
            "max_batch_size": settings.batch,
            "max_batch_time": settings.delay_ms / 1e3,
            "parameters": {"uri": str(self.model.path), "extra": {"threads": settings.threads}},
        }
        (self.folder / "settings.json").write_text(json.dumps(server))
        (self.folder / "model-settings.json").write_text(json.dumps(model))
        return ["env", f"PYTHONPATH={SCRIPTS}", program("mlserver", "mlserver"), "start", "."]
