"""Frozen TensorFlow graphs: reading and running them, and comparing them with ONNX models."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import piping
import pytest
from graphdefs import const, field, graph, node, of_type, placeholder
from snippets import blocks
from support import ROOT, assert_same, f32, model, normal, runtime

GRAPH, CONVERTED = ROOT / "examples/convnet.pb", ROOT / "examples/convnet.onnx"
IDENTITY = ROOT.parent / "shared/data/polygraphy/models/tf_identity.pb"
TENSORFLOW = ROOT / ".deps/extras/tensorflow"
BOTH = "run graph.pb --tf --runner onnxrt:model=model.onnx"
FED = f"{BOTH} --load-inputs x.npz"
LAYERS = (
    "conv1/BiasAdd conv1/Relu pool conv2/BiasAdd conv2/Relu mean dense/MatMul dense/add Identity"
)
X = placeholder("x", 2)
ONE = field(5, f32(1).tobytes())


def with_tensorflow(plumb):
    if not (TENSORFLOW / "stamp").exists():
        pytest.skip("TensorFlow is not installed; `make test` installs it")
    plumb.env["PLUMB_TENSORFLOW"] = str(TENSORFLOW)
    return plumb


@pytest.fixture
def tf(release):
    return with_tensorflow(release)


def verdicts(report):
    return {row["name"].removesuffix(":0"): row["passed"] for row in report["tensors"]}


def convnet(flipped=None):
    """The example and its conversion, in which one kernel may have its rows and columns swapped."""
    shutil.copy(GRAPH, "graph.pb")
    proto = onnx.load(CONVERTED)
    for weight in proto.graph.initializer:
        if weight.name == f"{flipped}/Conv2D/ReadVariableOp:0":
            values = onnx.numpy_helper.to_array(weight).swapaxes(2, 3)
            weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    onnx.save(proto, "model.onnx")


def test_a_graph_is_shown_without_tensorflow(plumb):
    text = plumb(f"inspect model {GRAPH} --show layers attrs weights", PLUMB_RUNTIME_PATH="")
    assert "==== TensorFlow Graph ====" in text and "| Frozen |" in text
    assert "1 Graph Input(s) ----\n    {images:0 [dtype=float32, shape=(-1, 12, 12, 3)]}" in text
    assert "1 Graph Output(s) ----\n    {Identity:0 [dtype=float32" in text
    assert "conv2/Conv2D [Op: Conv2D]" in text and "padding = 'SAME'" in text


def test_its_weights_are_those_that_the_converter_read():
    ours, theirs = piping.plumb.load(GRAPH), piping.plumb.load(CONVERTED)
    name = "conv2/Conv2D/ReadVariableOp"
    expected = theirs.weight(f"{name}:0").transpose(2, 3, 1, 0)
    np.testing.assert_array_equal(ours.weight(f"{name}/resource:0"), expected, strict=True)


def test_a_constant_repeats_its_last_value_as_in_tensorflow(tf):
    constants = {"c": field(5, f32(1, 2).tobytes()), "zero": b""}
    nodes = [const(name, [4], values) for name, values in constants.items()]
    graph(*nodes, node("y", "Identity", "c"), node("z", "Identity", "zero"))
    tf("run graph.pb --tf --save-outputs out.npz")
    loaded = piping.plumb.load("graph.pb")
    read = {"y:0": loaded.weight("c:0"), "z:0": loaded.weight("zero:0")}
    assert_same(read, {"y:0": f32(1, 2, 2, 2), "z:0": f32(0, 0, 0, 0)})
    assert_same(piping.plumb.load_results("out.npz")[0][0], read)


@pytest.mark.skipif(not IDENTITY.exists(), reason="there is no ../shared")
def test_polygraphys_graph_is_shown_and_agrees_with_an_onnx_identity(tf):
    text = tf(f"inspect model {IDENTITY}")
    for name in ("Input:0", "Identity_2:0"):
        assert f"{{{name} [dtype=float32, shape=(1, 15, 25, 30)]}}" in text
    kind, x, y = "float[1, 15, 25, 30]", '"Input:0"', '"Identity_2:0"'
    model(f"({kind} {x}) => ({kind} {y}) {{ {y} = Identity({x}) }}")
    line = f"run {IDENTITY} --tf --runner onnxrt:model=model.onnx --exact-names --atol 0 --rtol 0"
    assert verdicts(tf.report(line)) == {"Identity_2": True}


def test_every_layer_agrees_with_the_conversion(plumb):
    convnet()
    flags = "--tf-outputs mark all --input-shapes images:0:[2,12,12,3] --iterations 2"
    report = with_tensorflow(plumb).report(f"{BOTH} {flags}")
    assert list(verdicts(report).items()) == [(name, True) for name in LAYERS.split()]


def test_a_planted_difference_is_caught_and_traced_to_its_layer(tf):
    convnet(flipped="conv2")
    text = tf(BOTH, 1)
    assert "FAILED | Output: 'Identity:0'" in text and "add --tf-outputs mark all" in text
    assert "debug blame" not in text
    report = tf.report("run graph.pb --runner onnxrt:model=model.onnx --tf --layerwise", 1)
    assert verdicts(report) == {name: i < 3 for i, name in enumerate(LAYERS.split())}


def test_results_are_saved_as_each_runner_gave_them(tf):
    convnet()
    flags = "--tf-outputs pool --xla --save-outputs out.npz --freeze-graph --save-pb copy.pb"
    assert verdicts(tf.report(f"{BOTH} {flags} --model-type frozen")) == {"pool": True}
    shapes = [series[0]["pool:0"].shape for series in piping.plumb.load_results("out.npz")]
    assert shapes == [(1, 6, 6, 4), (1, 4, 6, 6)]
    assert Path("copy.pb").read_bytes() == GRAPH.read_bytes()


def test_tensors_of_every_kind_go_in_and_come_out(plumb):
    arrays = {name: normal(2, 3).astype(name) for name in ("float16", "float64", "int64", "bool")}
    arrays |= {"string": np.array(["", "é", "long" * 20]), "uint8": np.zeros((0, 2), "uint8")}
    nodes = [placeholder(name, *array.shape, dtype=name) for name, array in arrays.items()]
    graph(*nodes, *(node(f"{name}_out", "Identity", name, T=of_type(name)) for name in arrays))
    np.savez("in.npz", **arrays)
    np.savez("out.npz", **{f"{name}_out": array for name, array in arrays.items()})
    flags = "--load-inputs in.npz --load-outputs out.npz --atol 0 --rtol 0"
    report = with_tensorflow(plumb).report(f"run graph.pb --runner tf:opt=none {flags}")
    assert verdicts(report) == {f"{name}_out": True for name in arrays}


def test_marking_all_leaves_out_what_is_inside_a_branch(tf):
    graph(
        X,
        const("no", [], np.array(False), "bool"),
        node("fork", "Switch", "x", "no"),
        node("taken", "Neg", "fork:0"),
        node("dead", "Relu", "fork:1"),
        node("joined", "Merge", "taken", "dead", N=field(3, 2)),
        node("y", "Identity", "joined"),
    )
    np.savez("x.npz", x=f32(1, 2))
    tf("run graph.pb --tf --tf-outputs mark all --load-inputs x.npz --save-outputs out.npz")
    expected = {"joined:0": f32(-1, -2), "y:0": f32(-1, -2)}
    assert_same(piping.plumb.load_results("out.npz")[0][0], expected)


def test_python_runs_a_graph_like_any_model(tf, monkeypatch):
    monkeypatch.setenv("PLUMB_TENSORFLOW", str(TENSORFLOW))
    images = normal(3, 12, 12, 3)
    with piping.plumb.Runner("tf", GRAPH.read_bytes()) as runner:
        found = runner(images=images)
    expected = runtime(CONVERTED, **{"images:0": images})
    np.testing.assert_allclose(found["Identity:0"], expected["Identity:0"], atol=1e-6)
    result = piping.plumb.run(GRAPH, ["tf", lambda images: np.full((1, 10), 0.1, "f")])
    assert not result.passed


def two_heads(outputs, nodes):
    """A graph that gives `up` and `down`, and a conversion."""
    graph(X, node("inner", "Neg", "x"), node("up", "Relu", "x"), node("down", "Relu", "inner"))
    np.savez("x.npz", x=f32(1, -2))
    declared = ", ".join(f"float[2] {name}" for name in outputs.split())
    model(f"(float[2] x) => ({declared}) {{ {nodes} }}")


@pytest.mark.parametrize("flags", ["", "--tf-outputs mark all"])
def test_an_output_that_the_conversion_lost_is_an_error(tf, flags):
    two_heads("up", "up = Relu(x)")
    tf.refuses(f"{FED} {flags}", "would go unchecked", "'down:0'", "--tf-exclude-outputs")


def test_an_output_that_the_graph_lacks_is_an_error(plumb):
    two_heads("up down more", "up = Relu(x)  n = Neg(x)  down = Relu(n)  more = Abs(x)")
    with_tensorflow(plumb).refuses(FED, "would go unchecked", "only onnxrt-runner-N1 gives 'more'")


def test_an_output_that_saved_results_lack_is_an_error(tf):
    two_heads("up", "up = Relu(x)")
    np.savez("saved.npz", up=f32(1, 0))
    line = "run graph.pb --tf --load-inputs x.npz --load-outputs saved.npz"
    tf.refuses(line, "would go unchecked", "'down:0'")


def test_the_outputs_that_count_can_be_chosen(tf):
    two_heads("renamed", "renamed = Relu(x)")
    assert verdicts(tf.report(f"{FED} --tf-exclude-outputs down:0")) == {"up": True}
    tf.refuses(f"{FED} --tf-outputs up --exact-names", "'up:0'", "'renamed'")


def test_a_renamed_output_is_not_lost_among_inner_tensors(tf):
    two_heads("up b", "up = Relu(x)  inner = Neg(x)  down = Relu(inner)  b = Abs(inner)")
    report = tf.report(f"{FED} --tf-outputs mark all", 1)
    assert verdicts(report) == {"inner": True, "up": True, "down": False}
    assert any("'down:0' is compared with 'b'" in warning for warning in report["warnings"])


def test_inner_tensors_of_different_names_can_be_paired(tf):
    two_heads("up down", "up = Relu(x)  n = Neg(x)  down = Relu(n)")
    assert verdicts(tf.report(f"{FED} --tf-outputs inner --onnx-outputs n")) == {"inner": True}
    tf.refuses(f"{FED} --tf-outputs inner", "model.onnx", "no tensor named 'inner'")
    tf.refuses(f"{FED} --tf-outputs up iner", "graph.pb", "no tensor named 'iner'")


def test_only_inner_tensors_may_have_their_channels_moved(tf):
    """As many channels as rows, so that the shape does not tell."""
    graph(placeholder("x", 1, 3, 3, 3), node("inner", "Neg", "x"), node("y", "Neg", "inner"))
    nodes = "t = Transpose<perm=[0,3,1,2]>(x)  inner = Neg(t)  y = Neg(inner)"
    model(f"(float[1,3,3,3] x) => (float[1,3,3,3] y) {{ {nodes} }}")
    assert verdicts(tf.report(f"{BOTH} --tf-outputs mark all", 1)) == {"inner": True, "y": False}
    np.savez("x.npz", x=np.where(normal(1, 3, 3, 3) > 1, np.inf, normal(1, 3, 3, 3)))
    report = tf.report(f"{FED} --tf-outputs mark all --infinities-compare-equal", 1)
    assert verdicts(report) == {"inner": True, "y": False}


@pytest.mark.parametrize(
    "flag",
    [
        "--ckpt=c",
        "--opset=13",
        "--save-tensorboard=t",
        "--save-timeline=t",
        "--tftrt",
        "--use-tftrt",
        "--minimum-segment-size=3",
        "--dynamic-op",
        "--gpu-memory-fraction=0.5",
        "--allow-growth",
    ],
)
def test_polygraphys_other_flags_are_refused_by_name(release, flag):
    text = release.refuses(f"run {GRAPH} --tf {flag}", flag.split("=")[0])
    assert "there is no flag" not in text


@pytest.mark.parametrize(
    "flag", ["--tf-outputs pool", "--tf-exclude-outputs pool", "--save-pb g.pb", "--xla"]
)
def test_tensorflows_flags_need_a_graph(release, flag):
    release.refuses(f"run {CONVERTED} --onnxrt {flag}", "add --tf")


@pytest.mark.parametrize(
    "line",
    [
        "run graph.pb --onnxrt",
        "run graph.pb --ref",
        "run graph.pb --cpu",
        "run graph.pb --tf --fp-to-fp16",
        "run graph.pb --tf --save-onnx out.onnx",
        "check lint graph.pb",
        "check batch graph.pb",
        "inspect capability graph.pb",
        "inspect sparsity graph.pb",
        "surgeon sanitize graph.pb -o out.onnx",
        "convert graph.pb -o out.onnx",
        "debug blame graph.pb --ref --tf",
        "debug precision graph.pb -o out.onnx",
        "plugin list graph.pb --plugin-dir .",
        "bench graph.pb",
        "tune graph.pb",
    ],
)
def test_what_needs_onnx_says_how_to_convert(plumb, line):
    convnet()
    command = "tf2onnx.convert --graphdef graph.pb --inputs images:0 --outputs Identity:0"
    plumb.refuses(line, "is a TensorFlow graph", command)
    assert not Path("out.onnx").exists()


def test_a_file_in_the_wrong_place_is_named_for_what_it_is(plumb):
    convnet()
    plumb.refuses("run model.onnx --tf", "this is an ONNX model", "tf:model=graph.pb")
    plumb.refuses("inspect data graph.pb", "a TensorFlow graph, not data")
    plumb.refuses("run graph.pb --tf --save-pb graph.pb", "would replace graph.pb")


SAVED_MODEL = field(1, 1) + field(2, field(1, field(4, "serve")))


@pytest.mark.parametrize(
    ("file", "content", "given", "kind"),
    [
        ("m/saved_model.pb", SAVED_MODEL, "m", "a SavedModel"),
        ("m/saved_model.pb", SAVED_MODEL, "m/saved_model.pb", "a SavedModel"),
        ("m/c-1.index", b"\0\0\6", "m", "a checkpoint"),
        ("m/c-1.index", b"\0\0\6", "m/c-1.index", "a checkpoint"),
        ("m/m.keras", b"PK\3\4" + bytes(40), "m/m.keras", "a Keras model"),
        ("m/m.h5", b"\x89HDF\r\n", "m/m.h5", "'keras'"),
        ("m/m.tflite", b"\x1c\0\0\0TFL3\0\0", "m/m.tflite", "a TensorFlow Lite model"),
        ("m/m.pbtxt", b'node {\n  name: "x"\n}', "m/m.pbtxt", "text form"),
    ],
)
def test_tensorflows_other_formats_are_refused_by_name(plumb, file, content, given, kind):
    Path("m").mkdir()
    Path(file).write_bytes(content)
    plumb.refuses(f"run {given} --tf", kind)


@pytest.mark.parametrize(("op", "dtype"), [("VariableV2", "float32"), ("Placeholder", "resource")])
def test_a_graph_with_variables_is_shown_and_not_run(plumb, op, dtype):
    graph(X, node("w", op, dtype=of_type(dtype)), node("y", "Add", "x", "w"))
    assert "Not frozen" in plumb("inspect model graph.pb")
    plumb.refuses("run graph.pb --tf", "not frozen", "'w'")


def test_a_missing_library_names_the_command_that_installs_it(plumb):
    words = 'pip install "plumb-onnx[tensorflow]"', "plumb doctor --install tf", "PLUMB_TENSORFLOW"
    plumb.refuses(f"run {GRAPH} --tf", *words, PLUMB_RUNTIME_PATH="")
    Path("libtensorflow.so").write_text("no library")
    plumb.refuses(f"run {GRAPH} --tf", "cannot load TensorFlow", PLUMB_TENSORFLOW=".")


DAMAGED = {
    "cut short": [GRAPH.read_bytes()[:-40]],
    "two nodes are called 'x'": [X, X],
    "it reads 'z', which no node gives": [X, node("y", "Relu", "z")],
    "it reads 'x:-2'": [X, node("y", "Relu", "x:-2")],
    "it reads 'x:99999999999'": [X, node("y", "Relu", "x:99999999999")],
    "lacks its name or its operator": [X, node("y", "", "x")],
    "a Const without a value": [X, node("c", "Const")],
    "more or fewer than its shape": [X, const("c", [1 << 40], f32(1))],
    "a Placeholder without a type": [node("x", "Placeholder"), node("y", "Relu", "x")],
    "more than 65536 outputs": [X, node("y", "Unpack", "x", num=field(3, -1))],
    "nodes claim": [X, *(node(f"y{i}", "Unpack", "x", num=field(3, 60000)) for i in range(999))],
    "512 attributes": [X, node("y", "Relu", "x", **{f"a{i}": b"" for i in range(600)})],
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_graph_is_refused(plumb, words):
    graph(*DAMAGED[words])
    plumb.refuses("inspect model graph.pb", "graph.pb", words)


def test_an_absurd_graph_is_shown_without_harm(plumb):
    graph(
        placeholder("x", *[1] * 300),
        const("huge", [1 << 20, 1 << 14], ONE),
        const("negative", [-5], ONE),
        node("a", "Add", "x", "b"),
        node("b", "Add", "a", "huge"),
        node("y\x1b[2J", "Add", "b", "negative"),
    )
    text = plumb("inspect model graph.pb --show layers attrs weights")
    assert "3 Node(s)" in text and "\x1b" not in text


def test_what_tensorflow_refuses_is_an_error_with_its_words(tf):
    graph(X, node("y", "NoSuchOperator", "x"))
    tf.refuses("run graph.pb --tf", "tf on graph.pb", "NoSuchOperator")


def test_the_manuals_examples_run(tf, monkeypatch, capsys):
    Path("examples").symlink_to(ROOT / "examples")
    lines = "".join(blocks("docs/tensorflow.md", "sh")).splitlines()
    printed = "".join(tf(shlex.split(line.removeprefix("plumb "))) for line in lines)
    assert "PASSED | Output: 'Identity:0' | Difference is within tolerance" in printed
    monkeypatch.setenv("PLUMB_TENSORFLOW", str(TENSORFLOW))
    (code,) = blocks("docs/tensorflow.md", "python")
    exec(code, {})
    assert "'conv2/Relu:0'" in capsys.readouterr().out
