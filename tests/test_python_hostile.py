"""No argument crashes the interpreter, and Ctrl-C stops a long call. Both in a real process."""

import os
import re
import signal
import subprocess
import sys
import time

from piping import PACKAGE, PATIENCE
from support import ROOT, f32, model, relu

ENV = os.environ | {
    "PYTHONPATH": str(PACKAGE),
    "PLUMB_MODULE_PATH": str(PACKAGE.parent / "tests/modules"),
}


def test_no_argument_crashes_the_interpreter():
    weight = f32(1, 2, 3)
    model("(float[N, 3] x) => (float[N, 3] y) { t = Mul(x, w) y = Neg(t) }", "good.onnx", w=weight)
    done = subprocess.run(
        [sys.executable, "-X", "dev", ROOT / "tests/hostile_calls.py", "1", "2"],
        env=ENV | {"HOME": os.getcwd()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=10 * PATIENCE,
    )
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[-1:]) == (0, ["DONE"]), done.stderr[-3000:]
    assert [line for line in lines if line.startswith("UNEXPECTED")] == []
    swept = "run(atol= blame(jobs= Result.save(path= Engine.run(arrays= Aggregator.groupby(key="
    for name in swept.split():
        assert any(line.startswith(name) for line in lines), name
    # A function that refused its good arguments was swept no deeper than its first check.
    refused = re.findall(r"^REFUSED ([a-z_]+|records\.\w+)\(\)", done.stdout, re.M)
    assert set(refused) == {"check_export", "tune"}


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
    lambda: plumb.Runner("faulty:fault=load-hang", "model.onnx"),
    lambda: plumb.validate(large),
    lambda: plumb.inspect_data(large, all=True),
    lambda: plumb.inspect_capability("model.onnx", "faulty:fault=load-hang"),
    lambda: plumb.lint("loop.onnx", runner="ref"),
    lambda: plumb.check_batch("model.onnx", runner="faulty:fault=run-hang"),
    lambda: plumb.fold("loop.onnx", runner="ref"),
    lambda: plumb.extract("loop.onnx", outputs="y", runner="ref"),
    lambda: plumb.convert("loop.onnx", "fp16"),
    lambda: plumb.convert("loop.onnx", "int8", inputs=x),
    lambda: plumb.build("model.onnx", runner="faulty:fault=run-hang"),
    lambda: plumb.blame("loop.onnx", ["ref", "onnxrt"]),
    lambda: plumb.precision("loop.onnx"),
    lambda: plumb.reduce("model.onnx", "sleep 1000", runner="ref"),
    lambda: plumb.repeat(lambda: True, "bad"),
    lambda: plumb.debug_build("model.onnx", check="sleep 1000"),
    lambda: plumb.bench("model.onnx", runner="ref", measurement_interval=10**6),
    lambda: plumb.tune("model.onnx", runners="ref", duration_seconds=1000),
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
        """(float[N, 3] x) => (float[N, 3] y) {
            n = Constant<value = int64 {2000000000}>()
            z = Loop(n, , x) <body = step (int64 i, bool go, float[N, 3] a)
                => (bool on, float[N, 3] b) { on = Identity(go)  b = Neg(a) }>
            w = Constant<value = float[3, 3] {1, 2, 3, 4, 5, 6, 7, 8, 9}>()  y = MatMul(z, w) }""",
        "loop.onnx",
    )
    with subprocess.Popen(
        [sys.executable, "-c", f"import signal; signal.alarm({2 * PATIENCE})\n{ENDLESS}"],
        env=ENV | {"HOME": os.getcwd()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        stops = 0
        while (line := child.stdout.readline()) == "calling\n":
            time.sleep(0.25)
            os.killpg(child.pid, signal.SIGINT)  # As a terminal does, to the workers too.
            assert child.stdout.readline() == "stopped 3.0\n", (stops, child.communicate()[1])
            stops += 1
        errors = child.stderr.read()
    assert (stops, line) == (26, "[1]\n"), errors
    assert errors.endswith("KeyboardInterrupt\n")
