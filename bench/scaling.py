"""Whether time and memory grow no faster than a model, a data set or a repository does."""

import math
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import growing
import numpy as np
import onnx
from harness import PLUMB, WORK, Figures, Ratio, alternate, fresh_timer, measure, remove

# At ten times the size. A square would be 100; sorting and caches that no longer hold all add some.
MOST_TIME, MOST_MEMORY = 16, 12

REPORTS = " ".join(f"--save-report report.{kind}" for kind in ("json", "html", "xml", "md"))
COMMANDS = {
    "inspect": "inspect model {}.onnx --show layers attrs weights --shape-inference",
    "run": f"run {{}}.onnx --ref --ref --onnx-outputs mark all {REPORTS}",
    "lint": "check lint {}.onnx --ref",
    "fold": "surgeon sanitize {}.onnx --fold-constants --ref -o out.onnx",
    "fp16": "convert {}.onnx --fp16 -o out.onnx",
    "engine": "convert {}.onnx --cpu --ref -o out.plumb",
}
ON_LAYERS = {
    "batch": "check batch {}.onnx",
    "int8": "convert {}.onnx --int8 -o out.onnx",
    "blame": "debug blame {}.onnx --ref --runner ref:precision=fp16",
}
ON_DATA = {
    "data convert": "data convert {}.npz -o out.json",
    "inspect data": "inspect data {}.npz --all",
    "compare": f"run --load-outputs {{0}}.npz {{0}}.npz {REPORTS}",
}
ON_WEIGHTS = {
    "inspect": "inspect model {}.onnx",
    "lint": "check lint {}.onnx --ref",
    "fold": "surgeon sanitize {}.onnx --fold-constants --ref -o out.onnx",
    "ref": "run {}.onnx --ref",
    "onnxrt": "run {}.onnx --onnxrt",
    "fp16": "convert {}.onnx --fp16 -o out.onnx",
    "engine": "convert {}.onnx --cpu --ref -o out.plumb",
}
GRAPHS = {
    growing.chain: 10_000,
    growing.layers: 3_000,
    growing.fan: 3_000,
    growing.ports: 3_000,
    growing.branches: 3_000,
    growing.functions: 3_000,
    growing.appends: 3_000,
    growing.names: 3_000,
}

Growth = tuple[float, float]


def growth(title: str, small: Figures, large: Figures) -> Growth:
    print(
        f"  {title:<26}{small.seconds:8.3f} s {large.seconds:8.3f} s"
        f"{small.peak / 1e6:8.0f} MB {large.peak / 1e6:6.0f} MB",
        flush=True,
    )
    return large.seconds / small.seconds, large.peak / small.peak


def race(title: str, commands: dict[str, str]) -> Iterator[Growth]:
    """Each command on the files named `small` and `large`."""
    for name, command in commands.items():
        code = int(name == "blame")
        lines = [command.format(size) for size in ("small", "large")]
        seconds = alternate(3, *(fresh_timer(PLUMB, line, "out.*", code) for line in lines))
        remove("out.*")
        peaks = [measure("memory", PLUMB, line, code).peak for line in lines]
        remove("out.*")
        yield growth(f"{title}, {name}", *map(Figures, seconds, peaks))


def save_both(make: Callable[[int], onnx.ModelProto], size: int) -> None:
    onnx.save(make(size), WORK / "small.onnx")
    onnx.save(make(10 * size), WORK / "large.onnx")


def on_graphs() -> Iterator[Growth]:
    for make, size in GRAPHS.items():
        save_both(make, size)
        yield from race(make.__name__, COMMANDS | (ON_LAYERS if make is growing.layers else {}))


def on_data() -> Iterator[Growth]:
    for name, count in (("small", 5_000), ("large", 50_000)):
        np.savez(WORK / name, *np.random.default_rng(0).random((count, 4)))
    yield from race("arrays", ON_DATA)
    onnx.save(growing.ports(1), WORK / "one.onnx")
    for name, count in (("small", 5_000), ("large", 50_000)):
        measure("time", PLUMB, f"run one.onnx --ref --iterations {count} --save-outputs {name}.npz")
    yield from race("iterations", ON_DATA)


def until_served(models: int) -> Figures:
    root = WORK / "models"
    for i in range(models):
        (root / f"m{i}/1").mkdir(parents=True)
        shutil.copy(WORK / "one.onnx", root / f"m{i}/1/model.onnx")
    line = f"serve {root} --ref --http-port 0 --grpc-port 0 --metrics-port 0"
    start = time.perf_counter()
    with subprocess.Popen([*PLUMB, *line.split()], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout and any("Ready." in said for said in server.stdout)
        seconds = time.perf_counter() - start
        status = Path(f"/proc/{server.pid}/status").read_text()
        server.send_signal(signal.SIGTERM)
        server.communicate()
    shutil.rmtree(root)
    return Figures(seconds, 1024 * float(status.split("VmHWM:")[1].split()[0]))


def verdict(growths: list[Growth]) -> list[Ratio]:
    seconds, peaks = zip(*growths, strict=True)
    return [
        Ratio("times the time, at worst", max(seconds), MOST_TIME, at_most=True),
        Ratio("times the memory, at worst", max(peaks), MOST_MEMORY, at_most=True),
    ]


def on_chain() -> Iterator[Ratio]:
    """The plainest commands are timed more often, and held to a closer bound."""
    save_both(growing.chain, GRAPHS[growing.chain])
    for name, line in (
        ("folding", "surgeon sanitize {}.onnx --fold-constants --no-verify -o out.onnx"),
        ("the reference", "run {}.onnx --ref"),
        ("lint", "check lint {}.onnx --ref"),
    ):
        timers = (fresh_timer(PLUMB, line.format(s), "out.*") for s in ("small", "large"))
        small, large = alternate(9, *timers)
        print(f"  {name}: {small:.3f} s and {large:.3f} s")
        yield Ratio(f"times the time for {name}", large / small, 12, at_most=True)


def scaling() -> list[Ratio]:
    ratios = [*on_chain()]
    growths = [*on_graphs(), *on_data()]
    growths.append(growth("models, serve", until_served(50), until_served(500)))
    return ratios + verdict(growths)


def save_weights(name: str, size: float, width: int = 2048) -> None:
    """Products whose weights take that many bytes, in a file that is written a weight at a time."""
    one = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0].astype(
        "f4", "C"
    )
    nodes, weights = [], []
    with (WORK / f"{name}.data").open("wb") as data:
        for i in range(math.ceil(size / one.nbytes)):
            weight = onnx.TensorProto(name=f"w{i}", data_type=onnx.TensorProto.FLOAT)
            weight.dims.extend(one.shape)
            weight.data_location = weight.EXTERNAL
            for key, text in (("location", f"{name}.data"), ("offset", data.tell())):
                weight.external_data.add(key=key, value=str(text))
            data.writelines((one[i:].data, one[:i].data))
            weights.append(weight)
            nodes.append(onnx.helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
    x, y = (growing.value(f"x{i}", (1, width)) for i in (0, len(nodes)))
    graph = onnx.helper.make_graph(nodes, "main", [x], [y], weights)
    model = onnx.helper.make_model(graph, opset_imports=growing.OPSETS[:1], ir_version=10)
    onnx.save(model, WORK / f"{name}.onnx")


def scaling_weights() -> list[Ratio]:
    """It needs 12 GB of disk, and as much memory."""
    save_weights("small", 0.5e9)
    save_weights("large", 5e9)
    try:
        copies = (fresh_timer(["cp"], f"{s}.data out.data", "out.*") for s in ("small", "large"))
        print("  A plain copy takes {:.3f} s and {:.3f} s".format(*alternate(3, *copies)))
        return verdict([*race("5 GB", ON_WEIGHTS)])
    finally:
        remove("*.data")
        remove("out.*")
