"""`plumb bench` against servers whose truth is known, and beside perf_analyzer."""

import json
import math
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median
from threading import Timer
from typing import Any

import onnx
from harness import MODELS, PLUMB, ROOT, WORK, Ratio
from hosting import HOST, free_ports

PERF_ANALYZER = [str(ROOT / "scripts/perf-analyzer")]
RUNS, AT_ONCE = 100, 10
PATIENCE_S = 120
Point = dict[str, Any]


@contextmanager
def started(command: list[str]) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, cwd=WORK, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def known(law: str) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """The flags that reach bench/known_server.c, and its process."""
    with started([str(ROOT / "build/bench/known_server"), *law.split()]) as server:
        assert server.stdout
        yield f"-m known -u {HOST}:{server.stdout.readline().strip()}", server


@contextmanager
def served(line: str) -> Iterator[dict[str, str]]:
    """The flags that reach a `plumb serve`, for each protocol."""
    http, grpc = free_ports(2)
    ports = f"--http-port {http} --grpc-port {grpc} --allow-metrics false"
    with started([*PLUMB, "serve", *line.split(), *ports.split()]) as server:
        assert server.stdout and any("Ready." in said for said in server.stdout)
        yield {"http": f"-u {HOST}:{http}", "grpc": f"-i grpc -u {HOST}:{grpc}"}


def run(tool: list[str], line: str, tries: int = 3) -> tuple[str, float]:
    """What it printed, and the CPU time that it took. A point that never settled counts too."""
    with (WORK / "last.log").open("w") as log:
        process = subprocess.Popen(
            [*tool, *line.split()], cwd=WORK, stdout=subprocess.PIPE, stderr=log, text=True
        )
    assert process.stdout
    watch = Timer(PATIENCE_S, os.kill, (process.pid, signal.SIGKILL))
    watch.daemon = True
    watch.start()
    said = process.stdout.read()
    watch.cancel()
    _, status, usage = os.wait4(process.pid, 0)
    # With --async it now and then waits for ever, though every request has been answered.
    if status == signal.SIGKILL and tool == PERF_ANALYZER and tries > 1:
        print(f"  perf_analyzer did not end, and runs again: {line}")
        return run(tool, line, tries - 1)
    if "Throughput:" not in said:
        raise SystemExit(f"`{tool[-1]} {line}` measured nothing; see {WORK}/last.log\n{said}")
    return said, usage.ru_utime + usage.ru_stime


def point(line: str, name: str = "point") -> Point:
    run([*PLUMB, "bench"], f"{line} --save-report {name}.json")
    found: Point = json.loads((WORK / f"{name}.json").read_text())["points"][0]
    return found


def covers(found: Point, key: str, truth: float) -> bool:
    low, high = found[f"{key}_interval"]
    return bool(low <= truth and (high is None or truth <= high))


def coverage(name: str, law: str, load: str, truths: dict[str, float]) -> list[Ratio]:
    def one(seed: int) -> Point:
        with known(law.format(seed)) as (server, _):
            return point(f"{server} {load} --seed {seed}", f"point-{seed}")

    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = list(pool.map(one, range(RUNS)))
    counts = {key: sum(covers(p, key, truth) for p in found) for key, truth in truths.items()}
    return [Ratio(f"of 100 cover {key}, {name}", n, 90) for key, n in counts.items()]


def bench_truth() -> list[Ratio]:
    ratios = []
    # From 10 to 30 ms, evenly.
    for load, rate in (
        ("--concurrency-range 16", 800),
        ("--request-rate-range 500", 500),
        ("--request-rate-range 500 --request-distribution poisson", 500),
    ):
        with known("10 20 0 1") as (server, _):
            began = time.perf_counter()
            p = point(f"{server} {load}")
            seconds = time.perf_counter() - began
        print(f"  {load}: {p['throughput']:.1f}/s of {rate}, p99 {p['p99_ms']:.2f} ms of 29.8")
        errors = (abs(p["throughput"] / rate - 1), abs(p["p99_ms"] / 29.8 - 1))
        ratios += [
            Ratio("% is the larger error", 100 * max(errors), 3, at_most=True),
            Ratio("s for a steady point", seconds if p["steady"] else math.inf, 3, at_most=True),
        ]
    with known("5 0 0 1") as (server, process), ThreadPoolExecutor() as pool:
        job = pool.submit(point, f"{server} --request-rate-range 200 -p 10000 -r 1")
        time.sleep(5)
        process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        ratios.append(Ratio("ms is p99 with a stall of 1 s in 10", job.result()["p99_ms"], 800))
    # 40 ms and an exponential of 40; and one queue, whose times are exponential about 20 ms.
    closed = {"throughput": 400, "mean_ms": 80, "p99_ms": 40 + 40 * math.log(100)}
    ratios += coverage("32 callers", "40 0 40 {}", "--concurrency-range 32", closed)
    queue = {"throughput": 50, "mean_ms": 20, "p99_ms": 20 * math.log(100)}
    load = "--request-rate-range 50 --request-distribution poisson"
    return ratios + coverage("one queue at half load", "0 0 10 {} queue", load, queue)


def figure(said: str, label: str) -> float:
    return float(said.split(label)[1].split()[0])


def save_tiny() -> None:
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["N", 4]) for n in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "tiny", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), WORK / "tiny.onnx")


def per_cpu_second(tool: list[str], line: str) -> float:
    """The difference of two counts leaves each tool's start out."""
    few, many = 16_000, 144_000
    seconds = [run(tool, f"{line} --request-count {count}")[1] for count in (few, many)]
    return (many - few) / (seconds[1] - seconds[0])


def bench_cost() -> list[Ratio]:
    save_tiny()
    ratios = []
    with served("tiny.onnx") as server:
        for protocol, flags in server.items():
            line = f"-m tiny {flags} --concurrency-range 16"
            jobs = [([*PLUMB, "bench"], ""), (PERF_ANALYZER, ""), (PERF_ANALYZER, " --async")]
            rounds = [[per_cpu_second(tool, line + more) for tool, more in jobs] for _ in range(3)]
            ours, *theirs = (median(column) for column in zip(*rounds, strict=True))
            print(
                f"  {protocol}, requests for a second of CPU: Plumb {ours:,.0f}, "
                f"perf_analyzer {theirs[0]:,.0f}, and with --async {theirs[1]:,.0f}"
            )
            ratios.append(Ratio(f"times perf_analyzer over {protocol}", ours / max(theirs), 2))
    return ratios


def bench_agrees() -> list[Ratio]:
    """Each tool's noise is the range of its own runs. The server leaves them a core, or else it
    would truly be slower beside the one that takes more processor time."""
    shapes = " ".join(f"--shape {n}:32" for n in ("input_ids", "attention_mask", "token_type_ids"))
    ratios = []
    with served(f"{MODELS}/minilm.onnx --max-batch-size 1 --runner onnxrt:threads=1") as server:
        for load in ("--concurrency-range 4", "--request-rate-range 50"):
            for protocol, flags in server.items():
                line = f"-m minilm {flags} {shapes} --input-data zero {load} -s 30"
                tools = (([*PLUMB, "bench"], "-p 3600"), (PERF_ANALYZER, "-p 1000"))
                rounds = [[run(tool, f"{line} {p}")[0] for tool, p in tools] for _ in range(5)]
                for label in ("Throughput:", "p50 latency:"):
                    ours, theirs = ([figure(pair[i], label) for pair in rounds] for i in (0, 1))
                    apart = abs(median(ours) - median(theirs))
                    noise = max(max(ours) - min(ours), max(theirs) - min(theirs), ours[0] / 100)
                    print(
                        f"  {protocol} {load}: {label} {median(ours):.1f} and "
                        f"{median(theirs):.1f}, with a range of {noise:.1f}"
                    )
                    ratios.append(Ratio("of their noise apart", apart / noise, 1, at_most=True))
    return ratios
