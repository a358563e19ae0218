"""What a pass leaves unchecked is found for each pair of results, and in every command."""

from pathlib import Path

import numpy as np
import pytest
from support import f32, model, relu

VALUES = f32(1, 2, 3)


def unchecked(plumb, line):
    return "; ".join(plumb.report(line)["unchecked"])


def test_one_pair_that_agrees_does_not_vouch_for_the_next(release):
    for name, factor in zip("abc", (1e-6, 1e-6, -1e-6), strict=True):
        np.savez(f"{name}.npz", y=VALUES * factor)
    for files in ("a.npz b.npz c.npz", "c.npz a.npz b.npz"):
        release.refuses(f"run --load-outputs {files} --strict", "smaller than the absolute")


@pytest.mark.parametrize(
    ("runners", "phrase"),
    [
        ("--cpu --runner cpu:threads=1", "1 node that the reference computed for both sides"),
        ("--cpu --onnxrt --ref", ""),
    ],
)
def test_a_node_that_an_engine_leaves_to_the_reference(release, runners, phrase):
    model("(float[3, 3] x) => (float y) { n = Relu(x)  y = Det(n) }")
    assert unchecked(release, f"run model.onnx {runners}") == phrase


def test_a_node_that_both_sides_hand_to_onnx_runtime(release):
    model(
        "(float[3] x) => (float[3] y) { y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) }",
        domains=', "ai.onnx.ml": 3',
    )
    line = "run model.onnx --ref --runner ref:round=none"
    assert unchecked(release, line) == "1 node that ONNX Runtime computed for both sides"


def test_saved_results_that_are_their_own_runner(release):
    relu()
    release("run model.onnx --ref --save-outputs a.npz")
    line = "run model.onnx --runner saved:file=./a.npz --load-outputs a.npz"
    assert "compared with itself" in unchecked(release, line)


def test_a_lowered_model_is_not_its_original(release):
    relu()
    line = "run model.onnx --fp-to-fp16 --ref --runner ref:model=model.onnx --atol 0.01"
    assert unchecked(release, line) == ""


@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx --fp-to-fp16 --onnxrt --load-outputs exact.npz --rtol 0.01",
        "run model.onnx --runner onnxrt:precision=fp16,providers=cpu --ref --rtol 0.01",
        "convert model.onnx --fp16 --providers CPU -o half.onnx",
        "debug precision model.onnx --fp16 --onnxrt",
    ],
)
def test_float16_that_is_computed_in_float32(release, line):
    model("(float[3] x) => (float[3] y) <float k = {300}> {a = Mul(x, k)  y = Div(a, k)}")
    release("run model.onnx --ref --save-outputs exact.npz")
    release.refuses(f"{line} --strict", "overflow")


def test_strict_saves_no_lowered_model_that_misses(release):
    model("(float[4] x) => (float[4] y) <float k = {4096}> {a = Add(x, k)  y = Sub(a, k)}")
    assert "Nothing was saved" in release("convert model.onnx --fp16 --strict -o half.onnx", 1)
    assert not Path("half.onnx").exists()
