"""Generated and loaded inputs."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from support import assert_same, f32, model, polygraphy, relu

TYPES = [
    "float",
    "double",
    "float16",
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


def identity(*declarations, **options):
    names = [text.split()[-1] for text in declarations]
    outputs = ", ".join(f"{text}_out" for text in declarations)
    nodes = " ".join(f"{name}_out = Identity({name})" for name in names)
    return model(f"({', '.join(declarations)}) => ({outputs}) {{ {nodes} }}", **options)


def used(plumb, flags=""):
    text = plumb(f"run model.onnx --runner faulty --save-inputs used.npz {flags}")
    return dict(np.load("used.npz")), text


@pytest.mark.parametrize(
    "flags",
    [
        "--iterations 2",
        "--seed 0 --input-shapes *:[700] --val-range [3.7,99] x_uint64:[0,1e15] x_int8:[-9,127]",
        "--seed 4000000000 --input-shapes x_*:[9] --int-max 90 --float-min -4",
    ],
)
def test_inputs_are_polygraphys_bit_for_bit(release, flags):
    identity(*(f"{kind}[N] x_{kind}" for kind in TYPES))
    polygraphy(f"run model.onnx --onnxrt --save-inputs theirs.json {flags}")
    release(f"run model.onnx --onnxrt --save-inputs ours.json {flags}")
    assert Path("ours.json").read_bytes() == Path("theirs.json").read_bytes()


@pytest.mark.parametrize(
    ("name", "dtype", "bound"),
    [
        ("bfloat16", ml_dtypes.bfloat16, 1e30),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, 0.05),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, 500),
        ("float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, 300),
        ("float8e5m2", ml_dtypes.float8_e5m2, 70000),
        ("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, 1e-4),
        ("float4e2m1", ml_dtypes.float4_e2m1fn, 8),
    ],
)
def test_narrow_floats_round_as_ml_dtypes_does(plumb, name, dtype, bound):
    identity(f"{name}[999] x")
    drawn = np.random.RandomState(1).random_sample(999) * (2 * bound) - bound
    expected = {"x": drawn.astype(dtype).astype(np.float32)}
    assert_same(used(plumb, f"--val-range [{-bound},{bound}]")[0], expected)


def test_dimensions_of_one_name_get_one_size(plumb):
    identity("int64[batch, seq] ids", "float[batch, seq, seq] bias", "float[batch, other] rest")
    inputs, text = used(plumb, "--input-shapes ids:[2,5]")
    assert [x.shape for x in inputs.values()] == [(2, 5), (2, 5, 5), (2, 1)]
    assert "open dimensions of 'rest' were set to 1" in text


def test_a_wildcard_sizes_the_inputs_that_must_agree(plumb):
    model("(float[N] in_a, float[N] b) => (float[N] y) { c = Neg(b)  y = Add(in_a, c) }")
    assert used(plumb, "--input-shapes in_*:[5]")[0]["b"].shape == (5,)
    identity("float[N] in_a", "float[N] b")
    assert used(plumb, "--input-shapes in_*:[5]")[0]["b"].shape == (1,)


def test_names_may_hold_colons_and_commas(plumb):
    model('(float[N] "in:0", float[M] "a,b:0") => (float[N] y) { y = Mul("in:0", "a,b:0") }')
    inputs, _ = used(plumb, "--input-shapes in:0:[3] a,b:0,3 --val-range in:0:[2,2] a,b:0:[5,5]")
    assert_same(inputs, {"in:0": f32(2, 2, 2), "a,b:0": f32(5, 5, 5)})


def test_a_shape_tensor_takes_the_numbers_as_values(plumb):
    identity("int32[3] shape")
    assert_same(used(plumb, "--input-shapes shape:[4,0,6]")[0], {"shape": np.int32([4, 0, 6])})


def test_an_empty_mask_is_named_with_the_flag_that_mends_it(plumb):
    model("""(int64[1, 1] attention_mask) => (float[1, 1] y) {
        m = Cast<to = 1>(attention_mask)  y = Div(m, m) }""")
    run = "run model.onnx --onnxrt --validate --seed 2"
    assert "all zero in 1 of 1 rows" in (text := plumb(run, 1))
    assert "--val-range attention_mask:[1,1]" in text
    assert "[W]" not in plumb(f"{run} --val-range attention_mask:[1,1]")


X, K = f32([1, 2], [3, 4]), np.int64([7, 8])


def as_files(suffix):
    names = [f"k.{suffix}", f"x.{suffix}"]
    for name, array in zip(names, (K, X), strict=True):
        if suffix == "npy":
            np.save(name, np.asfortranarray(array.astype(array.dtype.newbyteorder(">"))))
        else:
            onnx.save_tensor(onnx.numpy_helper.from_array(array), name)
    return " ".join(names)


def as_test_data():
    Path("data/test_data_set_0").mkdir(parents=True, exist_ok=True)
    for i, array in enumerate((X, K)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"data/test_data_set_0/input_{i}.pb")
    return "data"


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.savez("d.npz", k=K, x=X) or "d.npz",
        lambda: np.savez_compressed("d.npz", x=X, k=K) or "d.npz",
        lambda: safetensors.numpy.save_file({"x": X, "k": K}, "d.bin", {"a": "b"}) or "d.bin",
        lambda: as_files("npy"),
        lambda: as_files("npy") and ".",
        lambda: as_files("pb"),
        as_test_data,
        lambda: as_test_data() + "/test_data_set_0",
    ],
    ids=["npz", "deflated", "safetensors", "npy", "npy_folder", "pb", "test_data", "one_set"],
)
def test_inputs_load_from(plumb, save):
    identity("float[2, 2] x", "int64[2] k")
    assert_same(used(plumb, f"--load-inputs {save()}")[0], {"x": X, "k": K})


def test_unnamed_arrays_go_by_position(plumb):
    np.savez("d.npz", X, K)
    for first, second in (("x", "t"), ("input_1", "a")):
        identity(f"float[2, 2] {first}", f"int64[2] {second}")
        for source in ("d.npz", as_test_data()):
            assert_same(used(plumb, f"--load-inputs {source}")[0], {first: X, second: K})


def test_files_follow_one_another_as_iterations(plumb):
    identity("float[2, 2] x")
    np.save("first.npy", X)
    np.save("second.npy", -X)
    np.savez("third.npz", x=2 * X)
    inputs, _ = used(plumb, "--load-inputs first.npy second.npy third.npz")
    assert_same(inputs, {"0/0/x": X, "0/1/x": -X, "0/2/x": 2 * X})


@pytest.mark.parametrize(
    ("given", "fitted", "warning"),
    [
        (np.float64([[1, 2, 3]]), f32([1, 2, 3]), "cast from float64 to float32"),
        (
            f32([1, 4], [2, 5], [3, 6]),
            f32([1, 2, 3], [4, 5, 6]),
            "transposed from (3, 2) to (2, 3)",
        ),
        (f32(1, 2, 3), f32([1, 2, 3]), "reshaped from (3,) to (1, 3)"),
    ],
)
def test_loaded_inputs_are_fitted_with_a_warning(plumb, given, fitted, warning):
    relu()
    np.savez("d.npz", x=given)
    inputs, text = used(plumb, "--load-inputs d.npz")
    assert_same(inputs, {"x": fitted})
    assert warning in text


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.int8([[1, 2, 3]])}, "no data for the input 'k'"),
        (
            {"x": np.int8([[1, 2, 3, 4, 5, 6]]), "k": K},
            "shape (1, 6), and the model takes ('N', 3)",
        ),
        ({"x": f32([1, 2.5, 3]), "k": K}, "int8 cannot hold the value 2.5"),
        ({"x": np.int32([[1, 2, 300]]), "k": K}, "int8 cannot hold the value 300"),
        ({"x": np.array([["1", "2", "3"]]), "k": K}, "string cannot be cast to int8"),
        ({"x": np.array([None]), "k": K}, "pickled"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(plumb, arrays, words):
    identity("int8[N, 3] x", "int64[2] k")
    np.savez("d.npz", **arrays)
    plumb.refuses("run model.onnx --onnxrt --load-inputs d.npz", words)


def test_data_loader_script_gives_the_iterations(plumb):
    identity("float[2] x")
    Path("load.py").write_text(
        "def many():\n    for i in range(12):\n        yield {'x': [i, 0.5]}"
    )
    inputs, _ = used(plumb, "--data-loader-script load.py:many")
    assert_same(inputs, {f"0/{i}/x": f32(i, 0.5) for i in range(12)})


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("def load_data():\n    yield {'x': [1, 2]}\n    raise OSError('gone')", "OSError: gone"),
        ("def other(): pass", "no function 'load_data'"),
        ("def load_data(): return []", "gave no inputs"),
    ],
)
def test_a_failing_script_stops_the_run(plumb, source, printed):
    identity("float[2] x")
    Path("load.py").write_text(source)
    assert printed in plumb.refuses(
        "run model.onnx --onnxrt --data-loader-script load.py", "load.py"
    )


def test_safetensors_of_another_size_than_their_type_are_refused(plumb):
    data = safetensors.numpy.save({"x": np.ones(3, np.float64)})
    Path("d.safetensors").write_bytes(data.replace(b"F64", b"F32"))
    plumb.refuses("inspect data d.safetensors", "take 12 bytes", "span 24")
