"""The golden files and cases in ../shared for the reference, surgeon, lint and plug-ins."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from polygraphy.json import load_json
from support import checked, f32, model, ops_in, runtime
from test_shared import DATA, GOLDEN, cases, enter, flags, pytestmark  # noqa: F401

MODELS = DATA / "models"
FOLD = "surgeon sanitize model.onnx --fold-constants -o folded.onnx"


@cases("models.tsv")
def test_model(plumb, case):
    path = f"{MODELS / case['model']} {flags(case).replace(' data', f' {MODELS}/data')}"
    plumb(f"check lint {path} -o lint.json", int(case["lint_passes"] == "no"))
    golden = GOLDEN / "lint" / case["model"].replace(".onnx", ".json")
    if golden.exists():
        assert outline("lint.json") == outline(golden)
    if case["runs_onnxrt"] == "yes":
        # ONNX Runtime's MeanVarianceNormalization of one element is NaN: it lacks the epsilon.
        shapes = "--input-shapes X:[2,3,4]" if "inp_dim_val" in path else ""
        plumb(f"run {path} --onnxrt --ref {shapes}")
        plumb(f"surgeon sanitize {path} --fold-constants -o folded.onnx")
        checked("folded.onnx")
    if case["model"].startswith("weightless"):
        plumb(f"surgeon weight-reconstruct {path} -o whole.onnx")
        plumb("run whole.onnx --ref --validate")
        assert "sparse" not in case["model"] or "Found sparse" in plumb(
            "inspect sparsity whole.onnx"
        )


def outline(path):
    report = json.loads(Path(path).read_text())
    faults = [
        (e["source"], e.get("nodes", []))
        for e in report["lint_entries"]
        if e["level"] == "exception"
    ]
    return {key: sorted(nodes) for key, nodes in report["summary"].items()}, sorted(faults)


@pytest.mark.parametrize("truth", [0, 1])
def test_conditionally_invalid(release, truth):
    name = "bad_graph_conditionally_invalid"
    release(
        f"check lint {MODELS}/{name}.onnx --val-range cond:[{truth},{truth}] -o lint.json",
        1 - truth,
    )
    assert outline("lint.json") == outline(GOLDEN / f"lint/{name}.cond{truth}.json")


@pytest.mark.parametrize(
    "name",
    [
        "conv",
        "matmul.fp16",
        "matmul.bf16",
        "qdq_conv",
        "sparse.conv",
        "sparse.matmul",
        "transpose_matmul",
    ],
)
def test_strip_marks_what_polygraphy_marked(release, name):
    release(f"surgeon weight-strip {MODELS}/{name}.onnx -o bare.onnx")
    ours, theirs = (
        onnx.load(path).graph.initializer
        for path in ("bare.onnx", MODELS / f"weightless.{name}.onnx")
    )
    assert sorted((t.doc_string, sorted(t.dims)) for t in ours) == sorted(
        (t.doc_string, sorted(t.dims)) for t in theirs
    )


def test_toy_plugin(release):
    os.makedirs("plugins/toyPlugin")
    pattern = model("(x, y) => (d, e) { a = A(x) b = B(y) c = C(a, b) d = D(c) e = E(c) }")
    onnx.helper.set_model_props(
        pattern, {"op": "CustomToyPlugin", "where": "c.x < 2", "attribute.ToyX": "2 * int(c.x)"}
    )
    onnx.save(pattern, "plugins/toyPlugin/pattern.onnx")
    shutil.copy(MODELS / "toy_subgraph.onnx", ".")
    release("plugin match toy_subgraph.onnx --plugin-dir plugins")
    expected = yaml.safe_load((GOLDEN / "plugin/config.yaml").read_text())
    expected["instances"][0]["outputs"].sort()
    assert yaml.safe_load(Path("config.yaml").read_text()) == expected
    release(
        f"""plugin replace toy_subgraph.onnx --plugin-dir plugins
          --config {GOLDEN}/plugin/config.yaml"""
    )
    ours, theirs = (
        onnx.load(p).graph.node for p in ("replaced.onnx", GOLDEN / "plugin/replaced.onnx")
    )
    assert [(n.op_type, n.input, n.output, n.attribute) for n in ours] == [
        (n.op_type, n.input, n.output, n.attribute) for n in theirs
    ]


@pytest.mark.parametrize(
    "name",
    [
        "fold_shape_start_end",
        "fold_casts_around_fraction",
        "fold_grows_file",
        "rewrite_keeps_metadata",
    ],
)
def test_fold_case(release, enter, name):  # noqa: F811
    enter(name)
    release(FOLD)
    folded = checked("folded.onnx")
    assert "foldable" not in [node.name for node in folded.graph.node]
    assert os.path.getsize("folded.onnx") < 16384
    assert name != "fold_shape_start_end" or "Shape" not in ops_in(folded.graph)
    assert folded.metadata_props == onnx.load("model.onnx").metadata_props
    for inputs in load_json("inputs.json"):
        np.testing.assert_equal(runtime("folded.onnx", **inputs), runtime("model.onnx", **inputs))


def test_fold_random_op(release, enter):  # noqa: F811
    enter("fold_random_op")
    release(FOLD)
    assert {"RandomNormal", "RandomUniformLike"} <= set(ops_in(checked("folded.onnx").graph))


def test_extract_cases(release, enter):  # noqa: F811
    extract = "surgeon extract model.onnx -o part.onnx --inputs"
    enter("names_with_colons_and_commas")
    release(f"{extract} onnx::Relu_7:[3,4]:float32 --outputs relu,fused:1:auto")
    assert [node.name for node in checked("part.onnx").graph.node] == ["rectify"]
    enter("weights_over_2gb")
    assert "Verified" in release(f"{extract} picked:auto:auto --outputs y:auto")
    assert os.path.getsize("part.onnx") < 4096
    enter("extract_if_with_outer_tensors")
    release(f"{extract} hidden:auto:auto flag:auto:auto --outputs chosen:auto")
    assert [node.name for node in checked("part.onnx").graph.node] == ["aside", "choose"]
    assert list(runtime("part.onnx", hidden=f32(1, 2, 3, 4), flag=np.array(True))["chosen"]) == [
        11,
        22,
        33,
        44,
    ]
    assert "Verified" in release(f"{extract} side:auto:auto flag:auto:auto --outputs chosen:auto")
    checked("part.onnx")


def test_external_data_saved_twice(release, enter):  # noqa: F811
    enter("external_data_saved_twice")
    for source in ("model.onnx", "model.onnx", "saved/model.onnx"):
        release(f"surgeon sanitize {source} -o saved/model.onnx --save-external-data weights.bin")
        assert os.path.getsize("saved/weights.bin") == 32768


def test_the_reference_shows_what_the_runtime_hides(release, enter):  # noqa: F811
    enter("mark_all_hides_fusion_fault")
    release("run model.onnx --onnxrt --ref --load-inputs inputs.npz", 1)
    enter("fp16_layer_norm_overflow")
    convert = (
        "convert model.onnx --fp16 --load-inputs inputs.npz --atol 0.02 --rtol 0.02 -o mixed.onnx"
    )
    release(convert, 1)
    release(f"{convert} --keep square variance")
