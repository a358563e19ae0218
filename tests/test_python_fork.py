"""What is open when a program forks, as multiprocessing and servers that preload do."""

import os
import subprocess
import sys

import numpy as np
from piping import PACKAGE, PATIENCE
from support import model, relu

PRELUDE = f"""
import os, signal, socket, sys, numpy as np, plumb

def in_child(act):
    if os.fork() == 0:
        signal.alarm({PATIENCE // 2})
        try:
            print(act())
        except RuntimeError as error:
            print(error)
        sys.exit()  # Which frees all that the parent had open.
    assert os.wait()[1] == 0
"""


def lines_of(code):
    done = subprocess.run(
        [sys.executable, "-u", "-c", PRELUDE + code],
        env=os.environ | {"PYTHONPATH": str(PACKAGE)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def refusal(what):
    return f"the {what} was opened before a fork; open one in this process"


def test_a_child_neither_uses_nor_ends_its_parents_worker():
    relu()
    code = """
def total(runner):
    return runner(np.ones((1, 3), "f"))["y"].sum()
runner = plumb.Runner("onnxrt", "model.onnx")
in_child(lambda: total(runner))
in_child(lambda: total(plumb.Runner("ref", "model.onnx")))
print(total(runner))
"""
    assert lines_of(code) == [refusal("runner"), "3.0", "3.0"]


def test_an_engine_with_threads_runs_on_both_sides():
    graph = "(float[64, 512] x) => (float[64, 512] y) { y = MatMul(x, w) }"
    model(graph, w=np.ones((512, 512), np.float32))
    code = """
engine = plumb.build("model.onnx", threads=2, verify=False)
def run():
    return engine(np.ones((64, 512), "f"))["y"].min()
run()
in_child(run)
print(run())
"""
    assert lines_of(code) == ["512.0", "512.0"]


def test_a_child_leaves_a_server_and_a_monitor_to_its_parent():
    relu()
    code = """
from plumb.records import Monitor
server, monitor = plumb.serve("model.onnx", runner="ref"), Monitor(gpus=False).start()
in_child(monitor.stop)
result = plumb.run("model.onnx", ["ref", f"remote:url={server.url}"])
print(result.passed, monitor.stop().total() > 0)

# A child that lives on does not keep the port, or a connection, open.
place = "127.0.0.1", server.http_port
connection = socket.create_connection(place, 20)
connection.sendall(b"GET /v2/health/live HTTP/1.1\\r\\n\\r\\n")
connection.recv(1000)
waiting, holding = os.pipe()
if os.fork() == 0:
    os.close(holding)
    os.read(waiting, 1)
    os._exit(0)
server.close()
print(connection.recv(1), socket.socket().connect_ex(place) != 0)
"""
    assert lines_of(code) == [refusal("monitor"), "True True", "b'' True"]
