"""`debug blame`. The runner `planted` is ONNX Runtime with the faults that its keys ask for."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import DIGITS, SAMPLES, checked, f32, i64, model, normal, ops_in

NET = """(float[N,8] x) => (float[N,8] y) {
  [first] a = MatMul(x, w0) [bias] b = Add(a, b0) [act] c = LeakyRelu<alpha=0.1>(b)
  [second] d = MatMul(c, w1) [skip] e = Add(d, c) [squash] f = Tanh(e) [last] y = Softmax(f) }"""
WEIGHTS = {"w0": normal(8, 8), "b0": normal(8), "w1": normal(8, 8, seed=1) / 4}


@pytest.fixture
def net():
    np.savez("in.npz", x=normal(4, 8))
    return model(NET, **WEIGHTS)


def planted(*faults):
    return "--runner " + shlex.quote("planted:" + ",".join(f"plant={fault}" for fault in faults))


def blame(plumb, runners, code=1, inputs="--load-inputs in.npz"):
    return plumb.report(f"debug blame model.onnx {runners} {inputs}", code)


def groups(report):
    found = [set() for _ in report["faults"]]
    for culprit in report["culprits"]:
        found[culprit["fault"]].add(culprit["node"])
    return found


def reproduce(folder):
    script = [sys.executable, f"{folder}/reproduce.py"]
    return subprocess.run(script, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        (["second|element|0.01|always"], [{"second"}]),
        (["act|set|alpha=0.11|always"], [{"act"}]),
        (["skip|op|Sub|always"], [{"skip"}]),
        (["first|scale|1.001|always", "squash|op|Erf|always"], [{"first"}, {"squash"}]),
        (["bias|scale|1.1|hidden"], [{"bias"}]),
        (["act|op|Elu|hidden", "last|set|axis=0|always"], [{"last"}, {"act"}]),
        (["first|scale|1.1|bias"], [{"first", "bias"}]),
        (["first|scale|1.1|bias", "skip|op|Sub|squash"], [{"first", "bias"}, {"skip", "squash"}]),
    ],
)
def test_planted_faults_are_named_exactly(plumb, net, faults, expected):
    report = blame(plumb, f"--ref {planted(*faults)}")
    assert sorted(map(sorted, groups(report))) == sorted(map(sorted, expected))
    assert report["verdict"] == "fault" and "only by rounding" in report["summary"]


def test_a_sound_model_passes_at_once(plumb, net):
    report = blame(plumb, "--ref --onnxrt", 0)
    assert (report["verdict"], report["culprits"], report["trials"]) == ("sound", [], 0)


@pytest.mark.parametrize(
    "suspect",
    ["--onnxrt", "--openvino", "--runner ref:precision=fp16", "--runner ref:precision=bf16"],
)
def test_rounding_accuses_nobody_and_gives_a_tolerance_that_passes(release, suspect):
    inputs = f"--load-inputs {DIGITS.with_name('digits_inputs.npz')}"
    line = f"debug blame {DIGITS} --ref {suspect} {inputs}"
    text = release(f"{line} --atol 0 --rtol 0 --save-report r.json", 1)
    report = json.loads(Path("r.json").read_text())
    assert (report["verdict"], report["culprits"]) == ("rounding", [])
    release(f"{line} --rtol 0 " + re.search(r"would pass with (--atol \S+)", text)[1])


def test_the_tolerance_does_not_decide_who_is_blamed(plumb, net):
    runners = f"--ref {planted('first|scale|1.001|always', 'last|op|Sigmoid|always')}"
    assert groups(blame(plumb, f"{runners} --atol 0.1")) == [{"first"}, {"last"}]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = MatMul(x, w) b = Add(a, big) c = Sub(b, big) y = Mul(c, big)",
        "a = MatMul(x, w) b = Mul(a, big) c = Mul(b, big) y = Floor(c)",
        "a = Add(x, big) m = ReduceMean(a) y = Sub(a, m)",
        "a = Mul(x, big) b = MatMul(a, w) y = Sin(b)",
    ],
)
def test_cancellation_and_ties_are_rounding_too(plumb, nodes):
    model(f"(float[64,64] x) => (y) {{ {nodes} }}", w=normal(64, 64), big=f32(300))
    report = blame(plumb, "--ref --onnxrt --atol 0 --rtol 0", inputs="")
    assert report["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("norm", "shape", "width", "suspect"),
    [
        ("LayerNormalization", (256, 2), 2, "--cpu"),
        ("InstanceNormalization", (64, 4, 2), 4, "--onnxrt"),
        ("InstanceNormalization", (64, 4, 1), 4, "--onnxrt"),
        ("GroupNormalization<num_groups=2>", (128, 4), 4, "--openvino"),
    ],
)
def test_the_rounding_of_a_short_mean_is_no_fault(release, norm, shape, width, suspect):
    graph = f"(float{list(shape)} x) => (y) {{ [norm] y = {norm}(x, w, b) }}"
    model(graph, opset=21, w=1 + normal(width) / 8, b=normal(width))
    apart = np.resize(f32([1, -1]), shape)
    np.savez("in.npz", x=3000 + apart + normal(*shape) / 8)
    assert blame(release, f"--ref {suspect} --atol 0 --rtol 0")["verdict"] == "rounding"
    if shape[-1] > 1:
        assert groups(blame(release, f"--ref {planted('norm|scale|1.02|always')}")) == [{"norm"}]


def test_a_tie_that_lowering_makes_among_a_pools_indices_is_rounding(plumb):
    model("(float[1,1,256] x) => (y, at) { y, at = MaxPool<kernel_shape=[2], strides=[2]>(x) }")
    x = np.resize(f32(1, 2), (1, 1, 256))
    x[0, 0, 20:22] = 1.764516, 1.7648679  # One shaking alone misses it here.
    np.savez("in.npz", x=x)
    assert blame(plumb, "--ref --runner ref:precision=fp16")["verdict"] == "rounding"


@pytest.mark.parametrize("end", ["y = Identity(at)", "y = Sub(at, ones)"])
def test_two_ties_that_leave_a_size_as_it_was_are_rounding(plumb, end):
    nodes = f"s = Add(x, z)  b = Greater(s, one)  at = NonZero(b)  {end}"
    model(f"(float[999] x, float[999] z) => (y) {{ {nodes} }}", one=f32(1), ones=i64(1, 1))
    x, z = np.ones(999, np.float32), np.zeros(999, np.float32)
    x[:3], z[1] = (1 + 2**-12, 2 + 2**-10 + 2**-14, 2), -1 - 2**-10 - 2**-13
    np.savez("in.npz", x=x, z=z)
    assert blame(plumb, "--ref --runner ref:precision=fp16")["verdict"] == "rounding"


def test_a_zero_point_at_a_tie_is_rounding(plumb):
    model("(float[2000] x) => (q, s, zero) { a = Neg(x)  q, s, zero = DynamicQuantizeLinear(a) }")
    np.savez("in.npz", x=np.resize(f32(1.6985, -1.981), 2000))
    assert blame(plumb, "--ref --runner ref:precision=bf16")["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("nodes", "x", "suspect"),
    [
        (
            "m = ReduceMean(x, last)  d = Sub(x, m)  z = ReduceMean(d, last)  y = Mul(z, z)",
            normal(256, 3),
            "--onnxrt",
        ),
        (
            "c = Cos(x)  m = ReduceMax(c)  y = Cast<to=7>(m)",
            0.01 + normal(256, 3) / 1000,
            "--runner ref:precision=bf16",
        ),
        ("s = Softmax(x)  y = ArgMin<axis=0>(s)", f32([0, -95], [0, -99]), "--cpu"),
    ],
    ids=["a square of noise", "a maximum", "subnormals"],
)
def test_what_shaking_both_ways_would_miss_is_rounding(release, nodes, x, suspect):
    model(f"(float{list(x.shape)} x) => (y) {{ {nodes} }}", last=i64(-1))
    np.savez("in.npz", x=x)
    assert blame(release, f"--ref {suspect} --atol 0 --rtol 0")["verdict"] == "rounding"


def test_weights_of_a_batch_norm_that_cancel_are_rounding(release):
    mean, scale = normal(64), 1 + normal(64, seed=1) / 8
    weights = {"s": scale, "b": mean * scale / np.float32(1.1**0.5) + 1e-5, "m": mean}
    graph = "(float[2,64,1,1] x) => (y) { y = BatchNormalization<epsilon=0.1>(x, s, b, m, v) }"
    model(graph, v=np.ones(64, np.float32), **weights)
    np.savez("in.npz", x=np.zeros((2, 64, 1, 1), np.float32))
    assert blame(release, "--ref --cpu --atol 0 --rtol 0")["verdict"] == "rounding"


def test_a_tie_broken_the_wrong_way_is_a_fault(plumb):
    model("(float[4,4] x) => (y) { a = Floor(x) [pick] y = ArgMax<axis=1>(a) }")
    runners = f"--ref {planted('pick|set|select_last_index=1|always')}"
    assert groups(blame(plumb, runners, inputs="")) == [{"pick"}]


def test_a_fault_beside_a_mask_is_seen(plumb):
    mask = np.where(np.arange(8) < 4, 0, np.finfo(np.float32).min).astype(np.float32)
    model(
        "(float[4,8] x) => (y) { m = Add(x, mask) [shift] s = Add(m, w) y = Softmax(s) }",
        mask=mask,
        w=normal(8),
    )
    assert groups(blame(plumb, f"--ref {planted('shift|scale|1.01|always')}", inputs="")) == [
        {"shift"}
    ]


def test_faults_that_only_some_iterations_show_are_all_found(plumb):
    model("(float[2] p, float[2] q) => (y) { [one] a = Relu(p) [two] b = Relu(q) y = Add(a, b) }")
    for i, (p, q) in enumerate([(1, 1), (-5, 1), (1, -1)]):
        np.savez(f"in{i}.npz", p=f32(p, 1), q=f32(q, 1))
    runners = f"--ref {planted('one|op|Abs|always', 'two|op|Abs|always')}"
    report = blame(plumb, runners, inputs="--load-inputs in0.npz in1.npz in2.npz")
    assert groups(report) == [{"one"}, {"two"}]
    assert [fault["iteration"] for fault in report["faults"]] == [1, 2]


def test_a_fusion_of_nodes_that_are_far_apart_is_found(release):
    chain = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(200))
    model(f"(float[8] t0) => (y) {{ [early] e = Cos(t0) {chain} [late] y = Add(e, t200) }}")
    report = blame(release, f"--ref {planted('early|op|Sin|late')}", inputs="")
    assert groups(report) == [{"early", "late"}]


@pytest.mark.parametrize(
    ("fault", "outcome", "nodes"),
    [
        ("skip|crash||always", "crashed", {"skip"}),
        ("first|crash||bias", "crashed", {"first", "bias"}),
        ("act|refuse||always", "refused", {"act"}),
    ],
)
def test_a_crash_is_an_outcome(plumb, net, fault, outcome, nodes):
    report = blame(plumb, f"--ref {planted(fault)}")
    assert groups(report) == [nodes] and report["faults"][0]["outcome"] == outcome


def test_a_hang_is_an_outcome(release, net):
    report = blame(release, f"--ref {planted('second|hang||always')} --timeout 1")
    assert groups(report) == [{"second"}] and report["faults"][0]["outcome"] == "hung"


CONTROL = """(float[4] x, bool c) => (y) { [outer] y = Loop(five, "", x) <body = turn
  (int64 i, bool go, float[4] v) => (bool on, float[4] next) { on = Identity(go)
    [lower] u = Sub(v, step) [choose] next = If(c) <then_branch = a () => (float[4] t) {
      s = Add(u, x) [inner] t = Relu(s) },
      else_branch = b () => (float[4] e) { e = Neg(u) }> }> }"""


def test_it_enters_bodies_at_the_turn_that_fails(plumb):
    model(CONTROL, five=np.int64(5), step=f32(1.5))
    np.savez("in.npz", x=f32(1, 1, 1, 1), c=np.bool_(True))
    report = blame(plumb, f"--ref {planted('inner|op|Abs|always')} -o bug")
    assert groups(report) == [{"inner"}]
    assert re.search("then_branch.*'choose'.*'outer'.*turn 2", report["faults"][0]["inside"])
    assert ops_in(checked("bug/model.onnx").graph) == ["Relu"]


def test_it_enters_functions_and_the_bodies_of_another_file(plumb):
    text = """(float[4] x) => (y) { a = Neg(x) [call] y = my.Twice(a) }
      <domain: "my", opset_import: ["": 21]> Twice (p) => (r) { [inner] q = %s(p) r = Add(q, q) }"""
    model(text % "Sin", domains=', "my": 1')
    model(text % "Cos", "other.onnx", domains=', "my": 1')
    report = blame(plumb, "--ref --runner onnxrt:model=other.onnx", inputs="")
    assert groups(report) == [{"inner"}] and "function" in report["faults"][0]["inside"]


def test_sequences_are_carried_along_and_judged(plumb):
    model(
        """(float[2,4] x) => (y, s) { [bend] a = Sin(x) [split] s = SplitToSequence<axis=1>(a, two)
          p = SequenceAt(s, one) y = Neg(p) }""",
        two=i64(2, 2),
        one=np.int64(1),
    )
    assert groups(blame(plumb, f"--ref {planted('bend|op|Cos|always')}", inputs="")) == [{"bend"}]


def test_random_nodes_are_not_blamed(plumb):
    model("(float[9] x) => (y) { r = RandomNormalLike(x) [mix] y = Add(x, r) }")
    report = blame(plumb, "--ref --onnxrt", inputs="")
    assert report["verdict"] == "unexplained" and "random" in report["summary"]
    assert groups(blame(plumb, f"--ref {planted('mix|op|Sub|always')}", inputs="")) == [{"mix"}]


def test_nan_on_both_sides_is_not_called_rounding(plumb):
    model("(float[9] x) => (y) { a = Neg(x) [root] b = Sqrt(a) y = Abs(b) }")
    report = blame(plumb, "--ref --onnxrt", inputs="")
    assert report["verdict"] == "unexplained" and "'root'" in report["summary"]


def test_a_trusted_runner_with_a_fusion_fault_is_not_believed(plumb, net):
    report = blame(plumb, f"{planted('bias|scale|1.1|hidden')} --ref")
    assert report["verdict"] == "unexplained" and "other order" in report["summary"]


def test_the_reference_says_when_trust_is_misplaced(plumb, net):
    faulty = planted("skip|op|Sub|always")
    assert "may be the one at fault" in blame(plumb, f"{faulty} --onnxrt")["warnings"][0]
    assert blame(plumb, f"--onnxrt {faulty}")["warnings"] == []


def test_another_file_with_other_nodes(plumb, net):
    fused = NET.replace(
        "[first] a = MatMul(x, w0) [bias] b = Add(a, b0)", "[both] b = Gemm<%s>(x, w0, b0)"
    )
    model(fused.replace("y)", "out)").replace("y =", "out =") % "beta=0.9", "other.onnx", **WEIGHTS)
    assert groups(blame(plumb, "--ref --runner onnxrt:model=other.onnx")) == [{"both"}]


def test_a_bad_scale_is_told_from_quantizing(plumb, net):
    plumb("convert model.onnx --int8 --load-inputs in.npz -o int8.onnx")
    runners = "--onnxrt --runner ref:model=int8.onnx"
    assert blame(plumb, runners)["verdict"] == "rounding"
    for factor in (0.1, 60):
        proto = onnx.load("int8.onnx")
        (scale,) = (t for t in proto.graph.initializer if t.name == "c_scale")
        scale.raw_data = (onnx.numpy_helper.to_array(scale) * np.float32(factor)).tobytes()
        onnx.save(proto, "bad.onnx")
        report = blame(plumb, runners.replace("int8", "bad"))
        assert groups(report) == [{"c_int8_node", "c_restored_node"}]


def test_quantizing_explains_an_error_where_the_true_values_cancel(plumb):
    model("(float[4,8] a, float[8,4] x) => (y) { p = MatMul(a, x) y = ReduceMean(p, k) }", k=i64(1))
    x = normal(8, 4, seed=1)
    np.savez("in.npz", a=normal(4, 8), x=x - x.mean(1, keepdims=True))
    assert blame(plumb, "--ref --runner ref:precision=int8")["verdict"] == "rounding"


def test_an_overflow_is_a_fault_of_its_node_alone(plumb):
    model("(float[9] x) => (y) { a = Mul(x, k) [square] b = Mul(a, a) y = Sqrt(b) }", k=f32(900))
    report = blame(plumb, "--ref --runner ref:precision=fp16", inputs="")
    assert groups(report) == [{"square"}] and "overflows" in report["faults"][0]["finding"]


def test_a_runner_that_lowers_in_secret_is_blamed_until_it_is_declared(plumb, net):
    runners = f"--ref {planted('first|scale|1.0005|always')}"
    assert blame(plumb, runners)["verdict"] == "fault"
    assert blame(plumb, f"{runners} --rounding fp16")["verdict"] == "rounding"


@pytest.fixture
def misfused():
    """ONNX Runtime 1.26 takes any Transpose before a Gemm for one that swaps the axes."""
    import onnxruntime

    if not onnxruntime.__version__.startswith("1.26."):
        pytest.skip("the fault is known of ONNX Runtime 1.26")
    model(
        """(float[4,4] x) => (float[4,4] y) { a = Sin(x) [stay] b = Transpose<perm=[0,1]>(a)
          ["<b>'product"] c = Gemm(b, w) y = Tanh(c) }""",
        w=normal(4, 4),
    )


def test_a_real_fusion_fault_from_the_failed_run_to_the_bug_report(plumb, misfused):
    text = plumb("run model.onnx --onnxrt --ref --seed 5 --val-range [-1,1] --atol 1e-3", 1)
    line = re.search("plumb (debug blame .*)", text)[1]
    assert line == "debug blame model.onnx --ref --onnxrt --seed 5 --val-range '[-1,1]' --atol 1e-3"
    report = plumb.report(f"{line} -o bug --save-report r.html", 1)
    (fault,) = report["faults"]
    assert groups(report) == [{"stay", "<b>'product"}]
    assert (fault["optimization_level"], fault["optimizers"]) == ("basic", ["GemmTransposeFusion"])
    page = Path("r.html").read_text()
    assert page.count("class='culprit'") == page.count("class='neighbour'") == 2
    assert page.count("<svg") == 3 and "<b>" not in page

    assert ops_in(checked("bug/model.onnx").graph) == ["Transpose", "Gemm"]
    assert "ONNX Runtime 1.26" in Path("bug/README.txt").read_text()
    shown = reproduce("bug")
    assert shown.returncode == 1 and "elements are wrong" in shown.stdout, shown.stderr
    script = Path("bug/reproduce.py")
    script.write_text(script.read_text().replace("KEYS = {}", 'KEYS = {"opt": "none"}'))
    assert reproduce("bug").returncode == 0


def test_each_fault_gets_a_bug_report_whose_script_runs_on_openvino(release, net):
    changed = WEIGHTS | {"w0": WEIGHTS["w0"] * 2, "w1": WEIGHTS["w1"] * 2}
    model(NET, "other.onnx", **changed)
    blame(release, "--ref --runner openvino:model=other.onnx -o bug")
    for folder in ("bug", "bug/fault-2"):
        shown = reproduce(folder)
        assert shown.returncode == 1 and "elements are wrong" in shown.stdout, shown.stderr


@pytest.mark.parametrize(
    ("runners", "suggested"),
    [
        ("--runner onnxrt:model=other.onnx --onnxrt", "--onnxrt --runner onnxrt:model=other.onnx"),
        ("--ref --runner onnxrt:model=other.onnx", "--ref --runner onnxrt:model=other.onnx"),
        (
            "--runner onnxrt:model=opt=none.onnx --runner onnxrt:model=model.onnx",
            "--runner onnxrt:model=model.onnx --runner onnxrt:model=opt=none.onnx",
        ),
    ],
)
def test_run_names_the_trusted_runner_first(plumb, net, runners, suggested):
    for name in ("other.onnx", "opt=none.onnx"):
        model(NET.replace("Tanh", "Sin"), name, **WEIGHTS)
    assert f"debug blame model.onnx {suggested}\n" in plumb(f"run model.onnx {runners}", 1)


def test_a_search_goes_on_from_its_state_and_only_from_its_own(plumb, net):
    runners = f"--ref {planted('bias|scale|1.1|hidden')} --state state.json -v"
    line = f"debug blame model.onnx {runners} --load-inputs in.npz"
    first, again = plumb(line, 1), plumb(line, 1)
    assert "Trying" in first and "Trying" not in again and "Narrowing" not in again
    assert re.search("Fault 1.*\n.*", first)[0] in again
    np.savez("in.npz", x=normal(4, 8, seed=3))
    assert "Trying" in plumb(line, 1)


def test_the_stored_state_still_opens_whole(plumb, net):
    sample = json.loads((SAMPLES / "state-1.json").read_text())
    flags = f"--load-debug-replay {SAMPLES}/state-1.json --save-debug-replay new.json"
    blame(plumb, f"--ref --onnxrt {flags}", 0)
    assert json.loads(Path("new.json").read_text()) == sample
    Path("new.json").write_text(json.dumps(sample).replace('"plumb": 1', '"plumb": 2'))
    plumb.refuses("debug blame model.onnx --ref --onnxrt --state new.json", "upgrade")


def test_the_report_keeps_every_key_of_its_stored_sample(plumb, net):
    sample = json.loads((SAMPLES / "blame-1.json").read_text())
    found = blame(plumb, f"--ref {planted('skip|op|Sub|always')}")
    assert found["version"] == sample["version"] and found.keys() >= sample.keys()
    for key in ("culprits", "faults", "runners"):
        assert found[key][0].keys() >= sample[key][0].keys()


def test_what_cannot_be_searched_is_refused_at_once(plumb, net):
    line = "debug blame model.onnx"
    plumb.refuses(f"{line} --ref", "two runners")
    plumb.refuses(f"{line} --runner faulty:fault=load-fail --ref", "trusted runner", "cannot run")
    plumb.refuses(f"{line} --ref --runner faulty:fault=run-crash", "even a model of one node")
    plumb.refuses(f"{line} --ref --runner onnxrt:opt=most", "opt=most")
    plumb.refuses(f"{line} --ref --onnxrt -o .", "would replace")
    plumb.refuses(f"{line} --ref --onnxrt --state model.onnx", "model.onnx")
    checked("model.onnx")


def test_a_fault_that_changes_a_shape_is_not_passed_on(plumb):
    graph = """(float[4,6] x) => (float[4,6] y) { [mean] m = ReduceMean<axes=[%d]>(x)
      [root] r = Sqrt(m) [divide] y = Div(x, r) }"""
    model(graph % 1, opset=17)
    model(graph % 0, "other.onnx", opset=17)
    report = blame(plumb, "--ref --runner onnxrt:model=other.onnx", inputs="")
    assert (
        groups(report) == [{"mean"}]
        and "should be float32 (4, 1)" in report["faults"][0]["finding"]
    )


def test_a_fault_in_what_prepares_a_weight_is_not_put_on_its_readers(plumb):
    model(
        """(float[4,4] x) => (y) { [prepare] t = Tanh(w) [turn] u = Transpose(t) a = MatMul(x, u)
      [after] b = Sin(a) y = Mul(b, t) }""",
        w=normal(4, 4),
    )
    runners = f"--ref {planted('prepare|op|Sigmoid|always', 'after|op|Cos|always')}"
    assert groups(blame(plumb, runners, inputs="")) == [{"prepare"}, {"after"}]


@pytest.mark.parametrize(("large", "suspect"), [(640, "ref:precision=fp16,"), (9000, "onnxrt:")])
def test_large_elements_do_not_hide_a_fault_in_small_ones(plumb, large, suspect):
    graph = "(float[64] x) => (y) { [scale] y = Mul(x, w) }"
    model(graph, w=np.repeat(f32(large, 1), 32))
    model(graph, "other.onnx", w=np.repeat(f32(large, 0.9 if large < 1e3 else 0.99), 32))
    report = blame(plumb, f"--ref --runner {suspect}model=other.onnx", inputs="")
    assert groups(report) == [{"scale"}]


def test_huge_values_are_no_masks_in_float32(plumb):
    model("(float[4] x) => (y) { [scale] y = Mul(x, w) }", w=f32(1e36))
    runners = f"--ref {planted('scale|scale|1e-20|always')}"
    assert groups(blame(plumb, runners, inputs="")) == [{"scale"}]


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_onnx_runtimes_quantizing_is_rounding_until_a_scale_is_off(release, form):
    from onnxruntime import quantization as q

    model(
        """(float[N,64] x) => (float[N,64] y) { [one] a = MatMul(x, w0) [bias] b = Add(a, b0)
      [act] c = Relu(b) [two] d = MatMul(c, w1) [squash] y = Sigmoid(d) }""",
        w0=normal(64, 64) / 8,
        b0=normal(64),
        w1=normal(64, 64, seed=1) / 8,
    )
    np.savez("in.npz", x=normal(16, 64))

    class Samples(q.CalibrationDataReader):
        def __init__(self):
            self.get = iter([dict(np.load("in.npz"))])

        def get_next(self):
            return next(self.get, None)

    # Signed weights overflow 16-bit sums on CPUs without VNNI, which is a real fault.
    types = {"weight_type": q.QuantType.QUInt8}
    if form == "dynamic":
        q.quantize_dynamic("model.onnx", "low.onnx", **types)
    else:
        types["activation_type"] = q.QuantType.QUInt8
        q.quantize_static("model.onnx", "low.onnx", Samples(), q.QuantFormat[form], **types)
    assert blame(release, "--ref --runner onnxrt:model=low.onnx")["verdict"] == "rounding"
    same = release.report(
        "debug blame low.onnx --ref --onnxrt --load-inputs in.npz --atol 0", (0, 1)
    )
    assert same["culprits"] == []

    proto = onnx.load("low.onnx")
    (scale,) = (t for t in proto.graph.initializer if t.name == "w1_scale")
    wrong = onnx.numpy_helper.to_array(scale) * np.float32(1.25)
    scale.CopyFrom(onnx.numpy_helper.from_array(np.asarray(wrong), scale.name))
    onnx.save(proto, "low.onnx")
    (named,) = groups(blame(release, "--ref --runner onnxrt:model=low.onnx"))
    assert any(name.startswith("two") for name in named)


def test_a_weight_that_is_an_output_is_named_beside_the_nodes(plumb):
    graph = "(float[4] x) => (float[4] y, float[2] w) { [act] y = Relu(x) }"
    model(graph, w=f32(1, 2))
    model(graph.replace("Relu", "Abs"), "other.onnx", w=f32(1, 3))
    report = blame(
        plumb, "--ref --runner onnxrt:model=other.onnx -o bug --val-range [-1,1]", inputs=""
    )
    assert [(c["node"], c["op"]) for c in report["culprits"]] == [("act", "Abs"), ("w", "weight")]
    assert not onnx.load("bug/fault-2/model.onnx").graph.node
    assert reproduce("bug/fault-2").returncode == 1


def test_a_crash_in_nodes_that_no_output_needs_is_found(release):
    model("(float[4] x) => (y) { y = Neg(x)  a = Abs(x)  [idle] b = Relu(a)  c = Neg(b) }")
    assert groups(blame(release, f"--ref {planted('idle|crash||always')}", inputs="")) == [{"idle"}]


def test_a_part_that_is_refused_does_not_explain_a_crash(release, net):
    report = blame(release, f"--ref {planted('last|crash||always', 'first|refuse||always')}")
    assert groups(report) == [{"last"}] and report["faults"][0]["outcome"] == "crashed"


def test_a_file_that_the_suspect_cannot_read_blames_no_node(plumb):
    model("(float[4] x) => (y) { y = Relu(x) }", ir=99)
    plumb.refuses("debug blame model.onnx --ref --onnxrt", "even a model of one node", "IR version")


def test_the_script_compares_sequences(release):
    graph = "(float[2,4] x) => (seq(float[2,2]) s) { [split] s = SplitToSequence<axis=%d>(x, cut) }"
    model(graph % 1, cut=np.int64(2))
    model(graph % 1, "other.onnx", cut=np.int64(1))
    blame(release, "--ref --runner onnxrt:model=other.onnx -o bug", inputs="")
    shown = reproduce("bug")
    assert shown.returncode == 1 and "should be (2, 2)" in shown.stdout, shown.stderr


def test_a_deep_quantized_model_is_put_down_to_quantizing(release):
    inputs = f"--load-inputs {DIGITS.with_name('digits_inputs.npz')}"
    release(f"convert {DIGITS} --int8 {inputs} -o int8.onnx")
    line = f"debug blame {DIGITS} --onnxrt --runner ref:model=int8.onnx {inputs}"
    assert "quantizing error" in release.report(line, 1)["summary"]
