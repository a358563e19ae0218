"""Choosing, recording and replaying tactics, and finding a wrong one."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLES, assert_same, layers_of, model, normal

CONVOLUTIONS = """(float[N,16,9,9] x) => (y) {
    [one] a = Conv<pads=[1,1,1,1]>(x, w)  [bend] r = Relu(a)
    [two] b = Conv<pads=[1,1,1,1]>(r, v)  [pool] p = GlobalAveragePool(b)
    f = Flatten(p)  [last] y = MatMul(f, u) }"""
NAMES = ["one + bend", "two", "pool", "last"]


@pytest.fixture(autouse=True)
def _model(_in_empty_folder):
    weights = {"w": normal(16, 16, 3, 3) / 12, "v": normal(16, 16, 3, 3, seed=1) / 12}
    model(CONVOLUTIONS, u=normal(16, 5), **weights)


def read(path):
    return json.loads(Path(path).read_text())


def write(path, value):
    Path(path).write_text(json.dumps(value))


def chosen(path):
    return {name: (a["implementation"], a["tactic"]) for name, a in read(path)["replay"].items()}


def test_each_replay_times_nothing_and_gives_the_same_bits(plumb):
    plumb("debug build model.onnx --art-dir all")
    outputs = set()
    for replay in sorted(Path("all/good").iterdir())[:6]:
        line = f"run model.onnx --cpu --load-tactics {replay} --save-tactics again.json"
        assert "0 tactics timed" in plumb(f"{line} --save-outputs a.npz --save-engine model.plumb")
        assert read("again.json") == read(replay)
        plumb("run model.plumb --save-outputs b.npz")
        assert_same(np.load("a.npz"), np.load("b.npz"))
        outputs.add(np.load("a.npz")["y"].tobytes())
    assert len(outputs) > 1


def test_onednns_plain_loops_are_no_candidates_beside_its_kernels(plumb):
    model(
        "(float[1,16,9,9] x) => (y) { a = Conv<pads=[1,1,1,1]>(x, w)  y = Add(a, x) }",
        w=normal(16, 16, 3, 3) / 12,
    )
    plumb("debug build model.onnx --art-dir all")
    names = {a["name"] for p in Path("all/good").iterdir() for a in read(p)["replay"].values()}
    assert any("oneDNN" in name for name in names)
    assert not [name for name in names if "ref:" in name]


@pytest.mark.parametrize("form", ["pair", "triple", "no format", "marker"])
def test_the_older_forms_replay_too(plumb, form):
    plumb("run model.onnx --cpu --save-tactics new.json")
    replay = read("new.json")
    assert list(replay["replay"]) == NAMES and replay["polygraphy_class"] == "TacticReplayData"
    for algorithm in replay["replay"].values():
        del algorithm["name"]
        for tensors in (algorithm["inputs"], algorithm["outputs"]):
            for i, t in enumerate(tensors):
                listed = [t.pop("tensor_format"), t["dtype"], t["strides"]]
                tensors[i] = t if form == "no format" else listed[: 3 if form == "triple" else 2]
    if form == "marker":
        for value in (*replay["replay"].values(), replay):
            marker = f"__polygraphy_encoded_{value.pop('polygraphy_class')}"
            value[marker] = "polygraphy_serialized_json_type"
    Path("old.json").write_bytes(
        json.dumps(replay, indent=4).replace("\n", "\r\n").encode("utf-8-sig")
    )
    plumb("run model.onnx --cpu --load-tactics old.json --save-tactics again.json")
    assert chosen("again.json") == chosen("new.json")
    assert "Layer: one + bend" in plumb("inspect tactics old.json")


def test_each_profile_has_its_own_tactics(plumb):
    line = "convert model.onnx -o model.plumb --min-shapes x:[1,16,9,9] --min-shapes x:[5,16,9,9]"
    plumb(f"{line} --save-tactics replay.json")
    assert list(chosen("replay.json")) == NAMES + [f"{name} [profile 1]" for name in NAMES]
    assert "0 tactics timed" in plumb(f"{line} --load-tactics replay.json")


def test_a_replay_that_does_not_fit_is_refused_by_name(plumb):
    line = "run model.onnx --cpu --load-tactics"
    plumb(
        """run model.onnx --cpu --save-tactics good.json --save-outputs out.json
          --save-inputs in.json"""
    )
    replay = read("good.json")
    replay["replay"]["two"]["tactic"] = -7777264329408437953
    write("bad.json", replay)
    plumb.refuses(f"{line} bad.json", "bad.json", "not offered", "'two'", "-7777264329408437953")
    del replay["replay"]["two"]
    write("bad.json", replay)
    plumb.refuses(f"{line} bad.json", "bad.json", "lacks the layer 'two'")
    plumb.refuses("debug blame model.onnx --ref --cpu --load-tactics bad.json", "lacks the layer")
    replay["replay"]["last"]["tactic"] = 1.5
    write("bad.json", replay)
    plumb.refuses(f"{line} bad.json", "'last'", "integers")
    for command in (line, "inspect tactics"):
        plumb.refuses(f"{command} out.json", "cannot be decoded into a TacticReplayData", "results")
        plumb.refuses(f"{command} in.json", "--load-inputs")
        plumb.refuses(f"{command} model.onnx", "no JSON")
        plumb.refuses(f"{command} missing.json", "missing.json")


def test_a_timing_cache_spares_the_timing_and_repeats_the_choice(plumb):
    line = "run model.onnx --cpu --timing-cache cache.json"
    plumb.refuses(f"{line} --error-on-timing-cache-miss", "lacks", "'one + bend'")
    assert "| 0 tactics timed" not in plumb(f"{line} --save-tactics first.json")
    assert "| 0 tactics timed" in plumb(f"{line} --save-tactics second.json --error-on-timing")
    assert read("first.json") == read("second.json")
    before = read("cache.json")["timings"]
    for other in ("--threads 5", "--input-shapes x:[2,16,9,9]"):
        assert "| 0 tactics timed" not in plumb(f"{line} {other}")
    assert before.items() < read("cache.json")["timings"].items()
    plumb.refuses("run model.onnx --cpu --timing-cache first.json", "not a timing cache")
    assert "replay" in read("first.json")


def test_the_stored_timing_cache_and_replay_still_open(plumb):
    line = f"run model.onnx --cpu --load-timing-cache {SAMPLES}/timing-1.json"
    plumb(f"{line} --save-timing-cache cache.json")
    assert (
        read(SAMPLES / "timing-1.json")["timings"].items() <= read("cache.json")["timings"].items()
    )
    plumb(f"run {SAMPLES}/engine-1.plumb --load-tactics {SAMPLES}/replay-1.json --ref")


@pytest.mark.parametrize(
    ("seconds", "layouts", "reorders"),
    [(0.1, ["channels last", "linear"], 2), (0.6, ["linear", "linear"], 0)],
)
def test_a_faster_layout_is_taken_only_if_it_pays_for_its_reorders(
    plumb, seconds, layouts, reorders
):
    plumb(f"convert model.onnx --runner flawed:reorder={seconds} -o model.plumb")
    assert [layer["layout"] for layer in layers_of(plumb)[:2]] == layouts
    assert plumb.report("inspect engine model.plumb")["profiles"][0]["reorders"] == reorders


def test_a_wrong_tactic_fails_the_build(plumb):
    text = plumb("convert model.onnx --runner flawed:hasty=fast -o model.plumb", 1)
    assert "--verify-tactics" in text and not Path("model.plumb").exists()


def test_verifying_drops_and_reports_a_wrong_tactic(plumb):
    text = plumb("convert model.onnx --runner flawed:hasty=fast --verify-tactics -o model.plumb")
    wrong = [line for line in text.splitlines() if "is wrong" in line]
    assert len(wrong) == 3 and all("'hasty'" in line for line in wrong) and "'two'" in wrong[1]
    assert "hasty" not in [layer["tactic_name"] for layer in layers_of(plumb)]
    report = plumb.report("run model.onnx --runner flawed:hasty=fast --ref --verify-tactics")
    assert sum("'hasty'" in warning for warning in report["warnings"]) == 3


@pytest.mark.parametrize("hasty", ["slow", "fast"])
def test_debug_build_names_the_wrong_tactic(plumb, hasty):
    report = plumb.report(f"debug build model.onnx --runner flawed:hasty={hasty}", 1)
    assert report["verdict"] == "fault" and report["nodes"]
    assert all(
        "'hasty'" in node["detail"] and "alone" in node["detail"] for node in report["nodes"]
    )
    for verdict in ("good", "bad"):
        replays = list(Path("polygraphy_artifacts", verdict).iterdir())
        assert replays and all(("hasty" in r.read_text()) == (verdict == "bad") for r in replays)
    assert "hasty" in plumb("inspect diff-tactics --dir polygraphy_artifacts")


def test_debug_build_says_how_much_a_clean_result_covers(plumb):
    assert "Every tactic was tried" in plumb("debug build model.onnx --onnxrt --cpu")
    assert "Not every tactic" in plumb("debug build model.onnx --until 2")
    assert "No build is good" in plumb("debug build model.onnx --until 3 --atol 0 --rtol 0", 1)


def test_debug_build_takes_polygraphys_recipe(plumb):
    plumb("run model.onnx --onnxrt --save-outputs golden.json")
    text = plumb(
        f"""debug build model.onnx --runner flawed --save-tactics replay.json --until 16
          --artifacts-dir replays --artifacts replay.json --hide-fail-output
          --check {plumb.program} run polygraphy_debug.engine --load-outputs golden.json
          --atol 1e-4"""
    )
    assert "'hasty'" in text and len(list(Path("replays").glob("*/replay_*_N*.json"))) == 16
    assert {path.name for path in Path().iterdir()} == {"model.onnx", "golden.json", "replays"}


def test_blame_finds_the_node_and_the_tactic_in_a_replay_and_in_an_engine(plumb):
    plumb("run model.onnx --runner flawed --save-tactics replay.json")
    replay = read("replay.json")
    replay["replay"]["two"] |= {"implementation": 99, "tactic": 2000}
    write("replay.json", replay)
    engine = "--runner flawed --load-tactics replay.json"
    assert "debug blame" in plumb(f"run model.onnx {engine} --ref --save-engine model.plumb", 1)
    for line in (f"model.onnx --ref {engine}", "model.plumb --onnxrt"):
        text = plumb(f"debug blame {line} -o bug --save-report r.json", 1)
        assert [culprit["node"] for culprit in read("r.json")["culprits"]] == ["two"]
        assert "'hasty'" in text
    assert plumb.report("debug blame model.onnx --ref --cpu --atol 0 --rtol 0", 1)["culprits"] == []


def test_diff_tactics_needs_both_kinds_of_replay(plumb):
    plumb.refuses("inspect diff-tactics --dir nowhere", "nowhere/good")
    Path("good/deeper").mkdir(parents=True)
    plumb("run model.onnx --cpu --save-tactics good/deeper/a.json --save-outputs good/out.json")
    plumb.refuses("debug diff-tactics", "bad")
    assert "Could not determine" in plumb("inspect diff-tactics --bad good/deeper/a.json")


def test_debug_build_runs_every_profile_and_never_passes_on_nothing(plumb):
    shapes = "--min-shapes x:[0,16,9,9] --opt-shapes x:[2,16,9,9] --min-shapes x:[5,16,9,9]"
    report = plumb.report(f"debug build model.onnx --runner flawed --ref {shapes}", 1)
    assert "'hasty'" in report["nodes"][0]["detail"]
    model("(float[2,4] x) => (y) { n = Neg(x)  r = Sqrt(n)  y = MatMul(r, w) }", w=normal(4, 4))
    plumb.refuses("debug build model.onnx --runner flawed", "empty or NaN")
    line = "convert model.onnx --runner flawed:hasty=fast --verify-tactics -o model.plumb"
    assert "'y' are not checked" in plumb(f"{line} --no-verify")
    assert "'hasty'" in " ".join(plumb.report(f"{line} --val-range [-2,-1]")["warnings"])


def test_a_tactic_that_is_chosen_only_in_a_run_is_verified_too(plumb):
    graph = """(float[8] x) => (y) {
        found = NonZero(x)  f = Cast<to=1>(found)  t = Transpose(f)  y = MatMul(t, w) }"""
    model(graph, w=normal(1, 4))
    only_hasty = "--runner flawed:without=n"
    plumb(f"run model.onnx {only_hasty} --ref", 1)
    assert "'hasty'" in plumb(f"run model.onnx {only_hasty} --ref --verify-tactics")
    assert "Not every tactic" in plumb("debug build model.onnx")
