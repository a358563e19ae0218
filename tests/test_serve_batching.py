"""Queues and batches in a server, watched through a model that waits at a gate."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import FREE_PORTS, PATIENCE, Gate, Server, add, parameter, reply_on, until
from support import f32, model
from tritonclient.utils import InferenceServerException

HOUR = "max_queue_delay_microseconds: 2000000000"
MIXING = "(float[N, 3] x) => (float[N, 3] y) { y = Softmax<axis=0>(x) }"
PENDING = "nv_inference_pending_request_count"


def rows(*values):
    return [[value] for value in values]


def test_waiting_requests_are_joined_whole_and_by_shape(plumb):
    gate = Gate("dynamic_batching {}")
    with Server(plumb) as server:
        gate.hold(server)
        sent = [rows(1, 2), [[8, 9]], rows(3), rows(4, 5), rows(6)]
        waiting = [server.queue(values) for values in sent]
        gate.open()
        assert [reply_on(c) for c in waiting] == [(200, np.ravel(v).tolist()) for v in sent]
        assert gate.batches() == [[0], [1, 2, 3], [8, 9], [4, 5, 6]]


def test_without_dynamic_batching_each_request_runs_alone(plumb):
    gate = Gate("instance_group { count: 2 kind: KIND_CPU }")
    with Server(plumb) as server:
        gate.hold(server, 1), gate.hold(server, 2)
        waiting = [server.queue(rows(3)), server.queue(rows(4))]
        gate.open()
        assert [reply_on(c) for c in waiting] == [(200, [3]), (200, [4])]
        assert sorted(gate.batches()) == rows(1, 2, 3, 4)


def test_a_batch_waits_for_its_delay_unless_it_is_full_or_preferred(plumb):
    gate = Gate(f"dynamic_batching {{ {HOUR} preferred_batch_size: [3] }}")
    Gate("dynamic_batching { max_queue_delay_microseconds: 20000 }", "brief")
    with Server(plumb) as server:
        first = server.queue(rows(1, 2))
        assert server.infer("gated", rows(3)) == (200, [3]) and reply_on(first) == (200, [1, 2])
        server.queue(rows(4, 5))
        assert server.infer("gated", rows(6, 7)) == (200, [6, 7])
        assert server.infer("brief", rows(8)) == (200, [8])
        assert gate.batches() == [[1, 2, 3], [4, 5, 6, 7], [8]]
        assert server.metric("nv_inference_queue_duration_us", model="brief") >= 20000


def test_one_bad_request_spares_its_batch(plumb):
    gate = Gate(f"dynamic_batching {{ {HOUR} }}")
    with Server(plumb) as server:
        waiting = [server.queue(rows(value)) for value in (1, -2, 3)]
        assert server.infer("gated", rows(4)) == (200, [4])
        assert [reply_on(c) for c in waiting] == [
            (200, [1]),
            (500, "an element is negative"),
            (200, [3]),
        ]
        assert gate.batches()[0] == [1, -2, 3, 4]
        assert server.metric("nv_inference_request_failure", reason="BACKEND") == 1


def test_strings_are_batched(plumb):
    add(
        "text",
        "(string[N, 1] x) => (string[N, 1] y) { y = Identity(x) }",
        f"max_batch_size: 3 dynamic_batching {{ {HOUR} }}" + parameter("check_batch", 0),
    )
    with Server(plumb) as server:
        sent = [rows("a" * 500, ""), rows("b")]
        waiting = [server.send("text", values, datatype="BYTES") for values in sent]
        assert [reply_on(c)[1] for c in waiting] == [["a" * 500, ""], ["b"]]


def test_a_higher_priority_overtakes_and_each_level_has_its_room(plumb):
    level = "priority_queue_policy { key: 3 value { max_queue_size: 1 } }"
    gate = Gate(f"dynamic_batching {{ priority_levels: 3 default_priority_level: 2 {level} }}")
    with Server(plumb) as server:
        gate.hold(server)
        waiting = [
            server.queue(rows(i), parameters={"priority": p})
            for i, p in enumerate([3, 0, 1, 2, 1], 1)
        ]
        assert server.infer("gated", rows(6), parameters={"priority": 3})[0] == 503
        gate.open()
        assert all(reply_on(c)[0] == 200 for c in waiting)
        assert gate.batches() == [[0], [3, 5, 2, 4], [1]]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_full_queue_refuses_at_once_and_a_timeout_expires(plumb, protocol):
    policy = "max_queue_size: 2 allow_timeout_override: true"
    gate = Gate(f"dynamic_batching {{ default_queue_policy {{ {policy} }} }}")
    with Server(plumb) as server:
        client, x = server.client(protocol), {"x": np.array(rows(7))}
        gate.hold(server)
        waiting = [server.queue(rows(1))]
        with client.refused(503, "timeout expired"):
            client.infer("gated", x, timeout=1000)
        waiting.append(server.queue(rows(2)))
        for inputs in (x, {"x": np.zeros((1, 100_000), np.int64)}):
            with client.refused(503, "Exceeds maximum queue size"):
                client.infer("gated", inputs)
        gate.open()
        assert [reply_on(c) for c in waiting] == [(200, [1]), (200, [2])]
        assert server.metric("nv_inference_request_failure", reason="REJECTED") == 3


def test_a_request_whose_client_has_gone_is_not_run(plumb):
    gate = Gate("dynamic_batching {}")
    with Server(plumb) as server:
        client = server.client("grpc")
        gate.hold(server).close()
        gone, stays = server.queue(rows(1)), server.queue(rows(2))
        call = client.api.async_infer(
            "gated", client.inputs({"x": np.array(rows(3))}), lambda result, error: None
        )
        until(lambda: server.metric(PENDING) == 3)
        with client.refused("DEADLINE_EXCEEDED"):
            client.infer("gated", {"x": np.array(rows(4))}, client_timeout=0.05)
        gone.close()
        call.cancel()
        until(lambda: server.metric(PENDING) == 1)
        gate.open()
        assert reply_on(stays) == (200, [2]) and gate.batches() == [[0], [2]]


def refuses_connections(server):
    try:
        socket.create_connection(("127.0.0.1", server.ports["grpc"])).close()
    except ConnectionError:
        return True


def test_sigterm_answers_what_has_been_asked(plumb):
    gate = Gate()
    with Server(plumb) as server, ThreadPoolExecutor() as pool:
        client, streaming, streamed = server.client("grpc"), server.client("grpc"), []
        held, waiting, idle = gate.hold(server), server.queue(rows(1)), server.connect()
        call = pool.submit(client.infer, "gated", {"x": np.array(rows(2))})
        streaming.api.start_stream(lambda result, error: streamed.append(error or result))
        streaming.api.async_stream_infer("gated", client.inputs({"x": np.array(rows(3))}))
        until(lambda: server.metric(PENDING) == 3)
        server.stop()
        until(lambda: refuses_connections(server))
        assert idle.recv(1) == b"" and server.process.poll() is None
        gate.open()
        assert [reply_on(held), reply_on(waiting)] == [(200, [0]), (200, [1])]
        assert call.result(PATIENCE).as_numpy("y") == 2
        assert server.process.wait(PATIENCE) == 0
        until(lambda: len(streamed) == 2)
        assert streamed[0].as_numpy("y") == 3 and isinstance(streamed[1], InferenceServerException)


def test_a_drain_waits_for_no_batch_to_fill(plumb):
    Gate(f"dynamic_batching {{ {HOUR} }}")
    with Server(plumb) as server:
        waiting = server.queue(rows(1))
        server.stop()
        assert reply_on(waiting) == (200, [1])


def test_a_model_that_hangs_does_not_keep_the_server(release):
    gate = Gate()
    server = Server(release, "models --exit-timeout-secs 0")
    gate.hold(server)
    server.stop()
    assert server.process.wait(PATIENCE) == 2 and "still busy" in server.log.read_text()


def test_a_drain_has_an_end_and_a_second_signal_is_final(plumb):
    gate = Gate()
    server = Server(plumb, "models --exit-timeout-secs 0.1")
    held = gate.hold(server)
    server.stop()
    assert held.recv(1) == b""
    server.stop()
    assert server.process.wait(PATIENCE) == -signal.SIGTERM
    assert "1 connection(s) are cut off" in server.log.read_text()


def test_a_model_that_mixes_its_rows_is_never_batched(plumb):
    model(MIXING, "mixing.onnx")
    plumb.refuses(
        f"serve mixing.onnx {FREE_PORTS} --max-batch-size 4", "Softmax", "cannot be batched"
    )
    add("mixing", MIXING, "max_batch_size: 4 dynamic_batching {}")
    plumb.refuses(f"serve models {FREE_PORTS}", "Softmax", "remove dynamic_batching")
    with Server(plumb, "mixing.onnx --max-queue-delay-us 2000000000") as server:
        server.says("runs alone")
        waiting = [server.send("mixing", f32([i, 0, 0])) for i in range(8)]
        assert all(reply_on(c) == (200, [1, 1, 1]) for c in waiting)


def test_a_large_model_is_checked_once_the_server_is_ready(release):
    config = f"max_batch_size: 2 dynamic_batching {{ {HOUR} }}"
    for name, graph in (("mixing", MIXING), ("sound", MIXING.replace("axis=0", "axis=1"))):
        add(name, graph, config, unused=np.zeros(9 << 20, np.uint8))
    with Server(release, "models --model-control-mode explicit --load-model '*'") as server:
        server.says("'mixing' runs alone")
        server.says("'sound' has passed")
        assert server.infer("mixing", f32([1, 2, 3])) == (200, [1, 1, 1])
        waiting = [server.send("sound", f32([0, 0, -99])) for _ in range(2)]
        assert all(reply_on(c)[1][0] == 0.5 for c in waiting)
        assert server.metric("nv_inference_exec_count", model="sound") == 1
        assert "cannot be batched" in server.control("load", "mixing")[1]


def test_a_lone_model_is_batched_once_it_is_checked_and_takes_any_size(plumb):
    model("(float[N, 1] x) => (float[N, 1] y) { y = Neg(x) }", "my model.v2.onnx")
    with Server(plumb, "'my model.v2.onnx' --max-queue-delay-us 2000000000") as server:
        server.says("passed the batch check")
        waiting = [server.send("my%20model.v2", f32([i])) for i in range(8)]
        assert [reply_on(c) for c in waiting] == [(200, [-i]) for i in range(8)]
        assert server.infer("my%20model.v2", np.ones((100, 1))) == (200, [-1] * 100)
        assert server.metric("nv_inference_exec_count", model="my model.v2") == 2
