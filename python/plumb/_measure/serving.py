"""A KServe v2 server in this process."""

from __future__ import annotations

import atexit
import operator
import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Literal, Self, TypedDict, Unpack

from .. import _native
from .._base.errors import InvalidError
from .._base.help import group, lists
from .._base.model import ModelLike, load
from .._base.options import Keywords, PathLike, check_keywords, criteria, switch
from .._rewrite.engine import Engine

# From plumb/serve.h.
_PORT_ANY, _PORT_OFF = -1, -2


@group
class ServingKeywords(TypedDict, total=False):
    """`runner` is for models that name none. The others are for a lone model, and a
    `max_batch_size` of 0 turns batching off."""

    runner: str | None
    max_batch_size: int | None
    max_queue_delay_us: int | None
    instances: int | None


@group
class ToleranceKeywords(TypedDict, total=False):
    """How far the answers may be from those that they are checked against."""

    atol: float | Mapping[str, float] | None
    rtol: float | Mapping[str, float] | None


@group
class TokenKeywords(TypedDict, total=False):
    """A bearer token. Default: PLUMB_TOKEN, if that is set."""

    token: str | None
    token_file: PathLike | None


class ServeKeywords(ServingKeywords, ToleranceKeywords, TokenKeywords, total=False):
    """The flags of `plumb serve`. A port that is 0 or not given is one that is free."""

    http_port: int | None
    grpc_port: int | None
    metrics_port: int | None
    host: str | None
    http_address: str | None
    grpc_address: str | None
    metrics_address: str | None
    allow_http: bool | None
    allow_grpc: bool | None
    allow_metrics: bool | None
    allow_client_shm: bool | None
    model_control_mode: Literal["none", "poll", "explicit"] | None
    load_model: str | Iterable[str] | None
    repository_poll_secs: float | None
    exit_on_error: bool | None
    strict_readiness: bool | None
    map_models: bool | None
    queue_size: int | None
    max_request_bytes: int | None
    max_held_bytes: int | None
    max_connections: int | None
    client_timeout_secs: float | None
    exit_timeout_secs: float | None


def served_path(model: ModelLike | Engine, stack: ExitStack) -> PathLike:
    """A server reads files, so a model in memory is saved for as long as the stack lasts."""
    if isinstance(model, str | os.PathLike):
        return model
    import tempfile

    made = model if isinstance(model, Engine) else load(model)
    graph, ending = (made.model, ".plumb") if isinstance(made, Engine) else (made, ".onnx")
    stem, extension = os.path.splitext(os.path.basename(graph.name))
    name = stem if extension.lower() in (".onnx", ending) and not stem.startswith(".") else "model"
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="plumb-"))
    made.save(path := os.path.join(folder, name + ending))
    return path


def _whole(options: Keywords, name: str, least: int, most: int) -> int | None:
    value = options.get(name)
    if value is not None and not least <= operator.index(value) <= most:
        raise InvalidError(f"{name} must be from {least} to {most}")
    return None if value is None else operator.index(value)


def _seconds(options: Keywords, name: str) -> float | None:
    value = options.get(name)
    if value is not None and not 0 <= value <= 1e8:
        raise InvalidError(f"{name} must be from 0 to 1e8")
    # To the library 0 is the default.
    return None if value is None else max(float(value), 1e-9)


def token_of(options: Keywords) -> str | None:
    token: str | None = options.get("token")
    if token is not None and options.get("token_file") is not None:
        raise InvalidError("give either token or token_file, not both")
    return _native.token_read(options.get("token_file")) if token is None else token


def serving_fields(options: Keywords) -> dict[str, Any]:
    batch = _whole(options, "max_batch_size", 0, 4096)
    return {
        "runner": options.get("runner"),
        "max_batch_size": -1 if batch == 0 else batch,
        "max_queue_delay_s": (_whole(options, "max_queue_delay_us", 0, 2 * 10**9) or 0) / 1e6,
        "instances": _whole(options, "instances", 1, 1024),
    }


def _listener(options: Keywords, service: str) -> dict[str, Any]:
    port = _whole(options, f"{service}_port", 0, 65535) or _PORT_ANY
    return {
        "address": options.get(f"{service}_address", options.get("host")),
        "port": port if switch(options, f"allow_{service}", True) else _PORT_OFF,
    }


class Server:
    """What `plumb.serve` gives. It answers on threads of its own until it is closed.

    A port that is off is None."""

    def __init__(self, model: ModelLike | Engine, options: Keywords) -> None:
        check_keywords("serve", options, ServeKeywords)
        listeners = {name: _listener(options, name) for name in ("http", "grpc", "metrics")}
        fields = serving_fields(options) | listeners
        fields |= {
            "token": token_of(options),
            "allow_shared_memory": options.get("allow_client_shm"),
            "control": options.get("model_control_mode"),
            "load": options.get("load_model"),
            "poll_s": _seconds(options, "repository_poll_secs"),
            "keep_going": not switch(options, "exit_on_error", True),
            "always_ready": not switch(options, "strict_readiness", True),
            "map_models": options.get("map_models"),
            "criteria": criteria(options),
            "queue_size": _whole(options, "queue_size", 1, 1 << 24),
            "max_connections": _whole(options, "max_connections", 1, 1 << 24),
            "max_request_bytes": _whole(options, "max_request_bytes", 1, 1 << 60),
            "max_held_bytes": _whole(options, "max_held_bytes", 1, 1 << 60),
            "client_timeout_s": _seconds(options, "client_timeout_secs"),
            "exit_timeout_s": _seconds(options, "exit_timeout_secs"),
        }
        with ExitStack() as stack:
            fields["path"] = served_path(model, stack)
            self._handle, *ports = _native.server_start(fields)
            self._files = stack.pop_all()
        self._owner = os.getpid()
        self._hosts = [listener["address"] for listener in listeners.values()]
        self.http_port: int | None = ports[0] or None
        self.grpc_port: int | None = ports[1] or None
        self.metrics_port: int | None = ports[2] or None
        _running.add(self)

    @property
    def url(self) -> str:
        """For a client on this machine, such as `plumb.bench`: that of HTTP, or else of gRPC."""
        host = self._hosts[0 if self.http_port else 1] or "127.0.0.1"
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        host = f"[{host}]" if ":" in host else host
        return (
            f"http://{host}:{self.http_port}"
            if self.http_port
            else f"grpc://{host}:{self.grpc_port}"
        )

    def reload(self) -> None:
        """Has it load the models whose files have changed, and returns at once."""
        _native.server_reload(self._handle)

    def close(self) -> None:
        """Takes no more connections, and answers what has been asked."""
        # A child of fork has none of its threads, and would wait for them for ever.
        if self._owner == os.getpid():
            self._handle.close()
            self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<plumb.Server: {'closed' if self._handle.closed else self.url}>"


@lists(ServeKeywords)
def serve(model: ModelLike | Engine, **options: Unpack[ServeKeywords]) -> Server:
    """Serves a model, an engine, a pipeline's file or a repository, as `plumb serve` does.

    It returns once the models are loaded and the ports for HTTP and gRPC are open."""
    return Server(model, options)


_running: weakref.WeakSet[Server] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A server's threads log, so they must end while they can still have the interpreter."""
    for server in list(_running):
        server.close()
