"""A pipe as a Ray Serve deployment."""

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from .._base.errors import need
from .._piping import stages
from .._piping.config import by_node, parse_toml
from .._piping.pipeline import NodeStats, pipe
from .http import answer_http

__all__ = ["deployment"]

Config = Mapping[str, Any] | str
# For a stage that tells its batch only when it is opened.
UNTOLD_BATCH = 32


class Replica:
    """It holds one pipe. Calls wait on the event loop, and the pipe's threads do the work."""

    def __init__(
        self, config: Config, tensors: Any, folder: str, registered: tuple[Any, Any]
    ) -> None:
        # A working_dir of Ray's has made its own folder the current one.
        if not need("ray", "ray").get_runtime_context().runtime_env.get("working_dir"):
            with suppress(OSError):
                os.chdir(folder)
        stages.backends.update(registered[0])
        stages.filters.update(registered[1])
        self.pipe = pipe(config, tensors=tensors)

    async def __call__(self, request: Any) -> Any:
        if isinstance(request, need("starlette.requests", "ray").Request):
            return await answer_http(request, self.infer)
        return await self.infer(request)

    async def infer(self, request: dict[str, Any]) -> dict[str, Any]:
        """The request as the pipe leaves it, but without its "data"."""
        if not isinstance(request, dict):
            raise TypeError(f'a request is a dict with "data", and not {type(request).__name__}')
        done = await asyncio.wrap_future(self.pipe.submit(dict(request)))
        return {key: value for key, value in done.items() if key != "data"}

    async def stats(self) -> dict[str, NodeStats]:
        """Those of whichever replica gets the call."""
        return self.pipe.stats()

    def __del__(self) -> None:
        """Ray Serve calls this when the replica has answered all that it was asked."""
        if hasattr(self, "pipe"):
            self.pipe.close()


def _nodes_of(config: Config) -> list[dict[str, str]]:
    """The keys of each node, with the defaults filled in."""
    table: Any = config
    if isinstance(config, str) and config.lower().endswith(".toml"):
        table = parse_toml(config)
    elif isinstance(config, str):
        yaml = need("yaml", "ray")
        try:
            table = yaml.load(Path(config).read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(f"{config} is not valid YAML or JSON: {error}") from None
    if not isinstance(table, Mapping):
        raise ValueError(f"{config} must hold a pipe's keys, or nodes that have them")
    nodes = by_node(table)
    defaults = nodes.pop("global", {})
    return [defaults | own for own in nodes.values()] or [defaults]


def _places_in(node: dict[str, str]) -> int:
    """How many requests it runs at one time, at most."""

    def numbers(key: str) -> list[int]:
        return [int(n) for n in re.findall(r"(?:^|[&;|])\s*(\d+)", node.get(key, ""))]

    return max(numbers("max"), default=UNTOLD_BATCH) * max(
        sum(numbers("instance_num")), len(numbers("max")), 1
    )


def deployment(
    config: Mapping[str, Any] | str | os.PathLike[str],
    *,
    tensors: Literal["auto", "numpy", "torch"] = "auto",
    name: str = "Pipe",
    num_replicas: int | Literal["auto"] | None = None,
    max_ongoing_requests: int | None = None,
    remote_args: Mapping[str, Any] | None = None,
    serve_args: Mapping[str, Any] | None = None,
) -> Any:
    """An application for `ray.serve.run`, in which each replica holds `plumb.pipe(config)`.

    The stages and filters that have been registered, and that `config` names, go along.
    `max_ongoing_requests` is by default enough for a full batch in each instance and one more
    waiting. `remote_args` has a replica's resources, such as `num_gpus`, and `serve_args` any
    further arguments of `ray.serve.deployment`.
    """
    serve = need("ray.serve", "ray")
    kept: Config = dict(config) if isinstance(config, Mapping) else os.fsdecode(config)
    nodes = _nodes_of(kept)
    words = " ".join(value for node in nodes for value in node.values())
    registered = tuple(
        {key: made for key, made in table.items() if key in words}
        for table in (stages.backends, stages.filters)
    )
    if max_ongoing_requests is None:
        max_ongoing_requests = 2 * sum(map(_places_in, nodes))
    options = {"name": name, "max_ongoing_requests": max_ongoing_requests, **(serve_args or {})}
    if num_replicas is not None:
        options["num_replicas"] = num_replicas
    if remote_args is not None:
        options["ray_actor_options"] = dict(remote_args)
    return serve.deployment(**options)(Replica).bind(kept, tensors, os.getcwd(), registered)
