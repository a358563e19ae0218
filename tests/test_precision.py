"""`debug precision`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import DIGITS, checked, f32, i64, model, normal, ops_in

SQUARES = """(float[2,8] x) => (float[2,8] y) { [scale] a = Mul(x, k) [square] b = Mul(a, a)
  [mean] c = ReduceMean(b, last) [root] d = Sqrt(c) [divide] e = Div(a, d) [out] y = Tanh(e) }"""


def search(plumb, flags, code=0):
    return plumb.report(f"debug precision model.onnx -o mixed.onnx {flags}", code)


def types_of(path):
    """Each named node's result's type."""
    graph = onnx.shape_inference.infer_shapes(checked(path)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.value_info, *graph.output]}
    return {n.name: types[n.output[0]] for n in graph.node if n.op_type != "Cast"}


def assert_no_needless_cast(path):
    graph = onnx.shape_inference.infer_shapes(checked(path)).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    types = {v.name: v.type.tensor_type.elem_type for v in values}
    casts = [node for node in graph.node if node.op_type == "Cast"]
    assert len({(n.input[0], n.attribute[0].i) for n in casts}) == len(casts)
    for cast in casts:
        readers = {node.op_type for node in graph.node if cast.output[0] in node.input}
        assert types[cast.input[0]] != cast.attribute[0].i and readers != {"Cast"}


@pytest.fixture
def squares():
    """Only the second sample overflows."""
    model(SQUARES, k=f32(100), last=i64(-1))
    np.savez("small.npz", x=normal(2, 8) / 2)
    np.savez("large.npz", x=np.where(np.arange(8) == 3, 5, normal(2, 8) / 4).astype(np.float32))
    return "--load-inputs small.npz large.npz --atol 0.01"


def test_the_nodes_that_overflow_on_any_sample_are_kept(plumb, squares):
    report = search(plumb, f"--fp16 {squares} --save-trials tried --save-report r.html")
    assert report["kept"] == ["square", "mean"]
    assert [node["reason"] for node in report["nodes"]] == ["overflow", "overflow"]
    wide = {name for name, kind in types_of("mixed.onnx").items() if kind == onnx.TensorProto.FLOAT}
    assert wide == {"square", "mean"}
    assert_no_needless_cast("mixed.onnx")
    plumb(f"run model.onnx --runner ref:model=mixed.onnx --onnxrt {squares}")

    log = report["log"]
    assert len(log) == report["trials"] == len(list(Path("tried").glob("*/*.onnx"))) == 4
    assert [row["passing_atol"] < 0.01 for row in log] == [row["outcome"] == "good" for row in log]
    assert "largest, 65504" in Path("r.html").read_text()
    assert search(plumb, "--fp16 --load-inputs small.npz --atol 0.01")["kept"] == []
    assert search(plumb, f"--bf16 {squares} --atol 0.05")["kept"] == []


@pytest.mark.parametrize(
    ("nodes", "kept", "reason"),
    [
        (
            "[down] a = Mul(x, tiny) [square] b = Mul(a, a) [root] c = Sqrt(b) d = Div(c, tiny)",
            ["square", "root"],
            "underflow",
        ),
        (
            "[up] a = Add(x, big) [move] b = Transpose(a) [back] d = Sub(b, big)",
            ["up", "move", "back"],
            "cancellation",
        ),
    ],
)
def test_each_kept_node_has_its_reason(plumb, nodes, kept, reason):
    model(f"(float[4,4] x) => (y) {{ {nodes} y = Sin(d) }}", tiny=f32(1e-4), big=f32(2000))
    report = search(plumb, "--fp16 --atol 0.01")
    assert report["kept"] == kept and {node["reason"] for node in report["nodes"]} == {reason}


@pytest.mark.parametrize(
    "flags", ["--fp16 --atol 0.005", "--bf16 --atol 0.08", "--int8 --atol 0.25"]
)
def test_no_kept_node_can_be_dropped(release, flags):
    kind, goal = flags.split(" ", 1)
    inputs = f"--load-inputs {DIGITS.with_name('digits_inputs.npz')} {goal} --rtol 0"
    kept = release.report(f"debug precision {DIGITS} {kind} {inputs}")["kept"]
    assert kept
    for dropped in [None, *kept]:
        rest = " ".join(name for name in kept if name != dropped)
        line = f"convert {DIGITS} {kind} {inputs} -o low.onnx {'--keep ' + rest if rest else ''}"
        release(line, int(dropped is not None))


def test_a_models_own_casts_are_not_doubled(plumb):
    model(
        """(int64[8] n, float[8] x) => (y) { f = Cast<to=1>(n) [square] s = Mul(f, big)
      [shrink] t = Div(s, big) a = Sin(x) same = Cast<to=1>(a) y = Add(t, same) }""",
        big=f32(60000),
    )
    assert search(plumb, "--fp16 --val-range n:[2,5] --atol 0.01")["kept"] == ["square", "shrink"]
    assert_no_needless_cast("mixed.onnx")


def test_nodes_inside_a_body_are_searched_too(plumb):
    model(
        """(float[8] x) => (y) { y = Loop(two, "", x) <body = b (int64 i, bool go, float[8] v) =>
      (bool on, float[8] w) { on = Identity(go) a = Mul(v, k) [square] b = Mul(a, a)
        [root] c = Sqrt(b) w = Div(c, k) }> }""",
        two=np.int64(2),
        k=f32(900),
    )
    assert search(plumb, "--fp16 --atol 0.01")["kept"] == ["square", "root"]
    checked("mixed.onnx")


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--mode bisect", ["scale", "square", "mean"]),
        ("--mode linear --dir forward", ["scale", "square", "mean"]),
        ("--dir reverse", ["square", "mean", "root", "divide", "out"]),
    ],
)
def test_polygraphys_modes_keep_the_first_or_the_last(plumb, squares, flags, kept):
    assert search(plumb, f"--fp16 {squares} {flags}")["kept"] == kept


def test_int8_can_fall_back_to_float16(plumb):
    model("(float[4,8] x) => (y) { [coarse] y = MatMul(x, w) }", w=normal(8, 8))
    assert search(plumb, "--int8 -p float16 --atol 0.005")["kept"] == ["coarse"]
    assert types_of("mixed.onnx") == {"coarse": onnx.TensorProto.FLOAT16}
    assert "QuantizeLinear" not in ops_in(checked("mixed.onnx").graph)


def test_saved_outputs_or_another_runner_may_be_the_truth(plumb, squares):
    plumb("run model.onnx --onnxrt --load-inputs small.npz large.npz --save-outputs golden.json")
    for truth in ("--load-outputs golden.json", "--onnxrt --ref"):
        assert search(plumb, f"--fp16 {squares} {truth}")["kept"] == ["square", "mean"]
    assert "can hide an overflow" in plumb(f"debug precision model.onnx --fp16 {squares} --onnxrt")
    line = "debug precision model.onnx --fp16 --load-outputs golden.json"
    plumb.refuses(line, "1 iterations of inputs and 2")


def test_a_check_may_judge(plumb, squares):
    check = f"{plumb.program} run model.onnx --runner ref:model=polygraphy_debug.onnx --ref"
    line = "debug precision model.onnx --fp16 --load-inputs large.npz --save-report r.json"
    plumb(f"{line} --check {check} {squares}")
    assert json.loads(Path("r.json").read_text())["kept"] == ["square", "mean"]
    assert not Path("polygraphy_debug.onnx").exists()


def test_it_says_when_nothing_passes(plumb, squares):
    np.savez("wrong.npz", y=normal(2, 8))
    report = search(plumb, "--fp16 --load-inputs large.npz --load-outputs wrong.npz", 1)
    assert "Nothing passes" in report["summary"] and report["trials"] == 0
    assert "Nothing passes" in plumb(
        "debug precision model.onnx --fp16 -o mixed.onnx --check false", 1
    )
    assert not Path("mixed.onnx").exists()


def test_another_tolerance_does_not_use_the_old_state(plumb, squares):
    line = f"debug precision model.onnx --fp16 {squares} --state state.json"
    assert [plumb(line).count("from the state") for _ in range(2)] == [0, 4]
    assert "from the state" not in plumb(f"{line} --atol 0.02")


def test_bad_requests_are_refused(plumb, squares):
    line = "debug precision model.onnx"
    plumb.refuses(line, "--fp16")
    plumb.refuses(f"{line} --fp16 -p float16", "int8")
    plumb.refuses(f"{line} --fp16 -o model.onnx", "would replace")
    plumb.refuses(f"{line} --fp16 --atol 1 --check true", "--atol")
    plumb.refuses(f"{line} --fp16 --check no-such-program", "no-such-program")
    Path("flip.py").write_text(
        "import os; open('n', 'a').write('x'); exit(os.stat('n').st_size % 2)"
    )
    plumb.refuses(f"{line} --fp16 --check {sys.executable} flip.py", "bad and then good")
    model("(int64[2] x) => (y) { y = Neg(x) }")
    plumb.refuses(f"{line} --fp16", "nothing to search")


def test_branches_that_reuse_names_are_told_apart_and_give_their_results_as_they_are(plumb):
    model(
        """(float[8] x) => (y) { m = ReduceMax(x) c = Less(m, zero) r = If(c) <
      then_branch = a () => (float[8] o) { [never] h = Relu(x) o = Neg(h) },
      else_branch = b () => (float[8] o) { [up] h = Mul(x, k) [down] g = Div(h, k) o = Sin(g) }>
      y = Cos(r) }""",
        zero=f32(0),
        k=f32(6e4),
    )
    assert search(plumb, "--fp16 --atol 0.01 --val-range [2,3]")["kept"] == ["up", "down"]
    assert ops_in(checked("mixed.onnx").graph).count("Cast") == 3
    plumb("run model.onnx --runner onnxrt:model=mixed.onnx --onnxrt --atol 0.01")


def test_a_loop_carries_and_scans_in_the_lower_precision(plumb):
    model(
        """(float[8] x) => (y, z) { v, s = Loop(two, "", x) <body = b (int64 i, bool go, float[8] u)
      => (bool on, float[8] w, float[8] t) { on = Identity(go) w = Sin(u) t = Cos(u) }>
      h = Cast<to=10>(v) y = Neg(h) z = Neg(s) }""",
        two=np.int64(2),
    )
    assert search(plumb, "--fp16 --atol 0.01")["kept"] == []
    assert ops_in(checked("mixed.onnx").graph).count("Cast") == 2
    plumb("run model.onnx --runner onnxrt:model=mixed.onnx --onnxrt --atol 0.01")


def test_no_model_passes_on_a_stale_state_or_a_check_that_did_not_run(plumb, squares):
    line = "debug precision model.onnx --fp16 -o mixed.onnx --state state.json"
    check = f"--check {plumb.program} run polygraphy_debug.onnx --ref --validate --load-inputs"
    assert "could not run" in plumb(f"{line} --fail-code 1 {check} typo.npz", 2)
    assert not Path("mixed.onnx").exists()
    plumb(f"{line} --mode linear --check true")
    assert "another search" in plumb(f"{line} --mode linear --check false", 2)
