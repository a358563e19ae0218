"""The golden files and cases in ../shared for `plumb debug`."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import checked, model, runtime
from test_precision import assert_no_needless_cast, types_of
from test_shared import DATA, GOLDEN, cases, enter, flags, pytestmark  # noqa: F401

REPLAY = "polygraphy_debug_replay.json"


def rows(name):
    path = GOLDEN / name
    found = (
        list(csv.DictReader(path.read_text().splitlines(), delimiter="\t")) if path.exists() else []
    )
    return pytest.mark.parametrize("case", found, ids=lambda row: " ".join(list(row.values())[:3]))


@rows("debug/check_truth_table.tsv")
def test_check_verdict(release, case):
    script = (
        f"echo {'BOOM' if case['output_matches'] == '1' else 'calm'}; exit {case['check_exit']}"
    )
    release(f"debug repeat --until 1 {flags(case)} --check sh -c {shlex.quote(script)}")
    assert json.loads(Path(REPLAY).read_text())["_N0"]["success"] == (case["verdict"] == "good")


def test_repeat_writes_polygraphys_replay(release):
    release("debug repeat --until 2 --check mkdir once")
    assert Path(REPLAY).read_text() == (GOLDEN / "debug/repeat.replay.json").read_text()


@cases("debug/reduce.tsv")
def test_reduce_takes_polygraphys_steps_and_ends_no_larger(plumb, case):
    line = f"debug reduce {DATA}/models/{case['model']} -o small.onnx --mode {case['mode']}"
    line += f" --fail-code 0 --check grep -q {case['bad_if_model_contains']} polygraphy_debug.onnx"
    if case["name"] == "never_fails":
        plumb.refuses(line, "whole model good")
        return
    plumb(line)
    steps = [
        f"{key}:{step['state']['num_nodes']}:{'good' if step['success'] else 'bad'}"
        for key, step in json.loads(Path(REPLAY).read_text()).items()
        if not key.endswith("_nodes")
    ]
    assert steps == case["verdicts"].split()
    graph = checked("small.onnx").graph
    assert [node.name for node in graph.node] == [case["bad_if_model_contains"]]
    if len(case["result_nodes"].split()) == 1:
        assert [value.name for value in graph.input] == case["result_inputs"].split()
        assert [value.name for value in graph.output] == case["result_outputs"].split()


def test_reduce_follows_polygraphys_replay(plumb):
    replay = GOLDEN / "debug/reduce_add_bisect.replay.json"
    line = f"debug reduce {DATA}/models/reducable.onnx -o small.onnx --load-debug-replay {replay}"
    plumb(f"{line} --check touch ran")
    expected = onnx.load(GOLDEN / "debug/reduce_add_bisect.onnx")
    assert list(checked("small.onnx").graph.node) == list(expected.graph.node)
    assert Path(REPLAY).read_text() == replay.read_text() and not Path("ran").exists()


@rows("debug/precision_search.tsv")
def test_precision_takes_polygraphys_steps(release, case):
    """The check looks for the cast that follows the last node that has to be kept."""
    needed, layers = int(case["needed"]), int(case["layers"])
    chain = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(layers))
    model(f"(float[2] t0) => (float[2] t{layers}) {{ {chain} }}")
    early = "|".join(f"t{i}_fp16_node" for i in range(needed)) or "nothing"
    script = f"test {needed} -gt {layers} || grep -qE '{early}' polygraphy_debug.onnx"
    line = f"debug precision model.onnx --fp16 --mode {case['mode']} --save-report r.json"
    release(f"{line} --fail-code 0 --check sh -c {shlex.quote(script)}", int(needed > layers))
    report = json.loads(Path("r.json").read_text())
    tried = [int(count) for count in case["counts_tried"].split()]
    assert [row["nodes"] for row in report["log"]] == tried + [0] * (
        case["mode"] == "bisect" and needed <= 1
    )
    assert len(report["kept"]) == (needed if needed <= layers else 0)


def test_mark_all_hides_fusion_fault(plumb, enter):  # noqa: F811
    enter("mark_all_hides_fusion_fault")
    plumb("run model.onnx --onnxrt --ref --load-inputs inputs.npz", 1)
    line = "--ref --onnxrt --load-inputs inputs.npz"
    culprits = plumb.report(f"debug blame model.onnx {line}", 1)["culprits"]
    assert {culprit["node"] for culprit in culprits} == {"keep_axes", "project"}
    assert plumb.report(f"debug blame sound.onnx {line}")["culprits"] == []


def test_reduce_with_several_samples(plumb, enter):  # noqa: F811
    enter("reduce_with_several_samples")
    check = f"{plumb.program} run candidate.onnx --onnxrt --validate --load-inputs layerwise.json"
    line = "debug reduce model.onnx --load-inputs inputs.json -o reduced.onnx"
    plumb(f"{line} --iter-artifact candidate.onnx --check {check}")
    assert [node.name for node in checked("reduced.onnx").graph.node] == ["root"]
    assert np.isnan(runtime("reduced.onnx", e=np.load("layerwise_1.npz")["e"])["f"]).any()


def test_fp16_layer_norm_overflow(plumb, enter):  # noqa: F811
    enter("fp16_layer_norm_overflow")
    flags = "--load-inputs inputs.npz --atol 0.02 --rtol 0.02"
    report = plumb.report(f"debug precision model.onnx --fp16 --ref {flags} -o mixed.onnx")
    assert report["kept"] == ["square", "variance"]
    types = types_of("mixed.onnx")
    assert [name for name in types if types[name] != onnx.TensorProto.FLOAT16] == report["kept"]
    assert_no_needless_cast("mixed.onnx")
    plumb(f"run model.onnx --runner ref:model=mixed.onnx --onnxrt {flags}")
