"""The golden files and cases in ../shared, where that folder exists."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import load_json
from support import ROOT, assert_same, polygraphy, save_results

SHARED = ROOT.parent / "shared"
DATA = SHARED / "data/polygraphy"
GOLDEN = DATA / "golden"
MARK = "run model.onnx --onnxrt --onnx-outputs mark all --load-inputs inputs.json"

pytestmark = pytest.mark.skipif(not GOLDEN.exists(), reason="there is no ../shared")


def cases(name):
    path = GOLDEN / name
    if not path.exists():
        return pytest.mark.parametrize("case", [])
    lines = path.read_text().splitlines()
    rows = (
        json.loads("".join(lines))
        if path.suffix == ".json"
        else csv.DictReader(lines, delimiter="\t")
    )
    return pytest.mark.parametrize("case", list(rows), ids=lambda row: next(iter(row.values())))


def flags(case):
    return "" if case["flags"] == "-" else case["flags"]


@cases("verdicts.json")
def test_verdict(plumb, case):
    for side in "ab":
        spec = case[side]
        array = np.frombuffer(bytes.fromhex(spec["hex"]), spec["dtype"]).reshape(spec["shape"])
        save_results(f"{side}.json", {"out": array})
    line = ["run", "--load-outputs", "a.json", "b.json", *case["flags"], "--save-report", "r.json"]
    plumb(line, case["right_exit"])
    if case["reason"] or not case["stats"] or "--postprocess" in case["flags"]:
        return
    tensor = json.loads(Path("r.json").read_text())["tensors"][0]
    for key, text in case["stats"].items():
        stat, kind = key.removesuffix("diff").split("_")
        ours = f"{'statistic' if stat == tensor.get('statistic') else stat}_{kind}_diff"
        if ours in tensor and np.isfinite(float(text)):
            assert tensor[ours] == pytest.approx(float(text), rel=1e-6), key


@cases("scenarios/scenarios.tsv")
def test_scenario(plumb, case, monkeypatch):
    monkeypatch.chdir(GOLDEN / "scenarios")
    text = plumb(f"run --load-outputs {case['load_outputs']}", int(case["right_exit"]))
    if "extra_output" in case["name"]:
        assert "[W] Not compared" in text and "'z'" in text
    if case["name"] == "iteration_counts_differ":
        assert "[W] Only the first 1 iteration" in text


@cases("models.tsv")
def test_model(plumb, case, monkeypatch):
    monkeypatch.chdir(DATA / "models")
    plumb(f"run {case['model']} --onnxrt {flags(case)}", 0 if case["runs_onnxrt"] == "yes" else 2)
    text = plumb(
        f"inspect model {case['model']} --ignore-external-data --show layers attrs weights"
    )
    assert f"\n    ---- {case['nodes']} Node(s) ----" in text


@cases("data/runs.tsv")
def test_generated_inputs_and_outputs(plumb, case):
    golden = GOLDEN / "data" / case["name"]
    run = f"run {DATA / case['model']} --onnxrt {flags(case)} --atol 1e-3"
    plumb(f"{run} --save-inputs i.json --save-outputs o.json --load-outputs {golden}.outputs.json")
    assert Path("i.json").read_bytes() == Path(f"{golden}.inputs.json").read_bytes()
    ours, theirs = (RunResults.load(p)[0][1] for p in ("o.json", f"{golden}.outputs.json"))
    assert [list(i.keys()) for i in ours] == [list(i.keys()) for i in theirs]


@pytest.mark.parametrize("form", ["v0.29.2", "v0.33.2"])
def test_older_json(plumb, form):
    old = GOLDEN / f"data/identity.{form}"
    plumb(
        f"run {DATA}/models/identity.onnx --onnxrt --load-inputs {old}.inputs.json --load-outputs "
        f"{old}.outputs.json {GOLDEN}/data/identity.outputs.json --atol 0 --rtol 0"
    )


def test_fortran_order(plumb):
    plumb(f"data convert {GOLDEN}/data/fortran_order.inputs.json -o x.npz")
    assert np.load("x.npz")["x"].ravel().tolist() == [0, 1, 2, 3]


@pytest.fixture
def enter(monkeypatch, tmp_path):
    def make(name):
        subprocess.run([sys.executable, SHARED / "cases/make_cases.py", tmp_path, name], check=True)
        monkeypatch.chdir(tmp_path / name)

    return make


def marked(plumb):
    plumb(f"{MARK} --save-outputs o.json")
    return dict(RunResults.load("o.json")[0][1][0].items())


def test_mark_all_with_sequence(release, enter):
    enter("mark_all_with_sequence")
    saved, a = marked(release), np.maximum(load_json("inputs.json")[0]["x"], 0)
    assert_same({k: saved[k] for k in "aby"}, {"a": a, "b": a[:, -4:], "y": -a[:, -4:]})


def test_mark_all_with_bf16(release, enter):
    enter("mark_all_with_bf16")
    saved = marked(release)
    assert list(saved) == ["a", "half", "b", "y"]
    assert saved["half"].tolist() == saved["b"].tolist() == [1, 1.0078125, 3.140625, 70144]


def test_weights_over_2gb(release, enter):
    enter("weights_over_2gb")
    saved = marked(release)
    assert saved["sums"].ravel().tolist() == [1024, 2048] == (-saved["y"]).ravel().tolist()


def test_mark_all_hides_fusion_fault(release, enter):
    enter("mark_all_hides_fusion_fault")
    run = "run model.onnx --onnxrt --load-inputs inputs.json --load-outputs golden.json"
    assert release.report(run, 1)["tensors"][0]["max_abs_diff"] == pytest.approx(0.204, abs=1e-3)
    assert "turns fusions off" in release(f"{run} --onnx-outputs mark all")


def test_random_mask_is_empty(release, enter):
    enter("random_mask_is_empty")
    for shapes in ("", "--input-shapes *:[64,1]"):
        text = release(f"run model.onnx --onnxrt --validate {shapes}", 1)
        assert "[W] The mask 'attention_mask' is all zero" in text


def test_names_with_colons_and_commas(release, enter):
    enter("names_with_colons_and_commas")
    release(
        "run model.onnx --onnxrt --input-shapes input:0:[3,4] gain,bias:0:[4] --val-range "
        "input:0:[2,3] gain,bias:0:[5,6] --onnx-outputs onnx::Relu_7 relu,fused:1 "
        "--save-inputs used.json --save-outputs outputs.json"
    )
    x, gain = load_json("used.json")[0].values()
    assert x.shape == (3, 4) and 2 <= x.min() <= x.max() <= 3 and 5 <= gain.min() <= gain.max() <= 6
    saved = dict(RunResults.load("outputs.json")[0][1][0].items())
    assert_same(saved, {"onnx::Relu_7": x * gain, "relu,fused:1": x * gain})
    polygraphy(
        "run model.onnx --onnxrt --onnx-outputs onnx::Relu_7 --load-inputs used.json "
        "--load-outputs outputs.json"
    )


def test_nan_and_infinity_verdicts(release, enter):
    enter("nan_and_infinity_verdicts")
    table = (SHARED / "cases/README.md").read_text().split("| A | B |")[1].split("\n\n")[0]
    rows = [line.replace("`", "").split("|")[1:5] for line in table.splitlines()[2:]]
    assert len(rows) == 9
    for a, b, options, code in ((cell.strip() for cell in row) for row in rows):
        for kind in ("json", "npz"):
            release(
                f"run model.onnx --onnxrt --load-inputs in_{a}.{kind} --load-outputs "
                f"out_{b}.{kind} {options}",
                int(code),
            )
