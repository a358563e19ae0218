"""`tune` and a pipe's deployment on the cluster of test_ray.py, which runs these."""

import contextlib
import io
import json
import logging
import os
import signal
import socket
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from piping import PATIENCE, ask, plumb, until
from support import DIGITS
from test_tune import SLOW, paced
from tuning import MODULES, SMALL, choice


@pytest.fixture
def paced_model(monkeypatch):
    monkeypatch.setenv("PLUMB_MODULE_PATH", MODULES)
    paced()


def servers_under(pid):
    """The plumb-worker processes that descend from a process, each with its parent."""
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in listing.read_text().split():
                is_one = Path(f"/proc/{child}/comm").read_text() == "plumb-worker\n"
                found += [(int(child), pid)] if is_one else servers_under(int(child))
        except OSError:
            continue
    return found


def raylet(node):
    return node.all_processes["raylet"][0].process.pid


def test_tune_chooses_as_one_process_does_though_a_server_a_worker_and_a_node_are_killed(
    cluster, paced_model
):
    import ray

    alone = plumb.tune("models", checkpoint_directory="alone", **SMALL)
    first, spare = list(cluster.workers), threading.Event()
    told, killed, crowds, idle_cpus = [], [], set(), set()
    blows = [
        lambda node, server, worker: os.kill(server, signal.SIGKILL),
        lambda node, server, worker: os.kill(worker, signal.SIGKILL),
        lambda node, server, worker: cluster.kill(node),
    ]

    def watch():
        while not spare.wait(0.01):
            busy = [
                (node, *pair) for node in cluster.workers for pair in servers_under(raylet(node))
            ]
            crowds.add(len(busy))
            if busy and not told:
                idle_cpus.add(ray.available_resources().get("CPU", 0))
            if busy and len(killed) < min(len(told), len(blows)):
                killed.append(blows[len(killed)](*busy[0]))

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            study = plumb.ray.tune("models", on_point=told.append, **SMALL)
        finally:
            spare.set()
        watcher.result()
    assert len(killed) == 3 and len(cluster.workers) == len(first) - 1
    assert choice(study) == choice(alone) == (SLOW, 1, 8)
    assert not study.rejected and not any(point.failure for point in study.points)
    assert max(crowds) == 1 and 1 in idle_cpus, (
        "one of the host's two nodes measures, with all it has"
    )


def test_like_machines_share_the_measurements_and_an_unlike_one_gets_none(
    cluster, paced_model, caplog, monkeypatch
):
    def as_a_host(folder):
        return plumb.Machine.here(), folder.name

    def begin(farm, task, node, real=plumb._ray.tune.Farm._begin):
        used.add(node.id)
        return real(farm, task, node)

    monkeypatch.setattr(plumb._ray.tune, "_survey", as_a_host)
    monkeypatch.setattr(plumb._ray.tune.Farm, "_begin", begin)
    options = SMALL | {"mode": "brute", "run_config_search_disable": True}
    like, used = cluster.ids, set()
    odd = cluster.add(PLUMB_THREADS="37")
    try:
        with caplog.at_level(logging.WARNING, "plumb"):
            usual = plumb.ray.tune("models", concurrency=[1, 2], **options)
        assert used == like
        chosen = plumb.ray.tune("models", machine="37 cores", concurrency=2, **options)
        with pytest.raises(ValueError, match="no node is a 'Cray'.* 37 cores"):
            plumb.ray.tune("models", machine="Cray", **options)
    finally:
        cluster.kill(odd)
    assert "leaves out the 1 of" in caplog.text and "37 cores" in caplog.text
    assert [point.concurrency for point in usual.points if not point.confirms] == [1, 2]
    assert {point.machine for point in usual.points} == {plumb.Machine.here().description}
    assert all("37 cores" in point.machine and not point.reused for point in chosen.points)
    assert chosen.config.stage.threads == 37


@pytest.fixture(scope="module")
def serve_started(_cluster):
    serve = pytest.importorskip("ray.serve")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    yield serve, f"http://127.0.0.1:{port}/"
    serve.shutdown()


@pytest.fixture
def serving(cluster, serve_started, monkeypatch):
    """Ray Serve, and its address."""

    class OnLoopback(plumb._ray.serve.Replica):
        """Ray opens a port for each replica on every interface, and has no setting for that."""

        def __init__(self, *args):
            from ray.serve._private import replica

            listen = replica.add_port_to_grpc_server
            replica.add_port_to_grpc_server = lambda server, _: listen(server, "127.0.0.1:0")
            super().__init__(*args)

    monkeypatch.setattr(plumb._ray.serve, "Replica", OnLoopback)
    yield serve_started
    serve_started[0].delete("default")


def post(url, body, kind, accept="*/*"):
    request = urllib.request.Request(url, body, {"Content-Type": kind, "Accept": accept})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def check_http(url, image, expected):
    file = io.BytesIO()
    np.save(file, image)
    for body, kind in (
        (json.dumps({"data": image.tolist()}).encode(), "application/json; charset=utf-8"),
        (image.tobytes(), "application/octet-stream"),
    ):
        answer = json.loads(post(url, body, kind)[1])
        np.testing.assert_allclose(answer["result"], expected, atol=1e-4)
    _, reply = post(url, file.getvalue(), "application/x-npy", "application/x-npy")
    np.testing.assert_allclose(np.load(io.BytesIO(reply)), expected, atol=1e-4)
    assert post(url, file.getvalue().replace(b"}", b"("), "application/x-npy")[0] == 400
    for body, status, words in (
        (b'{"data": [1], "deadline_ms": 1e-6}', 504, "deadline"),
        (b"{", 400, "not valid"),
        (b'{"data": [1]}', 400, "cannot reshape"),
        (b'{"data": []}', 422, "read"),
        (b'{"data": [], "result": 1}', 422, "read"),
    ):
        code, reply = post(url, body, "application/json")
        assert code == status and words in json.loads(reply)["error"]


def test_a_deployment_answers_as_its_pipe_does_in_batches_and_outlives_a_replica(serving):
    from ray.exceptions import RayActorError

    serve, url = serving
    folder = Path.cwd()

    class Reading:
        """It takes raw floats too, and waits while there is a file named gate."""

        def max(self):
            return 8

        def forward(self, requests):
            while (folder / "gate").exists():
                (folder / f"held-{os.getpid()}").touch()
                time.sleep(0.01)
            for place, request in enumerate(requests):
                data = request["data"]
                data = np.frombuffer(data, np.float32) if isinstance(data, bytes) else data
                if np.isnan(data).any():
                    (folder / f"bad-at-{place}").touch()
                    raise ArithmeticError("it is not a number")
                request |= {"batch": len(requests), "pid": os.getpid()}
                if data.size:
                    request["result"] = data.reshape(1, 1, 8, 8)

        def __del__(self):
            (folder / f"closed-{os.getpid()}").touch()

    plumb.register_backend(Reading, "reading")
    Path("digits.onnx").symlink_to(DIGITS)
    config = {
        "read": {"backend": "Python[reading]", "next": "net"},
        "net": {"model": "digits.onnx", "runner": "onnxrt", "max": 8},
    }
    images = list(np.random.default_rng(0).random((24, 1, 1, 8, 8), np.float32))
    with plumb.pipe(config) as pipe:
        expected = [ask(pipe, image)["result"] for image in images]
    handle = serve.run(plumb.ray.deployment(config, num_replicas=2))

    def send(all_data):
        return [handle.remote({"data": data}) for data in all_data]

    @contextlib.contextmanager
    def queuing():
        Path("gate").touch()
        try:
            yield
        finally:
            Path("gate").unlink()

    def await_queue(length):
        """A replica that tells its queue while its stage waits has a free event loop."""
        # Serve asks the replica that has less to do, which may have got very few.
        for _ in range(64):
            if handle.stats.remote().result(timeout_s=PATIENCE)["read"].queued >= length:
                return
            send(images[:1])
        pytest.fail("no queue has formed")

    def check(replies):
        answers = [reply.result(timeout_s=PATIENCE) for reply in replies]
        np.testing.assert_allclose([a["result"] for a in answers], expected, atol=1e-4)
        return answers

    with queuing():
        replies = send(images)
        await_queue(4)
    assert max(answer["batch"] for answer in check(replies)) > 1

    replies, bad = [], []
    with queuing():
        # Two replicas take turns, so every second request would go to the same one.
        for i in range(0, len(images), 2):
            replies += send(images[i : i + 2])
            bad += send([images[i] * np.nan])
        await_queue(8)
    check(replies)
    assert any(folder.glob("bad-at-[1-7]")), "one was in a batch, behind a good one"
    for reply in bad:
        with pytest.raises(RuntimeError, match="it is not a number"):
            reply.result(timeout_s=PATIENCE)

    check_http(url, images[0], expected[0])

    def once_more_if_lost(reply, image):
        try:
            reply.result(timeout_s=PATIENCE)
        except RayActorError:
            lost.append(image)
            return handle.remote({"data": image})
        return reply

    lost = []
    for file in folder.glob("held-*"):
        file.unlink()
    with queuing():
        replies = send(images)
        until(lambda: any(folder.glob("held-*")))
        dead = int(next(folder.glob("held-*")).name.removeprefix("held-"))
        os.kill(dead, signal.SIGKILL)
    living = {answer["pid"] for answer in check(list(map(once_more_if_lost, replies, images)))}
    assert lost and dead not in living
    serve.delete("default")
    assert all(Path(f"closed-{pid}").exists() for pid in living)
