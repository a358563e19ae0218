"""The C examples, as built in the tree. The tests of installing build them as a user would."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import DIGITS, ROOT, f32, model, normal

GATE = ROOT / "examples/gate.onnx"


@pytest.fixture
def plumb(plumb):
    plumb.env["PLUMB_MODULE_PATH"] = str(plumb.build / "tests/examples")
    return plumb


def test_the_module_computes_what_numpy_does(plumb):
    x, g = normal(4, 8), normal(4, 8, seed=1)
    np.savez("in.npz", g=g, x=x)
    plumb(f"run {GATE} --runner tiny --ref --load-inputs in.npz --save-outputs out.npz")
    expected = np.tanh(x) / (1 + np.exp(-g)) + x
    np.testing.assert_allclose(np.load("out.npz")["0/0/y"], expected, atol=1e-6)


def test_blame_finds_the_corner_that_the_module_cuts(plumb):
    report = plumb.report(f"debug blame {GATE} --ref --runner tiny:tanh=fast", 1)
    assert [culprit["node"] for culprit in report["culprits"]] == ["filter"]


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", "Add, Mul"),
        ("(float[2] x) => (float[2] y) { y = Add(x, w) }", "no weights"),
        ("(float[2] x, float[1] g) => (float[2] y) { y = Add(x, g) }", "one shape"),
        ("(int64[2] x) => (int64[2] y) { y = Add(x, x) }", "float32"),
    ],
)
def test_the_module_refuses_what_it_cannot_compute(plumb, graph, words):
    model(graph, w=f32(1, 2))
    plumb.refuses("run model.onnx --runner tiny", words)


def test_compare_prints_the_terminals_lines_and_ends_as_the_command_does(plumb):
    def steady(text):
        return [line for line in text.splitlines()[:-1] if "inference time" not in line]

    said = plumb(f"run {GATE} --runner tiny:tanh=fast --ref --atol 1e-4 --validate", 1)
    plumb.program = plumb.build / "bin/example_compare"
    own = plumb(f"{GATE} tiny:tanh=fast ref r.json", 1)
    assert own.splitlines()[-1] == f"[E] FAILED | {GATE}"
    assert steady(own)[:-1] == steady(said)[: len(steady(own)) - 1]
    assert json.loads(Path("r.json").read_text())["first_failure"] == "y"
    assert plumb(f"{DIGITS}").endswith(f"[I] PASSED | {DIGITS}\n")
    assert "missing.onnx" in plumb("missing.onnx ref ref", 2)
