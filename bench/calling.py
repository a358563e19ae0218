"""Requests in each server's format, the check of their answers, and load from h2load."""

import json
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from hosting import DATATYPES, HOST, NAME, Array, Model, Server

Format = Literal["binary", "json", "bytes", "grpc"]
GRPC_PATH = "/inference.GRPCInferenceService/ModelInfer"
NGHTTP = str(Path(sys.executable).with_name("nghttp"))
LONGEST_S = 120


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content


def fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Those of a ModelInfer reply, which all have a length, and a tag of one byte."""
    at = 0
    while at < len(message):
        end = next(i for i in range(at + 1, len(message)) if message[i] < 128) + 1
        size = sum((byte & 127) << 7 * i for i, byte in enumerate(message[at + 1 : end]))
        yield message[at] >> 3, message[end : end + size]
        at = end + size


def encode(model: Model, form: Format) -> tuple[bytes, dict[str, str]]:
    """A request's body and headers. `binary` and `json` are KServe's; `bytes` is the data alone."""
    raw = b"".join(array.tobytes() for array in model.inputs.values())
    octets = {"content-type": "application/octet-stream"}
    if form == "bytes":
        return raw, octets
    if form == "grpc":
        message = field(1, NAME.encode())
        for name, array in model.inputs.items():
            texts = field(1, name.encode()) + field(2, DATATYPES[array.dtype.name].encode())
            message += field(5, texts + field(3, b"".join(map(varint, array.shape))))
        message += b"".join(field(7, array.tobytes()) for array in model.inputs.values())
        headers = {"content-type": "application/grpc", "te": "trailers"}
        return struct.pack(">BI", 0, len(message)) + message, headers
    inputs = [
        {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        | (
            {"data": array.ravel().tolist()}
            if form == "json"
            else {"parameters": {"binary_data_size": array.nbytes}}
        )
        for name, array in model.inputs.items()
    ]
    if form == "json":
        return json.dumps({"inputs": inputs}).encode(), {"content-type": "application/json"}
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return head + raw, octets | {"inference-header-content-length": str(len(head))}


def decode(model: Model, form: Format, reply: bytes) -> Array:
    if form == "json":
        return np.array(json.loads(reply)["outputs"][0]["data"])
    if form == "grpc":
        reply = dict(fields(reply[5:])).get(6, b"")
    return np.frombuffer(reply[-model.answer.nbytes :], model.answer.dtype)


@dataclass
class Load:
    answered: int
    served: int
    seconds: float
    latencies_s: Array


class Caller:
    """Sends one request to one server, again and again. The first answer must be right."""

    def __init__(self, server: Server, form: Format) -> None:
        self.server, self.form = server, form
        self.body, self.headers = encode(server.model, form)
        self.stem = Path(f"{server.folder}-{form}")
        self.stem.write_bytes(self.body)
        port, path = (
            (server.grpc, GRPC_PATH) if form == "grpc" else (server.http, server.infer_path)
        )
        self.words = [
            f"--data={self.stem}",
            *(f"--header={name}: {value}" for name, value in self.headers.items()),
            f"http://{HOST}:{port}{path}",
        ]
        self.reply_size = len(self.check())

    def check(self) -> bytes:
        server, answer = self.server, self.server.model.answer.ravel()
        if self.form == "grpc":
            command = [NGHTTP, *self.words]
            reply = subprocess.check_output(command, timeout=LONGEST_S)
            frames = subprocess.check_output([*command, "-nv"], timeout=LONGEST_S)
            good = b" grpc-status: 0\n" in frames
        else:
            status, reply = server.ask(server.infer_path, self.body, self.headers)
            good = status == 200
        if good:
            values = decode(server.model, self.form, reply)
            good = values.shape == answer.shape and np.allclose(values, answer, 1e-3, 1e-3)
        if not good:
            sys.exit(f"a wrong answer to {self.form}: {reply[:200]!r}; see {server.log}")
        return reply

    def load(self, connections: int, *flags: str) -> Load:
        """h2load does not read gRPC's trailers. But a call that fails has no message, and all the
        others have one of the same size, so the bytes of data tell how many were served."""
        if not shutil.which("h2load"):
            sys.exit("the load comes from h2load: install nghttp2-client, or nghttp2")
        log = self.stem.with_suffix(".tsv")
        log.unlink(missing_ok=True)
        protocol = [] if self.form == "grpc" else ["--h1"]
        command = [
            "h2load",
            f"-c{connections}",
            f"--log-file={log}",
            *protocol,
            *flags,
            *self.words,
        ]
        report = subprocess.check_output(command, text=True, timeout=LONGEST_S)
        start_us, status, taken_us = np.loadtxt(log, np.int64, usecols=(0, 1, 2), ndmin=2).T
        served = int((status == 200).sum())
        if self.form == "grpc":
            served = min(served, int(re.findall(r"\((\d+)\) data", report)[0]) // self.reply_size)
        seconds = ((start_us + taken_us).max() - start_us.min()) / 1e6
        return Load(len(status), served, seconds, taken_us / 1e6)

    def serve(self, connections: int, count: int) -> Load:
        """That many requests, of which none may fail."""
        load = self.load(connections, f"-n{count}")
        if load.served != count:
            sys.exit(f"{count - load.served} of {count} requests failed; see {self.server.log}")
        return load
