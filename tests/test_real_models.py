"""Published models, with every tensor marked. `make models` fetches and exports them."""

import numpy as np
import onnx
import pytest
from support import ROOT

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
