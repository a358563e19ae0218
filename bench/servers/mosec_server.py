"""mosec on loopback, with bare bytes for bodies.

Usage: mosec_server.py SETTINGS_AS_JSON
"""

import json
import os
import sys
from typing import Any

from mosec import Server, Worker
from session import Session


class Model(Worker):  # type: ignore[misc]
    resp_mime_type = "application/octet-stream"

    def __init__(self) -> None:
        super().__init__()
        self.session = Session(os.environ["MODEL"], int(os.environ["THREADS"]))

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> Any:
        if self.max_batch_size > 1:
            return self.session.run_bytes(data)
        return self.session.run_bytes([data])[0]

    def serialize(self, data: bytes) -> bytes:
        return data


def main(settings: dict[str, Any]) -> None:
    os.environ.update(MODEL=settings["model"], THREADS=str(settings["threads"]))
    # One thread for HTTP keeps up with the workers, for less processor time than one a core.
    os.environ["TOKIO_WORKER_THREADS"] = "1"
    flags = f"--address 127.0.0.1 --port {settings['port']} --log-level error --timeout 30000"
    sys.argv[1:] = flags.split()
    server = Server()
    server.append_worker(
        Model,
        num=settings["workers"],
        max_batch_size=settings["batch"],
        max_wait_time=settings["delay_ms"],
    )
    server.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
