"""The benchmarks of `plumb serve`."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from statistics import median

import numpy as np
import onnx
import onnxruntime
from batching import BATCH, BATCHES, OURS
from calling import Caller, Format, Load
from harness import MODELS, PLUMB, ROOT, WORK, Ratio, alternate, measure, output_of
from hosting import NAME, LitServe, MLServer, Model, Mosec, Plumb, Server, Settings, Triton
from racing import ENGINE_LOOP, TOKENS, Loop, shapes_of

CORES = len(os.sched_getaffinity(0))
CONNECTIONS, CALLS_TURN_S, ROUNDS = 32, 1.5, 5
OVERLOAD_S, OVERLOAD_CONNECTIONS = 4, 256
SOAK_S = int(os.environ.get("SOAK_SECONDS", 600))

# For the one-node model, each server's most frugal settings. A second worker costs every peer more
# processor time for each request. The delays are long enough for the batches to fill.
# MLServer's batcher is a loss over gRPC, and too close to call over HTTP.
FRUGAL: list[tuple[type[Server], Settings, list[Format]]] = [
    (Plumb, Settings(batch=CONNECTIONS), ["binary", "grpc"]),
    (Triton, Settings(batch=CONNECTIONS, delay_ms=10), ["binary", "grpc"]),
    (Mosec, Settings(batch=CONNECTIONS, delay_ms=5), ["bytes"]),
    (MLServer, Settings(), ["json", "grpc"]),
    (MLServer, Settings(batch=CONNECTIONS // 2, delay_ms=5), ["json"]),
    (LitServe, Settings(batch=CONNECTIONS, delay_ms=10), ["bytes"]),
]

# For MiniLM, the two ways to use the cores. Which is faster depends on the machine.
BATCHED, SPREAD = Settings(threads=CORES, batch=BATCH, delay_ms=2), Settings(workers=CORES)
# MLServer has no binary tensors over HTTP.
BULK_FORMATS: dict[type[Server], Format] = {
    Triton: "binary",
    Mosec: "bytes",
    MLServer: "grpc",
    LitServe: "bytes",
}


@cache
def relu() -> Model:
    helper, path = onnx.helper, WORK / "relu.onnx"
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["batch", 4]) for n in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "one", [x], [y])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    sample = np.array([[1.5, -2, 0.25, 4]], np.float32)
    return Model(path, {"x": sample}, "y", np.maximum(sample, 0))


@cache
def minilm() -> Model:
    path, shape = MODELS / "minilm.onnx", (1, TOKENS)
    inputs = {
        "input_ids": np.random.default_rng(0).integers(1000, 30000, shape),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }
    (answer,) = onnxruntime.InferenceSession(path).run(None, inputs)
    return Model(path, inputs, "last_hidden_state", answer)


@cache
def minilm_engine(batch: int) -> Model:
    path, most = WORK / f"minilm{batch}.plumb", shapes_of("minilm", batch)
    profile = f"--min-shapes {shapes_of('minilm', 1)} --opt-shapes {most} --max-shapes {most}"
    measure("time", PLUMB, f"convert {minilm().path} --cpu {profile} -o {path}")
    return replace(minilm(), path=path)


def start(stack: ExitStack, server: Server, forms: list[Format]) -> list[Caller]:
    """Leaves the server paused, with its answers checked."""
    with stack.enter_context(server).turn():
        return [Caller(server, form) for form in forms]


def protocol_of(caller: Caller) -> str:
    return "gRPC" if caller.form == "grpc" else "HTTP"


def label(caller: Caller) -> str:
    return f"{type(caller.server).__name__} over {protocol_of(caller)}, {caller.server.settings}"


def count_for(seconds: float, last: Load) -> int:
    return max(CONNECTIONS, round(seconds * last.served / last.seconds))


def call_figures(callers: list[Caller]) -> dict[Caller, list[float]]:
    """Medians of requests a second of processor time, requests a second, and p99 in ms."""
    counts = dict.fromkeys(callers, 16 * CONNECTIONS)
    turns: dict[Caller, list[list[float]]] = {caller: [] for caller in callers}
    for _ in range(ROUNDS + 1):
        for caller in callers:
            with caller.server.turn():
                before = caller.server.cpu_s()
                load = caller.serve(CONNECTIONS, counts[caller])
                cpu_s = caller.server.cpu_s() - before
            counts[caller] = count_for(CALLS_TURN_S, load)
            p99_ms = float(np.percentile(load.latencies_s, 99)) * 1e3
            turns[caller].append([cpu_s / load.served, load.served / load.seconds, p99_ms])
    medians = {caller: np.median(rows[1:], axis=0) for caller, rows in turns.items()}
    return {caller: [1 / cost, rate, p99] for caller, (cost, rate, p99) in medians.items()}


def serve_calls() -> list[Ratio]:
    with ExitStack() as stack:
        servers = (start(stack, kind(relu(), settings), forms) for kind, settings, forms in FRUGAL)
        figures = call_figures([caller for callers in servers for caller in callers])
    ratios = []
    for protocol in ("HTTP", "gRPC"):
        rows = {c: row for c, row in figures.items() if protocol_of(c) == protocol}
        for caller, (frugality, rate, p99) in rows.items():
            print(
                f"  {label(caller):<52}{frugality:9,.0f} a CPU second {rate:9,.0f} a second"
                f"   p99 {p99:6.2f} ms"
            )
        ours = rows.pop(next(c for c in rows if isinstance(c.server, Plumb)))
        most, lowest = max(row[0] for row in rows.values()), min(row[2] for row in rows.values())
        ratios += [
            Ratio(f"times the best peer's a CPU second, over {protocol}", ours[0] / most, 3),
            Ratio(f"of the lowest p99 of a peer, over {protocol}", ours[2] / lowest, 1, True),
        ]
    return ratios


def throughput(caller: Caller) -> float:
    """The same work as a run of the pipe: twice a batch of callers, who each wait for an answer."""
    with caller.server.turn():
        load = caller.serve(2 * BATCH, BATCH * BATCHES)
    return load.served / load.seconds


def serve_model() -> list[Ratio]:
    engine = minilm_engine(BATCH)
    np.savez(WORK / "sample.npz", allow_pickle=False, **engine.inputs)
    words = [2 * BATCH, BATCHES // 2, engine.path, "sample.npz", BATCH]
    with ExitStack() as stack:
        as_pipe = start(stack, Plumb(engine, BATCHED), ["binary", "grpc"])
        ours = as_pipe + start(stack, Plumb(minilm_engine(1), SPREAD), ["binary"])
        on_runtime, peers = [], []
        for settings in (BATCHED, SPREAD):
            on_runtime += start(stack, Plumb(minilm(), settings), ["binary"])
            for kind, form in BULK_FORMATS.items():
                peers += start(stack, kind(minilm(), settings), [form])
        pipe = Loop([*OURS, *map(str, words)])
        stack.callback(pipe.close)
        pipe.runs = 1
        callers = ours + on_runtime + peers
        jobs = [partial(throughput, caller) for caller in callers]
        in_process, *served = alternate(ROUNDS, lambda: BATCH * BATCHES / pipe.turn()[0], *jobs)
    rates = dict(zip(callers, served, strict=True))
    print(f"  The pipe: {in_process:.1f} samples a second")
    for caller, rate in rates.items():
        runner = "its engine" if caller in ours else "ONNX Runtime"
        print(f"  {label(caller):<52}{rate:6.1f} on {runner}")
    best = max(rates[caller] for caller in ours)
    ratios = [
        Ratio(f"of the pipe's, over {protocol_of(c)}", rates[c] / in_process, 0.9) for c in as_pipe
    ]
    for kind in BULK_FORMATS:
        theirs = max(rates[caller] for caller in peers if isinstance(caller.server, kind))
        ratios.append(Ratio(f"times {kind.__name__}'s", best / theirs, 1))
    return ratios


def time_to_ready(model: Model) -> float:
    with Plumb(model, BATCHED) as server:
        Caller(server, "binary")
    shutil.rmtree(server.folder)
    return server.start_s


def time_to_load(model: Model) -> float:
    """ONNX Runtime's session without Python's start, or a program that only loads the engine."""
    if model.path.suffix == ".onnx":
        alone = str(ROOT / "bench/runtime_alone.py")
        return float(output_of([sys.executable, alone, str(model.path)]))
    np.savez(WORK / "sample.npz", allow_pickle=False, **model.inputs)
    start = time.perf_counter()
    subprocess.run([*ENGINE_LOOP, model.path, "sample.npz"], cwd=WORK, input=b"", check=True)
    return time.perf_counter() - start


def serve_start() -> list[Ratio]:
    ratios = []
    for name, model in (
        ("the one-node model", relu()),
        ("MiniLM on ONNX Runtime", minilm()),
        ("MiniLM's engine", minilm_engine(BATCH)),
    ):
        ready, own = alternate(ROUNDS, partial(time_to_ready, model), partial(time_to_load, model))
        print(f"  With {name}: ready in {ready:.3f} s, and its own load takes {own:.3f} s")
        ratios.append(Ratio(f"s beyond the load of {name}", ready - own, 0.2, at_most=True))
    return ratios


@contextmanager
def repeating(every_s: float, job: Callable[[], float]) -> Iterator[list[float]]:
    """Gathers the results of a job that is done again and again, on another thread."""
    results: list[float] = []
    over = False

    def repeat() -> None:
        while not over:
            results.append(job())
            time.sleep(every_s)

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(repeat)
        try:
            yield results
        finally:
            over = True
        done.result()


def growth(what: str, resident: list[float]) -> Ratio:
    """The last fifth of a run against the second. In the first, queues and caches fill."""
    _, early, _, _, late = (median(part) for part in np.array_split(resident, 5))
    print(f"  Resident {what}: {early / 1e6:.1f} MB, then {late / 1e6:.1f} MB")
    return Ratio(f"of the earlier memory, {what}", late / early, 1.05, at_most=True)


def overload_turn(caller: Caller, resident: list[float]) -> list[float]:
    """Requests a second: served to three numbers of callers, then offered and served in a flood."""
    loads = (caller.serve(n, 2 * BATCH * BATCHES) for n in (BATCH, 2 * BATCH, 4 * BATCH))
    rates = [load.served / load.seconds for load in loads]
    # An HTTP/1.1 connection falls behind its pace while its request is in the queue.
    pace = f"--rps={15 * max(rates) / OVERLOAD_CONNECTIONS}"
    with repeating(0.25, caller.server.resident) as samples:
        load = caller.load(OVERLOAD_CONNECTIONS, pace, f"-D{OVERLOAD_S}", "-m16")
    caller.check()
    resident += samples
    return [*rates, load.answered / load.seconds, load.served / load.seconds]


def serve_overload() -> list[Ratio]:
    """The peak is that of the best number of callers, in the same turn."""
    ratios = []
    with Plumb(minilm_engine(BATCH), replace(BATCHED, queue=8 * BATCH)) as server:
        for caller in (Caller(server, "binary"), Caller(server, "grpc")):
            over = f"over {protocol_of(caller)}"
            resident: list[float] = []
            turns = np.array([overload_turn(caller, resident) for _ in range(2 * ROUNDS)])
            *rates, offered, served = np.median(turns, axis=0)
            peak, share = max(rates), median(turns[:, -1] / turns[:, np.argmax(rates)])
            print(
                f"  A second, {over}: peak {peak:.1f}, offered {offered:.0f}, served {served:.1f}"
            )
            ratios += [
                Ratio(f"times its capacity offered, {over}", offered / peak, 10),
                Ratio(f"of its peak served, {over}", share, 0.9),
                growth(over, resident),
            ]
    return ratios


def reload(server: Plumb) -> float:
    """The file is new each time, so that the server cannot find that there is nothing to do."""
    shutil.copyfile(server.model.path, WORK / "next.onnx")
    (WORK / "next.onnx").replace(server.file)
    return server.ask(f"/v2/repository/models/{NAME}/load", b"")[0]


def call_for(seconds: float, caller: Caller) -> tuple[int, int]:
    """How many requests were sent and served. Every two seconds the connections are new."""
    end, count, sent, served = time.monotonic() + seconds, 16 * CONNECTIONS, 0, 0
    while time.monotonic() < end:
        load = caller.load(CONNECTIONS // 2, f"-n{count}")
        sent, served, count = sent + count, served + load.served, count_for(2, load)
        caller.check()
    return sent, served


def serve_soak() -> list[Ratio]:
    with Plumb(relu(), Settings(batch=CONNECTIONS)) as server, ThreadPoolExecutor(2) as pool:
        callers = [Caller(server, "binary"), Caller(server, "grpc")]
        # What a server opens on first use is no leak.
        reload(server)
        for caller in callers:
            caller.serve(CONNECTIONS, 64 * CONNECTIONS)
        time.sleep(1)
        before = server.descriptors()
        with (
            repeating(1, partial(reload, server)) as statuses,
            repeating(0.25, server.resident) as resident,
        ):
            sent, served = np.sum(list(pool.map(partial(call_for, SOAK_S), callers)), axis=0)
        time.sleep(1)
        after = server.descriptors()
    print(f"  {sent:,} requests and {len(statuses)} reloads in {SOAK_S} s")
    print(f"  Open descriptors: {before}, then {after}")
    return [
        Ratio("requests failed", sent - served, 0, at_most=True),
        Ratio("reloads failed", len(statuses) - statuses.count(200), 0, at_most=True),
        Ratio("more descriptors", after - before, 0, at_most=True),
        growth("in the soak", resident),
    ]
