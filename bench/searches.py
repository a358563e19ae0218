"""The benchmarks of `plumb debug`."""

import json
import random
import subprocess
from functools import cache
from typing import Any

import onnx
from harness import MODELS, PEER, PLUMB, WORK, Ratio, alternate, measure, timer
from planting import Plant, draw, plant_in

INPUTS = {
    "resnet50": "",
    "minilm": "--infer-inputs --input-shapes *:[2,64]",
    "bert": "--infer-inputs --input-shapes *:[1,128]",
}
TOLERANCES = "--atol 1e-4 --rtol 1e-4"
CLEAN_PAIRS = [
    "--ref --onnxrt",
    "--ref --openvino",
    "--onnxrt --openvino",
    "--runner onnxrt:opt=none --openvino",
    "--runner ref:round=none --runner onnxrt:opt=basic",
    "--onnxrt --runner ref:precision=fp16",
    "--onnxrt --runner ref:precision=bf16",
]


def plumb(line: str) -> int:
    with (WORK / "last.log").open("w") as log:
        code = subprocess.run(PLUMB + line.split(), cwd=WORK, stdout=log, stderr=log).returncode
    return code


def report(line: str) -> Any:
    (WORK / "report.json").unlink(missing_ok=True)
    plumb(f"{line} --save-report report.json")
    return json.loads((WORK / "report.json").read_text())


@cache
def typed_graph(name: str) -> onnx.GraphProto:
    """Also saves NAME.onnx with its weights beside it, so that a changed copy of it is small."""
    line = f"surgeon sanitize {MODELS}/{name}.onnx --no-verify -o {name}.onnx"
    measure("time", PLUMB, f"{line} --save-external-data {name}.data")
    return onnx.load(WORK / f"{name}.onnx", load_external_data=False).graph


def suspect_with(name: str, plants: list[Plant], in_file: bool) -> str:
    if not in_file:
        return "--runner planted:" + ",".join(f"plant={plant}" for plant in plants)
    model = onnx.load(WORK / f"{name}.onnx", load_external_data=False)
    for plant in plants:
        plant_in(model, plant, WORK)
    (WORK / "changed.onnx").write_bytes(model.SerializeToString())
    return "--runner onnxrt:model=changed.onnx"


def fails_run(name: str, suspect: str) -> bool:
    return plumb(f"run {MODELS}/{name}.onnx --onnxrt {suspect} {INPUTS[name]} {TOLERANCES}") == 1


def draw_case(index: int, name: str, in_file: bool) -> list[Plant]:
    """One case in five has two faults, and in the module half of the others need their context."""
    rng = random.Random(index)
    plants: list[Plant] = []
    while len(plants) < (2 if index % 10 < 2 else 1):
        what = rng.choice(["weight", "attribute", "operator"])
        when = "always" if in_file else rng.choice(["always", "always", "hidden", "fused"])
        plant = draw(typed_graph(name), rng, what, when)
        apart = all(not plant.culprits() & other.culprits() for other in plants)
        if apart and fails_run(name, suspect_with(name, [plant], in_file)):
            plants.append(plant)
    return plants


def faults() -> list[Ratio]:
    names, exact, accused = list(INPUTS), 0, 0
    for name in names:
        if fails_run(name, "--runner planted"):
            raise SystemExit(f"{name} fails without a fault, so failing shows nothing")
    kinds = dict.fromkeys(["two at once", "hidden", "fused"], 0)
    for index in range(100):
        name, in_file = names[index % 3], index % 2 == 0
        plants = draw_case(index, name, in_file)
        trusted = "--ref" if index % 4 < 2 else "--onnxrt"
        runners = f"{trusted} {suspect_with(name, plants, in_file)}"
        found = report(f"debug blame {MODELS}/{name}.onnx {runners} {INPUTS[name]} {TOLERANCES}")
        named = {culprit["node"] for culprit in found["culprits"]}
        right = named == set().union(*(plant.culprits() for plant in plants))
        exact += right
        kinds["two at once"] += len(plants) == 2
        kinds["hidden"] += any(plant.when == "hidden" for plant in plants)
        kinds["fused"] += any(len(plant.culprits()) == 2 for plant in plants)
        if not right:
            print(f"  Case {index}, {name}: {', '.join(map(str, plants))} gave {named}", flush=True)
    print("  Of 100 cases: " + ", ".join(f"{count} {kind}" for kind, count in kinds.items()))
    for index in range(20):
        name, pair = names[index % 3], CLEAN_PAIRS[index % len(CLEAN_PAIRS)]
        line = f"debug blame {MODELS}/{name}.onnx {pair} {INPUTS[name]} --seed {index}"
        found = report(f"{line} --atol 0 --rtol 0")
        if found["verdict"] != "rounding":
            accused += 1
            print(f"  Clean pair {index}, {name} {pair}: {found['summary']}", flush=True)
    return [
        Ratio("of 100 named exactly", exact, 98),
        Ratio("of 20 clean pairs not put down to rounding", accused, 0, at_most=True),
    ]


def peer_reduce(plant: Plant) -> float:
    """Polygraphy's recipe: check each candidate against the original's saved tensors."""
    model = onnx.load(MODELS / "bert.onnx")
    plant_in(model, plant, MODELS)
    onnx.save(model, WORK / "faulty.onnx")
    marked = f"{MODELS}/bert.onnx --onnxrt --onnx-outputs mark all {INPUTS['bert']}"
    measure("time", PLUMB, f"run {marked} --save-inputs in.json --save-outputs golden.json")
    measure("time", PEER, "data to-input in.json golden.json -o every.json")
    shapes = " ".join(f"{value.name}:[1,128]" for value in model.graph.input)
    check = "run polygraphy_debug.onnx --onnxrt --load-inputs every.json --load-outputs golden.json"
    line = f"debug reduce faulty.onnx -o small.onnx --load-inputs in.json --model-inputs {shapes}"
    seconds = measure("time", PEER, f"{line} --check {' '.join(PEER)} {check} {TOLERANCES}").seconds
    left = [node.name for node in onnx.load(WORK / "small.onnx").graph.node]
    holds = "holds" if plant.node in left else "lacks"
    print(f"  Polygraphy {seconds:.1f} s; its result has {len(left)} nodes and {holds} the fault")
    return seconds


def blame() -> list[Ratio]:
    weight = Plant("/model/encoder/layer.7/output/dense/MatMul", "element", "1.0")
    hidden = Plant("/model/encoder/layer.7/output/dense/Add", "scale", "1.05", "hidden")
    theirs = peer_reduce(weight)
    ratios = []
    for what, runners in (
        ("a changed file", "--onnxrt --runner onnxrt:model=faulty.onnx"),
        ("a faulty kernel", f"--ref --runner planted:plant={weight}"),
        ("a hidden fault", f"--onnxrt --runner planted:plant={hidden}"),
    ):
        line = f"{MODELS}/bert.onnx {runners} {INPUTS['bert']} {TOLERANCES}"
        ours, run = alternate(
            5, timer(PLUMB, f"debug blame {line}", 1), timer(PLUMB, f"run {line}", 1)
        )
        print(f"  For {what}, blame takes {ours:.2f} s and run {run:.2f} s")
        ratios.append(Ratio(f"times one run, for {what}", ours / run, 5, at_most=True))
        if "faulty.onnx" in runners:
            ratios.append(Ratio("times faster than Polygraphy's reduce", theirs / ours, 20))
    return ratios


def search_fp16(title: str, line: str) -> int:
    found = report(f"debug precision {line} --fp16")
    reasons = [node["reason"] for node in found["nodes"]]
    counts = ", ".join(f"{reasons.count(reason)} for {reason}" for reason in sorted(set(reasons)))
    print(f"  {title}: {found['trials']} trials keep {len(reasons)} nodes ({counts or 'none'})")
    if not found["passed"]:
        raise SystemExit(found["summary"])
    return int(found["trials"])


def precision() -> list[Ratio]:
    """MiniLM passes in float16 as it is, so a copy gets the outlier channels of larger models."""
    typed_graph("minilm")
    biases = [f"/encoder/layer.{layer}/output/dense/Add" for layer in (1, 3, 5)]
    suspect_with("minilm", [Plant(node, "element", "600.0") for node in biases], in_file=True)
    inputs = f"{INPUTS['minilm']} --iterations 4"
    trials = [
        search_fp16("MiniLM", f"minilm.onnx {inputs}"),
        search_fp16("MiniLM with outliers", f"changed.onnx {inputs}"),
    ]
    search_fp16("MiniLM at float16's own noise", f"minilm.onnx {inputs} --atol 0.01")
    search_fp16("flan-t5-small", f"{MODELS}/t5.onnx --load-inputs {MODELS}/t5.npz")
    return [Ratio("trials on MiniLM, with outliers or without", max(trials), 60, at_most=True)]
