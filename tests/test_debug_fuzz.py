"""`plumb debug fuzz`, on runtimes with planted faults."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
from support import ops_in

FEW = "--ops Add Mul Neg Relu Transpose --types float32 --nodes 6"


def planted(op, kind, argument=""):
    """A node's name is its operator and a count."""
    return (
        "'planted:" + ",".join(f"plant={op}_{n}|{kind}|{argument}|always" for n in range(40)) + "'"
    )


def culprits(report, index=0):
    return [node["op"] for node in report["culprits"] if node["fault"] == index]


def test_a_planted_fault_is_cut_down_shown_once_and_replayed(plumb):
    line = f"debug fuzz --runner {planted('Add', 'op', 'Sub')} {FEW} --graphs 12 --passes none"
    text = plumb(f"{line} -o bugs --save-report r.json --save-report r.html --save-report r.xml", 1)
    report = json.loads(Path("r.json").read_text())
    (fault,) = report["faults"]
    assert (report["verdict"], fault["kind"], culprits(report)) == ("fault", "fault", ["Add"])
    assert len(fault["seeds"]) == report["suspects"][0]["fault"] > 3
    assert text.count("Fault 1 |") == 1 and fault["replay"] in text
    assert all("To see it again" in Path(name).read_text() for name in ("r.html", "r.xml"))
    assert ops_in(onnx.load("bugs/model.onnx").graph) == ["Add"]
    assert fault["replay"] in Path("bugs/README.txt").read_text()
    # The script runs the real ONNX Runtime, which gives what is expected.
    subprocess.run([sys.executable, "bugs/reproduce.py"], check=True, capture_output=True)

    again = plumb.report(fault["replay"].removeprefix("plumb "), 1)
    assert again["graphs"] == 1 and again["faults"][0]["finding"] == fault["finding"]


def test_a_wrong_tactic_is_found_though_it_would_never_be_chosen(release):
    line = "debug fuzz --runner flawed:hasty=slow --ops MatMul --types float32 --nodes 3"
    report = release.report(f"{line} --graphs 30 --passes none", 1)
    assert culprits(report) == ["MatMul"] and report["faults"][0]["outcome"] == "bad"


@pytest.mark.parametrize(
    "kind, outcome", [("crash", "crashed"), ("hang", "hung"), ("damage", "bad")]
)
def test_the_graph_after_a_fault_does_not_suffer_from_it(release, kind, outcome):
    graphs = "--ops Relu Neg --types float32 --nodes 1"
    release(f"debug fuzz --ref {graphs} --graphs 30 --passes fold --save-graphs .")
    has_it = ["Relu" in ops_in(onnx.load(f"{seed}.onnx").graph) for seed in range(30)]
    seed = list(pairwise(has_it)).index((True, False))
    line = f"debug fuzz --runner {planted('Relu', kind, 'Exp')} {graphs}"
    timeout = "--timeout 3" if kind == "hang" else ""
    report = release.report(f"{line} --seed {seed} --graphs 2 --passes none -j 1 {timeout}", 1)
    assert (culprits(report), report["faults"][0]["outcome"]) == (["Relu"], outcome)
    assert (report["suspects"][0]["fault"], report["suspects"][0]["agreed"]) == (1, 1)


def test_refusals_are_listed_and_fail_only_if_little_else_was_compared(plumb):
    line = f"debug fuzz --runner {planted('Relu', 'refuse')} --types float32 --passes none"
    report = plumb.report(f"{line} --graphs 20 --nodes 1 --ops Relu Add Mul Sub Transpose")
    assert (report["verdict"], report["faults"][0]["kind"]) == ("sound", "refused")
    assert culprits(report) == ["Relu"] and len(report["faults"]) == 1

    report = plumb.report(f"{line} --graphs 5 --ops Relu", 1)
    assert report["verdict"] == "none" and "compared on only 0" in report["summary"]
    assert report["faults"][0]["seeds"] == [0, 1, 2, 3, 4]


def test_nothing_passes_if_the_trusted_runner_runs_nothing(release):
    line = f"debug fuzz --runner {planted('Relu', 'refuse')} --ref --ops Relu --nodes 1"
    report = release.report(f"{line} --graphs 1000000 --passes none -j 1", 1)
    assert "too few to pass" in report["summary"] and report["graphs"] == 100


def test_an_engine_that_leaves_every_node_to_the_reference_is_not_compared(plumb):
    line = "debug fuzz --cpu --ops Sin Relu --types float64 --graphs 6 --passes none"
    report = plumb.report(line, 1)
    assert (report["verdict"], report["suspects"][0]["agreed"]) == ("none", 6)


@pytest.mark.parametrize(
    "choice", ["Xor --seed 35", "BitShift --seed 25", "Greater --types int32 bool --seed 1"]
)
def test_a_rare_operator_gets_a_graph_for_every_seed(release, choice):
    release(f"debug fuzz --ref --passes cleanup --nodes 1 --graphs 3 --ops {choice}")


def test_any_seed_will_do(plumb):
    report = plumb.report(f"debug fuzz --cpu --seed {2**63 - 1} --graphs 2 --ops MatMul Relu")
    assert report["suspects"][0]["compared"] == 2


def test_a_runner_that_gives_only_nan_is_at_fault(release):
    line = f"debug fuzz --runner {planted('Neg', 'op', 'Acosh')} --ops Neg Sigmoid --types float32"
    report = release.report(f"{line} --graphs 3 --passes none", 1)
    assert "NaN" in report["faults"][0]["finding"]


def test_a_graph_depends_on_its_seed_alone(plumb):
    plumb("debug fuzz --ref --seed 5 --graphs 6 --passes fold --save-graphs many")
    plumb("debug fuzz --cpu --seed 9 --graphs 1 --passes none -j 1 --save-graphs one")
    for name in ("9.onnx", "9.npz"):
        assert Path("one", name).read_bytes() == Path("many", name).read_bytes()
    assert len({Path(f"many/{seed}.onnx").stat().st_size for seed in range(5, 11)}) == 6


def test_operators_types_and_size_are_as_chosen(release):
    line = "debug fuzz --ref --graphs 10 --passes cleanup --save-graphs ."
    release(f"{line} --ops Add Gelu Relu Cast --exclude-ops Relu --types float16 int32 --nodes 40")
    graphs = [onnx.shape_inference.infer_shapes(onnx.load(f"{n}.onnx")).graph for n in range(10)]
    assert {op for graph in graphs for op in ops_in(graph)} == {"Add", "Gelu", "Cast"}
    assert all(20 <= len(graph.node) <= 44 for graph in graphs)
    values = [v for graph in graphs for v in (*graph.input, *graph.value_info, *graph.output)]
    types = {onnx.TensorProto.FLOAT16, onnx.TensorProto.INT32}
    assert {value.type.tensor_type.elem_type for value in values} == types


def test_by_default_the_reference_is_held_against_what_is_installed(release):
    line = "debug fuzz --graphs 1 --ops Neg --types float32"
    names = [suspect["name"] for suspect in release.report(line)["suspects"]]
    assert names[:4] == ["onnxrt", "openvino", "cpu", "cleanup"]
    for folder in ("bin", "lib/plumb"):
        Path(folder).mkdir(parents=True)
    for path in (release.build / "lib/plumb").iterdir():
        if path.stem != "openvino":
            Path("lib/plumb", path.name).symlink_to(path)
    release.program = Path(shutil.copy(release.program, "bin")).resolve()
    report = release.report(line)
    assert [suspect["name"] for suspect in report["suspects"]][:2] == ["onnxrt", "cpu"]
    assert "openvino is not installed" in report["warnings"][0]


def test_a_time_limit_or_ctrl_c_ends_it(plumb):
    line = "debug fuzz --ref --passes fold"
    assert plumb.report(f"{line} --time-limit 0.001")["graphs"] >= 1
    words = shlex.split(f"{line} --graphs 1000000 -j 1 -v --save-report stopped.json")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([plumb.program, *words], env=plumb.env, text=True, **pipes) as child:
        next(said for said in child.stdout if "At seed 2" in said)
        os.kill(child.pid, signal.SIGINT)
        child.stdout.read()
    report = json.loads(Path("stopped.json").read_text())
    assert (child.returncode, report["stopped"], report["passed"]) == (130, True, False)
    assert report["summary"].startswith(f"{report['graphs']} graphs")


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--ref --ops Convv", "did you mean 'Conv'"),
        ("--ref --types float", "float32"),
        ("--ref --passes folt", "did you mean 'fold'"),
        ("--ref --passes none", "nothing to compare"),
        ("--ref --ops Not --types float32 -j 1", "no graph can be made"),
        ("--ref --ref", "compared with itself"),
        ("--ref --nodes 5000", "up to 1000 nodes"),
        ("--ref --graphs 0", "--graphs"),
        ("--ref --time-limit -1", "negative"),
        ("--runner cpu:precision=fp16", "--passes"),
        ("--runner onnxrt:nonsense=1", "nonsense"),
    ],
)
def test_what_cannot_be_done_is_refused(plumb, flags, words):
    plumb.refuses(f"debug fuzz --graphs 1 {flags}", words)
