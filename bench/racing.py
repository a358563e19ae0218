"""What the benchmarks of engines and pipes share."""

import math
import subprocess
import time
from pathlib import Path
from statistics import median

import onnx
from harness import PLUMB, ROOT, WORK, measure

TOKENS = 128
SECONDS_A_TURN = 0.4
ENGINE_LOOP = [str(ROOT / "build/bench/engine_loop")]


class Loop:
    """A process that keeps a model loaded, and runs it on request."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=WORK, stdin=pipe, stdout=pipe, text=True)
        self.runs = 3

    def warm_up(self) -> "Loop":
        self.runs = max(1, round(SECONDS_A_TURN / min(self.turn())))
        return self

    def turn(self) -> list[float]:
        """Its first run wakes the threads. Afterwards they get time to stop spinning."""
        assert self.process.stdin and self.process.stdout
        print(self.runs + 1, file=self.process.stdin, flush=True)
        seconds = [float(word) for word in self.process.stdout.readline().split()]
        time.sleep(0.15)
        return seconds[1:]

    def peak(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return float(status.split("VmHWM:")[1].split()[0]) * 1024

    def close(self) -> None:
        self.process.communicate()


def race(loops: dict[str, Loop], rounds: int) -> dict[str, float]:
    """The median seconds of each, which take turns."""
    times: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(rounds):
        for name, loop in loops.items():
            times[name] += loop.turn()
    return {name: median(seconds) for name, seconds in times.items()}


def shapes_of(name: str, batch: int) -> str:
    return f"*:[{batch},{TOKENS}]" if name in ("bert", "minilm") else f"*:[{batch},3,224,224]"


def operations(path: Path, batch: int) -> float:
    """Two for each multiply-add of the convolutions and matrix products, as the graph has them."""
    line = f"surgeon sanitize {path} --override-input-shapes {shapes_of(path.stem, batch)}"
    measure("time", PLUMB, f"{line} --fold-constants --no-verify -o fixed.onnx")
    graph = onnx.load(WORK / "fixed.onnx").graph
    dims = {weight.name: list(weight.dims) for weight in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        dims[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    total = 0
    for node in graph.node:
        if node.op_type == "Conv":
            total += math.prod(dims[node.output[0]]) * math.prod(dims[node.input[1]][1:])
        elif node.op_type in ("MatMul", "Gemm"):
            total += math.prod(dims[node.output[0]]) * dims[node.input[0]][-1]
    return 2.0 * total
