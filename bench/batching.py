"""The benchmarks of pipes."""

import importlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from harness import MODELS, PLUMB, ROOT, Ratio, measure, output_of
from racing import ENGINE_LOOP, Loop, race, shapes_of

PACKAGE = str(ROOT / "build/python")
PIPE_LOOP = str(Path(__file__).with_name("pipe_loop.py"))
OURS = ["env", f"PYTHONPATH={PACKAGE}", sys.executable, PIPE_LOOP, "plumb"]
THEIRS = [str(ROOT / ".deps/torchpipe/bin/python"), PIPE_LOOP, "omniback"]
CALLS, BATCH, BATCHES = 10_000, 8, 8


def race_once(commands: dict[str, list[str]], rounds: int) -> dict[str, float]:
    loops = {name: Loop(command).warm_up() for name, command in commands.items()}
    seconds = race(loops, rounds)
    for loop in loops.values():
        loop.close()
    return seconds


def wait_of_two_callers(work_s: float) -> float:
    """The median time of a call beyond the stage's own, with a timeout of 10 ms."""
    sys.path.append(PACKAGE)
    plumb = importlib.import_module("plumb")

    class Stage:
        def max(self) -> int:
            return 4

        def forward(self, requests: list[dict[str, Any]]) -> None:
            start = time.perf_counter()
            if work_s:
                time.sleep(work_s)
            for request in requests:
                request["result"] = time.perf_counter() - start

    def call(_: int) -> list[float]:
        waits = []
        for _ in range(300):
            request, start = {"data": 0.0}, time.perf_counter()
            pipe(request)
            waits.append(time.perf_counter() - start - request["result"])
        return waits

    plumb.register_backend(Stage, "stage")
    config = {"backend": "Python[stage]", "batching_timeout": 10}
    with plumb.pipe(config) as pipe, ThreadPoolExecutor(2) as pool:
        return median(wait for waits in pool.map(call, range(2)) for wait in waits)


def pipe_calls() -> list[Ratio]:
    ratios = []
    for threads in (1, 10):
        words = [str(threads), str(CALLS // threads)]
        seconds = race_once({"ours": OURS + words, "theirs": THEIRS + words}, 4)
        in_c = median(
            float(output_of([str(ROOT / "build/bench/pipe_calls"), str(threads)])) for _ in range(3)
        )
        print(
            f"  {threads} thread(s), calls a second: Plumb {CALLS / seconds['ours']:,.0f}, "
            f"TorchPipe {CALLS / seconds['theirs']:,.0f}"
        )
        ratios += [
            Ratio(f"times TorchPipe's, from {threads}", seconds["theirs"] / seconds["ours"], 2),
            Ratio(f"microseconds a call in C, from {threads}", in_c * 1e6, 5, at_most=True),
        ]
    return ratios + [
        Ratio(
            f"ms beyond a stage of {ms} ms, for two callers",
            wait_of_two_callers(ms / 1e3) * 1e3,
            1,
            True,
        )
        for ms in (0, 5, 20)
    ]


def pipe_model() -> list[Ratio]:
    """Both run one engine, so that they have the same tactics."""
    model, most = f"{MODELS}/minilm.onnx", shapes_of("minilm", BATCH)
    saving = "--onnxrt --infer-inputs --save-inputs in.npz"
    measure("time", PLUMB, f"run {model} --input-shapes {most} {saving}")
    profile = f"--min-shapes {shapes_of('minilm', 1)} --opt-shapes {most} --max-shapes {most}"
    measure("time", PLUMB, f"convert {model} --cpu {profile} -o model.plumb")
    callers = (BATCH, 2 * BATCH)
    loops = {"bare": [*ENGINE_LOOP, "model.plumb", "in.npz"]} | {
        str(n): [*OURS, str(n), str(BATCH * BATCHES // n), "model.plumb", "in.npz", str(BATCH)]
        for n in callers
    }
    seconds = race_once(loops, 8)
    bare = BATCH / seconds["bare"]
    print(f"  The bare engine: {bare:.1f} samples a second")
    return [
        Ratio(f"of that, from {n} threads", BATCH * BATCHES / seconds[str(n)] / bare, 0.9)
        for n in callers
    ]
