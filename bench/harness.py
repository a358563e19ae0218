"""What the benchmarks share: where things are, and how a command is timed."""

import os
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / ".deps/models"
WORK = ROOT / "build/bench/work"
PLUMB = [str(ROOT / "build/bin/plumb")]
PEER = [sys.executable, str(Path(sys.executable).with_name("polygraphy"))]
BERT = f"{MODELS}/bert.onnx --input-shapes " + " ".join(
    f"{name}:[1,128]" for name in ("input_ids", "attention_mask", "token_type_ids")
)
MEMORY_RUNS = 2


@dataclass
class Figures:
    seconds: float
    peak: float


@dataclass
class Ratio:
    what: str
    value: float
    target: float
    at_most: bool = False

    def met(self) -> bool:
        return self.value <= self.target if self.at_most else self.value >= self.target

    def __str__(self) -> str:
        bound = "at most" if self.at_most else "at least"
        outcome = "met" if self.met() else "MISSED"
        return f"{self.value:.2f} {self.what}; {bound} {self.target:g}: {outcome}"


def output_of(command: list[str]) -> str:
    with (WORK / "last.log").open("w") as log:
        done = subprocess.run(command, cwd=WORK, stdout=subprocess.PIPE, stderr=log, check=True)
    return done.stdout.decode()


def measure(kind: str, tool: list[str], arguments: str, code: int = 0) -> Figures:
    words = output_of([str(ROOT / "build/bench/measure"), kind, *tool, *arguments.split()]).split()
    if int(words[0]) != code:
        sys.exit(f"`{tool[-1]} {arguments}` exited {words[0]}; see {WORK}/last.log")
    return Figures(float(words[1]), float(words[2]))


def peak_of(tool: list[str], arguments: str) -> float:
    return median(measure("memory", tool, arguments).peak for _ in range(MEMORY_RUNS))


def alternate(runs: int, *jobs: Callable[[], float]) -> list[float]:
    """The median of each job, run in turn after one round that warms the caches."""
    rounds = [[job() for job in jobs] for _ in range(runs + 1)]
    return [median(column) for column in zip(*rounds[1:], strict=True)]


def timer(tool: list[str], arguments: str, code: int = 0) -> Callable[[], float]:
    return lambda: measure("time", tool, arguments, code).seconds


def remove(pattern: str) -> None:
    for path in WORK.glob(pattern):
        path.unlink()


def fresh_timer(tool: list[str], arguments: str, made: str, code: int = 0) -> Callable[[], float]:
    """No run pays for removing the last one's files, or for writing them to the disk."""

    def job() -> float:
        remove(made)
        os.sync()
        return measure("time", tool, arguments, code).seconds

    return job


def show(name: str, figures: Figures) -> None:
    print(f"  {name:<12}{figures.seconds:9.4f} s {figures.peak / 1e6:8.1f} MB")


def run_named(benchmarks: dict[str, Callable[[], list[Ratio]]], names: list[str]) -> int:
    """Those, or all of them. Returns the exit code."""
    if not set(names) <= set(benchmarks):
        print(f"ONLY takes some of: {' '.join(benchmarks)}", file=sys.stderr)
        return 2
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)
    missed, broken = [], []
    for name in names or benchmarks:
        print(name, flush=True)
        began = time.monotonic()
        try:
            ratios = benchmarks[name]()
        except (Exception, SystemExit):  # One that breaks must not cost the hours of the others.
            traceback.print_exc()
            broken.append(name)
            continue
        for ratio in ratios:
            print(f"  {ratio}")
        print(f"  It took {time.monotonic() - began:.0f} s", flush=True)
        if not all(ratio.met() for ratio in ratios):
            missed.append(name)
    print(f"Missed: {' '.join(missed) or 'none'}. Could not run: {' '.join(broken) or 'none'}.")
    if missed or broken:
        print(f"The logs and reports are in {WORK}.")
    else:
        shutil.rmtree(WORK)
    return 1 if missed or broken else 0
