"""LitServe on loopback, with bare bytes for bodies.

Usage: litserve_server.py SETTINGS_AS_JSON
"""

import json
import os
import sys
from typing import Annotated, Any

from fastapi import Body, Response
from litserve import LitAPI, LitServer
from session import Session

BYTES = "application/octet-stream"


class Model(LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.session = Session(os.environ["MODEL"], int(os.environ["THREADS"]))

    def decode_request(self, request: Annotated[bytes, Body(media_type=BYTES)]) -> bytes:
        return request

    def predict(self, data: Any) -> Any:
        if self.max_batch_size > 1:
            return self.session.run_bytes(data)
        return self.session.run_bytes([data])[0]

    def encode_response(self, output: bytes) -> Any:
        return Response(output, media_type=BYTES)


def main(settings: dict[str, Any]) -> None:
    os.environ.update(MODEL=settings["model"], THREADS=str(settings["threads"]))
    model = Model(max_batch_size=settings["batch"], batch_timeout=settings["delay_ms"] / 1e3)
    server = LitServer(
        model,
        accelerator="cpu",
        workers_per_device=settings["workers"],
        timeout=False,
        fast_queue=True,
    )
    server.run(
        host="127.0.0.1",
        port=settings["port"],
        num_api_servers=1,
        log_level="error",
        generate_client_file=False,
        access_log=False,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
