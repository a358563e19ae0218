"""`surgeon sanitize`: what is folded, what must not be, and that the work is checked."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import checked, dims_of, f32, i64, model, normal, ops_in, runtime, weights_in

FOLD = "surgeon sanitize model.onnx --fold-constants -o out.onnx"


def fold(plumb, flags=""):
    assert "Verified" in plumb(f"{FOLD} {flags}")
    return ops_in(checked("out.onnx").graph)


def test_sizes_that_are_fixed_fold_beside_those_that_are_not(plumb):
    model(
        """(float[N,3,4] x) => (float[N,12] y, int64[2] tail) {
      s = Shape(x) n = Gather(s, zero) a = Gather(s, one) b = Gather(s, two) m = Mul(a, b)
      t = Concat<axis=0>(n, m) y = Reshape(x, t) tail = Shape<start=-2>(x) }""",
        zero=i64(0),
        one=i64(1),
        two=i64(2),
    )
    assert fold(plumb) == ["Shape", "Gather", "Concat", "Reshape"]
    assert list(weights_in("out.onnx")["tail"]) == [3, 4]
    assert fold(plumb, "--override-input-shapes x:[2,3,4]") == ["Reshape"]
    assert fold(plumb, "--no-fold-shapes").count("Shape") == 2


def test_shapes_are_symbolic(plumb):
    model(
        """(float[B,S,8] x, float[B,P,8] past) => (a, b, c) {
      a = Reshape(x, to) b = Concat<axis=1>(past, x) c = Tile(b, twice) }""",
        to=i64(0, -1, 2),
        twice=i64(1, 2, 1),
    )
    plumb("surgeon sanitize model.onnx -o out.onnx")
    found = [dims_of(output) for output in checked("out.onnx").graph.output]
    assert found == [["B", "4*S", 2], ["B", "P+S", 8], ["B", "2*P+2*S", 8]]


def test_bodies_are_folded_and_a_known_branch_takes_the_place_of_its_if(plumb):
    model(
        """(float[2] x, bool c) => (float[2] y) {
      size = Size(x) wide = Greater(size, one)
      a = If(wide) <then_branch = p () => (float[2] t) { k = Neg(w) t = Add(x, k) },
                    else_branch = q () => (float[2] t) { t = Exp(x) }>
      y = If(c) <then_branch = r () => (float[2] t) { k = Abs(w) t = Mul(a, k) },
                 else_branch = s () => (float[2] t) { t = Sqrt(w) }> }""",
        one=np.int64(1),
        w=f32(4, 9),
    )
    assert fold(plumb) == ["Add", "If", "Mul"]
    for c in (True, False):
        inputs = {"x": f32(1, 2), "c": np.array(c)}
        np.testing.assert_array_equal(
            runtime("out.onnx", **inputs)["y"], runtime("model.onnx", **inputs)["y"]
        )


def test_a_shape_that_grows_in_a_loop_is_not_folded(plumb):
    model(
        """(float[2] x) => (float[M] y, int64[3] sizes) {
      y, sizes = Loop(n, "", x) <body = b (int64 i, bool go, float[K] v) =>
          (bool on, float[L] w, int64 s) {
        on = Identity(go) s = Size(v) w = Concat<axis=0>(v, x) }> }""",
        n=np.int64(3),
    )
    assert "Size" in fold(plumb)
    assert list(runtime("out.onnx", x=f32(1, 2))["sizes"]) == [2, 4, 6]


def test_a_loop_on_constants_folds_whole(plumb):
    model(
        """(float[1] x) => (float[1] y) {
      k = Loop(n, "", w) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] u) {
        on = Identity(go) u = Add(v, v) }>
      y = Mul(x, k) }""",
        n=np.int64(4),
        w=f32(1),
    )
    assert fold(plumb) == ["Mul"]
    assert weights_in("out.onnx")["k"] == 16


def test_random_operators_stay(plumb):
    model(
        """(float[2] x) => (float[2] y, float[2] z) {
      r = RandomUniformLike(w) d = Dropout(w, half, yes) y = Sum(x, r, d) e = Dropout(w)
          z = Add(x, e) }""",
        w=f32(1, 2),
        half=np.float32(0.5),
        yes=np.bool_(True),
    )
    assert "'y' is random" in plumb(FOLD)
    assert ops_in(checked("out.onnx").graph) == ["RandomUniformLike", "Dropout", "Sum", "Add"]


def test_casts_that_lose_something_keep_losing_it(plumb):
    model(
        """(float[1] x) => (float[1] y, float[1] z) {
      i = Cast<to=7>(x) y = Cast<to=1>(i) h = Cast<to=10>(w) z = Cast<to=1>(h) }""",
        w=f32(2049),
    )
    assert fold(plumb) == ["Cast", "Cast"]
    assert weights_in("out.onnx")["z"] == 2048


def test_quantized_weights_are_not_expanded(plumb):
    model(
        """(float[4] x) => (float[4] y) {
      a = DequantizeLinear(q, s) c = Cast<to=1>(q) b = Mul(c, s) y = Sum(x, a, b) }""",
        q=np.int8([1, 2, 3, 4]),
        s=np.float32(0.5),
    )
    assert fold(plumb) == ["DequantizeLinear", "Cast", "Mul", "Sum"]


@pytest.mark.parametrize(("ir", "left"), [(8, ["Neg", "Add"]), (3, ["Add"])])
def test_a_weight_that_can_be_overridden_is_not_frozen(plumb, ir, left):
    model(
        "(float[1] x, float[1] w) => (float[1] y) { n = Neg(w) y = Add(x, n) }",
        ir=ir,
        opset=9,
        w=f32(2),
    )
    assert fold(plumb) == left
    assert onnx.load("out.onnx").ir_version == ir


def test_what_would_bloat_the_file_is_left_unless_asked_for(plumb):
    model(
        """(float[1] x) => (float[512,512] y, float[1] z) { big = ConstantOfShape(s)
          y = Add(x, big) t = ReduceSum<keepdims=0>(big) z = Add(x, t) }""",
        s=i64(512, 512),
    )
    assert "would make the file grow" in plumb(FOLD)
    assert ops_in(checked("out.onnx").graph) == ["ConstantOfShape", "Add", "Add"]
    assert fold(plumb, "--fold-size-threshold 1M") == ["Add", "Add"]
    assert "ConstantOfShape" in fold(plumb, "--fold-size-threshold 1000")


def test_a_shared_weight_is_not_stored_twice(release):
    model(
        "(int64[2] i) => (float[2,600] y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }",
        w=normal(600, 400),
    )
    assert "Transpose" in fold(release)
    model(
        "(float[2,400] e) => (float[2,600] y) { t = Transpose(w) n = Neg(t) y = MatMul(e, n) }",
        w=normal(600, 400),
    )
    assert fold(release) == ["MatMul"]


def test_a_node_that_cannot_be_folded_is_left_and_the_rest_goes_on(plumb):
    model(
        """(float[1] x) => (float[1] y) { [odd] a = my.Op(w) [past] b = Gather(w, nine)
          c = Neg(w) y = Sum(x, a, b, c) }""",
        domains=', "my": 1',
        w=f32(1),
        nine=i64(9),
    )
    text = plumb(FOLD)
    assert "'odd' (Op) is not folded" in text and "index 9" in text and "not verified" in text
    assert ops_in(onnx.load("out.onnx").graph) == ["Op", "Gather", "Sum"]


def test_metadata_survives(plumb):
    proto = model("(float[1] x) => (float[1] y) { n = Neg(w) [add] y = Add(x, n) }", w=f32(2))
    proto.doc_string, proto.domain, proto.model_version, proto.producer_name = "d", "m", 7, "p"
    proto.graph.doc_string, proto.graph.input[0].doc_string, proto.graph.output[0].doc_string = (
        "gio"
    )
    proto.graph.node[1].doc_string = "n"
    onnx.helper.set_model_props(proto, {"k": "v"})
    onnx.save(proto, "model.onnx")
    fold(plumb)
    after = onnx.load("out.onnx")
    for part in (proto, after):
        del part.graph.node[:-1], part.graph.initializer[:], part.graph.value_info[:]
    assert after == proto


def test_outputs_cleanup_and_sorting(plumb):
    model("(float[2] x) => (float[2] y) { y = Neg(a) dead = Exp(x) a = Relu(x) }")
    plumb("surgeon sanitize model.onnx --toposort -o out.onnx")
    assert ops_in(checked("out.onnx").graph) == ["Relu", "Neg", "Exp"]
    plumb("surgeon sanitize model.onnx --outputs a --cleanup -o out.onnx")
    assert ops_in(checked("out.onnx").graph) == ["Relu"]
    plumb(
        """surgeon sanitize model.onnx --outputs mark all --exclude-outputs dead
          --no-shape-inference -o out.onnx"""
    )
    assert sorted(output.name for output in checked("out.onnx").graph.output) == ["a", "y"]


def test_inputs_get_new_shapes_and_types(plumb):
    model("(float[1,6] x) => (float[1,6] y) { y = Relu(x) }")
    assert "Verified" in plumb(
        "surgeon sanitize model.onnx --override-inputs x:[batch,6]:float16 -o out.onnx"
    )
    graph = checked("out.onnx").graph
    assert dims_of(graph.input[0]) == dims_of(graph.output[0]) == ["batch", 6]
    assert runtime("out.onnx", x=np.ones((3, 6), np.float16))["y"].dtype == np.float32
    model("(float[1,6] x) => (float[2,3] y) { [fixed] y = Reshape(x, s) }", s=i64(2, 3))
    plumb.refuses("surgeon sanitize model.onnx --override-inputs x:[2,6] -o bad.onnx", "'fixed'")
    plumb.refuses("surgeon sanitize model.onnx --override-inputs z:[2,6] -o bad.onnx", "'z'")
    assert not Path("bad.onnx").exists()


def test_a_length_that_the_data_decides_gets_a_cap(plumb):
    model(
        "(int64 n) => (int64[K] y) { y = Range(zero, n, one) }",
        opset=11,
        zero=np.int64(0),
        one=np.int64(1),
    )
    assert "'n', the length of" in plumb("inspect model model.onnx --list-unbounded-dds")
    plumb("surgeon sanitize model.onnx --set-unbounded-dds-upper-bound 3 -o out.onnx")
    checked("out.onnx")
    assert list(runtime("out.onnx", n=np.array(50))["y"]) == [0, 1, 2]
    assert "No length" in plumb("inspect model out.onnx --list-unbounded-dds")


def test_it_may_write_over_its_input_and_its_external_data(plumb):
    model(
        "(float[2,64] x) => (float[2,64] y) { t = Transpose(w) a = MatMul(x, t) y = MatMul(a, v) }",
        w=normal(64, 64),
        v=normal(64, 64, seed=1),
    )
    expected = runtime("model.onnx", x=normal(2, 64))["y"]
    for _ in range(3):
        plumb(
            "surgeon sanitize model.onnx --fold-constants -o model.onnx --save-external-data w.bin"
        )
        assert os.path.getsize("w.bin") == 2 * 64 * 64 * 4
        np.testing.assert_array_equal(runtime("model.onnx", x=normal(2, 64))["y"], expected)


def test_a_rewrite_that_changes_the_answers_fails_and_saves_nothing(plumb):
    """ONNX Runtime sums in float32 and loses the ones, which the reference keeps."""
    model(
        "(float[1] x) => (float[1] y) { s = Sum(big, one, one, less) y = Add(x, s) }",
        big=f32(2**25),
        one=f32(1),
        less=f32(-(2**25)),
    )
    assert "Nothing was saved" in plumb(f"{FOLD} --save-report r.json", 1)
    assert not Path("out.onnx").exists() and not json.loads(Path("r.json").read_text())["passed"]
    plumb(f"{FOLD} --atol 3")
    assert "not verified" in plumb(f"{FOLD} --no-verify")


@pytest.mark.parametrize("runner", ["nothing", "onnxrt:nothing=1", "ref:round=nothing"])
def test_a_misspelt_runner_does_not_skip_the_check(plumb, runner):
    model("(float[1] x) => (float[1] y) { n = Neg(w) y = Add(x, n) }", w=f32(2))
    plumb.refuses(f"{FOLD} --runner {runner}", "nothing")
    plumb.refuses(f"convert model.onnx --cpu --runner {runner} -o out.plumb", "nothing")
    assert not list(Path().glob("out.*"))


def test_without_a_runtime_the_reference_verifies(plumb):
    model("(float[1] x) => (float[1] y) { n = Neg(w) y = Add(x, n) }", w=f32(2))
    assert "Verifying on Plumb's reference" in plumb(FOLD, PLUMB_RUNTIME_PATH="none")


def test_a_long_chain_needs_no_deep_stack(plumb):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(30000)))
    model(f"(float[1] x) => (float[1] y) {{ y = Add(x, v30000) {nodes} }}", v0=f32(3))
    assert fold(plumb, "--ref") == ["Add"]


def test_a_folded_value_does_not_clash_with_an_earlier_body(plumb):
    model("""(float[2] x, bool c) => (float[2] y) {
      u = If(c) <then_branch = a () => (float[2] t) { v = Neg(x) t = Relu(v) },
        else_branch = b () => (float[2] e) { e = Neg(x) }>
      s = Shape(u) v = Cast<to=1>(s) y = Add(u, v) }""")
    plumb("surgeon sanitize model.onnx --fold-constants -o out.onnx")
    checked("out.onnx")


def test_new_input_shapes_keep_their_denotations(plumb):
    proto = model("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }")
    proto.graph.input[0].type.denotation = "TENSOR"
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(proto, "model.onnx")
    plumb("surgeon sanitize model.onnx --override-input-shapes x:[2,3] -o out.onnx")
    kind = checked("out.onnx").graph.input[0].type
    assert (kind.denotation, kind.tensor_type.shape.dim[0].denotation) == ("TENSOR", "DATA_BATCH")
