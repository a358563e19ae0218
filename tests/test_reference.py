"""`--ref`: rounding, control flow, functions, the fallback, and which runtime is closer."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import DIGITS, ROOT, f32, i64, model, normal

MICROSOFT = ', "com.microsoft": 1'
CLOSE = "--atol 1e-4 --rtol 1e-4"
SUM = "(float16[1] x) => (float16[1] y) { a = Add(x, big) y = Sub(a, big) }"
LOOP = """(float[2] x) => (float[2] y) {
  y = Loop(n, "", x) <body = step (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
    on = Identity(go)
    twice = Add(v, v)
    w = Add(twice, x) }> }"""


def outputs(plumb, flags="--ref", **inputs):
    np.savez("in.npz", **inputs)
    plumb(f"run model.onnx {flags} --load-inputs in.npz --save-outputs out.npz")
    return np.load("out.npz")


def test_each_node_is_rounded_to_its_type_unless_told_not_to(plumb):
    model(SUM, big=np.float16([2048]))
    assert outputs(plumb, x=np.float16([0.5]))["y"] == 0
    exact = outputs(plumb, "--runner ref:round=none", x=np.float16([0.5]))["y"]
    assert exact == 0.5 and exact.dtype == np.float64


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_rounding_is_to_nearest_even_at_every_size(release, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    model(f"(float[N] x) => (float[N] y) {{ h = Cast<to={to}, saturate=0>(x) y = Cast<to=1>(h) }}")
    bits = np.random.default_rng(1).integers(0, 2**32, 20000, dtype=np.uint32)
    x = np.concatenate([bits, bits & 0xFFFFF000, bits & 0xFFFF8000]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(outputs(release, x=x)["y"], expected)


def test_integers_stay_exact_and_wrap(plumb):
    model(
        "(int64[1] x, int8[1] b) => (int64[1] y, int8[1] c) { y = Add(x, one) c = Add(b, b) }",
        one=i64(1),
    )
    found = outputs(plumb, x=i64(2**62), b=np.int8([100]))
    assert found["y"] == 2**62 + 1 and found["c"] == -56


@pytest.mark.parametrize(
    ("nodes", "x", "weights", "expected"),
    [
        ("y = Range(x, b, c)", np.float32(0.1), {"b": 1.1, "c": 0.5}, f32(0.1, 0.6)),
        ("y = Range(x, b, c)", np.int64(0), {"b": 5, "c": 2**63 - 1}, i64(0)),
        ("y = PRelu(x, b)", np.uint64([2**63 + 1]), {"b": [2]}, np.uint64([2**63 + 1])),
        ("y = ArgMin(x)", f32(1, np.nan, 0, np.nan), {}, i64(1)),
        ("y = ArgMax<select_last_index=1>(x)", f32(1, np.nan, np.nan, 2), {}, i64(2)),
        ("s = Cast<to=8>(x) h = Cast<to=17>(s) y = Cast<to=1>(h)", f32(1000), {}, f32(448)),
        (
            'h, y = RNN<hidden_size=1, activations=["HardSigmoid"]>(x, w, w)',
            np.float32([[[np.nan]]]),
            {"w": [[[1]]]},
            np.float32([[[np.nan]]]),
        ),
    ],
)
def test_extreme_values(plumb, nodes, x, weights, expected):
    proto = model(
        f"(float x) => (float y) {{ {nodes} }}",
        **{name: np.array(value, x.dtype) for name, value in weights.items()},
    )
    for declared, array in ((proto.graph.input[0], x), (proto.graph.output[0], expected)):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        declared.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, array.shape))
    onnx.save(proto, "model.onnx")
    found = outputs(plumb, "--runner ref:fallback=none", x=x)["y"]
    np.testing.assert_array_equal(found, expected, strict=True)


def test_a_type_that_only_the_kernel_lacks_is_no_fault_of_the_model(plumb):
    model("(int32[1,2,2] x) => (int32[1,1,3] y) { y = Col2Im(x, a, b) }", a=i64(3), b=i64(2))
    plumb.refuses("run model.onnx --runner ref:fallback=none", "only for floating point")


@pytest.mark.parametrize("simd", ["portable", "avx2"])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1, 1), (5, 191, 7), (6, 192, 8), (7, 193, 9), (270, 400, 260)]
)
def test_products_are_float64_around_every_tile_size(plumb, simd, m, k, n):
    a, b = normal(m, k).astype(np.float64), normal(n, k).astype(np.float64)
    model(f"(double[{m},{k}] a) => (double[{m},{n}] y) {{ y = Gemm<transB=1>(a, b) }}", b=b)
    np.savez("in.npz", a=a)
    plumb("run model.onnx --ref --load-inputs in.npz --save-outputs out.npz", PLUMB_SIMD=simd)
    np.testing.assert_allclose(np.load("out.npz")["y"], a @ b.T, atol=1e-12)


def test_threads_do_not_change_a_bit(release):
    for threads in "13":
        release(
            f"""run {DIGITS} --runner ref:round=none --input-shapes [64,1,8,8]
              --save-outputs {threads}.npz""",
            PLUMB_THREADS=threads,
        )
    release("run --load-outputs 1.npz 3.npz --atol 0 --rtol 0")


def test_it_says_which_runtime_is_closer(plumb):
    model("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    line = "run model.onnx --runner onnxrt:precision=fp16 --openvino --ref"
    assert "openvino-runner-N1 is closer to the unrounded result" in plumb(line, 1)
    (y,) = plumb.report(line, 1)["tensors"]
    assert y["closest"] == "openvino-runner-N1"
    assert y["mean_errors"][0] > 100 * y["mean_errors"][1] > 0 and y["mean_errors"][2] is None


def test_a_node_without_a_kernel_goes_to_onnx_runtime_and_the_report_says_so(plumb):
    model(
        """(float[3] x) => (float[3] y) { a = Neg(x)
          [cut] y = ai.onnx.ml.Binarizer<threshold=-0.5>(a) }""",
        domains=', "ai.onnx.ml": 1',
    )
    report = plumb.report("run model.onnx --onnxrt --ref")
    assert report["runners"][1]["fallbacks"] == ["node 'cut' (Binarizer)"]
    assert any("not verified against ONNX Runtime" in w for w in report["warnings"])
    plumb.refuses("run model.onnx --runner ref:fallback=none", "node 'cut'")


def test_the_fallback_takes_custom_operators_and_gives_maps(plumb):
    model("(float x) => (float y) { y = test.Triple(x) }", domains=', "test": 1')
    assert (
        outputs(plumb, f"--ref --custom-ops {ROOT}/build/tests/triple.so", x=np.float32(2))["y"]
        == 6
    )
    model(
        """(float[1,2] x) => (seq(map(int64, float)) y)
          { y = ai.onnx.ml.ZipMap<classlabels_int64s=[4,7]>(x) }""",
        domains=', "ai.onnx.ml": 1',
    )
    assert len(plumb.report("run model.onnx --onnxrt --ref --exact-names")["tensors"]) == 3


def test_values_inside_bodies_can_be_shown(plumb):
    model(LOOP, n=np.int64(2))
    found = outputs(plumb, "--ref --onnx-outputs twice", x=f32(1, 2))
    assert found["twice.length"] == 2 and list(found["twice[1]"]) == [6, 12]
    assert "w[0]" in outputs(plumb, "--runner ref:bodies=all", x=f32(1, 2))
    plumb.refuses("run model.onnx --onnxrt --onnx-outputs twice", "--ref")
    model("""(bool c, float[1] x) => (float[1] y) { y = If(c) <
      then_branch = a () => (float[1] t) { up = Neg(x) t = Abs(up) },
      else_branch = b () => (float[1] e) { down = Exp(x) e = Abs(down) }> }""")
    found = outputs(plumb, "--ref --onnx-outputs up down", c=np.bool_(True), x=f32(3))
    assert found["up"] == -3 and found["down.length"] == 0


def test_functions_take_attributes_and_defaults(plumb):
    onnx.save(
        onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "my": 1]>
      g (float[2] x) => (float[2] y) { a = my.Leak<slope=0.5>(x) y = my.Leak(a) }
      <domain: "my", opset_import: ["": 21]>
      Leak <slope: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""),
        "model.onnx",
    )
    assert list(outputs(plumb, x=f32(-8, 8))["y"]) == [-1, 8]


def test_a_loop_that_never_ends_times_out(plumb):
    model(LOOP.replace("Loop(n,", 'Loop("",').replace("Identity(go)", "Or(go, go)"))
    plumb.refuses("run model.onnx --ref --timeout 0.3", "Loop", "--timeout")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[bad] y = Add(x, z) z = Relu(y)", "cycle"),
        ("[bad] y = Add(x, nowhere)", "'nowhere'"),
        ("y = Relu(x) [bad] y = Neg(x)", "defined twice"),
        ("[bad] y = Softmax<axis=4>(x)", "axis 4"),
        ("[bad] y = Softmax<axes=0>(x)", "no attribute 'axes'"),
        ("[bad] y = Softmax<axis=1.0>(x)", "must be an integer"),
        ("[bad] y = Concat(x, x)", "'axis' is missing"),
        ("[bad] y = Rellu(x)", "did you mean Relu"),
        ("[bad] y = Gather(x, seven)", "index 7"),
        ("[bad] y = Add(x, seven)", "one type"),
        ("[bad] y = Tile(x, vast)", "overflows"),
        ("[bad] y = ConstantOfShape(large)", "GB"),
        ("z = Sub(seven, seven) [bad] q = Div(seven, z) y = Cast<to=1>(q)", "by zero"),
    ],
)
def test_bad_graphs_get_an_error_that_names_the_node(plumb, nodes, words):
    model(
        f"(float[3] x) => (float[] y) {{ {nodes} }}",
        seven=i64(7),
        vast=i64(2**62),
        large=i64(2**20, 2**20),
    )
    plumb.refuses("run model.onnx --ref", "node 'bad'", words)
    assert "Node 'bad'" in plumb("check lint model.onnx --ref", 1)
    assert "'bad'" in plumb("surgeon sanitize model.onnx --fold-constants -o out.onnx", (0, 2))


def test_a_function_that_calls_itself_is_refused(plumb):
    onnx.save(
        onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "my": 1]>
      g (float[2] x) => (float[2] y) { y = my.F(x) }
      <domain: "my", opset_import: ["my": 1]> F (p) => (q) { q = my.F(p) }"""),
        "model.onnx",
    )
    plumb.refuses("run model.onnx --ref", "calls itself")


def u8(*shape):
    return np.random.default_rng(0).integers(0, 255, shape, dtype=np.uint8)


H = {"g": normal(8), "b": normal(8, seed=1), "s": normal(2, 3, 8)}
QKV = {"w": normal(8, 24), "b": normal(24), "m": np.int32([[1, 1, 0], [1, 1, 1]])}
KV = {"k": normal(2, 3, 8, seed=1), "v": normal(2, 3, 8, seed=2)}
CACHE = {
    "pk": normal(2, 1, 4, 16),
    "pv": normal(2, 1, 4, 16, seed=1),
    "last": np.int32([4, 2]),
    "total": np.int32(5),
}
TURNS = {"cos": normal(9, 8), "sin": normal(9, 8, seed=1)}
# The shape of x, the node with MS for its domain, and its other inputs.
FUSIONS = {
    "gelu": ("2,3,8", "y = MS.Gelu(x)", {}),
    "bias_gelu": ("2,3,8", "y = MS.BiasGelu(x, b)", H),
    "fast_gelu": ("2,3,8", "y = MS.FastGelu(x, b)", H),
    "quick_gelu": ("2,3,8", "y = MS.QuickGelu(x)", {}),
    "skip": ("2,3,8", 'y, "", "", z = MS.SkipLayerNormalization<epsilon=1e-5>(x, s, g, b, g)', H),
    "skip_rms": ("2,3,8", "y = MS.SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, s, g)", H),
    "rms": ("2,3,8", "y = SimplifiedLayerNormalization<epsilon=1e-5>(x, g)", H),
    "fused_matmul": ("2,3,8", "y = MS.FusedMatMul<alpha=0.5, transB=1>(x, s)", H),
    "attention": ("2,3,8", "y = MS.Attention<num_heads=2>(x, w, b, m)", QKV),
    "attention_lengths": (
        "2,3,8",
        "y = MS.Attention<num_heads=2>(x, w, b, n)",
        QKV | {"n": np.int32([1, 3])},
    ),
    "attention_past": (
        "2,3,8",
        'y, z = MS.Attention<num_heads=2, unidirectional=1>(x, w, b, "", p)',
        QKV | {"p": normal(2, 2, 2, 5, 4)},
    ),
    "multi_head": ("2,3,8", "y = MS.MultiHeadAttention<num_heads=2>(x, k, v, b, m)", QKV | KV),
    "multi_head_past": (
        "2,3,8",
        'y, z, u = MS.MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, v, "", "", "", p, p)',
        KV | {"p": normal(2, 2, 5, 4)},
    ),
    "grouped_step": (
        "2,1,64",
        """y, z, u = MS.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1,
          local_window_size=2>(x, "", "", pk, pv, last, total, cos, sin)""",
        CACHE | TURNS,
    ),
    "grouped_prompt": (
        "1,3,32",
        """y, z, u = MS.GroupQueryAttention<num_heads=2, kv_num_heads=1,
          softcap=3.0>(x, k, k, "", "", last, total)""",
        {"k": normal(1, 3, 16), "last": np.int32([2]), "total": np.int32(3)},
    ),
    "rotary": (
        "2,3,32",
        "y = MS.RotaryEmbedding<interleaved=1>(x, at, cos, sin)",
        TURNS | {"at": i64(2)},
    ),
    "embed": (
        "1",
        "y, z = MS.EmbedLayerNormalization<epsilon=1e-5>(m, m, t, t, t, g, b, m)",
        H | {"m": QKV["m"], "t": normal(5, 8)},
    ),
    "four_bits": (
        "2,3,32",
        "y = MS.MatMulNBits<K=32, N=5, bits=4, block_size=16>(x, w, s, z0)",
        {"w": u8(5, 2, 8), "s": normal(10), "z0": u8(5)},
    ),
    "dynamic": (
        "2,3,8",
        "y = MS.DynamicQuantizeMatMul(x, w, s, z0, c)",
        {"w": u8(8, 4), "s": normal(4), "z0": u8(4), "c": normal(4)},
    ),
    "to_float": (
        "1",
        "y = MS.MatMulIntegerToFloat(a, w, x, s, z0, z0)",
        {"a": u8(3, 8), "w": u8(8, 4), "s": normal(4), "z0": u8(1)},
    ),
    # Forms of ONNX's own operators that its node tests leave out.
    "lstm": (
        "4,2,3",
        'y, z, u = LSTM<hidden_size=2, direction="bidirectional", clip=2.0>(x, w, r, "", n)',
        {"w": normal(2, 8, 3), "r": normal(2, 8, 2), "n": np.int32([4, 2])},
    ),
    "gru": (
        "4,2,3",
        'y, z = GRU<hidden_size=2, direction="reverse", linear_before_reset=1>(x, w, r, b)',
        {"w": normal(1, 6, 3), "r": normal(1, 6, 2), "b": normal(1, 12)},
    ),
    "grouped_conv": (
        "2,4,7,6",
        "y = Conv<group=2, dilations=[2,1], strides=[1,2], pads=[1,0,2,1]>(x, w, b)",
        {"w": normal(6, 2, 2, 3), "b": normal(6)},
    ),
    "grouped_deconv": (
        "2,4,3,3",
        "y = ConvTranspose<group=2, strides=[2,2], pads=[1,0,0,1]>(x, w, b)",
        {"w": normal(4, 3, 3, 2), "b": normal(6)},
    ),
    "roi_pool": (
        "1,2,9,9",
        "y = MaxRoiPool<pooled_shape=[2,3]>(x, r)",
        {"r": f32([0, 1, 2, 7, 6])},
    ),
    "einsum": (
        "2,3,3",
        'y = Einsum<equation="bii,...i,bj->j...">(x, a, c)',
        {"a": normal(4, 3), "c": normal(2, 5)},
    ),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_it_agrees_with_onnx_runtime_without_falling_back(plumb, name):
    shape, node, weights = FUSIONS[name]
    results = ", ".join(n for n in "yzu" if n in node.split(" = ")[0])
    used = {k: v for k, v in weights.items() if k in node.split("(")[1].rstrip(")").split(", ")}
    model(
        f"(float[{shape}] x) => ({results}) {{ {node.replace('MS', 'com.microsoft')} }}",
        domains=MICROSOFT,
        **used,
    )
    plumb(
        f"""run model.onnx --runner onnxrt:opt=none --runner ref:fallback=none
          --val-range [-1,1] {CLOSE}"""
    )
