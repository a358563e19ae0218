"""`--remote`, against Plumb's server and against ones that answer wrongly."""

import json
import select
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from serving import RELU, Server, add, scaling
from support import f32, model


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_server_is_compared_with_the_model(plumb, scheme):
    add("right", scaling(2))
    add("drifted", scaling(2), "version_policy { all {} }")
    add("drifted", scaling(2.1), version=2)
    add("text", "(string[N] x, bool[] b) => (string[N] y, bool[] c) { y = Identity(x) c = Not(b) }")
    squeezed = "dims: [3] reshape { shape: [1, 3] } }"
    fixed = scaling(2).replace("N", "1")
    add("squeezed", fixed, f'input {{ name: "x" {squeezed} output {{ name: "y" {squeezed}')
    column = "dims: [1] reshape { shape: [] } }"
    ports = f'max_batch_size: 4 input {{ name: "x" {column} output {{ name: "y" {column}'
    add("column", "(float[N] x) => (float[N] y) { y = Neg(x) }", ports)
    model(scaling(2), "right.onnx")
    model(scaling(2), "unknown.onnx")
    with Server(plumb, PLUMB_TOKEN="secret") as server:
        url = f"{scheme}://localhost:{server.ports[scheme]}"
        run = f"run right.onnx --onnxrt --input-shapes x:[5,3] --iterations 2 --remote {url}"
        plumb.refuses(run, "PLUMB_TOKEN")
        plumb.env["PLUMB_TOKEN"] = "secret"
        report = plumb.report(run)
        assert report["passed"] and "secret" not in json.dumps(report)
        assert plumb.report(f"{run}/v2/models/drifted", 1)["first_failure"] == "y"
        plumb(f"{run}/v2/models/drifted/versions/1/infer")
        for name in ("text", "squeezed", "drifted", "column"):
            assert f"'{name}' (version 1)" in plumb(
                f"run models/{name}/1/model.onnx --onnxrt --remote {url}/"
            )
        plumb.refuses(
            run.replace("right", "unknown"), "/v2/models/NAME for one of 'column', 'drifted'"
        )
        plumb.refuses(f"{run}/v2/models/squeezed", "Expected FP32 [3], got FP32 [5,3]")
        other = server.ports["grpc" if scheme == "http" else "http"]
        plumb.refuses(run.replace(str(server.ports[scheme]), str(other)), "if that port is for")


def test_nothing_that_the_server_does_not_compute_can_pass(plumb):
    model("(float[N, 3] x) => (float[N, 3] y) { t = Neg(x) y = Relu(t) }", "model.onnx")
    model("(float[N, 3] x) => (float[N, 3] y) { t = Neg(x) y = Relu(t) }", "only.onnx")
    with Server(plumb, "only.onnx") as server:
        url = f"127.0.0.1:{server.ports['http']}"
        assert "its only one is used: 'only'" in plumb(f"run model.onnx --ref --remote {url}")
        plumb.refuses(
            f"run model.onnx --ref --remote {url} --onnx-outputs mark all", "no output 't'"
        )
        plumb.refuses(
            f"run model.onnx --ref --runner remote:url={url},precision=fp16", "its own copy"
        )
        plumb.refuses(f"debug blame model.onnx --ref --remote {url}", "remote")


@contextmanager
def mock(status, reply, delay=0, extensions=(), bodies=None):
    class Handler(BaseHTTPRequestHandler):
        def answer(self, code, body):
            self.send_response(code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            self.answer(200, json.dumps({"name": "mock", "newer": 1, "extensions": extensions}))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if bodies is not None:
                bodies.append(body)
            time.sleep(delay)
            if not delay:
                self.answer(status, reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"run model.onnx --ref --val-range [1,1] --remote 127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def output(**changes):
    fields = {"name": "y", "datatype": "FP32", "shape": [1, 3], "data": [1, 1, 1]}
    return json.dumps({"outputs": [fields | changes]})


@pytest.mark.parametrize(
    ("status", "reply", "code", "words"),
    [
        (200, output(), 0, "PASSED"),
        (200, output(data=[1, 1, 2]), 1, "FAILED"),
        (200, output(shape=[3, 1]), 1, "FAILED"),
        (200, output(data=[1, 1]), 2, "fewer"),
        (200, output(name="z"), 2, "lacks the output 'y'"),
        (200, "{}", 2, "lacks the output 'y'"),
        (200, "<html>", 2, "reading the reply"),
        (502, "\x1b[2Jbad gateway", 2, "status 502: \\x1b[2Jbad gateway"),
    ],
    ids=range(8),
)
def test_only_a_right_reply_passes(plumb, status, reply, code, words):
    model(RELU)
    with mock(status, reply) as line:
        assert words in plumb(line, code)


def test_binary_data_goes_only_to_a_server_that_offers_it(plumb):
    model(RELU)
    bodies = []
    for extensions in (["model_repository"], ["binary_tensor_data"]):
        with mock(200, output(), extensions=extensions, bodies=bodies) as line:
            plumb(line)
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 1, 1]}
    assert json.loads(bodies[0]) == {"inputs": [tensor], "outputs": [{"name": "y"}]}
    assert bodies[1].endswith(f32(1, 1, 1).tobytes())


def test_grpc_is_tunnelled_through_a_proxy(release):
    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with server.connect("grpc") as onward:
                other = {onward: self.connection, self.connection: onward}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    add("model", RELU)
    model(RELU)
    with Server(release) as server, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        release.env = {k: v for k, v in release.env.items() if not k.lower().endswith("_proxy")}
        release.env["http_proxy"] = f"http://127.0.0.1:{proxy.server_port}"
        try:
            # Only the proxy is told this name, and it leads everything to the test's server.
            assert "PASSED" in release("run model.onnx --ref --remote grpc://served.invalid:1")
        finally:
            proxy.shutdown()


def test_a_server_that_is_not_there_or_silent_is_named(plumb):
    model(RELU)
    with mock(200, "", delay=1) as line:
        plumb.refuses(f"{line} --timeout 0.3", "no answer", "timed out")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        plumb.refuses(
            f"run model.onnx --remote 127.0.0.1:{unused.getsockname()[1]}", "is a server running"
        )
    for url, words in (
        ("ftp://localhost", "no server's URL"),
        ("http://me:pw@localhost", "password"),
    ):
        plumb.refuses(f"run model.onnx --remote {url}", words)
