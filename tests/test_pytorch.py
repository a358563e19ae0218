"""Modules against their exports. The cases that need PyTorch run together in its environment."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from piping import plumb
from snippets import blocks
from support import BUILDS, ROOT, model, normal

TORCH = ROOT / ".deps/export/bin/python"
CASES = ROOT / "tests/torch_cases.py"
assert_close = plumb.testing.assert_close


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    if not TORCH.exists():
        pytest.skip("run `make models`")
    folder = tmp_path_factory.mktemp("pytorch")
    (folder / "manual.py").write_text("\n".join(blocks("docs/pytorch.md", "python")))
    env = os.environ | {"PYTHONPATH": str(ROOT / BUILDS[0] / "python")}
    env["PLUMB_MODULE_PATH"] = str(ROOT / BUILDS[0] / "tests/modules")
    done = subprocess.run(
        [TORCH, CASES], cwd=folder, env=env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / "failures.json").read_text())


@pytest.mark.xdist_group("pytorch")
@pytest.mark.parametrize("case", re.findall(r"^def case_(\w+)", CASES.read_text(), re.M))
def test_with_pytorch(failures, case):
    if failures[case]:
        pytest.fail(failures[case], pytrace=False)


def test_a_missing_pytorch_names_the_pip_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(plumb.NotInstalledError, match=r'pip install "plumb-onnx\[torch\]"'):
        plumb.check_export(None, "model.onnx")


@dataclass
class Boxes:
    corners: object
    scores: object = None


X = normal(2, 3)


def test_structures_that_agree_pass_and_the_leaf_that_differs_is_named():
    def nested(last):
        return {"a": (X, [X, None]), "b": Boxes(X, [1.0, last])}

    assert_close(nested(2.0), nested(2.0))
    assert_close(nested(2.5), nested(2.0), atol=0.6)
    with pytest.raises(AssertionError, match=r"^[^\n]*b\.scores"):
        assert_close(nested(2.5), nested(2.0))


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (X, X + 1e-3, "FAILED"),
        (X, X.reshape(3, 2), "FAILED"),
        (X[:1], np.stack([X[0], X[0]]), "FAILED"),
        (np.nan, np.nan, "FAILED"),
        (2**60, 2**60 + 1, "FAILED"),
        ((X, X), (X,), "Lengths differ: actual has 2 items"),
        ({"a": X}, {"a": X, "b": X}, "only expected has 'b'"),
        ({"a": X, "b": X + 1}, {"b": X, "a": X + 1}, "FAILED"),
        ({"a.b": X, "a": {"b": X}}, {"a.b": X + 1, "a": {"b": X}}, "FAILED"),
        (Boxes(X), Boxes(X, X), "Structures differ at scores"),
        ({"a": X}, X, "Structures differ"),
        (None, None, "Nothing was compared"),
        ({}, {}, "Nothing was compared"),
        (X[:0], X[:0], "Nothing was compared"),
    ],
)
def test_what_differs_or_is_empty_fails(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_integers_must_be_equal_unless_a_tolerance_is_given():
    assert_close({"token": 128000, "score": 1e6}, {"token": 128000, "score": 1e6 + 1})
    assert_close(128000, 128001, rtol=1e-5)
    assert_close(128000, 128001, atol=1)
    model("(int64[1] x) => (int64[1] token) { token = Identity(x) }")
    with pytest.raises(AssertionError, match="token"):
        assert_close("model.onnx", lambda x: x + 1, np.array([128000]))


def test_a_model_is_held_against_any_function():
    model("(float[2, 3] a, float[2, 3] b) => (float[2, 3] less) { less = Sub(a, b) }")
    assert_close("model.onnx", np.subtract)
    assert_close(lambda b, a: a - b, "model.onnx", X, {"b": 2 * X}, runner="ref")
    with pytest.raises(AssertionError, match="less"):
        assert_close("model.onnx", np.add, (X, X))
    with pytest.raises(AssertionError, match="lacks .* outputs more"):
        assert_close("model.onnx", lambda a, b: {"less": a - b, "more": a})
    with pytest.raises(AssertionError, match="returns 2 tensors"):
        assert_close("model.onnx", lambda a, b: (a, a - b))
    assert_close("model.onnx", lambda a, b: (a, a - b), module_outputs=[1])


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        (("a.onnx", "a.onnx"), {}),
        ((np.exp, np.exp), {}),
        ((X, X, 1e-3), {}),
        ((X, X), {"seed": 1}),
        ((X, X), {"tolerance": 1}),
    ],
)
def test_a_wrong_call_is_no_verdict(arguments, keywords):
    with pytest.raises(TypeError):
        assert_close(*arguments, **keywords)
