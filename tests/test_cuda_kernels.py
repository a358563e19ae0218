"""The CUDA device's kernels in 16 and 8 bits, at the edges of their tiles."""

import ml_dtypes
import numpy as np
import pytest
from support import attention, i64, layers_of, model, normal

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def typed(name, dims):
    return f"{name}[{','.join(map(str, dims))}]"


def narrowed(dtype, **arrays):
    return {key: np.asarray(value).astype(TYPES[dtype]) for key, value in arrays.items()}


def many(cuda, count):
    """So many for the simulator's 4 processors, and as many for each of a real card's."""
    return count * 33 if cuda.device == "gpu" else count


@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "activation"),
    [
        ("float16", 1, 8, 8, "Relu"),
        ("float16", 49, 1096, 56, "Relu"),
        ("float16", 65, 200, 72, "Gelu"),
        ("bfloat16", 64, 256, 32, "Sigmoid"),
        ("float16", -530, 136, 200, "Relu"),
        ("float16", -1100, 64, 184, "Relu"),
        ("float16", -130, 640, 248, "Relu"),
    ],
)
def test_tiles_of_a_matrix_product(cuda, dtype, rows, depth, columns, activation):
    """A negative number of rows is to fill the card."""
    rows = rows if rows > 0 else many(cuda, -rows)
    model(
        f"""({typed(dtype, (rows, depth))} x, {typed(dtype, (rows, columns))} r) => (y) {{
            p = MatMul(x, w)  s = Mul(p, f)  q = Add(b, s)  a = Add(q, r)
            y = {activation}(a) }}""",
        **narrowed(
            dtype, w=normal(depth, columns) / depth**0.5, b=normal(columns), f=normal(1, columns)
        ),
    )
    assert cuda.check_engine() == ["matrix product"]


CONVOLUTIONS = {
    "pointwise": ((2, 24, 7, 5), (40, 24, 1, 1), "group=1"),
    "strided pointwise": ((1, 16, 10, 9), (16, 16, 1, 1), "strides=[2,2]"),
    "padded pointwise": ((1, 8, 4, 4), (8, 8, 1, 1), "pads=[1,0,0,1]"),
    "deep": ((1, 136, 7, 7), (32, 136, 3, 3), "pads=[1,1,1,1]"),
    "across images": ((-9, 16, 9, 8), (72, 16, 3, 3), "pads=[1,1,1,1]"),
    "strided": ((3, 64, 14, 11), (16, 64, 3, 3), "pads=[1,1,1,1], strides=[2,3]"),
    "dilated": ((1, 8, 11, 11), (8, 8, 3, 2), "dilations=[2,3], pads=[2,0,1,3]"),
    "stem": ((-2, 3, 38, 34), (64, 3, 7, 7), "pads=[3,3,3,3], strides=[2,2]"),
    "small stem": ((2, 1, 9, 12), (8, 1, 3, 5), "pads=[0,2,1,1], strides=[2,1]"),
    "line": ((2, 16, 30), (8, 16, 4), "pads=[2,1], strides=[3]"),
    "line of few channels": ((2, 2, 30), (8, 2, 5), "pads=[2,1], strides=[2]"),
    "depthwise": ((2, 16, 8, 8), (16, 1, 3, 3), "group=16, pads=[1,1,1,1]"),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_in_16_bits(cuda, name):
    x, w, attributes = CONVOLUTIONS[name]
    x = (x[0] if x[0] > 0 else many(cuda, -x[0]), *x[1:])
    size = np.prod(w[1:]) ** 0.5
    model(
        f"""({typed("float16", x)} x) => (y) {{
            r = Conv<{attributes}>(x, v, b)  c = Conv<{attributes}>(x, w, b)
            a = Add(r, c)  y = Relu(a) }}""",
        **narrowed("float16", w=normal(*w) / size, v=normal(*w, seed=1) / size, b=normal(w[0])),
    )
    assert cuda.check_engine() == ["convolution"] * 2


SCORES = {
    "plain": "t = Identity(s)",
    "masked": "d = Div(s, three)  t = Add(d, mask)",
    "biased": "d = Mul(s, half)  t = Add(bias, d)",
    "causal": "d = Mul(half, s)  t = Where(causal, d, lowest)",
}


@pytest.mark.parametrize(
    ("dtype", "name", "queries", "keys", "depth"),
    [
        ("float16", "plain", 1, 7, 8),
        ("float16", "masked", 50, 128, 64),
        ("float16", "biased", 17, 72, 24),
        ("bfloat16", "biased", 64, 128, 64),
        ("float16", "plain", 128, 64, 32),
        ("float16", "biased", 130, 197, 32),
        ("bfloat16", "causal", 27, 65, 128),
    ],
)
def test_attention_in_16_bits(cuda, dtype, name, queries, keys, depth):
    inputs = {"q": (2, queries, 2 * depth), "kv": (2, keys, 4 * depth), "mask": (2, 1, 1, keys)}
    model(
        f"""({", ".join(f"{typed(dtype, dims)} {key}" for key, dims in inputs.items())}) => (y) {{
            {attention(SCORES[name])} }}""",
        heads=i64(0, 0, 2, depth),
        merged=i64(0, 0, 2 * depth),
        causal=np.tri(queries, keys, 3, bool),
        **narrowed(dtype, three=3, half=0.5, lowest=-np.inf, bias=normal(1, 2, queries, keys)),
    )
    assert cuda.check_engine("--val-range [-1,1]") == ["attention"]
    assert cuda.report("inspect engine model.plumb")["profiles"][0]["reorders"] == 0


@pytest.mark.parametrize(
    ("dims", "node"),
    [
        ((5, 768), "LayerNormalization(x, g, g)"),
        ((2, 4099), "LayerNormalization(x, g)"),
        ((3, 40000), "Softmax(x)"),
        ((2, 300, 24), "Softmax<axis=1>(x)"),
        ((3, 64, 7, 7), "GlobalAveragePool(x)"),
        ((2, 16, 9, 9), "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)"),
        ((2, 5000), "ReduceMax(x)"),
    ],
    ids=str,
)
def test_rows_and_columns_in_16_bits(cuda, dims, node):
    graph = f"({typed('float16', dims)} x) => (y) {{ y = {node} }}"
    model(graph, **narrowed("float16", g=normal(dims[-1])))
    assert "reference" not in cuda.check_engine()


@pytest.mark.parametrize(
    ("source", "weights", "zero"),
    [
        (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fn, 0),
        (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn, 0),
        (np.int8, np.int8, 0),
        (np.int8, np.int8, -7),
        (np.uint8, np.int8, 130),
    ],
)
def test_quantized_products_keep_their_8_bits(cuda, source, weights, zero):
    model(
        """(float[2,24,64] x) => (y) {
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
            v = DequantizeLinear(w, scales)  p = MatMul(d, v)  a = Add(p, scales)  y = Relu(a) }""",
        w=(normal(64, 48) * 30).astype(weights),
        scale=np.float32(1 / 64),
        zero=np.array(zero, source),
        scales=np.abs(normal(48)) / 100,
    )
    assert cuda.check_engine() == ["elementwise", "matrix product"]
    assert layers_of(cuda)[1]["type"] == np.dtype(source).name.replace("_", "")
    if cuda.device == "gpu":
        assert "Checked 2 tactics" not in cuda.said, "cuBLASLt offers nothing"


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_no_tactic_turns_a_nan_into_a_number(cuda, op, dtype):
    dims = (1, 64, 8, 64)
    x = normal(*dims)
    x[0, 3, 2, 1] = np.nan
    weights = {"w": normal(64, 64, 1, 1) if op == "Conv" else normal(64, 64), "b": normal(64)}
    node = "p = Conv(x, w, b)" if op == "Conv" else "m = MatMul(x, w)  p = Add(m, b)"
    if dtype == "float16":
        x, weights = x.astype(np.float16), narrowed(dtype, **weights)
    np.savez("in.npz", x=x)
    model(f"({typed(dtype, dims)} x) => (y) {{ {node}  y = Relu(p) }}", **weights)
    line = f"convert model.onnx {cuda.flag} --verify-tactics --load-inputs in.npz -o model.plumb"
    assert "is wrong" not in cuda(line)


def test_sums_are_scaled_before_they_are_rounded_to_16_bits(cuda):
    graph = "(float16[16,64] x) => (y) { y = Gemm<alpha=0.001>(x, w) }"
    model(graph, w=np.full((64, 16), 3000, np.float16))
    assert cuda.check_engine("--val-range [1,2]") == ["matrix product"]


def test_a_wide_integer_is_rounded_to_bfloat16_once(cuda):
    model("(int64[N] x) => (y) { b = Cast<to=16>(x)  y = Cast<to=1>(b) }")
    ties = [(257 << shift) + step for shift in (10, 16, 40) for step in (-1, 0, 1)]
    np.savez("in.npz", x=i64(*ties, *(-tie for tie in ties), 0, -(2**63)))
    cuda(f"run model.onnx {cuda.flag} --ref --load-inputs in.npz --atol 0 --rtol 0")
