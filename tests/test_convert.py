"""Lower precision, as plain ONNX."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    DIGITS,
    ROOT,
    SAMPLES,
    checked,
    f32,
    i64,
    model,
    normal,
    ops_in,
    runtime,
    weights_in,
)

NORM = """(float[1,8] x) => (float[1,8] y) { [grow] a = Mul(x, big) [square] s = Mul(a, a)
  [mean] m = ReduceMean(s) [root] r = Sqrt(m) [divide] y = Div(a, r) }"""
PRODUCT = "(float[N,4] x) => (float[N,3] y) { y = MatMul(x, w) }"
INT8 = "convert model.onnx --int8 -o out.onnx"


def types_by_node(path):
    graph = onnx.shape_inference.infer_shapes(checked(path)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    return {n.name: types[n.output[0]] for n in graph.node if n.op_type != "Cast"}


@pytest.mark.parametrize(("flag", "dtype"), [("--fp16", 10), ("--bf16", 16)])
def test_a_real_model_computes_in_half_and_keeps_its_interface(plumb, flag, dtype):
    assert "Verifying on Plumb's reference" in plumb(f"convert {DIGITS} {flag} -o out.onnx")
    before, after = onnx.load(DIGITS).graph, checked("out.onnx").graph
    assert after.input == before.input and after.output == before.output
    assert set(types_by_node("out.onnx").values()) == {dtype}
    assert Path("out.onnx").stat().st_size < 0.7 * DIGITS.stat().st_size


def test_an_overflow_fails_until_its_nodes_are_kept(plumb):
    model(NORM, big=f32(1000))
    assert "--keep" in plumb("convert model.onnx --fp16 -o out.onnx", 1)
    plumb("run model.onnx --runner ref:precision=fp16 --ref --atol 0.01", 1)
    plumb("convert model.onnx --fp16 --keep 'squ*' --keep-ops ReduceMean Sqrt -o out.onnx")
    assert types_by_node("out.onnx") == {
        "grow": 10,
        "square": 1,
        "mean": 1,
        "root": 1,
        "divide": 10,
    }
    plumb.refuses("convert model.onnx --fp16 --keep sqare -o out.onnx", "did you mean 'square'")
    original = Path("model.onnx").read_bytes()
    plumb("convert model.onnx --fp16 -o model.onnx", 1)
    assert Path("model.onnx").read_bytes() == original


def test_shape_arithmetic_stays_exact_and_a_mask_stays_finite(plumb):
    model(
        """(float[N] x) => (float[K] y) { s = Shape(x) f = Cast<to=1>(s) g = Mul(f, one)
          n = Cast<to=7>(g)
      a = Reshape(x, n) z = Sub(a, a) m = Mul(z, lowest) y = Add(a, m) }""",
        one=f32(1),
        lowest=f32(-3e38),
    )
    assert "past the range" in plumb(
        "convert model.onnx --fp16 --input-shapes x:[2049] -o out.onnx"
    )
    assert weights_in("out.onnx")["lowest"] == -65504


def test_a_weight_that_several_threads_lower_is_whole(plumb):
    w = np.random.default_rng(0).standard_normal(2 * 2**20 + 3).astype("f4")
    w[-1] = 1e9
    model("(float[1] x) => (float[N] y) { y = Min(x, w) }", w=w)
    assert "past the range" in plumb("convert model.onnx --fp16 --no-verify -o out.onnx")
    assert np.array_equal(weights_in("out.onnx")["w"], np.minimum(w, 65504).astype("f2"))


def test_functions_are_lowered_too(plumb):
    onnx.save(
        onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "my": 1]>
      g (float[2] x) => (float[2] y) { a = my.F<slope=0.5>(x) y = my.F<slope=0.1>(a) }
      <domain: "my", opset_import: ["": 21]>
      F <slope> (p) => (q) { [n] t = Neg(p) [l] q = LeakyRelu<alpha: float = @slope>(t) }"""),
        "model.onnx",
    )
    plumb("convert model.onnx --fp16 -o out.onnx")
    assert list(types_by_node("out.onnx").values()) == [10] * 4


def test_old_opsets_are_raised_with_their_meaning(plumb):
    model(
        """(float[1,2,4,4] x) => (float[2] y) { a = Clip<min=0.1, max=0.9>(x)
          b = Pad<pads=[0,0,1,0,0,0,0,1], value=0.5>(a)
      c = Upsample(b, scales) d = Slice<starts=[1], ends=[9], axes=[2]>(c)
          e = Softmax<axis=2>(d) f, g = Split<axis=3>(e)
      h = ReduceMax<axes=[2,3]>(g) i = Dropout<ratio=0.2>(h) y = Squeeze<axes=[0,2,3]>(i) }""",
        opset=9,
        ir=4,
        scales=f32(1, 1, 2, 2),
    )
    plumb("convert model.onnx --bf16 --keep '*' -o out.onnx")
    assert checked("out.onnx").opset_import[0].version == 22
    x = normal(1, 2, 4, 4)
    np.testing.assert_allclose(runtime("out.onnx", x=x)["y"], runtime("model.onnx", x=x)["y"], 1e-6)


def test_int8_keeps_a_real_models_answers(plumb):
    inputs = f"--load-inputs {ROOT}/examples/digits_inputs.npz"
    plumb(f"convert {DIGITS} --int8 {inputs} -o out.onnx")
    assert "QuantizeLinear" in ops_in(checked("out.onnx").graph)
    plumb(
        f"""run {DIGITS} --runner onnxrt:model=out.onnx --onnxrt {inputs} --postprocess top-1
          --min-pass-rate 97%"""
    )


def test_weights_get_a_scale_for_each_channel(plumb):
    w = normal(4, 3) * f32(1, 10, 100)
    model(PRODUCT, w=w)
    assert "random inputs" in plumb(INT8)
    found = weights_in("out.onnx")
    np.testing.assert_allclose(found["w_scale"], abs(w).max(0) / 127, 1e-6)
    np.testing.assert_array_equal(
        found["w_int8"], np.round(w / found["w_scale"]).astype(np.int8), strict=True
    )


@pytest.mark.parametrize(
    ("method", "low", "high"),
    [("max", 40, 40.001), ("percentile --quantile 0.99", 2.5, 2.7), ("entropy", 2.5, 8)],
)
def test_calibration_methods_treat_an_outlier_as_they_should(plumb, method, low, high):
    model(PRODUCT, w=normal(4, 3))
    x = normal(20000, 4)
    x[0, 0] = -40
    np.savez("a.npz", x=x[:10000])
    np.savez("b.npz", x=x[10000:])
    plumb(f"{INT8} --load-inputs b.npz a.npz --calibration {method}")
    assert low - 1e-4 <= weights_in("out.onnx")["x_scale"] * 127 <= high


def test_each_of_hundreds_of_tensors_gets_its_own_scale(plumb):
    """So many leave the runner in sequences, and one has the name that the first would get."""
    names = ["x", "calibrated_0", *(f"t{i}" for i in range(598)), "y"]
    nodes = " ".join(f"{after} = MatMul({before}, w)" for before, after in pairwise(names))
    model(f"(float[1,2] x) => (float[1,2] y) {{ {nodes} }}", w=1.01 * np.eye(2, dtype="f4"))
    np.savez("in.npz", x=f32([127, -127]))
    plumb(f"{INT8} --load-inputs in.npz")
    found = weights_in("out.onnx")
    scales = [found[f"{name}_scale"] for name in names[:-1]]
    np.testing.assert_allclose(scales, 1.01 ** np.arange(600), 1e-4)
    np.savez("in.npz", x=f32([3.4e38 / 1.01**99.5, 0]))
    plumb.refuses(f"{INT8} --load-inputs in.npz", "tensor 't98'")


def test_the_cache_stands_in_for_the_inputs(plumb):
    model(PRODUCT, w=normal(4, 3))
    np.savez("in.npz", x=f32([127 / 64, 0, 1, 1]))
    plumb(f"{INT8} --load-inputs in.npz --calibration-cache new.cache")
    assert Path("new.cache").read_text() == (SAMPLES / "calibration-1.txt").read_text()
    shutil.copy(SAMPLES / "calibration-1.txt", "old.cache")
    Path("trt.cache").write_bytes(b"\xef\xbb\xbfTRT-8601-EntropyCalibration2\r\nx: 3c800000\r\n")
    for cache in ("old.cache", "trt.cache"):
        assert "The scales come from" in plumb(f"{INT8} --calibration-cache {cache}")
        assert weights_in("out.onnx")["x_scale"] == 1 / 64
    for text, words in (
        ("PLUMB-1-max\nz: 3c800000", "'x'"),
        ("PLUMB-2-max", "later release"),
        ("hello", "not a calibration cache"),
    ):
        Path("bad.cache").write_text(text)
        plumb.refuses(f"{INT8} --calibration-cache bad.cache", words)


def test_requests_that_mean_nothing_are_refused(plumb):
    model("(int64[1] x) => (int64[1] y) { y = Add(x, one) }", one=i64(1))
    plumb.refuses(INT8, "nothing to quantize")
    plumb.refuses("convert model.onnx --fp16 --int8 -o out.onnx", "one of")
    plumb.refuses("convert model.onnx --fp16 --calibration max -o out.onnx", "--int8")
    plumb.refuses("convert model.onnx -o model.engine", "not to TensorRT")


def test_an_epsilon_does_not_become_zero(plumb):
    model("(float[2,3] x) => (y) { n = Abs(x) m = Max(n, e) y = Div(x, m) }", e=f32(1e-12))
    assert "smallest" in plumb("convert model.onnx --fp16 -o half.onnx")
    assert not runtime("half.onnx", x=np.zeros((2, 3), np.float32))["y"].any()


def test_indices_that_pass_through_floats_stay_exact(plumb):
    model("(int64[3] x) => (y) { f = Cast<to=1>(x) r = Relu(f) y = Cast<to=7>(r) }")
    plumb("convert model.onnx --fp16 -o half.onnx")
    assert list(runtime("half.onnx", x=i64(1, 2049, 70000))["y"]) == [1, 2049, 70000]


def test_an_old_resize_that_shrinks_picks_the_same_pixels(plumb):
    model("(float[1,1,7,7] x) => (y) { y = Resize(x, s) }", opset=10, s=f32(1, 1, 0.6, 0.6))
    plumb("convert model.onnx --bf16 -o half.onnx")


@pytest.mark.parametrize("flag", ["--fp16", "--int8"])
def test_a_converted_weight_keeps_its_description(plumb, flag):
    proto = model("(float[2,4] x) => (y) { y = MatMul(x, w) }", w=normal(4, 4))
    proto.graph.initializer[0].doc_string = "trained on cats"
    onnx.save(proto, "model.onnx")
    plumb(f"convert model.onnx {flag} -o low.onnx")
    assert "trained on cats" in [t.doc_string for t in checked("low.onnx").graph.initializer]


def test_decomposed_layer_norms_load_with_onnx_runtimes_optimizer(plumb):
    def norm(x, y):
        return f"""{y}p = Pow({x}, two) {y}v = ReduceMean<axes=[-1]>({y}p) {y}e = Add({y}v, tiny)
          {y}s = Sqrt({y}e) {y}d = Div({x}, {y}s) {y} = Mul({y}d, gain)"""

    weights = {"two": np.float32(2), "tiny": np.float32(1e-3), "gain": normal(8)}
    nodes = f"n = Neg(x) {norm('n', 'a')} b = Sin(a) {norm('b', 'c')} y = Sin(c)"
    model(f"(float[2,8] x) => (float[2,8] y) {{ {nodes} }}", opset=11, ir=6, **weights)
    plumb("convert model.onnx --fp16 -o half.onnx")
    checked("half.onnx")
    plumb("run model.onnx --runner onnxrt:model=half.onnx --onnxrt --atol 0.02")
