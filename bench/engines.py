"""The benchmarks of the CPU engine."""

import math
import sys
from pathlib import Path
from statistics import geometric_mean, median

from harness import MODELS, PLUMB, ROOT, WORK, Ratio, alternate, measure, output_of, timer
from racing import ENGINE_LOOP, Loop, operations, shapes_of

ROUNDS = 12
# Heads and width, for ONNX Runtime's own transformer optimizer.
TRANSFORMERS = {"bert": (12, 768), "minilm": (12, 384)}
PEER_LOOP = [sys.executable, str(Path(__file__).with_name("peer_loop.py"))]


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


def race(name: str, batch: int) -> tuple[dict[str, float], dict[str, float], float]:
    """Each runtime's median at its best settings, its least peak memory at any, and the best FLOP
    rate that the machine showed between their turns."""
    model = f"{MODELS}/{name}.onnx --input-shapes {shapes_of(name, batch)}"
    measure("time", PLUMB, f"run {model} --onnxrt --infer-inputs --save-inputs in.npz")
    measure("time", PLUMB, f"convert {model} --cpu -o model.plumb")
    loops = {"plumb": Loop([*ENGINE_LOOP, "model.plumb", "in.npz"]).warm_up()}
    for title, words in peer_settings(name).items():
        loops[title] = Loop([*PEER_LOOP, *words.split(), "in.npz"]).warm_up()
    times: dict[str, list[float]] = {title: [] for title in loops}
    rate = 0.0
    for _ in range(ROUNDS):
        rate = max(rate, float(output_of([str(ROOT / "build/bench/peak_flops")])))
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
    return seconds, peaks, rate


def engine() -> list[Ratio]:
    over_onnxrt, over_openvino, memory = [], [], []
    for name in ("resnet50", "bert", "minilm"):
        for batch in (1, 8):
            print(f"  {name}, batch {batch}, in ms")
            seconds, peaks, peak = race(name, batch)
            over_onnxrt.append(seconds["onnxrt"] / seconds["plumb"])
            over_openvino.append(seconds["openvino"] / seconds["plumb"])
            memory.append(peaks["plumb"] / peaks["onnxrt"])
            share = operations(MODELS / f"{name}.onnx", batch) / seconds["plumb"] / peak
            print(
                f"    {over_onnxrt[-1]:.2f} of ONNX Runtime's speed, {over_openvino[-1]:.2f} of "
                f"OpenVINO's, {share:.0%} of the peak of {peak / 1e9:.0f} GFLOP/s; "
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
