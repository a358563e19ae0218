"""Published models, with every tensor marked. `make models` fetches and exports them."""

import numpy as np
import onnx
import pytest
from support import ROOT, layers_of

TEXT = "--input-shapes input_ids:[2,16] --val-range input_ids:[0,30000] attention_mask:[1,1]"


@pytest.mark.parametrize(
    ("name", "op", "inputs"),
    [
        ("minilm", "MatMul", TEXT),
        ("resnet50", "Conv", "--val-range [-2,2]"),
        ("bert", "MatMul", TEXT),
    ],
    ids=lambda value: value.split()[0],
)
def test_runtimes_agree_until_one_weight_changes(release, name, op, inputs):
    path = ROOT / f".deps/models/{name}.onnx"
    if not path.exists():
        pytest.skip("`make models` has not been run")
    run = f"run {path} --onnxrt {inputs} --onnx-outputs mark all --atol 1e-3 --rtol 1e-3"
    proto = onnx.load(path)
    marked = sum(len(n.output) for n in proto.graph.node if n.op_type != "Constant")
    assert len(release.report(f"{run} --openvino")["tensors"]) == marked

    weights = {w.name: w for w in proto.graph.initializer}
    nodes = [n for n in proto.graph.node if n.op_type == op and n.input[1] in weights]
    node = nodes[len(nodes) // 2]
    values = onnx.numpy_helper.to_array(weights[node.input[1]]).copy()
    values.flat[np.abs(values).argmax()] += 1
    weights[node.input[1]].raw_data = values.tobytes()
    onnx.save(proto, "changed.onnx")
    assert (
        release.report(f"{run} --runner openvino:model=changed.onnx", 1)["first_failure"]
        == node.output[0]
    )


@pytest.mark.parametrize("name", ["minilm", "resnet50", "bert"])
def test_the_reference_the_checks_and_folding_hold(release, name):
    path = ROOT / f".deps/models/{name}.onnx"
    if not path.exists():
        pytest.skip("`make models` has not been run")
    shapes = "" if name == "resnet50" else "--input-shapes input_ids:[2,16]"
    release(f"run {path} --onnxrt --runner ref:fallback=none --infer-inputs {shapes} --atol 1e-4")
    release(f"check lint {path}")
    release(f"check batch {path}")
    assert "Verified" in release(f"surgeon sanitize {path} --fold-constants -o folded.onnx")
    onnx.checker.check_model("folded.onnx", full_check=True)


def test_the_reference_runs_an_optimised_transformer(release):
    from onnxruntime.transformers.optimizer import optimize_model

    path = ROOT / ".deps/models/minilm.onnx"
    if not path.exists():
        pytest.skip("`make models` has not been run")
    optimize_model(str(path), "bert", 12, 384, opt_level=0).save_model_to_file("fused.onnx")
    assert {"Attention", "SkipLayerNormalization"} <= {
        n.op_type for n in onnx.load("fused.onnx").graph.node
    }
    release(
        """run fused.onnx --onnxrt --runner ref:fallback=none --infer-inputs
          --input-shapes input_ids:[3,16] --atol 1e-4"""
    )


def test_a_fault_that_hides_is_named_in_minilm(release):
    path = ROOT / ".deps/models/minilm.onnx"
    if not path.exists():
        pytest.skip("`make models` has not been run")
    hidden, plain = (
        "/encoder/layer.1/output/dense/Add",
        "/encoder/layer.4/attention/self/key/MatMul",
    )
    faults = f"plant={hidden}|scale|1.05|hidden,plant={plain}|scale|1.001|always"
    report = release.report(f"debug blame {path} --ref --runner planted:{faults} {TEXT}", 1)
    assert {culprit["node"] for culprit in report["culprits"]} == {hidden, plain}
    clean = f"debug blame {path} --onnxrt --openvino {TEXT} --atol 0 --rtol 0"
    assert release.report(clean, 1)["verdict"] == "rounding"


@pytest.mark.parametrize("name", ["minilm", "resnet50", "bert", "vit", "gpt2"])
def test_the_engine_matches_the_reference_and_leaves_it_no_node(release, name):
    path = ROOT / f".deps/models/{name}.onnx"
    if not path.exists():
        pytest.skip("`make models` has not been run")
    shapes = "--min-shapes *:[1,1] --opt-shapes *:[1,16] --max-shapes *:[2,37]"
    shapes = "--max-shapes *:[2,3,224,224]" if name in ("resnet50", "vit") else shapes
    assert "Verified" in release(f"convert {path} --cpu --ref {shapes} -o model.plumb")
    kinds = [layer["kind"] for layer in layers_of(release)]
    assert "reference" not in kinds and "softmax" not in kinds
    assert kinds.count("attention") == {"resnet50": 0, "minilm": 6}.get(name, 12)
