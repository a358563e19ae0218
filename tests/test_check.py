"""`check lint`, `check batch`, and inputs that follow the graph."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import DIGITS, f32, i64, model, normal, relu


def lint(plumb, code, flags="", **env):
    plumb(f"check lint model.onnx -o lint.json {flags}", code, **env)
    report = json.loads(Path("lint.json").read_text())
    assert list(report) == ["summary", "lint_entries"]
    return report["summary"], report["lint_entries"]


@pytest.mark.parametrize("env", [{}, {"PLUMB_RUNTIME_PATH": "none"}], ids=["runtime", "alone"])
def test_lint_finds_all_independent_faults(plumb, env):
    model(
        """(float[2,3] x) => (a2, b, c, d) {
      [shape] a = MatMul(x, x) [behind] a2 = Relu(a) [fine] i = ArgMax(x) [far] j = Add(i, nine)
      [index] b = Gather(x, j) [attribute] c = Softmax<axis=3>(x) [dangling] d = Neg(lost) }""",
        nine=i64(9),
    )
    summary, entries = lint(plumb, 1, **env)
    assert summary == {
        "passing": ["fine", "far"],
        "failing": ["shape", "index", "attribute", "dangling"],
    }
    causes = {entry["nodes"][0]: entry["message"] for entry in entries}
    assert "3 and 2" in causes["shape"] and "outside an axis of 2" in causes["index"]


def test_lint_passes_a_sound_model_and_warns_of_what_is_unused(plumb):
    plumb(f"check lint {DIGITS}")
    model("(float[1] x, float[1] idle) => (float[1] y) { y = Relu(x) [dead] z = Neg(x) }")
    summary, entries = lint(plumb, 0)
    assert summary["passing"] == ["polygraphy_unnamed_node_0"]
    assert [(e["level"], e.get("nodes")) for e in entries] == [
        ("warning", None),
        ("warning", ["dead"]),
    ]


def test_lint_asks_the_runtime_too(plumb):
    model("(double[1] x) => (a, b) { [one] a = Atanh(x) [two] b = Acosh(x) }")
    assert lint(plumb, 1)[0]["failing"] == ["one", "two"]
    lint(plumb, 0, "--ref")


def test_lint_looks_past_a_custom_operator_and_into_a_branch_not_taken(plumb):
    model("(float[2] x) => (y) { [own] y = my.Op(x) }", domains=', "my": 1')
    assert [e["level"] for e in lint(plumb, 0)[1]] == ["warning"]
    model(
        """(float[1] x) => (float[1] y) { [choose] y = If(yes) <then_branch = a () =>
          (float[1] t) { t = Neg(x) },
      else_branch = b () => (float[1] e) { [inner] e = Relu<alpha=1.0>(x) }> }""",
        yes=np.bool_(True),
    )
    summary, (entry,) = lint(plumb, 1, "--ref")
    assert summary["failing"] == ["choose"] and "'inner'" in entry["message"]


def test_a_file_that_is_no_model_is_a_finding_and_a_missing_one_an_error(plumb):
    plumb.refuses("check lint model.onnx", "model.onnx")
    Path("model.onnx").write_text("hello")
    assert lint(plumb, 1)[1][0]["source"] == "onnx_loader"


def test_names_stay_text_in_the_page(plumb):
    model('(float[1] x) => (y) { ["<script>"] y = Softmax<axis=3>(x) }')
    plumb("check lint model.onnx --save-report r.html", 1)
    page = Path("r.html").read_text()
    assert "script" in page and "<script>" not in page


@pytest.mark.parametrize(
    ("nodes", "source"),
    [
        ("a = Relu(x) [bad] b = Reshape(a, flat) y = Neg(b)", "shapes"),
        ("[bad] y = Transpose(x)", "shapes"),
        ("[bad] a = ReduceSum<keepdims=0>(x) y = Neg(a)", "shapes"),
        ("a = Relu(x) [bad] b = Softmax<axis=0>(a) y = Neg(b)", "run"),
        ("[bad] m = ReduceMean(x, zero) y = Sub(x, m)", "run"),
        ("t = Transpose(x) [bad] c = CumSum(t, one) y = Transpose(c)", "run"),
        ("[bad] q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "run"),
        ("n = Shape<end=1>(x) f = Cast<to=1>(n) [bad] y = Div(x, f)", "run"),
        ("[bad] a = Reshape(x, single) y = Add(x, a)", "run"),
        ("[bad] a = Softmax<axis=0>(x) y = Greater(a, less)", "run"),
        ("[bad] m = ReduceMin(x) d = Min(m, less) y = Sub(x, d)", "shapes"),
        ("[bad] y = Slice(x, zero, four, zero)", "shapes"),
        ("[bad] y = Squeeze(x)", "shapes"),
    ],
)
def test_batch_names_the_node(plumb, nodes, source):
    model(
        f"(float[N,4] x) => (y) {{ {nodes} }}",
        flat=i64(1, -1),
        single=i64(1, 4),
        zero=i64(0),
        one=np.int64(1),
        less=f32(-1),
        four=i64(4),
    )
    (finding,) = plumb.report("check batch model.onnx", 1)["findings"]
    assert (finding["nodes"], finding["source"]) == (["bad"], source)


def test_batch_may_travel_on_other_axes_and_share_inputs(plumb):
    plumb(f"check batch {DIGITS}")
    model(
        """(float[N,S,4] x, float[4] gain) => (y) { t = Transpose<perm=[1,0,2]>(x)
          f = Reshape(t, rows)
      m = Mul(f, gain) s = Shape(t) b = Reshape(m, s) c = Softmax<axis=0>(b)
          y = Transpose<perm=[1,0,2]>(c) }""",
        rows=i64(-1, 4),
    )
    assert "'gain' has no open axis" in plumb("check batch model.onnx")
    np.savez("in.npz", x=normal(4, 2, 4), gain=normal(4))
    plumb("check batch model.onnx --load-inputs in.npz --onnxrt")


def test_batch_does_not_pass_what_it_cannot_tell(plumb):
    model("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }")
    assert "fixed at 1" in plumb("check batch model.onnx", 1)
    model("(float[N,4] x) => (y) { a = Neg(x) y = Relu(a) }")
    plumb.refuses("check batch model.onnx", "same answer")
    model("(float[N,4] x) => (y) { y = RandomNormalLike(x) }")
    plumb.refuses("check batch model.onnx", "random")


def test_ranges_are_read_from_the_graph(plumb):
    model(
        """(int64[4,500] ids, int32[4,500] pos, int64[4,500] keep, int64[4,500] by,
      float[500] free) => (a, b, c, d, e) {
      flat = Reshape(ids, all) a = Gather(table, flat) wide = Cast<to=7>(pos)
          at = Add(wide, two) b = Gather(table, at)
      f = Cast<to=1>(keep) c = Sub(one, f) d = Div(ids, by) e = Neg(free) }""",
        table=normal(50, 2),
        all=i64(-1),
        two=i64(2),
        one=f32(1),
    )
    plumb("run model.onnx --onnxrt --infer-inputs --save-inputs in.npz")
    used = np.load("in.npz")
    assert [(used[n].min(), used[n].max()) for n in ("ids", "pos", "by")] == [
        (0, 49),
        (0, 47),
        (1, 9),
    ]
    keep = used["keep"]
    assert keep[0].all() and keep[:, 0].all() and not keep.all() and (np.diff(keep) <= 0).all()
    assert 0 <= used["free"].min() < used["free"].max() <= 1
    plumb("run model.onnx --onnxrt --infer-inputs --val-range ids:[3,4] --save-inputs in.npz")
    assert set(np.load("in.npz")["ids"].flat) == {3, 4}


def test_sizes_of_1_give_way_where_the_model_refuses_them(plumb):
    model("(float[N,1,H,W] x) => (y) { y = Conv(x, w) }", w=normal(1, 1, 5, 5))
    plumb.refuses("run model.onnx --ref", "window spans 5")
    assert "sizes that the model accepts" in plumb("run model.onnx --ref --infer-inputs")


DECODER = """(float[B,S,2] x, float[B,P,2] "past.0.key", float[B,total] attention_mask) =>
  (y, "present.0.key") {
  "present.0.key" = Concat<axis=1>("past.0.key", x) m = Unsqueeze(attention_mask, two)
  k = Mul("present.0.key", m) y = ReduceSum(k) }"""


def test_carry_grows_the_cache_and_its_mask(plumb):
    from polygraphy.json import load_json

    model(DECODER, two=i64(2))
    line = "run model.onnx --onnxrt --ref --carry present.*:past.* --input-shapes x:[1,2,2]"
    assert (
        plumb.report(f"{line} --iterations 3 --save-inputs in.json")["pairs"][0]["iterations"] == 3
    )
    steps = load_json("in.json")
    assert [step["attention_mask"].shape[1] for step in steps] == [3, 5, 7]
    np.testing.assert_array_equal(steps[2]["past.0.key"][:, -2:], steps[1]["x"])
    plumb.refuses(line, "--iterations")
    plumb.refuses(f"{line} --carry present.*:passed.*", "'passed.0.key'")


def test_each_runner_carries_its_own_outputs(plumb):
    relu()
    model("(float[N,3] x) => (float[N,3] y) { y = Add(x, e) }", path="drift.onnx", e=f32(0.004))
    line = "run model.onnx --onnxrt --runner onnxrt:model=drift.onnx --atol 0.01 --iterations 4"
    plumb(line)
    assert plumb.report(f"{line} --carry y:x", 1)["pairs"][0]["passed_iterations"] == 2


def test_batch_accepts_indices_into_the_flat_batch(plumb):
    model(
        """(float[N,4] x) => (y) { s = Shape(x) n = Gather(s, zero) rows = Range(zero, n, one)
      starts = Mul(rows, four) best = ArgMax<axis=1, keepdims=0>(x) flat = Add(starts, best)
      y = Sub(flat, starts) }""",
        zero=np.int64(0),
        one=np.int64(1),
        four=np.int64(4),
    )
    plumb("check batch model.onnx")


@pytest.mark.parametrize(
    ("branch", "words"),
    [("q = Neg(x) e = Abs(q)", "defined twice"), ("e = Add(x, three)", "broadcast")],
)
def test_lint_without_a_runtime_looks_into_a_branch_not_taken(plumb, branch, words):
    model(
        f"""(float[2] x) => (float[2] y) {{ q = Relu(x) m = ReduceMin(q) c = Greater(m, less)
      y = If(c) <then_branch = a () => (float[2] t) {{ t = Neg(q) }},
        else_branch = b () => (float[2] e) {{ {branch} }}> }}""",
        less=f32(-1),
        three=normal(3),
    )
    assert words in plumb("check lint model.onnx --ref", 1)


def test_lint_refuses_a_default_of_another_shape(plumb):
    model("(float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", w=f32(1))
    assert "declared as" in plumb("check lint model.onnx --ref", 1)


def test_an_index_may_count_back_from_a_constant(plumb):
    model("(int64[99] i) => (y) { at = Sub(five, i) y = Gather(t, at) }", five=i64(5), t=normal(3))
    plumb("run model.onnx --onnxrt --infer-inputs --save-inputs in.npz")
    assert set(np.load("in.npz")["i"]) == {3, 4, 5}


@pytest.mark.parametrize("check", ["lint", "batch"])
def test_a_runner_of_another_model_is_refused(plumb, check):
    model("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }", "sound.onnx")
    model("(float[N, 3] x) => (float[N, 3] y) { y = Softmax<axis=0>(x) }")
    plumb.refuses(f"check {check} model.onnx --runner ref:model=sound.onnx", "would not run this")
