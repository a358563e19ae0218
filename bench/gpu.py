"""`make bench-gpu`: the CUDA engine beside PyTorch in float16, and a pipe beside the engine.

Usage: gpu.py [NAME...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from gpu_images import decoding
from harness import PLUMB, ROOT, WORK, Ratio, measure, output_of, run_named
from loading import point, served
from racing import ENGINE_LOOP, Loop, operations, race, shapes_of
from seeded import inputs_for
from tuning import Task, search

SEEDED = ROOT / ".deps/seeded"
NAMES = ("resnet50", "bert")
CASES = [(name, batch) for name in NAMES for batch in (1, 64)]
WAYS = ("eager", "graph", "compile")
ROUNDS = 3
HERE = Path(__file__).parent
TORCH_LOOP = [sys.executable, str(HERE / "torch_loop.py")]
PIPE_LOAD = str(ROOT / "build/bench/pipe_load")
PIPE_BATCH, PIPE_BATCHES = 64, 64


def export(*names: str) -> None:
    exports = [subprocess.Popen([sys.executable, HERE / "seeded.py", SEEDED, n]) for n in names]
    if any([one.wait() for one in exports]):
        sys.exit(2)


def save_inputs(name: str, batch: int) -> str:
    stem = f"{name}{batch}"
    np.savez(WORK / f"{stem}.npz", **{k: v.numpy() for k, v in inputs_for(name, batch).items()})
    return stem


def build(name: str, batch: int) -> tuple[float, float]:
    """The seconds of a build with no kernel compiled yet, and of its replay."""
    stem = save_inputs(name, batch)
    line = f"convert {SEEDED}/{name}.onnx --cuda --fp16 --input-shapes {shapes_of(name, batch)}"
    line += f" --no-verify -o {stem}.plumb"
    os.environ["PLUMB_KERNEL_CACHE"] = tempfile.mkdtemp(dir=WORK)
    cold = measure("time", PLUMB, f"{line} --save-tactics {stem}.json").seconds
    return cold, measure("time", PLUMB, f"{line} --load-tactics {stem}.json").seconds


def check(name: str, batch: int) -> None:
    """What is timed must be right."""
    stem = f"{name}{batch}"
    measure("time", PLUMB, f"run {stem}.plumb --load-inputs {stem}.npz --save-outputs out.npz")
    line = f"run {SEEDED}/{name}.onnx --onnxrt --load-inputs {stem}.npz --load-outputs out.npz"
    measure("time", PLUMB, f"{line} --min-snr 35")


def pipe() -> list[Ratio]:
    """Both run one engine, so that they have the same tactics. All data stays on the GPU."""
    name = "resnet50"
    export(name)
    least, most = shapes_of(name, 1), shapes_of(name, PIPE_BATCH)
    line = f"convert {SEEDED}/{name}.onnx --cuda --fp16 --no-verify -o served.plumb"
    measure("time", PLUMB, f"{line} --min-shapes {least} --opt-shapes {most} --max-shapes {most}")
    files = ["served.plumb", f"{save_inputs(name, PIPE_BATCH)}.npz", "cuda"]
    loops = {"bare": Loop([*ENGINE_LOOP, *files])}
    loops |= {count: Loop([PIPE_LOAD, *files, count, str(PIPE_BATCHES)]) for count in ("1", "2")}
    for loop in loops.values():
        loop.warm_up()
    seconds = race(loops, ROUNDS)
    for loop in loops.values():
        loop.close()
    bare = PIPE_BATCH / seconds["bare"]
    one, two = (PIPE_BATCH * PIPE_BATCHES / seconds[count] for count in ("1", "2"))
    print(
        f"{name}, batch {PIPE_BATCH}, samples a second: the bare engine {bare:,.0f}; "
        f"a pipe of one instance {one:,.0f} ({one / bare:.2f}), and of two {two:,.0f}"
    )
    return [Ratio("of the bare engine's throughput, through two instances", two / bare, 0.9)]


def images() -> list[Ratio]:
    decoding()
    return []


def tune() -> list[Ratio]:
    export("resnet50")
    task = Task(str(SEEDED / "resnet50.onnx"), 20, "", [])
    report = search(task, "tuned", "--fp16")
    print((WORK / "tuned.log").read_text())
    with served("tuned/resnet50.yaml") as server:
        load = f"--concurrency-range {report['best']['concurrency']}"
        again = point(f"-m resnet50 {server['http']} {load}")
    print(f"  Served from its YAML: {again['throughput']:.0f}/s, p99 {again['p99_ms']:.2f} ms")
    return [
        Ratio("of the budget, when served", again["p99_ms"] / task.budget_ms, 1, at_most=True),
        Ratio("load measurements", len(report["points"]), 15, at_most=True),
    ]


def engines() -> list[Ratio]:
    export(*NAMES)
    rate, card = output_of([*TORCH_LOOP, "rate"]).split(maxsplit=1)
    builds = {case: build(*case) for case in CASES}

    # They compile side by side, and are timed one at a time once all are ready.
    loops = {
        (name, batch): {way: Loop([*TORCH_LOOP, name, str(batch), way]) for way in WAYS}
        | {"plumb": Loop([*ENGINE_LOOP, f"{name}{batch}.plumb", f"{name}{batch}.npz", "cuda"])}
        for name, batch in CASES
    }
    work = {(name, batch): operations(SEEDED / f"{name}.onnx", batch) for name, batch in CASES}
    for case in CASES:
        check(*case)
    for case in CASES:
        for loop in loops[case].values():
            loop.warm_up()

    print(f"{card.strip()}, {float(rate) / 1e12:.0f} TFLOP/s; medians in ms, and builds in s")
    print(
        f"{'':20}{'eager':>8}{'graph':>8}{'compile':>8}{'Plumb':>8}{'of rate':>8}  cold  replayed"
    )
    ratios = []
    for case in CASES:
        seconds = race(loops[case], ROUNDS)
        title = f"{case[0]}, batch {case[1]}"
        times = "".join(f"{value * 1e3:8.3f}" for value in seconds.values())
        share = work[case] / seconds["plumb"] / float(rate)
        print(
            f"{title:20}{times}{share:8.1%}{builds[case][0]:6.1f}{builds[case][1]:10.2f}",
            flush=True,
        )
        if work[case] / min(seconds.values()) > float(rate):
            sys.exit("That is faster than the card can compute, so one of them skips its work.")
        best = min(seconds[way] for way in WAYS)
        ratios.append(Ratio(f"times PyTorch's best: {title}", best / seconds["plumb"], 1))

    for case in CASES:
        for loop in loops[case].values():
            loop.process.terminate()
    return [
        Ratio("seconds for the longest cold build", max(b[0] for b in builds.values()), 60, True),
        Ratio("seconds for the longest replay", max(b[1] for b in builds.values()), 3, True),
        Ratio("times in the geometric mean", geometric_mean(r.value for r in ratios), 1.3),
        *ratios,
    ]


BENCHMARKS = {f.__name__: f for f in (engines, pipe, images, tune)}


if __name__ == "__main__":
    os.environ["VIRTUAL_ENV"] = sys.prefix
    sys.exit(run_named(BENCHMARKS, sys.argv[1:]))
