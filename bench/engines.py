"""The benchmarks of the CPU engine."""

import math
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median

import onnx
from harness import MODELS, PLUMB, ROOT, WORK, Ratio, alternate, measure, output_of, timer

TOKENS = 128
ROUNDS = 12
SECONDS_A_TURN = 0.4
# Heads and width, for ONNX Runtime's own transformer optimizer.
TRANSFORMERS = {"bert": (12, 768), "minilm": (12, 384)}
PEER_LOOP = [sys.executable, str(Path(__file__).with_name("peer_loop.py"))]
ENGINE_LOOP = [str(ROOT / "build/bench/engine_loop")]


class Loop:
    """A process that keeps a model loaded, and runs it on request."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=WORK, stdin=pipe, stdout=pipe, text=True)
        self.runs = 3
        self.runs = max(1, round(SECONDS_A_TURN / min(self.turn())))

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


def shapes_of(name: str, batch: int) -> str:
    return f"*:[{batch},{TOKENS}]" if name in TRANSFORMERS else f"*:[{batch},3,224,224]"


def operations(name: str, batch: int) -> float:
    """Two for each multiply-add of the convolutions and matrix products, as the graph has them."""
    line = f"surgeon sanitize {MODELS}/{name}.onnx --override-input-shapes {shapes_of(name, batch)}"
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


def peer_settings(name: str) -> dict[str, str]:
    model = f"{MODELS}/{name}.onnx"
    settings = {
        f"{runtime}, {shapes} shapes": f"{runtime} {shapes} {model}"
        for runtime in ("onnxrt", "openvino")
        for shapes in ("fixed", "open")
    }
    if name in TRANSFORMERS:
        from onnxruntime.transformers.optimizer import optimize_model

        fused = WORK / f"{name}_fused.onnx"
        if not fused.exists():
            optimized = optimize_model(model, "bert", *TRANSFORMERS[name], opt_level=0)
            optimized.save_model_to_file(str(fused))
        settings["onnxrt, transformer optimizer"] = f"onnxrt fixed {fused}"
    return settings


def race(name: str, batch: int) -> tuple[dict[str, float], dict[str, float]]:
    """Each runtime's median at its best settings, and its least peak memory at any."""
    model = f"{MODELS}/{name}.onnx --input-shapes {shapes_of(name, batch)}"
    measure("time", PLUMB, f"run {model} --onnxrt --infer-inputs --save-inputs in.npz")
    measure("time", PLUMB, f"convert {model} --cpu -o model.plumb")
    loops = {"plumb": Loop([*ENGINE_LOOP, "model.plumb", "in.npz"])}
    for title, words in peer_settings(name).items():
        loops[title] = Loop([*PEER_LOOP, *words.split(), "in.npz"])
    times: dict[str, list[float]] = {title: [] for title in loops}
    for _ in range(ROUNDS):
        for title, loop in loops.items():
            times[title] += loop.turn()
    seconds: dict[str, float] = {}
    peaks: dict[str, float] = {}
    for title, loop in loops.items():
        runtime = title.split(",")[0]
        seconds[runtime] = min(seconds.get(runtime, math.inf), median(times[title]))
        peaks[runtime] = min(peaks.get(runtime, math.inf), loop.peak())
        loop.close()
    print("    " + "; ".join(f"{title} {median(times[title]) * 1e3:.1f}" for title in loops))
    return seconds, peaks


def engine() -> list[Ratio]:
    peak = float(output_of([str(ROOT / "build/bench/peak_flops")]))
    print(f"  The machine's peak is {peak / 1e9:.0f} GFLOP/s; times are in ms", flush=True)
    over_onnxrt, over_openvino, memory = [], [], []
    for name in ("resnet50", "bert", "minilm"):
        for batch in (1, 8):
            print(f"  {name}, batch {batch}")
            seconds, peaks = race(name, batch)
            over_onnxrt.append(seconds["onnxrt"] / seconds["plumb"])
            over_openvino.append(seconds["openvino"] / seconds["plumb"])
            memory.append(peaks["plumb"] / peaks["onnxrt"])
            print(
                f"    {over_onnxrt[-1]:.2f} of ONNX Runtime's speed, {over_openvino[-1]:.2f} of "
                f"OpenVINO's, {operations(name, batch) / seconds['plumb'] / peak:.0%} of the peak; "
                f"{peaks['plumb'] / 1e6:.0f} MB beside {peaks['onnxrt'] / 1e6:.0f} MB",
                flush=True,
            )
    return [
        Ratio("times ONNX Runtime's speed", geometric_mean(over_onnxrt), 1.15),
        Ratio("times OpenVINO's speed", geometric_mean(over_openvino), 1),
        Ratio("of the faster peer's speed at worst", min(over_onnxrt + over_openvino), 0.9),
        Ratio("of ONNX Runtime's peak memory at most", max(memory), 1, at_most=True),
    ]


def build() -> list[Ratio]:
    line = f"convert {MODELS}/resnet50.onnx --cpu --input-shapes {shapes_of('resnet50', 1)}"
    cold, replayed = alternate(
        3,
        timer(PLUMB, f"{line} -o model.plumb --save-tactics replay.json"),
        timer(PLUMB, f"{line} -o model.plumb --load-tactics replay.json"),
    )
    return [
        Ratio("seconds for a cold build of ResNet-50", cold, 20, at_most=True),
        Ratio("seconds for a replayed one", replayed, 2, at_most=True),
    ]
