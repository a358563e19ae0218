"""Random graphs, with ONNX Runtime's own API as the judge."""

import numpy as np
import onnx
import pytest
from random_graphs import BATCHES, random_model
from support import checked, dims_of, normal, ops_in, runtime


@pytest.mark.parametrize("seed", range(60))
def test_folding_keeps_the_answers_and_declares_true_shapes(plumb, seed):
    original = random_model(seed)
    onnx.save(original, "model.onnx")
    fixed = "--override-input-shapes x:[2,4,6]" if seed % 3 == 0 else ""
    plumb(f"surgeon sanitize model.onnx --fold-constants {fixed} --no-verify -o out.onnx")
    folded = checked("out.onnx")
    assert "Constant" not in ops_in(folded.graph)
    assert not fixed or not {"Shape", "If"} & set(ops_in(folded.graph))
    for batch in BATCHES[:1] if fixed else BATCHES:
        x = normal(batch, 4, 6)
        expected, found = runtime("model.onnx", x=x), runtime("out.onnx", x=x)
        for output in folded.graph.output:
            value = expected[output.name]
            np.testing.assert_allclose(found[output.name], value, 1e-5, 1e-5, strict=True)
            for declared, size in zip(dims_of(output), value.shape, strict=True):
                names = {"N": batch, "floor": int, "min": min, "max": max, "broadcast": max}
                assert declared == "" or eval(str(declared), names) == size, output.name


@pytest.mark.parametrize("seed", range(60, 80))
def test_the_reference_agrees_with_onnx_runtime(plumb, seed):
    onnx.save(random_model(seed), "model.onnx")
    plumb(
        "run model.onnx --runner onnxrt:opt=none --ref --input-shapes x:[3,4,6] --val-range [-1,1]"
    )


@pytest.mark.parametrize("seed", range(80, 100))
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_lowered_models_are_valid(release, seed, precision):
    onnx.save(random_model(seed), "model.onnx")
    release("surgeon sanitize model.onnx --no-verify -o model.onnx")
    release(f"convert model.onnx --{precision} --atol 0.5 --rtol 0.05 -o out.onnx")
    assert all(v.type.tensor_type.elem_type == 1 for v in checked("out.onnx").graph.output)


@pytest.mark.parametrize("seed", range(100, 160))
def test_engines_agree_with_onnx_runtime_at_every_shape(plumb, seed):
    onnx.save(random_model(seed), "model.onnx")
    device = "flawed:hasty=none" if seed % 2 else "cpu"
    shapes = " ".join(f"--min-shapes x:[{batch},4,6]" for batch in sorted(BATCHES))
    text = plumb(f"convert model.onnx --runner {device} {shapes} --val-range [-1,1] -o model.plumb")
    assert "Verified" in text
