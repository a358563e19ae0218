"""The graphs of `debug fuzz`, judged by onnx's checker and ONNX Runtime's own API."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import checked, dims_of, i64, model, normal, ops_in, runtime

SIZES = """--types float32 int64 bool --ops Shape Gather Concat Reshape Slice Add Sub Mul Div Cast
    ConstantOfShape Expand Range Transpose MatMul MaxPool If Greater Equal Identity Neg Constant"""


def iterations(path):
    """The inputs that `--save-graphs` has put beside a model."""
    found = {}
    for key, value in np.load(path.with_suffix(".npz")).items():
        *iteration, name = key.split("/")
        found.setdefault(tuple(iteration), {})[name] = value
    return list(found.values())


def test_graphs_and_what_the_passes_make_of_them_are_valid(release):
    release("debug fuzz --ref --graphs 150 --save-graphs all")
    models = {path.stem: checked(path) for path in Path("all").glob("*.onnx")}
    passes = {name.partition("-")[2] for name in models}
    assert passes == {"", "cleanup", "fold", "shapes", "extract", "fp16", "bf16", "int8"}
    graphs = [models[str(seed)] for seed in range(150)]
    inputs = [value for one in graphs for value in one.graph.input]
    assert len({op for one in graphs for op in ops_in(one.graph)}) > 110
    assert len({one.opset_import[0].version for one in graphs}) == 13
    assert len({value.type.tensor_type.elem_type for value in inputs}) == 8
    sizes = {size for value in inputs for size in dims_of(value)}
    assert {0, 1} <= sizes and any(isinstance(size, str) for size in sizes)


@pytest.mark.parametrize("seed", range(0, 60, 20))
def test_folding_keeps_the_answers_and_declares_true_shapes(plumb, seed):
    plumb(
        f"debug fuzz --ref --seed {seed} --graphs 20 --passes fold shapes --save-graphs . {SIZES}"
    )
    paths = list(Path().glob("*-*.onnx"))
    assert len(paths) > 20
    for path in paths:
        folded = checked(path)
        assert "Constant" not in ops_in(folded.graph)
        for inputs in iterations(path):
            if not all(value.size for value in inputs.values()):
                continue  # ONNX Runtime has faults of its own there.
            expected = runtime(re.sub(r"-\w+", "", path.name), **inputs)
            found = runtime(path, **inputs)
            names = {"floor": int, "min": min, "max": max, "broadcast": max}
            for value in folded.graph.input:
                if value.name in inputs:
                    names |= dict(zip(dims_of(value), inputs[value.name].shape, strict=True))
            for output in folded.graph.output:
                value = expected[output.name]
                assert np.isfinite(value).all()
                np.testing.assert_allclose(found[output.name], value, 1e-4, 1e-4, strict=True)
                for declared, size in zip(dims_of(output), value.shape, strict=True):
                    assert declared == "" or eval(str(declared), names) == size, output.name


@pytest.mark.parametrize("seed", range(200, 400, 25))
def test_the_engine_and_the_passes_agree_with_the_reference(plumb, seed):
    device = "flawed:hasty=none" if seed % 2 else "cpu:threads=2"
    report = plumb.report(f"debug fuzz --runner {device} --seed {seed} --graphs 25")
    assert report["faults"] == [] and report["suspects"][0]["compared"] >= 20


def test_the_reference_agrees_with_onnx_runtime(release):
    # tests/test_runtime_faults.py has what it does to these.
    wrong = "--exclude-ops AveragePool MeanVarianceNormalization"
    line = f"debug fuzz --runner onnxrt:opt=none --seed 400 --graphs 100 --passes none {wrong}"
    assert release.report(line)["suspects"][0]["compared"] >= 80


def test_engines_hold_at_every_shape_of_a_profile(release):
    release(f"debug fuzz --ref --seed 500 --graphs 30 --passes fold --save-graphs . {SIZES}")
    opened = [
        seed
        for seed in range(500, 530)
        if any(
            isinstance(dim, str)
            for v in onnx.load(f"{seed}.onnx").graph.input
            for dim in dims_of(v)
        )
    ]
    assert len(opened) >= 6
    for seed in opened[:6]:
        line = f"convert {seed}.onnx --runner flawed:hasty=none --ref --load-inputs {seed}.npz"
        assert "Verified" in release(f"{line} -o model.plumb")


def test_an_empty_weight_that_folding_makes_is_no_input_to_openvino(release):
    graph = "(float[2] x) => (float[2] y) { e = Slice(w, at, at)  y = Concat<axis=0>(e, x) }"
    model(graph, w=normal(3), at=i64(1))
    release("surgeon sanitize model.onnx --fold-constants --no-verify -o out.onnx")
    assert ops_in(checked("out.onnx").graph) == ["Concat"]
    release("run out.onnx --openvino --ref")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_lowered_mean_variance_normalization_is_valid(release, precision):
    nodes = "n = MeanVarianceNormalization<axes=[1]>(x)  y = Relu(n)"
    model(f"(float[2, 8] x) => (float[2, 8] y) {{ {nodes} }}")
    release(f"convert model.onnx --{precision} -o out.onnx")
    assert "Cast" in ops_in(checked("out.onnx").graph)


@pytest.mark.parametrize("flags", ["--bf16", "--int8 --load-inputs some.npz"])
def test_an_old_softmax_still_takes_an_empty_batch_in_a_newer_opset(release, flags):
    nodes = "p = MatMul(w, x)  y = Softmax<axis=1>(p)"
    model(f"(float[2, 3, N] x) => (float[2, 3, N] y) {{ {nodes} }}", opset=11, ir=7, w=normal(3, 3))
    np.savez("some.npz", x=normal(2, 3, 4))
    release(f"convert model.onnx {flags} --no-verify -o out.onnx")
    np.savez("in.npz", x=normal(2, 3, 0))
    release("run out.onnx --ref --load-inputs in.npz --save-outputs out.npz")
    assert [value.shape for value in np.load("out.npz").values()] == [(2, 3, 0)]
