"""Every tactic of every kind of layer, judged by the reference, and what is fused into each."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import GPUS, attention, f32, i64, layers_of, model, normal

FLAGS = Path("/proc/cpuinfo").read_text().split()
LEVELS = {"portable": True, "avx2": "avx2" in FLAGS, "avx512": "avx512dq" in FLAGS}


@pytest.fixture(params=[*LEVELS, *GPUS])
def check(request, plumb):
    if not LEVELS.get(request.param, True):
        pytest.skip("this CPU lacks the instructions")
    plumb.on("cpu" if request.param in LEVELS else request.param).env["PLUMB_SIMD"] = request.param
    return plumb.check_engine


def shape(dims):
    return f"float[{','.join(map(str, dims))}]"


def scalar(value):
    return np.array(value, np.float32)


CONVOLUTIONS = {
    "pointwise": ((2, 24, 7, 5), (40, 24, 1, 1), ""),
    "strided pointwise": ((1, 16, 9, 9), (16, 16, 1, 1), "strides=[2,2]"),
    "padded pointwise": ((1, 8, 4, 4), (8, 8, 1, 1), "pads=[1,0,0,1]"),
    "winograd": ((2, 16, 13, 10), (48, 16, 3, 3), "pads=[1,1,1,1]"),
    "winograd without padding": ((1, 32, 7, 21), (16, 32, 3, 3), ""),
    "winograd with wide padding": ((1, 16, 2, 1), (16, 16, 3, 3), "pads=[7,3,0,6]"),
    "strided winograd": ((2, 16, 13, 10), (48, 16, 3, 3), "pads=[1,1,1,1], strides=[2,2]"),
    "strided winograd, ragged": ((1, 32, 4, 19), (16, 32, 3, 3), "pads=[0,5,6,0], strides=[2,2]"),
    "stem": ((1, 3, 23, 20), (16, 3, 7, 7), "pads=[3,3,3,3], strides=[2,2]"),
    "deep": ((1, 130, 5, 5), (7, 130, 3, 3), 'auto_pad="SAME_LOWER", strides=[2,1]'),
    "dilated": ((1, 8, 11, 11), (8, 8, 3, 2), "dilations=[2,3], pads=[2,0,1,3]"),
    "groups": ((1, 32, 6, 6), (16, 16, 3, 3), "group=2, pads=[1,1,1,1]"),
    "depthwise": ((1, 16, 8, 8), (16, 1, 3, 3), "group=16, strides=[2,2]"),
    "line": ((2, 5, 30), (9, 5, 4), "pads=[2,1], strides=[3]"),
    "volume": ((1, 4, 5, 5, 5), (8, 4, 2, 3, 2), "pads=[0,1,1,1,1,0]"),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_takes_batch_norm_residual_and_activation(check, name):
    x, w, attributes = CONVOLUTIONS[name]
    conv = f"Conv<{attributes}>" if attributes else "Conv"
    weights = {key: normal(w[0], seed=i) for i, key in enumerate(["b", "g", "s", "m"])}
    model(
        f"""({shape(x)} x) => (y) {{
            r = {conv}(x, v)
            c = {conv}(x, w, b)
            n = BatchNormalization(c, g, s, m, var)
            a = Add(r, n)
            y = Relu(a) }}""",
        w=normal(*w),
        v=normal(*w, seed=1),
        var=np.abs(normal(w[0])) + 0.5,
        **weights,
    )
    assert check() == ["convolution"] * 2


@pytest.mark.parametrize(
    "attributes",
    ["strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]", "group=2, dilations=[2,1]"],
)
def test_deconvolution(check, attributes):
    graph = f"(float[2,8,5,4] x) => (y) {{ c = ConvTranspose<{attributes}>(x, w)  y = Tanh(c) }}"
    model(graph, w=normal(8, 8, 3, 3))
    assert check() == ["deconvolution"]


# Below, at and above a tile's 6 rows and a panel's 8, 16 or 64 columns, and past each depth.
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (5, 3, 15), (6, 4, 16), (7, 17, 65), (9, 512, 64), (301, 1030, 35)],
)
def test_matrix_product_takes_bias_residual_and_activation(check, rows, depth, columns):
    model(
        f"""(float[{rows},{depth}] x, float[{rows},{columns}] r) => (y) {{
            p = MatMul(x, w)  s = Mul(p, f)  q = Add(b, s)  a = Add(q, r)  y = Gelu(a) }}""",
        w=normal(depth, columns) / depth**0.5,
        b=normal(columns),
        f=normal(1, columns),
    )
    assert check() == ["matrix product"]


@pytest.mark.parametrize(
    ("a", "b"),
    [((2, 3, 7, 5), (2, 3, 5, 70)), ((3, 1, 7, 400), (4, 400, 9)), ((7, 5), (2, 5, 3))]
    + [((5,), (2, 5, 3)), ((2, 4, 5), (5,)), ((5,), (5,))],
    ids=str,
)
@pytest.mark.parametrize("constant", [None, "a", "b"])
def test_matrix_products_broadcast(check, a, b, constant):
    shapes = {"a": a, "b": b}
    inputs = ", ".join(f"{shape(dims)} {key}" for key, dims in shapes.items() if key != constant)
    weights = {constant: normal(*shapes[constant])} if constant else {}
    model(f"({inputs}) => (y) {{ y = MatMul(a, b) }}", **weights)
    assert check() == ["matrix product"]


def test_gemm_turns_and_scales(check):
    graph = "(float[20,9] x) => (y) { y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, c) }"
    model(graph, w=normal(70, 20), c=normal(1, 70))
    assert check() == ["matrix product"]


ACTIVATIONS = {
    "LeakyRelu": "y = LeakyRelu<alpha=0.3>(p)",
    "Clip": "y = Clip(p, half, three)",
    "Sigmoid": "y = Sigmoid(p)",
    "HardSigmoid": "y = HardSigmoid(p)",
    "HardSwish": "y = HardSwish(p)",
    "SiLU": "s = Sigmoid(p)  y = Mul(p, s)",
    "GELU": "d = Div(p, root)  e = Erf(d)  a = Add(e, one)  m = Mul(p, a)  y = Mul(m, half)",
    "GELU by tanh": """h = Mul(p, half)  c = Pow(p, three)  k = Mul(c, small)  a = Add(p, k)
        u = Mul(a, slope)  t = Tanh(u)  g = Add(t, one)  y = Mul(h, g)""",
}
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 2**0.5, "small": 0.044715}
NUMBERS = {key: scalar(value) for key, value in (NUMBERS | {"slope": (2 / np.pi) ** 0.5}).items()}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_fused_however_they_are_written(check, name):
    graph = f"(float[1,16,6,6] x) => (y) {{ p = Conv<pads=[1,1,1,1]>(x, w)  {ACTIVATIONS[name]} }}"
    model(graph, w=normal(16, 16, 3, 3) / 4, **NUMBERS)
    assert check() == ["convolution"]


def test_a_changed_constant_is_no_gelu(check):
    graph = f"(float[4,8] x) => (y) {{ p = MatMul(x, w)  {ACTIVATIONS['GELU']} }}"
    model(graph, w=normal(8, 8), **NUMBERS | {"root": scalar(1.4143)})
    assert check() == ["matrix product", "elementwise"]


FUNCTIONS = "Exp Erf Tanh Sigmoid Gelu Softplus Elu Relu Reciprocal Round Sqrt Log IsNaN"


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_functions_are_exact_over_their_whole_range(device, op):
    model(f"(float[N] x) => (y) {{ y = {op}(x) }}")
    sizes = np.concatenate([np.logspace(-30, 30, 3000), np.linspace(0, 110, 9000)])
    specials = [np.nan] if op == "Gelu" else [np.nan, np.inf]
    np.savez("in.npz", x=f32(*sizes, *-sizes, *specials, *-np.array(specials)))
    atol = "2e-7" if op == "Gelu" else "3e-38"
    same = "--nans-compare-equal --infinities-compare-equal"
    device(
        f"run model.onnx {device.flag} --ref --load-inputs in.npz --rtol 6e-7 --atol {atol} {same}"
    )


DECOMPOSED_NORM = """m = ReduceMean(x, last)  d = Sub(x, m)  p = Pow(d, two)
    v = ReduceMean(p, last)  e = Add(v, small)  s = Sqrt(e)  n = Div(d, s)
    t = Mul(n, g)  y = Add(t, b)"""
NORMS = {
    "whole": "y = LayerNormalization<epsilon=0.1>(x, g, b)",
    "decomposed": DECOMPOSED_NORM,
    "RMS": """p = Pow(x, two)  v = ReduceMean(p, last)  e = Add(v, small)  s = Sqrt(e)
        i = Div(one, s)  n = Mul(x, i)  y = Mul(g, n)""",
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("width", [3, 300])
def test_norms_are_one_layer(check, name, width):
    graph = f"(float[2,50,{width}] x) => (y) {{ {NORMS[name]} }}"
    model(graph, g=normal(width), b=normal(width, seed=1), last=i64(-1), **NUMBERS)
    assert check() == ["norm"]


def test_a_mean_over_another_axis_is_no_norm(check):
    graph = f"(float[2,6,6] x) => (y) {{ {DECOMPOSED_NORM} }}"
    model(graph, g=normal(6), b=normal(6), last=i64(1), **NUMBERS)
    assert "norm" not in check()


SCORES = {
    "plain": "t = Identity(s)",
    "masked": "d = Div(s, three)  t = Add(d, mask)",
    "causal": "d = Mul(half, s)  t = Where(causal, d, lowest)",
    "capped": "d = Add(s, mask)  e = Abs(d)  t = Sub(two, e)",
}


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(("queries", "keys"), [(1, 7), (50, 64), (27, 530)])
def test_attention_is_one_layer_on_views_of_its_inputs(plumb, check, name, queries, keys):
    model(
        f"""(float[2,{queries},60] q, float[2,{keys},120] kv, float[2,1,1,{keys}] mask) => (y) {{
            {attention(SCORES[name])} }}""",
        heads=i64(0, 0, 3, 20),
        merged=i64(0, 0, 60),
        causal=np.tri(queries, keys, 3, bool),
        lowest=scalar(np.finfo(np.float32).min),
        **NUMBERS,
    )
    assert check() == ["attention"]
    assert plumb.report("inspect engine model.plumb")["profiles"][0]["reorders"] == 0


def test_a_chain_broadcasts_and_changes_types(check):
    model(
        """(float[2,16,5,33] x, int64[2,16,5,33] n) => (y) {
            a = Mul(x, g)  b = Greater(a, half)  m = Mul(n, n)  f = Cast<to=1>(m)
            c = Where(b, f, x)  d = Max(c, a, row)  y = Cast<to=10>(d) }""",
        g=normal(16, 1, 1),
        row=normal(33),
        **NUMBERS,
    )
    assert check() == ["elementwise"]


def test_a_long_chain_is_cut_into_layers(check):
    steps = "  ".join(f"x{i + 1} = Add(x{i}, c{i})" for i in range(40))
    model(f"(float[600] x0) => (x40) {{ {steps} }}", **{f"c{i}": normal(600) for i in range(40)})
    assert check() == ["elementwise"] * 6


LONE = {
    "MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)": "pool",
    "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)": "pool",
    "AveragePool<kernel_shape=[2,2], pads=[1,1,0,0], count_include_pad=1>(x)": "pool",
    "GlobalAveragePool(x)": "reduction",
    "GlobalMaxPool(x)": "reduction",
    "ReduceSum<keepdims=0>(x, middle)": "reduction",
    "ReduceMin(x)": "reduction",
    "Softmax(x)": "softmax",
    "LogSoftmax<axis=1>(x)": "softmax",
    "Concat<axis=1>(x, x, x, x, x, x, x, x, x, x)": "concat",
    "Concat<axis=-1>(x, edge)": "concat",
    "Gather<axis=2>(x, picked)": "gather",
    "ReduceSum(x, apart)": "reference",
}


@pytest.mark.parametrize("node", LONE)
def test_layers_of_one_node(check, node):
    axes = {"middle": i64(1, 2), "apart": i64(0, 2), "picked": i64(-1, 0, 3)}
    model(f"(float[2,16,9,11] x) => (y) {{ y = {node} }}", edge=normal(2, 16, 9, 2), **axes)
    assert check() == [LONE[node]]


def small_network():
    model(
        f"""(float[2,16,8,8] x0) => (float[2,64,24] z) {{
            c = Conv<pads=[1,1,1,1]>(x0, w, b)  r = Relu(c)
            pooled = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)
            f = Reshape(pooled, flat)  x = Transpose<perm=[0,2,1]>(f)  {DECOMPOSED_NORM}
            yt = Transpose<perm=[0,2,1]>(y)  scores = MatMul(y, yt)  weights = Softmax(scores)
            mixed = MatMul(weights, y)  z = MatMul(mixed, u) }}""",
        w=normal(16, 16, 3, 3) / 12,
        g=normal(16) / 4,
        b=normal(16),
        u=normal(16, 24),
        last=i64(-1),
        flat=i64(2, 16, 64),
        **NUMBERS,
    )


@pytest.mark.parametrize(
    ("flag", "dtype"), [("bf16", "bfloat16"), ("fp16", "float16"), ("int8", "int8")]
)
def test_narrow_types_are_obeyed(plumb, check, flag, dtype):
    small_network()
    plumb(f"convert model.onnx --{flag} --no-verify --val-range [-2,2] -o low.onnx")
    assert "reference" not in check(path="low.onnx")
    types = {layer["kind"]: layer["type"] for layer in layers_of(plumb)}
    assert types["convolution"] == types["matrix product"] == dtype


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.int8, -7), (np.uint8, 130)])
@pytest.mark.parametrize("op", ["Conv<pads=[1,1,1,1]>", "MatMul"])
def test_int8_sums_do_not_saturate(check, dtype, zero, op):
    """Pairs of the largest products overflow 16 bits, which oneDNN's older kernels sum in."""
    weights = np.random.default_rng(1).choice([127, 125, -128], (33, 33, 3, 3)).astype(np.int8)
    model(
        f"""(float[2,33,6,33] x) => (y) {{
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
            v = DequantizeLinear<axis={int(op == "MatMul")}>(w, scales)
            p = {op}(d, v)  y = Add(p, d) }}""",
        w=weights[:, :, 0, 0].copy() if op == "MatMul" else weights,
        scale=scalar(1 / 64),
        zero=np.array(zero, dtype),
        scales=np.abs(normal(33)) / 100,
    )
    assert check("--atol 1e-3").count("elementwise") == 2


def test_an_int8_product_adds_its_residual_whichever_tactic_runs_first(release):
    """Some of oneDNN's kernels get this right only after another one has run."""
    model(
        """(int8[6,16] x, float[6,3] r) => (float[6,3] y) {
            a = DequantizeLinear(x, scale)  b = DequantizeLinear(w, scale)
            p = MatMul(a, b)  y = Add(p, r) }""",
        w=(normal(16, 3) * 30).astype(np.int8),
        scale=scalar(0.01),
    )
    for seed in range(1, 31):
        release(f"run model.onnx --runner cpu:tactic_seed={seed} --ref --val-range [-9,9]")


def test_float16_overflow_shows(device):
    graph = f"(float[2,8] x) => (float[2,8] y) {{ {DECOMPOSED_NORM} }}"
    model(graph, g=normal(8), b=normal(8), last=i64(-1), **NUMBERS)
    device("convert model.onnx --fp16 --no-verify -o half.onnx")
    line = "--val-range [-900,900] --atol 0.02"
    device(f"run half.onnx {device.flag} --ref {line}")
    device(f"run model.onnx {device.flag} --fp16 --ref {line}", 1)


def test_every_float16_and_bfloat16_is_rounded_to_even(device):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(invalid="ignore"):
        ties = (halves[:-1] + halves[1:]) / 2
    brains = ((np.arange(65536, dtype=np.uint32) << 16) + 0x8000).view(np.float32)
    np.savez("in.npz", x=np.concatenate([halves, ties, np.nextafter(ties, 0), brains]))
    half, brain = onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
    model(
        f"""(float[N] x) => (h, y, z) {{
            h = Cast<to={half}>(x)  y = Cast<to=1>(h)
            b = Cast<to={brain}>(x)  z = Cast<to=1>(b) }}"""
    )
    same = "--nans-compare-equal --infinities-compare-equal --atol 0 --rtol 0"
    device(f"run model.onnx {device.flag} --ref --load-inputs in.npz {same}")


@pytest.mark.parametrize("channels", [3, 16])
def test_a_convolution_and_its_transpose_may_share_a_weight(plumb, channels):
    graph = f"(float[1,{channels},8,8] x) => (y) {{ a = Conv(x, w)  y = ConvTranspose(a, w) }}"
    model(graph, w=normal(channels, channels, 3, 3))
    assert " 0 bad" in plumb("debug build model.onnx --threads 1 --until 40")


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (21, "s = Abs(x)  a = Mul(x, s)  y = QuantizeLinear<axis=0>(a, s)"),
        (21, "s = Neg(x)  a = CastLike(odd, s)  y = Add(a, s)"),
        (21, "s = Sign(x)  n = Neg(s)  y = Pow(n, odd)"),
        (7, "y = Clip<min=0.7, max=0.2>(x)"),
        (
            21,
            """r = Reshape(x, row)  far = Add(r, mean)  b = Reshape(far, row)
            y = BatchNormalization(b, one, one, mean, one)""",
        ),
        (
            21,
            """r = Reshape(x, line)
            y = MaxPool<kernel_shape=[2], dilations=[5], pads=[1,1]>(r)""",
        ),
    ],
)
def test_corners_of_the_elementwise_nodes_and_pools(device, opset, nodes):
    numbers = {"mean": f32(1e4, 2e4, 3e4, 4e4), "one": f32(0.1, 0.2, 0.3, 0.4)}
    shapes = {"row": i64(1, 4), "line": i64(1, 1, 4), "odd": i64(2**24 + 1)}
    model(f"(float[4] x) => (y) {{ {nodes} }}", opset=opset, **numbers, **shapes)
    device(f"run model.onnx {device.flag} --ref --infinities-compare-equal")
