"""Faults that `debug fuzz` has found in the pinned runtimes. onnx's own evaluator is the judge."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import f32, i64, model, normal

VERSIONS = {"onnxrt": ("onnxruntime", "1.26.0"), "openvino": ("openvino", "2026.2.1")}
RMS_NORM = """p = Pow(x, two)  m = ReduceMean<axes=[-1]>(p)  a = Add(m, small)  s = Sqrt(a)
    d = Div(x, s)  y = Mul(d, w)"""
RMS_NODES = "Pow ReduceMean Add Sqrt Div Mul"


def rms_weights(dtype):
    return {"two": np.array(2, dtype), "small": np.array(0.01, dtype), "w": normal(7).astype(dtype)}


# The opset, the nodes from x to y, x, the weights, and the culprits.
FAULTS = {
    "onnxrt: a negative axis of an empty tensor is not reduced": (
        (18, "y = ReduceSum(x, axes)", normal(0, 16), {"axes": i64(-1)}, "ReduceSum")
    ),
    "onnxrt: the least of no uint8 is 0": (
        (20, "y = ReduceMin(x, axes)", np.zeros((3, 0), np.uint8), {"axes": i64(1)}, "ReduceMin")
    ),
    "onnxrt: what ceil_mode adds counts as padding": (
        17,
        "y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)",
        normal(1, 1, 5),
        {},
        "AveragePool",
    ),
    "onnxrt: no variance gives NaN": (
        16,
        "y = MeanVarianceNormalization<axes=[1]>(x)",
        f32([[[0]], [[0]]]),
        {},
        "MeanVarianceNormalization",
    ),
    "onnxrt: a float64 RMS norm is wrong once it is fused": (
        (13, RMS_NORM, normal(3, 7).astype(float), rms_weights(float), RMS_NODES)
    ),
    "onnxrt: a Pad is fused into a pool that cannot take it": (
        13,
        "p = Pad(x, pads)  y = AveragePool<kernel_shape=[2]>(p)",
        normal(1, 1, 5),
        {"pads": i64(0, 0, 2, 0, 0, 0)},
        "Pad AveragePool",
    ),
    "onnxrt: an empty LpNormalization crashes": (
        (22, "y = LpNormalization(x)", normal(2, 0), {}, "LpNormalization")
    ),
    "openvino: a narrow RMS norm crashes": (
        (17, RMS_NORM, normal(12, 2, 7), rms_weights(np.float32), RMS_NODES)
    ),
    "openvino: ReduceL1 ignores its axes attribute": (
        (15, "y = ReduceL1<axes=[-1]>(x)", normal(2, 3), {}, "ReduceL1")
    ),
    "openvino: a Pad before ConvTranspose": (
        13,
        "p = Pad(x, pads)  y = ConvTranspose<strides=[3], pads=[1, 1]>(p, w)",
        normal(1, 2, 5),
        {"pads": i64(0, 0, 1, 0, 0, 1), "w": normal(2, 2, 3)},
        "Pad ConvTranspose",
    ),
    "openvino: a divisor for each sample before Conv": (
        13,
        "d = Div(x, by)  y = Conv<strides=[3], pads=[1, 0]>(d, w)",
        normal(9, 8, 3),
        {"by": 1 + normal(9, 8, 1) ** 2, "w": normal(2, 8, 1)},
        "Div Conv",
    ),
    "openvino: TopK does not keep ties in order": (
        16,
        "v, y = TopK<largest=0>(x, k)",
        np.round(normal(4, 17)),
        {"k": i64(12)},
        "TopK",
    ),
}
TYPES = {"float32": "float", "float64": "double", "uint8": "uint8"}


def skip_unless_pinned(runner):
    package, pinned = VERSIONS[runner]
    if not version(package).startswith(pinned):
        pytest.skip(f"the fault is that of {package} {pinned}")


@pytest.mark.parametrize("name", FAULTS)
def test_blame_isolates_it(release, name):
    runner = name.partition(":")[0]
    opset, nodes, x, weights, culprits = FAULTS[name]
    skip_unless_pinned(runner)
    kind = TYPES[x.dtype.name]
    declared = f"{kind}{list(x.shape)}"
    graph = f"({declared} given) => (z) {{ x = Abs(given)  {nodes}  z = Abs(y) }}"
    proto = model(graph, opset=opset, ir=9, **weights)
    np.savez("in.npz", given=x)
    (expected,) = ReferenceEvaluator(proto).run(None, {"given": x})
    release("surgeon sanitize model.onnx --no-verify -o model.onnx")
    release("run model.onnx --ref --load-inputs in.npz --save-outputs out.npz")
    (found,) = np.load("out.npz").values()
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5, strict=True)
    report = release.report(f"debug blame model.onnx --ref --{runner} --load-inputs in.npz", 1)
    assert [culprit["op"] for culprit in report["culprits"]] == culprits.split()


def test_blame_isolates_what_only_a_second_run_shows(release):
    """OpenVINO fuses the Add into a Conv of constants, which it then computes only once."""
    skip_unless_pinned("openvino")
    graph = """(float[1,4,3,3] given) => (z) {
        x = Abs(given)  c = Conv(v, w)  [sum] y = Add(c, x)  z = Softmax(y) }"""
    model(graph, v=normal(1, 2, 3, 3), w=normal(4, 2, 1, 1))
    release("debug blame model.onnx --ref --openvino")
    report = release.report("debug blame model.onnx --ref --openvino --iterations 2 -o bug", 1)
    assert [culprit["node"] for culprit in report["culprits"]] == ["sum"]
    assert "only after a run on the iteration before" in report["faults"][0]["finding"]
    assert "poison" not in Path("bug/README.txt").read_text()
    done = subprocess.run([sys.executable, "bug/reproduce.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "of 36 elements are wrong" in done.stdout


UNWRITTEN = {
    "DequantizeLinear Gemm": """(float[0,3] x) => (z) {
        q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
        b = DequantizeLinear(w, scale, zero)  y = Gemm<transA=1>(a, b)  z = Abs(y) }""",
    "Conv": "(float[1,0,5] x) => (z) { a = Abs(x)  y = Conv(a, v)  z = Abs(y) }",
}


@pytest.mark.parametrize("culprits", UNWRITTEN)
def test_a_read_of_unwritten_memory_is_isolated_every_time(release, culprits):
    """Each sums over nothing, and leaves its result as it was allocated."""
    skip_unless_pinned("onnxrt")
    weights = {"w": np.zeros((0, 8), np.int8), "v": normal(4, 0, 1)}
    model(UNWRITTEN[culprits], opset=15, scale=np.float32(1), zero=np.int8(0), **weights)
    for _ in range(5):
        report = release.report("debug blame model.onnx --ref --runner onnxrt:poison=1", 1)
        assert [culprit["op"] for culprit in report["culprits"]] == culprits.split()
        assert "NaN" in report["faults"][0]["finding"]
    assert "does nothing here" in release("run model.onnx --runner onnxrt:poison=1 --in-process")


OVERRUNS = {
    "CumSum": "(float[0] x) => (z) { a = Abs(x)  y = CumSum<reverse=1>(a, axis)  z = Abs(y) }",
    "Where": """(float16[0] x) => (z) {
        a = Abs(x)  c = Greater(a, x)  y = Where(c, w, a)  z = Abs(y) }""",
}


@pytest.mark.parametrize("culprit", OVERRUNS)
def test_touching_an_empty_tensor_is_isolated_every_time(release, culprit):
    """Valgrind shows a write before the block in the first, and a read in the second."""
    skip_unless_pinned("openvino")
    model(OVERRUNS[culprit], opset=18, axis=np.int64(0), w=np.zeros(0, np.float16))
    for _ in range(3):
        report = release.report("debug blame model.onnx --ref --runner openvino:poison=1 -o bug", 1)
        assert [found["op"] for found in report["culprits"]] == [culprit]
        assert "crashed" in report["faults"][0]["finding"]
    assert "Valgrind" in Path("bug/README.txt").read_text()


def test_a_poisoned_runtime_that_runs_out_of_memory_says_so(release):
    """The guard's operator new must still throw."""
    graph = "(float[1] x) => (y) { c = ConstantOfShape(size)  s = ReduceSum(c)  y = Add(x, s) }"
    model(graph, size=i64(1 << 25, 1 << 25))
    release.refuses("run model.onnx --runner openvino:poison=1", "bad_alloc")


@pytest.mark.parametrize("seed, culprits", [(19825, "DequantizeLinear Gemm"), (12534, "LSTM")])
def test_random_graphs_show_unwritten_memory_even_where_it_is_multiplied_by_zero(
    release, seed, culprits
):
    skip_unless_pinned("onnxrt")
    for _ in range(3):
        report = release.report(f"debug fuzz --onnxrt --seed {seed} --graphs 1", 1)
        named = [culprit["op"] for culprit in report["culprits"] if culprit["fault"] == 0]
        assert named == culprits.split()


def test_an_output_that_onnx_runtime_loses_is_an_error(release):
    """Its optimizer takes the Add of an empty weight for one of zeros."""
    skip_unless_pinned("onnxrt")
    model("(float[2,1] x) => (float[2,0] y) { r = Relu(x)  y = Add(r, w) }", w=f32())
    release.refuses("run model.onnx --onnxrt", "no value for the output 'y'")
    release("run model.onnx --runner onnxrt:opt=none --ref")
