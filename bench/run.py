"""Measure Plumb beside Polygraphy. `make bench` runs this; docs/benchmarks.md gives the method.

Usage: run.py [NAME...]
"""

import os
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import onnx
import onnxruntime
from batching import pipe_calls, pipe_model
from engines import build, engine
from fuzzing import random_graphs
from harness import (
    BERT,
    MODELS,
    PEER,
    PLUMB,
    ROOT,
    WORK,
    Figures,
    Ratio,
    alternate,
    fresh_timer,
    measure,
    output_of,
    peak_of,
    run_named,
    show,
    timer,
)
from loading import bench_agrees, bench_cost, bench_truth
from packing import wheel_size
from python_api import python_compare, python_import
from scaling import scaling, scaling_weights
from searches import blame, faults, precision
from serving import serve_calls, serve_model, serve_overload, serve_soak, serve_start
from tuning import tune_minilm, tune_pipeline, tune_resnet

RESNET = f"{MODELS}/resnet50.onnx --onnx-outputs mark all --input-shapes pixel_values:[4,3,224,224]"
TOLERANCES = "--atol 1e-3 --rtol 1e-3"


@cache
def peer_peak(arguments: str) -> float:
    return peak_of(PEER, arguments)


def beside_peer(arguments: str, runs: int, faster: float, smaller: float) -> list[Ratio]:
    our_time, their_time = alternate(runs, timer(PLUMB, arguments), timer(PEER, arguments))
    ours = Figures(our_time, peak_of(PLUMB, arguments))
    theirs = Figures(their_time, peer_peak(arguments))
    show("Plumb", ours)
    show("Polygraphy", theirs)
    return [
        Ratio("times faster", theirs.seconds / ours.seconds, faster),
        Ratio("times less memory", theirs.peak / ours.peak, smaller),
    ]


@cache
def save_resnet_results() -> None:
    """Two runtimes' results, so that the values differ as they do in use. Polygraphy writes both
    JSON files, and NumPy both .npz files."""
    for name, runner in (("a", "--onnxrt"), ("b", "--openvino")):
        saving = f"--save-outputs {name}.npz --save-inputs inputs.npz --save-onnx marked.onnx"
        measure("time", PLUMB, f"run {RESNET} {runner} {saving}")
        output_of([sys.executable, str(ROOT / "bench/resave.py"), f"{name}.npz", f"{name}.json"])
    os.sync()


def one_node() -> list[Ratio]:
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 4]) for n in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "one", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), WORK / "one.onnx")
    return beside_peer("run one.onnx --onnxrt", runs=15, faster=4, smaller=2)


def inspect() -> list[Ratio]:
    return beside_peer(f"inspect model {MODELS}/bert.onnx", runs=7, faster=50, smaller=20)


def run_against(saved: str) -> str:
    return f"run {RESNET} --onnxrt --load-outputs b.{saved} {TOLERANCES}"


def compare_saved(saved: str) -> str:
    return f"run --load-outputs a.{saved} b.{saved} {TOLERANCES}"


def run_json() -> list[Ratio]:
    save_resnet_results()
    return beside_peer(run_against("json"), runs=3, faster=10, smaller=2)


def run_npz() -> list[Ratio]:
    save_resnet_results()
    alone = [sys.executable, str(ROOT / "bench/runtime_alone.py"), "marked.onnx", "inputs.npz"]
    seconds, runtime = alternate(
        9, timer(PLUMB, run_against("npz")), lambda: float(output_of(alone))
    )
    ours = Figures(seconds, peak_of(PLUMB, run_against("npz")))
    show("Plumb", ours)
    print(f"  {'Runtime':<12}{runtime:9.4f} s")
    return [
        Ratio("times the runtime's own load and run", ours.seconds / runtime, 1.5, at_most=True),
        Ratio("times less memory", peer_peak(run_against("json")) / ours.peak, 2),
    ]


def saved_json() -> list[Ratio]:
    save_resnet_results()
    return beside_peer(compare_saved("json"), runs=3, faster=25, smaller=5)


def saved_npz() -> list[Ratio]:
    save_resnet_results()
    reader = [str(ROOT / "build/bench/read_files"), "a.npz", "b.npz"]
    seconds, bandwidth = alternate(
        15, timer(PLUMB, compare_saved("npz")), lambda: float(output_of(reader))
    )
    ours = Figures(seconds, peak_of(PLUMB, compare_saved("npz")))
    rate = sum((WORK / name).stat().st_size for name in reader[1:]) / seconds
    show("Plumb", ours)
    print(
        f"  {rate / 1e9:.1f} GB/s, and the machine reads these files at {bandwidth / 1e9:.1f} GB/s"
    )
    return [
        Ratio("of the read bandwidth", rate / bandwidth, 0.5),
        Ratio("times less memory", peer_peak(compare_saved("json")) / ours.peak, 5),
    ]


def peer(name: str) -> list[str]:
    return [sys.executable, str(Path(sys.executable).with_name(name))]


def nodes_in(name: str) -> int:
    return len(onnx.load(WORK / name).graph.node)


def fold() -> list[Ratio]:
    bert = f"{MODELS}/bert.onnx"
    line = f"surgeon sanitize {bert} --override-input-shapes input_ids:[1,128] --fold-constants"
    shape = "input_ids:1,128"
    jobs = {
        "Plumb": (PLUMB, f"{line} --no-verify -o plumb.onnx", "plumb.onnx"),
        "Verified": (PLUMB, f"{line} -o plumb.onnx", "plumb.onnx"),
        "Polygraphy": (PEER, f"{line} -o peer.onnx", "peer.onnx"),
        "onnxslim": (peer("onnxslim"), f"{bert} slim.onnx --input-shapes {shape}", "slim.onnx"),
        "onnxsim": (
            peer("onnxsim"),
            f"{bert} sim.onnx --overwrite-input-shape {shape}",
            "sim.onnx",
        ),
    }
    seconds = dict(
        zip(jobs, alternate(3, *(fresh_timer(*job) for job in jobs.values())), strict=True)
    )
    peaks = {name: measure("memory", *job[:2]).peak for name, job in jobs.items()}
    for name in jobs:
        show(name, Figures(seconds[name], peaks[name]))
    nodes = {name: nodes_in(job[2]) for name, job in jobs.items()}
    print("  Nodes left: " + ", ".join(f"{name} {count}" for name, count in nodes.items()))
    return [
        Ratio("times faster", seconds["Polygraphy"] / seconds["Plumb"], 30),
        Ratio("times less memory", peaks["Polygraphy"] / peaks["Plumb"], 10),
        Ratio("times faster than onnxslim", seconds["onnxslim"] / seconds["Plumb"], 1),
        Ratio("times faster than onnxsim", seconds["onnxsim"] / seconds["Plumb"], 1),
        Ratio("times faster with verification", seconds["Polygraphy"] / seconds["Verified"], 6),
        Ratio("of Polygraphy's nodes", nodes["Plumb"] / nodes["Polygraphy"], 1, at_most=True),
    ]


def lint() -> list[Ratio]:
    arguments = f"check lint {BERT}"
    ours, theirs = alternate(3, timer(PLUMB, arguments), timer(PEER, arguments))
    print(f"  Plumb {ours:.3f} s, Polygraphy {theirs:.3f} s")
    return [Ratio("times faster", theirs / ours, 10)]


def reference() -> list[Ratio]:
    ratios = []
    for name, model in (("ResNet-50", f"{MODELS}/resnet50.onnx"), ("BERT-base", BERT)):
        jobs = (timer(PLUMB, f"run {model} {runner}") for runner in ("--ref", "--onnxrt"))
        ours, runtime = alternate(7, *jobs)
        print(f"  {name}: the reference {ours:.3f} s, ONNX Runtime {runtime:.3f} s")
        ratios.append(Ratio(f"times ONNX Runtime on {name}", ours / runtime, 6, at_most=True))
    return ratios


BENCHMARKS = {
    f.__name__: f
    for f in (
        one_node,
        inspect,
        run_json,
        run_npz,
        saved_json,
        saved_npz,
        fold,
        lint,
        reference,
        scaling,
        scaling_weights,
        faults,
        blame,
        precision,
        engine,
        build,
        python_import,
        python_compare,
        pipe_calls,
        pipe_model,
        serve_calls,
        serve_model,
        serve_start,
        serve_overload,
        serve_soak,
        bench_truth,
        bench_cost,
        bench_agrees,
        tune_minilm,
        tune_resnet,
        tune_pipeline,
        wheel_size,
        random_graphs,
    )
}


def main(names: list[str]) -> int:
    # Both tools get their runtime from one wheel.
    os.environ["PLUMB_ONNXRUNTIME"] = str(Path(onnxruntime.__file__).with_name("capi"))
    os.environ["PLUMB_MODULE_PATH"] = str(ROOT / "build/tests/modules")
    print(f"Polygraphy {version('polygraphy')}, ONNX Runtime {version('onnxruntime')}")
    return run_named(BENCHMARKS, names)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
