"""HTTP and HTTP/2 byte by byte: unusual requests, malformed ones, and clients that misbehave."""

import gzip
import json
import os
import queue
import random
import select
import socket
import struct
import time
import zlib
from contextlib import suppress
from pathlib import Path

import h2.connection
import h2.events
import numpy as np
import pytest
from serving import PATIENCE, RELU, Server, add, body_of, reply_on, request, until
from support import BUILDS, Plumb, f32
from tritonclient.grpc import service_pb2

INFER = "/v2/models/relu/infer"
X, Y = [[1.5, -2.0, 3.0]], (200, [1.5, 0, 3])
GOOD = body_of(X)
RAW = f32(*X[0]).tobytes()
WIDE = "(float[1] x) => (float[8000000] y) <int64[1] s = {8000000}> { y = Expand(x, s) }"
METHOD = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module", params=BUILDS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    add("relu", RELU, root=folder / "models")
    for kind in ("int8", "bool", "string", "float16"):
        add(kind, f"({kind}[N] x) => ({kind}[N] y) {{ y = Identity(x) }}", root=folder / "models")
    add("row", "(int8[N, K] x) => (int8[N, K] y) { y = Identity(x) }", root=folder / "models")
    long = '"a' + " " * 2100 + 'b"'
    add("spaced", RELU.replace("x", long), root=folder / "models")
    with Server(Plumb(request.param), "models --max-request-bytes 1M", folder) as running:
        yield running


def tensor(**changes):
    fields = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": X[0]} | changes
    return json.dumps({"inputs": [{k: v for k, v in fields.items() if v is not None}]}).encode()


def with_data(text):
    return tensor(data="?").replace(b'"?"', text)


def binary(size=12, tail=RAW, **changes):
    head = tensor(**{"data": None, "parameters": {"binary_data_size": size}} | changes)
    return request(INFER, head + tail, f"Inference-Header-Content-Length: {len(head)}")


def chunked(*pieces, end=b"0\r\n\r\n"):
    head = f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    return head + b"".join(b"%x;note\r\n%s\r\n" % (len(piece), piece) for piece in pieces) + end


UNUSUAL = {
    "flat": request(INFER, tensor()),
    "spelt otherwise": request(INFER, with_data(b"[ 15e-1 ,\n-2, 0.3E1 ]")),
    "data first": request(
        INFER, b'{"x":{},"inputs":[{"data":[1.5,-2,3],"name":"x","shape":[1,3],"datatype":"fp32"}]}'
    ),
    "byte order mark": request(INFER, b"\xef\xbb\xbf" + GOOD),
    "UTF-16": request(INFER, GOOD.decode().encode("utf-16")),
    "all JSON with its size": request(INFER, GOOD, f"inference-header-content-length: {len(GOOD)}"),
    "binary": binary(),
    "gzip": request(INFER, gzip.compress(GOOD), "Content-Encoding: GZIP"),
    "chunked": chunked(GOOD[:7], GOOD[7:], end=b"0\r\nTrailer: yes\r\n\r\n"),
    "gzip in members": request(
        INFER,
        b"".join(map(gzip.compress, (GOOD[:1], b"", b" " * 9000, GOOD[1:]))),
        "Content-Encoding: gzip",
    ),
    "no coding": request(INFER, GOOD, "Content-Encoding:"),
    "space before an extension": chunked(GOOD).replace(b";note", b" ;note"),
    "whole URL": request(f"https://plumb:1{INFER}", GOOD),
    "bare line feeds": request(INFER, GOOD).replace(b"\r\n", b"\n"),
    "HTTP/1.0": request(INFER, GOOD).replace(b"HTTP/1.1", b"HTTP/1.0"),
    "encoded name and query": request("/v2/models/r%65lu/versions/1/infer?a=b", GOOD),
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_an_unusual_request_is_answered_however_it_is_cut(server, case):
    for step in (10_000, 3):
        with server.connect() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(UNUSUAL[case]), step):
                connection.sendall(UNUSUAL[case][start : start + step])
                time.sleep(0.0002)
            assert reply_on(connection) == Y


def test_requests_that_repeat_their_json_are_each_read_for_themselves(server):
    other = f32(7, -8, 9).tobytes()
    broken = binary().replace(b'"inputs"', b'"inputs?')
    turns = [
        (binary(), Y),
        (binary(tail=other), (200, [7, 0, 9])),
        (binary(tail=other[:8]), "8 bytes are left"),
        (binary(tail=other + b"x"), "more binary data"),
        (binary(), Y),
        (binary(name="z"), "'z'"),
        (binary(shape=[1, 4]), "need 16 bytes"),
        (broken, "JSON"),
        (broken, "JSON"),
        (UNUSUAL["all JSON with its size"], Y),
        (UNUSUAL["all JSON with its size"], Y),
        (binary(tail=other), (200, [7, 0, 9])),
    ]
    with server.connect() as connection:
        for sent, expected in turns:
            connection.sendall(sent)
            found = reply_on(connection)
            assert found == expected or (found[0] == 400 and expected in found[1])


def test_a_bare_tensor_is_answered_in_binary(server):
    status, body = server.ask(INFER, RAW, Inference_Header_Content_Length="0")
    size = int(server.headers["Inference-Header-Content-Length"])
    assert status == 200 and body[size:] == f32(*Y[1]).tobytes()
    assert json.loads(body[:size])["outputs"][0]["parameters"] == {"binary_data_size": 12}


def test_a_bare_tensor_has_the_rows_of_every_gzip_member(server):
    headers = {"Inference_Header_Content_Length": "0", "Content_Encoding": "gzip"}
    status, body = server.ask("/v2/models/row/infer", gzip.compress(b"ab") * 2, **headers)
    assert status == 200 and body.endswith(b"}abab")


def typed(kind, datatype, data, shape=(1,)):
    return request(f"/v2/models/{kind}/infer", tensor(datatype=datatype, shape=shape, data=data))


MALFORMED = {
    "cut short": (request(INFER, GOOD[:-9]), 400, "JSON"),
    "empty": (request(INFER, b""), 400, "JSON"),
    "no object": (request(INFER, b"[]"), 400, "braces"),
    "no inputs": (request(INFER, b"{}"), 400, "missing the input 'x'"),
    "deep": (request(INFER, b'{"a":' * 1000), 400, "nested"),
    "many values": (request(INFER, b'{"a":[' + b"0," * 70000 + b"0]}"), 400, "65536 values"),
    "no shape": (request(INFER, tensor(shape=None)), 400, "no shape"),
    "no data": (request(INFER, tensor(data=None)), 400, "needs `data`"),
    "negative size": (request(INFER, tensor(shape=[-1, 3])), 400, "negative"),
    "broken size": (request(INFER, tensor(shape=[1.5, 3])), 400, "whole number"),
    "huge shape": (request(INFER, tensor(shape=[2**40, 3])), 400, "fewer"),
    "overflowing shape": (request(INFER, tensor(shape=[2**62, 4])), 400, "2^48"),
    "unknown type": (request(INFER, tensor(datatype="FLOAT")), 400, "'FLOAT'"),
    "too few": (request(INFER, tensor(data=[1.25, 2.25])), 400, "fewer"),
    "too many": (request(INFER, tensor(data=[1, 2, 3, 4])), 400, "more"),
    "text": (request(INFER, tensor(data=["1", "2", "3"])), 400, "not a number"),
    "null": (request(INFER, tensor(data=[1, None, 3])), 400, "element 1"),
    "no commas": (request(INFER, with_data(b"[1 2 3 ]")), 400, "not valid JSON"),
    "last comma": (request(INFER, with_data(b"[1,2,3,]")), 400, "not valid JSON"),
    "past float64": (request(INFER, with_data(b"[1, 1e9999, 3]")), 400, "too large"),
    "past float32": (request(INFER, tensor(data=[1, 1e39, 3])), 400, "cannot hold"),
    "past int8": (typed("int8", "INT8", [128]), 400, "cannot hold"),
    "fraction": (typed("int8", "INT8", [1.5]), 400, "cannot hold"),
    "two for a bool": (typed("bool", "BOOL", [2]), 400, "cannot hold"),
    "number for a string": (typed("string", "BYTES", [2]), 400, "no string"),
    "float16 in JSON": (typed("float16", "FP16", [1]), 400, "binary"),
    "twice": (
        request(INFER, json.dumps({"inputs": json.loads(GOOD)["inputs"] * 2}).encode()),
        400,
        "already",
    ),
    "short tail": (binary(tail=RAW[:8]), 400, "8 bytes are left"),
    "long tail": (binary(tail=RAW + b"?"), 400, "more binary data"),
    "wrong size": (binary(8, RAW[:8]), 400, "need 12 bytes"),
    "both forms": (binary(data=X), 400, "both"),
    "cut string": (binary(6, b"\x09\0\0\0ab", datatype="BYTES", shape=[1]), 400, "cut short"),
    "wild bool": (binary(1, b"\2", datatype="BOOL", shape=[1]), 400, "0 or 1"),
    "JSON past the body": (
        request(INFER, GOOD, "Inference-Header-Content-Length: 999"),
        400,
        "999",
    ),
    "not gzip": (request(INFER, GOOD, "Content-Encoding: gzip"), 400, "not valid gzip"),
    "more after the end": (
        request(INFER, zlib.compress(GOOD) * 2, "Content-Encoding: deflate"),
        400,
        "not valid deflate",
    ),
    "two codings": (
        request(INFER, gzip.compress(gzip.compress(GOOD)), *["Content-Encoding: gzip"] * 2),
        415,
        "gzip",
    ),
    "expands too far": (
        request(INFER, gzip.compress(bytes(2 << 20)), "Content-Encoding: gzip"),
        400,
        "limit",
    ),
    "unknown coding": (request(INFER, GOOD, "Content-Encoding: br"), 415, "gzip"),
    "unknown route": (request("/v3", GOOD), 404, "Not Found"),
    "wrong method": (request("/v2/health/live", GOOD), 405, "GET"),
    "climbing name": (request("/v2/models/..%2Fmodels%2Frelu/infer", GOOD), 404, "unknown model"),
    "shared memory": (
        request("/v2/systemsharedmemory/region/r/register", b"{}"),
        501,
        "--allow-client-shm",
    ),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_request_is_refused_and_its_connection_goes_on(server, case):
    message, status, words = MALFORMED[case]
    with server.connect() as connection:
        connection.sendall(message)
        found = reply_on(connection)
        assert found[0] == status and words in found[1], found
        connection.sendall(request(INFER, GOOD))
        assert reply_on(connection) == Y


UNFRAMED = {
    "not HTTP": (b"\x16\x03\x01\x02\x00", 400),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "two lengths": (request(INFER, GOOD, "Content-Length: 5"), 400),
    "length and chunks": (request(INFER, GOOD, "Transfer-Encoding: chunked"), 400),
    "space in a name": (request(INFER, GOOD, "Transfer-Encoding : chunked"), 400),
    "folded line": (request(INFER, GOOD, "A: b", " c: d"), 400),
    "negative length": (request(INFER, b"").replace(b"Length: 0", b"Length: -1"), 400),
    "long headers": (request(INFER, GOOD, "A: " + "b" * 40000), 431),
    "bad chunk": (chunked(end=b"zz\r\n"), 400),
    "bare return in a chunk's line": (chunked(GOOD).replace(b";note", b";no\rte"), 400),
    "huge chunk": (chunked(end=b"ffffffffffffffffff\r\n"), 400),
    "chunks past the limit": (chunked(*[bytes(400_000)] * 3), 400),
    "announced past the limit": (
        request(INFER, b"").replace(b"Length: 0", b"Length: 2000000"),
        400,
    ),
    "sent past the limit": (request(INFER, bytes(8 << 20)), 400),
}


@pytest.mark.parametrize("case", UNFRAMED)
def test_a_request_without_a_known_end_closes_its_connection(server, case):
    with server.connect() as connection:
        connection.sendall(UNFRAMED[case][0])
        assert reply_on(connection)[0] == UNFRAMED[case][1]
        assert connection.recv(1) == b""


def all_from(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def test_requests_in_a_row_are_answered_in_order(server):
    bodies = [request(INFER, body_of([[float(i), 0.0, 0.0]], id=f"<{i}>")) for i in range(1000)]
    with server.connect() as connection:
        connection.sendall(b"".join(bodies) + b"HEAD /v2 HTTP/1.1\r\nConnection: close\r\n\r\n")
        replies = all_from(connection).split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert replies.pop().endswith(b"\r\n\r\n")
    found = [json.loads(reply.partition(b"\r\n\r\n")[2]) for reply in replies]
    assert [(r["id"], r["outputs"][0]["data"][0]) for r in found] == [
        (f"<{i}>", i) for i in range(1000)
    ]


def test_a_wish_to_close_is_not_taken_back(server):
    with server.connect() as connection:
        connection.sendall(request(INFER, GOOD, "Connection: close", "Connection: keep-alive"))
        assert b"\r\nConnection: close\r\n" in connection.recv(1 << 16)


def test_a_wrong_method_is_told_the_right_ones(server):
    assert server.ask("/v2", GOOD)[0] == 405 and server.headers["Allow"] == "GET, HEAD"
    assert server.ask(INFER)[0] == 405 and server.headers["Allow"] == "POST"


def test_a_client_that_asks_is_told_to_go_on(server):
    with server.connect() as connection:
        connection.sendall(request(INFER, GOOD, "Expect: 100-continue")[: -len(GOOD)])
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(GOOD)
        connection.shutdown(socket.SHUT_WR)
        assert reply_on(connection) == Y


def framed(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


def infer_message(raw=(RAW,), **contents):
    message = service_pb2.ModelInferRequest(model_name="relu", raw_input_contents=raw)
    message.inputs.add(name="x", datatype="FP32", shape=[1, 3], contents=contents or None)
    return message.SerializeToString()


class Session:
    def __init__(self, server):
        self.socket, self.h2 = server.connect("grpc"), h2.connection.H2Connection()
        self.h2.initiate_connection()

    def start(self, data, path=METHOD, end=True, **more):
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":authority": "plumb", ":path": path}
        more = {key.replace("_", "-"): value for key, value in more.items()}
        self.h2.send_headers(
            stream, list((headers | {"content-type": "application/grpc"} | more).items())
        )
        for start in range(0, len(data), 7):
            self.h2.send_data(stream, data[start : start + 7])
        if end:
            self.h2.end_stream(stream)
        self.socket.sendall(self.h2.data_to_send())

    def status(self):
        while data := self.socket.recv(1 << 16):
            for event in self.h2.receive_data(data):
                headers = self.headers = dict(getattr(event, "headers", ()))
                if b"grpc-status" in headers:
                    return int(headers[b"grpc-status"]), headers.get(b"grpc-message", b"").decode()
            self.socket.sendall(self.h2.data_to_send())


CALLS = {
    "no message": (b"", {}, 3, "ends where"),
    "cut prefix": (b"\0\0", {}, 3, "ends where"),
    "cut message": (framed(infer_message())[:-1], {}, 3, "ends where"),
    "two messages": (framed(infer_message()) * 2, {}, 3, "one message"),
    "not protobuf": (framed(b"\xff\xff\xff"), {}, 3, "protobuf"),
    "past the limit": (b"\0\x7f\0\0\0", {}, 8, "limit"),
    "compressed unsaid": (framed(gzip.compress(infer_message()), 1), {}, 3, "grpc-encoding"),
    "unknown coding": (framed(b"", 1), {"grpc_encoding": "snappy"}, 12, "gzip"),
    "unknown method": (
        framed(b""),
        {"path": "/inference.GRPCInferenceService/Other"},
        12,
        "method",
    ),
    "not gRPC": (b"{}", {"content_type": "application/json"}, 3, "application/grpc"),
    "short raw": (framed(infer_message([RAW[:8]])), {}, 3, "need 12 bytes"),
    "spare raw": (framed(infer_message([RAW, RAW])), {}, 3, "more binary data"),
    "both forms": (framed(infer_message(fp32_contents=X[0])), {}, 3, "both"),
    "wrong field": (framed(infer_message([], int_contents=[1, 2, 3])), {}, 3, "fewer"),
    "swelling": (
        framed(gzip.compress(b"\x2a\0" * 500_000), 1),
        {"grpc_encoding": "gzip"},
        8,
        "too many fields",
    ),
    "open group": (framed(infer_message() + b"\xa3\x06\x08\1"), {}, 3, "protobuf"),
    "another group's end": (framed(infer_message() + b"\xa3\x06\xac\x06"), {}, 3, "protobuf"),
    "unknown groups": (framed(b"\xa3\x06\x0b\x0a\1\x0c\x0c\xa4\x06" + infer_message()), {}, 0, ""),
    "health": (framed(b""), {"path": "/grpc.health.v1.Health/Check"}, 0, ""),
}


@pytest.mark.parametrize("case", CALLS)
def test_a_malformed_call_is_refused_and_its_connection_goes_on(server, case):
    (data, headers, status, words), session = CALLS[case], Session(server)
    session.start(data, **headers)
    found = session.status()
    assert found[0] == status and words in found[1], found
    session.start(framed(infer_message()))
    assert session.status() == (0, "")
    session.socket.close()


def test_an_unknown_coding_is_told_the_known_ones(server):
    session = Session(server)
    session.start(framed(b"", 1), grpc_encoding="snappy")
    assert session.status()[0] == 12
    assert session.headers[b"grpc-accept-encoding"] == b"identity,deflate,gzip"


def test_a_long_cause_is_not_cut_after_a_space(server):
    message = service_pb2.ModelInferRequest(model_name="spaced")
    session = Session(server)
    session.start(framed(message.SerializeToString()))
    assert session.status() == (3, "the request to model 'spaced' is missing the input 'a")


def test_odd_names_and_tags_spoil_no_listing(plumb):
    tags = {"a.b": "first", "a-b": "last", "a": "own"}
    config = "".join(f'metric_tags {{ key: "{k}" value: "{v}" }}' for k, v in tags.items())
    add("relu", RELU, config)
    add(os.fsdecode(b"caf\xe9 \xc3\xa9"))
    with Server(plumb, "models --model-control-mode explicit --load-model relu") as server:
        index = server.client("grpc").api.get_model_repository_index()
        assert [row.name for row in index.models] == ["caf? é", "relu"]
        assert b'nv_inference_count{_a_b="last",_a="own",model=' in server.ask("/metrics")[1]


def test_damaged_bytes_harm_no_one_else(server):
    session, chance = Session(server), random.Random(0)
    session.socket.close()
    session.socket, sent = (
        type("Recorder", (), {"sendall": lambda _, data: sent.append(data)})(),
        [],
    )
    session.start(framed(infer_message()))
    session.start(framed(infer_message()) * 3, METHOD.replace("ModelInfer", "ModelStreamInfer"))
    for service, message in [("grpc", b"".join(sent)), *(("http", m) for m in UNUSUAL.values())]:
        for _ in range(300 if service == "grpc" else 40):
            damaged = bytearray(message)
            for _ in range(chance.randint(1, 3)):
                damaged[chance.randrange(len(damaged))] = chance.choice(b'\0\1\xff\x80"[]{}9,\n')
            with server.connect(service) as connection, suppress(OSError):
                connection.sendall(damaged)
                connection.recv(1 << 16) if service == "grpc" else None
                connection.shutdown(socket.SHUT_WR)
                all_from(connection)
    assert server.infer("relu", X) == Y


def descriptors(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def test_slow_clients_are_cut_off_while_others_are_served(plumb):
    add("relu", RELU)
    add("wide", WIDE)
    with Server(plumb, "models --client-timeout-secs 0.4") as server:
        before = descriptors(server)
        idle, head, body, trickle = (server.connect() for _ in range(4))
        idle.sendall(request(INFER, GOOD) + b"\r\n")
        assert reply_on(idle) == Y
        head.sendall(b"POST /v2")
        body.sendall(request(INFER, GOOD)[:-1])
        server.send("wide", [1.0], parameters={"binary_data_output": True})
        silent, call = server.connect("grpc"), Session(server)
        call.start(framed(infer_message())[:-1], end=False)
        trickle.sendall(request(INFER, bytes(1000))[:-1000])
        trickle.settimeout(0.05)
        while True:
            assert server.infer("relu", X) == Y
            trickle.sendall(b" ")
            with suppress(TimeoutError):
                assert b"408" in trickle.recv(20)
                break
        assert reply_on(head)[0] == reply_on(body)[0] == 408 and call.status()[0] == 4
        all_from(silent)
        call.socket.close()
        until(lambda: descriptors(server) == before + 1)
        idle.sendall(request(INFER, GOOD))
        assert reply_on(idle) == Y


def test_idle_connections_make_room_for_new_ones(plumb):
    add("relu", RELU)
    with Server(plumb, "models --max-connections 5") as server:
        idle = [server.connect() for _ in range(20)]
        assert server.infer("relu", X) == Y
        assert all(connection.recv(1) == b"" for connection in idle[:15])


def test_held_bytes_are_bounded_and_small_requests_still_pass(plumb):
    add("relu", RELU)
    large = binary(1_200_000, bytes(1_200_000), shape=[100_000, 3])
    with Server(plumb, "models --max-held-bytes 2M") as server:

        def status():
            with server.connect() as connection:
                connection.sendall(large)
                return connection.recv(12)[9:]

        hogs = [server.connect(), server.connect()]
        for hog in hogs:
            hog.sendall(large[:-1])
        refused, _, _ = select.select(hogs, [], [], PATIENCE)
        assert reply_on(refused[0])[0] == 503 and server.infer("relu", X) == Y
        for hog in hogs:
            hog.close()
        until(lambda: status() == b"200")


def test_replies_that_are_not_taken_are_bounded_and_health_is_still_told(plumb):
    add("wide", WIDE)
    with Server(plumb, "models --max-held-bytes 1M") as server:
        binary_output = {"binary_data_output": True}
        untaken = server.send("wide", [1.0], parameters=binary_output)
        assert untaken.recv(12).endswith(b"200")
        assert server.infer("wide", [1.0], parameters=binary_output)[0] == 503
        assert server.ask("/v2/health/live")[0] == 200 and server.metric("nv_inference_count") == 1


def test_a_stream_outlives_a_message_past_the_limit(server):
    client, replies = server.client("grpc"), queue.Queue()
    client.api.start_stream(lambda result, error: replies.put(error or result))
    for rows in (100_000, 1):
        client.api.async_stream_infer("relu", client.inputs({"x": np.ones((rows, 3), np.float32)}))
    assert "limit" in replies.get(timeout=PATIENCE).message()
    assert replies.get(timeout=PATIENCE).as_numpy("y").tolist() == [[1, 1, 1]]


def test_only_inferences_are_compressed(server):
    assert server.ask("/v2/models/relu/config", Accept_Encoding="gzip")[1]["name"] == "relu"
    body = server.ask(INFER, body_of(X * 100), Accept_Encoding="br, deflate;q=0, gzip")[1]
    assert json.loads(gzip.decompress(body))["outputs"][0]["data"] == Y[1] * 100


def test_a_token_is_needed_for_all_but_health(plumb):
    add("relu", RELU)
    Path("token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    with Server(plumb, "models --token-file token") as server:
        for protocol in ("http", "grpc"):
            client = server.client(protocol)
            assert client.api.is_server_live() and client.api.is_server_ready()
            for wrong in (None, "Bearer secreT", "Bearer secret2", "Basic  secret"):
                with client.refused(401, "Bearer"):
                    client.infer("relu", {"x": f32(*X)}, headers=wrong and {"authorization": wrong})
            reply = client.infer("relu", {"x": f32(*X)}, headers={"authorization": "bearer secret"})
            np.testing.assert_array_equal(reply.as_numpy("y")[0], Y[1])
        assert server.ask("/metrics", service="metrics")[0] == 401
        assert server.ask("/metrics", service="metrics", Authorization="Bearer secret")[0] == 200
        assert "secret" not in server.log.read_text()
