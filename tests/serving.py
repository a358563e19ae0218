"""Starting servers on loopback, filling their repositories, and calling them."""

import json
import re
import shlex
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families
from support import model
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PATIENCE = 60
FREE_PORTS = "--http-port 0 --grpc-port 0 --metrics-port 0"
RELU = "(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }"
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
GRPC_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
}


def until(condition):
    end = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.003)
    return found


def add(name, graph=None, config=None, version=1, root="models", **weights):
    """Put a model into a repository."""
    folder = Path(root, name, str(version))
    folder.mkdir(parents=True, exist_ok=True)
    if graph:
        model(graph, folder / "model.onnx", **weights)
    if config is not None:
        (folder.parent / "config.pbtxt").write_text(config)
    return folder


def scaling(factor):
    return f"(float[N, 3] x) => (float[N, 3] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


def ensemble(inputs, outputs, *steps, dims="[3]", more="max_batch_size: 4"):
    """Each step is a model's name, and its two maps."""
    text = f'platform: "ensemble" {more}\n'
    for kind, names in (("input", inputs), ("output", outputs)):
        text += "".join(
            f'{kind} {{ name: "{n}" data_type: TYPE_FP32 dims: {dims} }}\n' for n in names
        )
    text += "ensemble_scheduling {\n"
    for name, *maps in steps:
        text += f'step {{ model_name: "{name}" model_version: -1\n'
        for kind, pairs in zip(("input", "output"), maps, strict=True):
            text += "".join(f'{kind}_map {{ key: "{k}" value: "{v}" }}\n' for k, v in pairs.items())
        text += "}\n"
    return text + "}\n"


class Gate:
    """The model `gated`, on the runtime of tests/modules/gated.c."""

    def __init__(self, config="", name="gated"):
        # With an open size, no batch is run by the thread that serves the sockets.
        graph = "(int64[N, K] x) => (int64[N, K] y) { y = Identity(x) }"
        add(name, graph, f"max_batch_size: 4 {config}\n" + parameter("runner", "gated"))
        self.file = Path("gate")

    def batches(self):
        log = Path("batches")
        lines = log.read_text().splitlines() if log.exists() else []
        return [[int(word) for word in line.split()] for line in lines]

    def hold(self, server, value=0):
        """Close it, and return a connection whose request an instance is busy with."""
        self.file.touch()
        count = len(self.batches())
        held = server.send("gated", [[value]])
        until(lambda: len(self.batches()) > count)
        return held

    def open(self):
        self.file.unlink()


def body_of(values, name="x", datatype=None, **more):
    array = np.asarray(values)
    datatype = datatype or ("INT64" if array.dtype.kind == "i" else "FP32")
    tensor = {"name": name, "datatype": datatype, "shape": array.shape, "data": array.tolist()}
    return json.dumps({"inputs": [tensor], **more}).encode()


def request(path, body, *headers):
    head = [f"POST {path} HTTP/1.1", "Host: plumb", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body


def reply_on(connection):
    """The status of the next reply, and its data or its error."""
    reply = HTTPResponse(connection)
    reply.begin()
    found = json.loads(reply.read())
    return reply.status, found.get("error") or found["outputs"][0]["data"]


class Client:
    """Triton's own, for either protocol."""

    def __init__(self, server, protocol):
        self.module, self.is_grpc = PROTOCOLS[protocol], protocol == "grpc"
        self.api = self.module.InferenceServerClient(f"127.0.0.1:{server.ports[protocol]}")

    def inputs(self, arrays, **options):
        inputs = []
        for name, array in arrays.items():
            inputs.append(
                self.module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            )
            inputs[-1].set_data_from_numpy(array, **options)
        return inputs

    def infer(self, name, arrays, **options):
        return self.api.infer(name, self.inputs(arrays), **options)

    def json(self, method, *words):
        return getattr(self.api, method)(*words, **({"as_json": True} if self.is_grpc else {}))

    @contextmanager
    def refused(self, status, *words):
        with pytest.raises(InferenceServerException) as caught:
            yield
        expected = f"StatusCode.{GRPC_CODES.get(status, status)}" if self.is_grpc else str(status)
        assert caught.value.status() == expected, caught.value
        assert all(word in caught.value.message() for word in words), caught.value


class Server:
    """It must drain and exit with 0, which under the sanitizers also says that nothing leaked."""

    def __init__(self, plumb, line="models", folder=".", **env):
        self.log, self.folder, self.closers = Path(folder, "server.log").resolve(), folder, []
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [plumb.program, "serve", *shlex.split(f"{FREE_PORTS} {line}")],
                env=plumb.env | env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.says("Ready.")
        found = re.findall(r":(\d+) for (\w+)", self.log.read_text())
        self.ports = {name.lower(): int(port) for port, name in found}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        Path(self.folder, "gate").unlink(missing_ok=True)
        for each in self.closers:
            each.close()
        try:
            if self.process.poll() is None and not hasattr(self, "stopping"):
                self.stop()
            assert self.process.wait(PATIENCE) == 0, self.log.read_text()
        finally:
            self.process.kill()

    def stop(self):
        self.stopping = True
        self.process.send_signal(signal.SIGTERM)

    def says(self, words, times=1):
        def said():
            ended, text = self.process.poll() is not None, self.log.read_text()
            assert text.count(words) >= times or not ended, text
            return text.count(words) >= times

        until(said)

    def client(self, protocol):
        client = Client(self, protocol)
        self.closers.append(client.api)
        return client

    def connect(self, service="http"):
        connection = socket.create_connection(("127.0.0.1", self.ports[service]), PATIENCE)
        self.closers.append(connection)
        return connection

    def ask(self, path, body=None, service="http", **headers):
        """The status, and the body, which is parsed if it is JSON."""
        connection = HTTPConnection("127.0.0.1", self.ports[service], timeout=PATIENCE)
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        content, self.headers = reply.read(), reply.headers
        connection.close()
        is_json = reply.headers["Content-Type"] == "application/json"
        plain = is_json and "Content-Encoding" not in reply.headers
        return reply.status, json.loads(content) if plain else content

    def send(self, model_name, values, **more):
        connection = self.connect()
        connection.sendall(request(f"/v2/models/{model_name}/infer", body_of(values, **more)))
        return connection

    def infer(self, model_name, values, **more):
        with self.send(model_name, values, **more) as connection:
            return reply_on(connection)

    def control(self, verb, name, **parameters):
        body = json.dumps({"parameters": parameters})
        status, content = self.ask(f"/v2/repository/models/{name}/{verb}", body)
        return status, content and content["error"]

    def index(self):
        return [tuple(row.values()) for row in self.ask("/v2/repository/index", "")[1]]

    def metric(self, name, **labels):
        text = self.ask("/metrics", service="metrics")[1].decode()
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        found = [
            s.value
            for s in samples
            if s.name.removesuffix("_total") == name and labels.items() <= s.labels.items()
        ]
        assert found, text
        return sum(found)

    def queue(self, values, **more):
        """Send the model `gated` a request, and wait until it is in the queue."""
        pending = "nv_inference_pending_request_count"
        before = self.metric(pending)
        connection = self.send("gated", values, **more)
        until(lambda: self.metric(pending) > before)
        return connection
