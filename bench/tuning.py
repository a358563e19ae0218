"""`plumb tune` beside a search that measures a whole grid."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from harness import MODELS, PLUMB, WORK, Ratio
from loading import Point, point, served

ROUNDS, FINALISTS = 7, 4
PIPELINE: dict[str, dict[str, Any]] = {
    "decode": {
        "backend": "S[DecodeMat, ResizeMat, CvtColorMat]",
        "resize_h": 224,
        "resize_w": 224,
        "color": "rgb",
        "next": "classify",
    },
    "classify": {
        "model": f"{MODELS}/resnet18.onnx",
        "mean": "123.675, 116.28, 103.53",
        "std": "58.395, 57.12, 57.375",
        "postprocessor": "SoftmaxCpu",
    },
}


@dataclass
class Task:
    path: str
    budget_ms: int
    inputs: str
    batches: list[int]
    open_sizes: str = ""

    @property
    def name(self) -> str:
        return Path(self.path).stem


def search(task: Task, folder: str, flags: str = "") -> dict[str, Any]:
    line = f"tune {task.path} --latency-budget {task.budget_ms} {task.inputs} {flags}"
    places = f"-o {folder} -s {folder}/kept -e {folder} --save-report {folder}.json"
    with (WORK / f"{folder}.log").open("w") as log:
        command = [*PLUMB, *line.split(), *places.split()]
        subprocess.run(command, cwd=WORK, stdout=log, stderr=log, check=True)
    found: dict[str, Any] = json.loads((WORK / f"{folder}.json").read_text())
    return found


def grid(task: Task, folder: str) -> str:
    """Flags for every runner, layout, batch and delay."""
    variants = {
        "max_batch_size": task.batches,
        "dynamic_batching": {"max_queue_delay_microseconds": [0, 2000]},
        "instance_group": [{"kind": "KIND_CPU", "count": [1, 2]}],
    }
    models = {task.name: {"model_config_parameters": variants}}
    config: dict[str, Any] = {"client_protocol": "http", "profile_models": models}
    if task.path.endswith(".yaml"):
        group = {"instance_group": [{"count": [1, 2]}]}
        config["ensemble_composing_models"] = {"decode": {"model_config_parameters": group}}
    (WORK / f"{folder}.yaml").write_text(json.dumps(config))
    return f"-f {folder}.yaml --mode brute -d 0.5 --onnxrt --openvino --cpu"


def save_pipeline(task: Task, found: Point, path: Path) -> None:
    is_model = task.path.endswith(".onnx")
    nodes = {task.name: {"model": task.path}} if is_model else PIPELINE
    chosen: dict[str, dict[str, Any]] = {name: dict(keys) for name, keys in nodes.items()}
    for stage in found["config"]["stages"]:
        keys = chosen[stage["name"]]
        keys["instance_num"] = stage["instances"]
        if stage["runner"]:
            keys |= {"runner": stage["runner"], "threads": stage["threads"]}
            keys["max"] = f"{stage['max_batch_size']}{task.open_sizes}"
            keys["batching_delay"] = stage["max_queue_delay_us"] / 1000
        if stage["runner"] == "cpu":
            keys["model::timingcache"] = str(WORK / f"{task.name}-grid/kept/timings.cache")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(chosen))


def describe(found: Point) -> str:
    keys = ("runner", "instances", "max_batch_size", "max_queue_delay_us")
    stages = [", ".join(str(s[k]) for k in keys if s.get(k)) for s in found["config"]["stages"]]
    return f"{'; '.join(stages)}; concurrency {found['concurrency']}"


def finalists(task: Task, report: dict[str, Any]) -> dict[str, Point]:
    """The best of hundreds of short measurements is lucky, so its best few are served again."""
    passing = [p for p in report["points"] if p["standing"]["passed"]]
    best: dict[str, Point] = {}
    for p in sorted(passing, key=lambda p: -p["throughput"]):
        best.setdefault(p["config"]["name"], p)
    chosen = {}
    for number, p in enumerate(list(best.values())[:FINALISTS]):
        path = f"finalist-{number}/{task.name}.yaml"
        save_pipeline(task, p, WORK / path)
        chosen[path] = p
    return chosen


def judge(task: Task) -> list[Ratio]:
    ours, whole = f"{task.name}-tuned", f"{task.name}-grid"
    for folder in (ours, whole):
        shutil.rmtree(WORK / folder, ignore_errors=True)
    began = time.perf_counter()
    report = search(task, ours)
    seconds = time.perf_counter() - began
    exhaustive = search(task, whole, grid(task, whole))
    entrants = {f"{ours}/repository": report["best"], f"{ours}/{task.name}.yaml": report["best"]}
    entrants |= finalists(task, exhaustive)
    with ExitStack() as stack:
        lines = [
            f"-m {task.name} {stack.enter_context(served(path))['http']} {task.inputs} -r 1 "
            f"--concurrency-range {p['concurrency']}"
            for path, p in entrants.items()
        ]
        rounds = [[point(line) for line in lines] for _ in range(ROUNDS + 1)][1:]
    rates, tails = (
        [median(p[key] for p in column) for column in zip(*rounds, strict=True)]
        for key in ("throughput", "p99_ms")
    )
    print(f"  {len(exhaustive['points'])} points of the grid took {exhaustive['seconds']:.0f} s")
    print(f"  The gain over the default is {report['gain']:.2f}")
    for (path, p), rate, tail in zip(entrants.items(), rates, tails, strict=True):
        print(f"  {path}: {describe(p)}: {rate:.1f}/s, p99 {tail:.1f} ms")
    return [
        Ratio("of the grid's best throughput", rates[0] / max(rates[2:]), 0.95),
        Ratio("of the budget, when served", max(tails[:2]) / task.budget_ms, 1, at_most=True),
        Ratio("load measurements", len(report["points"]), 15, at_most=True),
        Ratio("s for the search", seconds, 60, at_most=True),
    ]


def tune_minilm() -> list[Ratio]:
    return judge(Task(f"{MODELS}/minilm.onnx", 100, "--shape input_ids:32", [1, 2, 4, 8], "x32"))


def tune_resnet() -> list[Ratio]:
    return judge(Task(f"{MODELS}/resnet18.onnx", 150, "", [1, 2, 4]))


def tune_pipeline() -> list[Ratio]:
    import sklearn

    (WORK / "photos.yaml").write_text(json.dumps(PIPELINE))
    photos = Path(sklearn.__file__).with_name("datasets") / "images"
    return judge(Task("photos.yaml", 150, f"--input-data {photos}", [1, 2, 4]))
