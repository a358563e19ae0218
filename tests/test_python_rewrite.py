"""Changing, checking and inspecting models from Python. ONNX Runtime and the program judge."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from piping import plumb
from support import DIGITS, ROOT, SAMPLES, checked, f32, model, normal, ops_in, relu, runtime

IMAGES = ROOT / "examples/digits_inputs.npz"
CHAIN = """(float[N, 8] x) => (float[N, 8] y) {
    [flip] t = Transpose(w)  [product] p = MatMul(x, t)  [bend] r = LeakyRelu<alpha=0.25>(p)
    s = Shape(x)  [fit] f = Reshape(r, s)  [last] y = Softmax(f)  [dead] z = Neg(x) }"""
X = normal(3, 8)
MARKUP = "<img src=x>"


def chain():
    return model(CHAIN, w=normal(8, 8))


def loses_ones():
    """ONNX Runtime sums in float32 and loses the ones, which folding keeps."""
    graph = "(float[1] x) => (float[1] y) { s = Sum(big, one, one, less)  y = Add(x, s) }"
    return model(graph, big=f32(2**25), one=f32(1), less=f32(-(2**25)))


@pytest.mark.parametrize(
    ("line", "function", "keywords"),
    [
        ("surgeon sanitize --cleanup", "sanitize", {"cleanup": True}),
        ("surgeon sanitize --fold-constants", "fold", {}),
        (
            "surgeon sanitize --fold-constants --override-input-shapes x:[3,8] --no-fold-shapes",
            "fold",
            {"override_input_shapes": {"x": (3, 8)}, "fold_shapes": False},
        ),
        (
            "surgeon sanitize --fold-constants --fold-size-threshold 0",
            "fold",
            {"fold_size_threshold": 0},
        ),
        (
            "surgeon sanitize --override-input-shapes x:[rows,8]:float64 --outputs p y",
            "sanitize",
            {
                "override_input_shapes": {"x": ("rows", 8)},
                "override_input_types": {"x": np.float64},
                "outputs": ["p", "y"],
            },
        ),
        (
            "surgeon sanitize --outputs mark all --exclude-outputs s --no-shape-inference",
            "sanitize",
            {"outputs": "all", "exclude_outputs": "s", "shape_inference": False},
        ),
        (
            "surgeon extract --inputs p:auto:auto --outputs r:auto",
            "extract",
            {"inputs": "p", "outputs": ["r"]},
        ),
        (
            "surgeon extract --inputs p:[2,8]:float32 --outputs r:auto",
            "extract",
            {"inputs": plumb.TensorSpec("p", "float32", (2, 8)), "outputs": "r"},
        ),
        ("convert --fp16 --keep bend", "convert", {"precision": "fp16", "keep": "bend"}),
        (
            "convert --bf16 --keep-ops Softmax --layer-precisions bend:float32",
            "convert",
            {"precision": "bf16", "keep_ops": ["Softmax"], "layer_precisions": {"bend": "float32"}},
        ),
        (
            "convert --int8 --load-inputs x.npz --calibration percentile --quantile 0.98",
            "convert",
            {"precision": "int8", "inputs": {"x": X}, "quantile": 0.98},
        ),
    ],
)
def test_a_checked_rewrite_is_the_programs(release, line, function, keywords):
    chain()
    np.savez("x", x=X)
    command, flags = line.split(" --", 1)
    report = release.report(f"{command} model.onnx --ref --{flags} -o theirs.onnx")
    made = getattr(plumb, function)("model.onnx", runner="ref", **keywords)
    made.save("ours.onnx")
    assert checked("ours.onnx") == onnx.load("theirs.onnx")
    assert made and made.verified and made.summary.startswith("Verified")
    assert made.verification.report["tensors"] == report["tensors"]


def test_rewrites_follow_each_other_in_memory_and_leave_the_original():
    original = plumb.load(chain())
    folded = plumb.fold(original, override_input_shapes={"x": (3, 8)})
    part = plumb.extract(folded, outputs="f", load_inputs={"x": X})
    del folded
    part.save("part.onnx")
    assert ops_in(checked("part.onnx").graph) == ["MatMul", "LeakyRelu", "Reshape"]
    product = X @ normal(8, 8).T
    expected = np.maximum(product, product / 4)
    np.testing.assert_allclose(runtime("part.onnx", x=X)["f"], expected, atol=1e-5)
    assert len(original.nodes) == 7 and part.verification.passed


def test_an_int8_model_keeps_its_predictions_and_its_scales():
    images = np.load(IMAGES)["images"]
    plumb.convert(DIGITS, "int8", inputs=IMAGES, calibration_cache="scales").save("a.onnx")
    found, expected = (runtime(path, images=images)["logits"] for path in ("a.onnx", DIGITS))
    assert "QuantizeLinear" in ops_in(checked("a.onnx").graph)
    assert (found.argmax(1) == expected.argmax(1)).mean() > 0.95 and (found != expected).any()
    again = plumb.convert(DIGITS, "int8", calibration_cache="scales", verify=False)
    assert bytes(again) == Path("a.onnx").read_bytes()


def test_one_pass_of_a_generator_both_calibrates_and_verifies():
    made = plumb.convert(chain(), "int8", inputs=({"x": X * k} for k in (1, 0.5, 0.25)))
    listed = plumb.convert(chain(), "int8", inputs=[{"x": X * k} for k in (1, 0.5, 0.25)])
    assert made.verified and bytes(made) == bytes(listed)
    assert made.verification["y"] == listed.verification["y"]


def test_a_rewrite_that_changes_the_answers_raises():
    with pytest.raises(plumb.VerificationError, match="differs from the original") as caught:
        plumb.fold(loses_ones())
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.result["y"].max_abs_diff == pytest.approx(2)
        assert not error.made and not error.result and "<iframe" in error.made._repr_html_()
    assert plumb.fold("model.onnx", atol=3).verified


def test_an_overflow_in_float16_raises_until_its_nodes_are_kept():
    model("(float[4] x) => (float[4] y) { [square] s = Mul(x, x)  [root] y = Sqrt(s) }")
    with pytest.raises(plumb.VerificationError, match="keep="):
        plumb.convert("model.onnx", "fp16", val_range=(300, 400))
    assert plumb.convert("model.onnx", "fp16", val_range=(300, 400), keep=["square", "root"])


def test_what_is_not_verified_never_reads_as_passed():
    skipped = plumb.fold(loses_ones(), verify=False)
    unknown = model("(float[1] x) => (float[1] y) { y = my.Op(x) }", domains=', "my": 1')
    with pytest.warns(plumb.NotVerifiedWarning, match="cannot run") as warned:
        impossible = plumb.sanitize(unknown)
    assert warned[0].filename == __file__
    for made in (skipped, impossible, pickle.loads(pickle.dumps(impossible))):
        assert not made and not made.verified and made.verification is None
        assert not getattr(made, "passed", False)
        assert all("not verified" in text for text in (repr(made), str(made), made._repr_html_()))


def test_upper_bounds_cap_what_inspection_lists(release):
    graph = """(int64[2] x) => (int64[M] y) <int64 zero = {0}, int64 one = {1}> {
        n = ReduceSum<keepdims=0>(x)  y = Range(zero, n, one) }"""
    model(graph)
    assert plumb.inspect_model("model.onnx", list_unbounded_dds=True).unbounded_sizes == ("n",)
    plumb.sanitize("model.onnx", upper_bounds={"n": 3}, val_range=(1, 9)).save("new.onnx")
    assert runtime("new.onnx", x=np.array([4, 5]))["y"].tolist() == [0, 1, 2]


def test_insert_takes_attributes_of_every_kind():
    relu()
    attrs = {"i": np.int32(3), "f": 2.0, "text": "7", "ints": (1, 2), "floats": f32(1, 2)}
    made = plumb.insert("model.onnx", "Op", "x", "y", attrs=attrs | {"texts": ["a"]}, domain="my")
    (node,) = onnx.load_from_string(bytes(made)).graph.node
    found = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    assert repr(found) == repr(
        {"i": 3, "f": 2.0, "text": b"7", "ints": [1, 2], "floats": [1.0, 2.0], "texts": [b"a"]}
    )
    plumb.insert("model.onnx", "Elu", ["x"], ["y"], attrs={"alpha": 0.5}).save("new.onnx")
    x = normal(2, 3)
    np.testing.assert_allclose(
        runtime("new.onnx", x=x)["y"], np.where(x > 0, x, np.expm1(x) / 2), atol=1e-6
    )


def test_weights_are_pruned_stripped_and_filled_as_the_program_does(release):
    graph = "(float[N, 8] x) => (float[N, 8] y) { p = MatMul(x, w)  y = MatMul(p, v) }"
    made = model(graph, w=normal(8, 8), v=normal(8, 8, seed=1))
    Path("kept.txt").write_text("v\n")
    for command, function in (
        ("prune", plumb.prune),
        ("weight-strip", plumb.strip_weights),
        ("weight-reconstruct", plumb.reconstruct_weights),
    ):
        release(f"surgeon {command} model.onnx --exclude-list kept.txt -o model.onnx")
        made = function(made, exclude="v")
        assert onnx.load_from_string(bytes(made)).graph == onnx.load("model.onnx").graph
    assert ((made.weight("w").reshape(2, 4, 8) == 0).sum(1) == 2).all()
    sparsity = plumb.inspect_sparsity(made)
    assert (sparsity.sparse, sparsity.dense) == (("w",), ("v",))


def test_plugins_are_matched_chosen_and_replaced(release):
    Path("plugins/leak").mkdir(parents=True)
    pattern = model("(x) => (y) { a = LeakyRelu(x)  y = Neg(a) }")
    onnx.helper.set_model_props(pattern, {"op": "Leak", "attribute.gain": "4 * a.alpha"})
    onnx.save(pattern, "plugins/leak/pattern.onnx")
    model("""(float[3] x) => (float[3] y) {
        a = LeakyRelu<alpha=0.5>(x)  b = Neg(a)  c = LeakyRelu<alpha=0.25>(b)  y = Neg(c) }""")
    release("plugin match model.onnx --plugin-dir plugins -o theirs.yaml")
    release("plugin replace model.onnx --plugin-dir plugins --config theirs.yaml -o theirs.onnx")
    matches = plumb.match_plugins("model.onnx", "plugins")
    assert [(m.inputs, m.outputs, m.attributes) for m in matches] == [
        (("x",), ("b",), {"gain": 2.0}),
        (("b",), ("y",), {"gain": 1.0}),
    ]
    matches.save("ours.yaml")
    assert Path("ours.yaml").read_text() == Path("theirs.yaml").read_text()
    assert plumb.PluginMatches.load("theirs.yaml") == matches
    for given in (matches, "ours.yaml"):
        replaced = plumb.replace_plugins("model.onnx", given)
        assert onnx.load_from_string(bytes(replaced)) == onnx.load("theirs.onnx")
    one = plumb.replace_plugins("model.onnx", matches[1:])
    assert [node.op for node in one.nodes] == ["LeakyRelu", "Neg", "Leak"]
    assert plumb.match_plugins("model.onnx", "plugins", exclude="leak") == []


def test_lint_finds_what_the_program_does_in_a_file_or_in_memory(release):
    proto = model("""(float[2,3] x, float[1] idle) => (a, c) {
        [shape] a = MatMul(x, x)  [axis] c = Softmax<axis=3>(x) }""")
    report = release.report("check lint model.onnx --ref", 1)
    for given in ("model.onnx", proto):
        found = plumb.lint(given, runner="ref")
        assert not found and found.report["lint_entries"] == report["lint_entries"]
        assert [fault[2:4] for fault in found.faults] == [("shape", "MatMul"), ("axis", "Softmax")]
        assert len(found.warnings) == 1 and "idle" in found.warnings[0]
    assert pickle.loads(pickle.dumps(found)).findings == found.findings
    assert plumb.lint(DIGITS) and not plumb.lint(DIGITS, runner="ref").findings


def test_what_is_no_model_is_a_fault_and_a_missing_file_an_error():
    with pytest.raises(plumb.FileError, match="model.onnx"):
        plumb.lint("model.onnx")
    Path("model.onnx").write_text("hello")
    assert plumb.lint("model.onnx").faults[0].source == "onnx_loader"


def test_the_batch_check_names_the_node_that_mixes():
    assert plumb.check_batch(DIGITS)
    graph = "(float[N, 4] x) => (float[N, 4] y) { [attend] p = Softmax<axis=0>(x)  y = Neg(p) }"
    found = plumb.check_batch(model(graph))
    assert not found and [fault[2:4] for fault in found.faults] == [("attend", "Softmax")]
    with pytest.raises(plumb.Error, match="random"):
        plumb.check_batch(model("(float[N, 4] x) => (float[N, 4] y) { y = RandomUniformLike(x) }"))


def test_inspections_print_what_the_program_does(release):
    np.savez("x", x=X)
    replay, engine = SAMPLES / "replay-1.json", SAMPLES / "engine-1.plumb"
    for line, found in {
        f"model {DIGITS} --show layers attrs": plumb.inspect_model(
            DIGITS, show=["layers", "attrs"]
        ),
        "data x.npz -s -n 1": plumb.inspect_data("x.npz", show_values=True, num_items=1),
        f"sparsity {DIGITS}": plumb.inspect_sparsity(DIGITS),
        f"tactics {replay}": plumb.inspect_tactics(replay),
        f"engine {engine}": plumb.inspect_engine(engine),
    }.items():
        said = release(f"inspect {line}").split()
        assert len(str(found).split()) > 3 and " ".join(str(found).split()) in " ".join(said)


def test_data_is_summarised_as_numpy_does():
    (summary,) = plumb.inspect_data({"x": X}).tensors
    assert summary[2:6] == ("x", "float32", (3, 8), 0)
    assert summary[6:] == pytest.approx((X.min(), X.max(), X.mean(), X.std(), np.median(X)), 1e-5)
    result = plumb.run(relu(), ["ref", lambda x: x / 0.5], iterations=2)
    found = plumb.inspect_data(result, all=True).tensors
    assert [row.iteration for row in found] == [0, 1, 0, 1] and found[2].max == 2 * found[0].max


def test_capability_names_what_a_runner_lacks():
    model("(double[1] x) => (double[1] y) { a = Neg(x)  [odd] b = Atanh(a)  y = Neg(b) }")
    assert plumb.inspect_capability("model.onnx", "ref")
    found = plumb.inspect_capability("model.onnx", output="parts", with_partitioning=True)
    assert not found and [node[:3] for node in found.unsupported] == [(1, "odd", "Atanh")]
    assert [part.supported for part in found.parts] == [True, False, True]
    assert ops_in(onnx.load(found.parts[1].file).graph) == ["Atanh"]


def test_names_stay_text_in_a_notebook():
    name = json.dumps(MARKUP)
    model(f"(double[1] {name}) => (double[1] y) {{ [{name}] y = Atanh({name}) }}")
    for shown in (
        plumb.sanitize("model.onnx", verify=False),
        plumb.inspect_model("model.onnx"),
        plumb.inspect_data({MARKUP: X}),
        plumb.inspect_capability("model.onnx"),
        plumb.build("model.onnx", verify=False),
        plumb.PluginMatches([plumb.PluginMatch(MARKUP, "Op", "", (MARKUP,), (), {MARKUP: 1})]),
    ):
        assert "&lt;img" in shown._repr_html_() and "<img" not in shown._repr_html_()


@pytest.mark.parametrize(
    ("function", "keywords", "kind", "words"),
    [
        ("fold", {"atoll": 1}, TypeError, "did you mean 'atol'"),
        ("fold", {"verify": "no"}, TypeError, "True or False"),
        ("fold", {"runner": "nothing"}, plumb.Error, "nothing"),
        ("fold", {"inputs": "absent.npz"}, plumb.FileError, "absent.npz"),
        ("fold", {"override_input_shapes": {"x": (2, 5)}}, plumb.InvalidError, "product"),
        ("sanitize", {"fold_shapes": False}, plumb.InvalidError, "fold_constants"),
        ("extract", {"outputs": "absent"}, plumb.InvalidError, "absent"),
        ("convert", {"precision": "fp12"}, plumb.InvalidError, "fp12"),
        ("convert", {"precision": "fp16", "keep": "absent"}, plumb.InvalidError, "absent"),
        ("convert", {"precision": "fp16", "quantile": 0.9}, plumb.InvalidError, "int8"),
        ("build", {"device": "fp16"}, plumb.InvalidError, "precision="),
        ("prune", {"exclude": "absent"}, plumb.InvalidError, "absent"),
        ("inspect_model", {"show": "all"}, plumb.InvalidError, "layers"),
    ],
)
def test_bad_arguments_are_named(function, keywords, kind, words):
    with pytest.raises(kind, match=words):
        getattr(plumb, function)(chain(), **keywords)
