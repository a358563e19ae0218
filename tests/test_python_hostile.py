"""No argument crashes the interpreter, and Ctrl-C stops a long call. Both in a real process."""

import os
import signal
import subprocess
import sys
import time

from piping import PACKAGE, PATIENCE
from support import ROOT, model, relu

ENV = os.environ | {
    "PYTHONPATH": str(PACKAGE),
    "PLUMB_MODULE_PATH": str(PACKAGE.parent / "tests/modules"),
}


def test_no_argument_crashes_the_interpreter():
    model("(float[N, 3] x) => (float[N, 3] y) { t = Neg(x)  y = Relu(t) }", "good.onnx")
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", ROOT / "tests/hostile_calls.py", "1"],
        env=ENV,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE,
    )
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[-1:]) == (0, ["DONE"]), done.stderr[-3000:]
    assert [line for line in lines if line.startswith("UNEXPECTED")] == []
    for name in ("run(atol=", "compare(actual=", "Result.save(path=", "Runner.__call__(arrays="):
        assert any(line.startswith(name) for line in lines)


# None of these calls would ever end by itself.
ENDLESS = """
import signal, numpy as np, plumb

signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.ones((1, 3), "f")
idle = plumb.Runner("onnxrt", "model.onnx")
hangs = plumb.Runner("faulty:fault=run-hang", "model.onnx")
large = [{"y": np.arange(1 << 22, dtype="f")}] * 50_000
handled = []

def with_own_handler():
    signal.signal(signal.SIGINT, lambda *frame: handled.append(1))
    plumb.run("model.onnx", "ref", warm_up=10**15)

for call in (
    lambda: plumb.run("model.onnx", "faulty:fault=load-hang"),
    lambda: plumb.run("model.onnx", "onnxrt", warm_up=10**15, in_process=True),
    lambda: plumb.run("loop.onnx", "ref"),
    lambda: plumb.run(None, np.exp, inputs=x, warm_up=10**15),
    lambda: plumb.run(None, lambda x: plumb.run("loop.onnx", "ref"), inputs=x),
    lambda: plumb.compare(large, large, check_error_stat="median"),
    lambda: hangs(x),
    with_own_handler,
):
    try:
        print("calling", flush=True)
        call()
    except KeyboardInterrupt:
        print("stopped", idle(x)["y"].sum(), flush=True)
print(handled, flush=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
plumb.run("model.onnx", "ref")
signal.raise_signal(signal.SIGINT)
"""


def test_ctrl_c_stops_a_long_call_and_spares_open_runners():
    relu()
    model(
        """() => (float y) {
            n = Constant<value = int64 {1000000000000000}>()  x = Constant<value = float {1}>()
            y = Loop(n, , x) <body = step (int64 i, bool go, float a) => (bool on, float b) {
                on = Identity(go)  b = Neg(a) }> }""",
        "loop.onnx",
    )
    with subprocess.Popen(
        [sys.executable, "-c", f"import signal; signal.alarm({PATIENCE})\n{ENDLESS}"],
        env=ENV,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        stops = 0
        while (line := child.stdout.readline()) == "calling\n":
            time.sleep(0.25)
            os.killpg(child.pid, signal.SIGINT)  # As a terminal does, to the workers too.
            assert child.stdout.readline() == "stopped 3.0\n", child.communicate()[1]
            stops += 1
        errors = child.stderr.read()
    assert (stops, line) == (8, "[1]\n"), errors
    assert errors.endswith("KeyboardInterrupt\n")
