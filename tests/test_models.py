"""Reading, marking and writing ONNX."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import DIGITS, SAMPLES, assert_same, f32, model, relu

WEIGHT = np.random.default_rng(0).standard_normal((200, 100)).astype(np.float32)
NUMBER_TYPES = [
    t for name, t in TensorProto.DataType.items() if not re.match("UND|STR|COMP|BOOL", name)
]
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def matmul(path="model.onnx", **saving):
    proto = model("(float[1, 200] x) => (float[1, 100] y) { y = MatMul(x, w) }", path, w=WEIGHT)
    if saving:
        onnx.save(proto, path, save_as_external_data=True, **saving)
    return proto


def outputs(plumb, flags="", runner="--onnxrt", path="model.onnx"):
    plumb(f"run {path} {runner} --save-inputs in.npz --save-outputs out.npz {flags}")
    return dict(np.load("out.npz"))


def assert_multiplies(plumb, path, flags=""):
    for runner in ("--onnxrt", "--openvino"):
        y = outputs(plumb, flags, runner, path)["y"]
        np.testing.assert_allclose(y, np.load("in.npz")["x"] @ WEIGHT, atol=1e-4)


def shown_values(plumb, proto):
    onnx.save(proto, "model.onnx")
    text = plumb("inspect model model.onnx --show weights")
    return re.findall(r"[^\s\[\]]+", text.split("Values:")[1].split("----")[0])


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", NUMBER_TYPES, ids=TensorProto.DataType.Name)
def test_weights_of_every_type_decode(plumb, dtype, raw):
    numpy_type = helper.tensor_dtype_to_np_dtype(dtype)
    if numpy_type.itemsize == 1:  # Every bit pattern.
        bits = re.match(r"\D+(\d)", TensorProto.DataType.Name(dtype)).group(1)
        values = np.arange(2 ** int(bits), dtype=np.uint8).view(numpy_type)[1:]
    else:
        values = np.frombuffer(np.random.default_rng(dtype).bytes(792), numpy_type)
    tensor = numpy_helper.from_array(values, "w")
    if not raw:
        field = helper.tensor_dtype_to_field(dtype)
        stored = {"float_data": "f4", "double_data": "f8"}.get(field, f"u{numpy_type.itemsize}")
        stored = numpy_type if numpy_type.kind == "i" else stored
        getattr(tensor, field).extend(np.frombuffer(tensor.raw_data, stored).tolist())
        tensor.ClearField("raw_data")
    proto = relu()
    proto.graph.initializer.append(tensor)
    shown = shown_values(plumb, proto)
    if "INT" in TensorProto.DataType.Name(dtype):
        assert [int(text) for text in shown] == [int(value) for value in values]
    else:
        wide = np.float64 if dtype == TensorProto.DOUBLE else np.float32
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(np.array(shown, wide), values.astype(wide))


@pytest.mark.parametrize(
    ("dtype", "values", "shown"),
    [
        (TensorProto.STRING, [b"a", "é".encode()], ["'a'", "'é'"]),
        (TensorProto.BOOL, [True, False], ["True", "False"]),
        (TensorProto.COMPLEX64, [1 + 2j, -3j], ["1+2j", "-0-3j"]),
        (TensorProto.COMPLEX128, [1 + 2j, 0.1], ["1+2j", "0.1+0j"]),
    ],
)
def test_weights_that_are_not_real_numbers_decode(plumb, dtype, values, shown):
    proto = relu()
    proto.graph.initializer.append(helper.make_tensor("w", dtype, [2], values))
    assert shown_values(plumb, proto) == shown


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights_are_shown_and_run(plumb, indices):
    proto = model("(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(f32(7, 8), "w"), numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert shown_values(plumb, proto) == list("070008")
    assert_same(outputs(plumb, "--val-range [0,0]"), {"y": f32([0, 7, 0], [0, 0, 8])})


def test_saving_keeps_every_field_known_or_not(plumb):
    proto = onnx.load(SAMPLES / "subgraph.onnx")
    proto.doc_string = proto.graph.doc_string = proto.graph.node[0].doc_string = "words"
    helper.set_model_props(proto, {"key": "value"})
    proto.graph.node[0].MergeFromString(b"\xfa\x07\x06future")
    onnx.save(proto, "model.onnx")
    plumb("run model.onnx --onnxrt --save-onnx saved.onnx")
    assert onnx.load("saved.onnx").SerializeToString() == proto.SerializeToString()


def test_unusual_encodings_are_read_and_saved_as_protobuf_reads_them(plumb):
    def field(number, *parts):
        return bytes([number << 3 | 2, len(data := b"".join(parts))]) + data

    three, named, floats = b"\x08\3", field(2, b"N"), b"\x08\1"
    shape = field(2, field(1, three, named), field(1, named, three))
    # A sequence gives way to a tensor, whose two parts merge.
    kind = field(4), field(1, floats), field(1, shape)
    value = field(11, field(1, b"z"), field(2, *kind))
    unpacked, group = b"\x25" + f32(3).tobytes(), b"\xa3\x06\x08\1\xa4\x06"
    values = field(4, f32(1, 2).tobytes()), group, unpacked
    weight = field(5, field(8, b"w"), field(1, b"\3"), b"\x10\7\x10\1", *values)
    relu()
    with open("model.onnx", "ab") as file:
        file.write(field(7, value, weight))
    said = plumb("inspect model model.onnx --show weights")
    assert "z [dtype=float32, shape=('N', 3)]" in said and "[1 2 3]" in said
    plumb("convert model.onnx --no-verify -o saved.onnx")
    assert onnx.load("saved.onnx").graph == onnx.load("model.onnx").graph


def test_a_marked_model_is_saved_valid(plumb):
    marked = outputs(
        plumb,
        "--onnx-outputs mark all --onnx-exclude-outputs logits --save-onnx m.onnx",
        path=DIGITS,
    )
    onnx.checker.check_model("m.onnx", full_check=True)
    names = [node.output[0] for node in onnx.load(DIGITS).graph.node][:-1]
    found = onnxruntime.InferenceSession("m.onnx").run(names, dict(np.load("in.npz")))
    assert_same(marked, dict(zip(names, found, strict=True)))


def test_external_data_is_replaced_and_not_appended_to(plumb):
    matmul()
    for source in ("model.onnx", "model.onnx", "saved.onnx"):
        plumb(f"run {source} --onnxrt --save-onnx saved.onnx --save-external-data weights.bin")
        assert os.path.getsize("weights.bin") == WEIGHT.nbytes
        np.testing.assert_array_equal(
            numpy_helper.to_array(onnx.load("saved.onnx").graph.initializer[0]), WEIGHT
        )
    plumb("run saved.onnx --onnxrt --save-onnx whole.onnx")
    os.remove("weights.bin")
    assert_multiplies(plumb, "whole.onnx")


def test_external_data_runs_from_another_folder(plumb):
    Path("data").mkdir()
    matmul("data/model.onnx", location="w.bin")
    os.rename("data/model.onnx", "model.onnx")
    plumb.refuses("run model.onnx --onnxrt", "w.bin is missing", "--external-data-dir")
    assert "1 of them external" in plumb("inspect model model.onnx --ignore-external-data")
    assert_multiplies(plumb, "model.onnx", "--external-data-dir data")


def test_the_links_of_a_hugging_face_cache_work(plumb):
    snapshot, blobs = Path("models--a--b/snapshots/1234/onnx"), Path("models--a--b/blobs")
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    matmul(str(snapshot / "model.onnx"), location="model.onnx_data")
    for name, digest in (("model.onnx", "aa"), ("model.onnx_data", "bb")):
        (snapshot / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert_multiplies(plumb, snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("location", "../secret.bin", "outside the model's folder"),
        ("location", "sub/../../secret.bin", "outside the model's folder"),
        ("location", "{cwd}/secret.bin", "outside the model's folder"),
        ("location", "link.bin", "is a link to"),
        ("location", "pointer.bin", "Git LFS"),
        ("location", "sub", "not a plain file"),
        ("offset", "8", "cut short"),
        ("offset", "-8", "no size"),
    ],
)
def test_bad_external_data_is_refused(plumb, key, value, words):
    Path("m/sub").mkdir(parents=True)
    matmul("m/model.onnx", location="w.bin")
    Path("secret.bin").write_bytes(WEIGHT.tobytes())
    Path("m/link.bin").symlink_to("../secret.bin")
    Path("m/pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    proto = onnx.load("m/model.onnx", load_external_data=False)
    entry = next(e for e in proto.graph.initializer[0].external_data if e.key == key)
    entry.value = value.format(cwd=Path.cwd())
    Path("m/model.onnx").write_bytes(proto.SerializeToString())
    plumb.refuses("run m/model.onnx --onnxrt", "weight 'w'", words)


def test_a_model_over_2_gb_runs_marked(release):
    proto = model("(int64[1] i) => (float[1, 1024] y) { row = Gather(table, i)  y = Neg(row) }")
    rows = 600_000
    table = proto.graph.initializer.add(
        name="table", data_type=1, dims=[rows, 1024], data_location=1
    )
    table.external_data.add(key="location", value="table.bin")
    Path("model.onnx").write_bytes(proto.SerializeToString())
    with open("table.bin", "wb") as file:
        file.seek((rows - 1) * 4096)
        file.write(np.full(1024, 2, np.float32).tobytes())
    found = outputs(release, f"--onnx-outputs mark all --val-range [{rows - 1},{rows - 1}]")
    assert (found["row"] == 2).all() and (found["y"] == -2).all()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (DIGITS.read_bytes()[:20000], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "git lfs pull"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"just some text", "not an ONNX model"),
        (b'{"lst": []}', "holds data"),
        (b"PK\3\4" + bytes(40), "ZIP archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(plumb, content, words):
    Path("model.onnx").write_bytes(content)
    plumb.refuses("run model.onnx --onnxrt", "model.onnx", words)
    plumb.refuses("inspect model model.onnx", "model.onnx", words)


def test_mark_all_reaches_sequences_and_bfloat16(plumb):
    model("""(float[4] x) => (float[2] y) <int64 two = {2}, int64 one = {1}> {
        half = Cast<to = 16>(x)  wide = Cast<to = 1>(half)
        pieces = SplitToSequence(wide, two)  y = SequenceAt(pieces, one) }""")
    np.savez("x.npz", x=f32(1, 1.005, 3.14159, 70000))
    rounded = f32(1, 1.0078125, 3.140625, 70144)
    expected = {
        "half": rounded,
        "wide": rounded,
        "pieces[0]": rounded[:2],
        "pieces[1]": rounded[2:],
        "pieces.length": np.array(2),
        "y": rounded[2:],
    }
    assert_same(outputs(plumb, "--onnx-outputs mark all --load-inputs x.npz"), expected)
    assert "half [dtype=bfloat16" in plumb("inspect data out.npz")


def test_sequences_optionals_and_strings_go_in_and_out(plumb):
    model("""(seq(float[2]) s, optional(float[2]) o, string[2] t)
        => (float[N] all, bool has, string[2] u) {
        all = ConcatFromSequence<axis = 0>(s)  has = OptionalHasElement(o)  u = Identity(t) }""")
    assert outputs(plumb)["has"]
    np.savez(
        "given.npz", **{"s[0]": f32(1, 2), "s[1]": f32(3, 4), "s[2]": f32(5, 6), "t": ["é", ""]}
    )
    expected = {"all": f32(1, 2, 3, 4, 5, 6), "has": np.array(False), "u": np.array(["é", ""])}
    found = outputs(plumb, "--load-inputs given.npz")
    assert_same(found, expected)


def test_large_weights_inside_subgraphs_and_constants_run(plumb):
    proto = model("""(float[1, 200] x) => (float[1, 100] y) <bool yes = {1}> {
        y = If(yes) <then_branch = a () => (float[1, 100] p) { p = MatMul(x, w) },
                     else_branch = b () => (float[1, 100] q) { q = MatMul(x, w) }> }""")
    first, second = (attribute.g for attribute in proto.graph.node[0].attribute)
    second.initializer.append(numpy_helper.from_array(-WEIGHT, "w"))
    typed = helper.make_tensor("", TensorProto.FLOAT, WEIGHT.shape, WEIGHT)
    first.node.insert(0, helper.make_node("Constant", [], ["w"], value=typed))
    onnx.save(proto, "model.onnx")
    assert_multiplies(plumb, "model.onnx")


@pytest.mark.parametrize(
    "name",
    [
        "cast_FLOAT_to_FLOAT8E4M3FN",
        "cast_FLOAT8E5M2FNUZ_to_FLOAT",
        "cast_FLOAT_to_INT4",
        "cast_UINT4_to_FLOAT",
        "cast_FLOAT_to_INT2",
        "cast_UINT2_to_FLOAT",
        "cast_INT2_to_FLOAT",
        "cast_FLOAT_to_BFLOAT16",
        "sequence_insert_at_back",
        "string_concat",
        "loop11",
        "identity_opt",
        "optional_has_element_optional_input",
        "optional_has_element_empty_optional_input",
    ],
)
def test_onnx_node_test_runs_from_its_folder(plumb, name):
    folder = NODE_TESTS / f"test_{name}"
    run = f"run {folder}/model.onnx --onnxrt --load-inputs {folder} --load-outputs {folder}"
    # Some casts' data holds NaN, which never matches. All else must.
    nans = 0
    if "cast" in name:
        expected = numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0/output_0.pb"))
        nans = int(np.isnan(expected.astype(np.float32)).sum())
    found = plumb.report(f"{run} --infinities-compare-equal --atol 0 --rtol 0", int(nans > 0))
    assert sum(tensor["mismatches"] for tensor in found["tensors"]) == nans
