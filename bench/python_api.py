"""The Python package: what importing it costs, and comparing two arrays against NumPy's way."""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from harness import ROOT, WORK, Ratio, alternate

PACKAGE = str(ROOT / "build/python")
IMPORT = """import time, numpy
start = time.perf_counter()
import plumb
print(time.perf_counter() - start)"""
SIZES: dict[str, tuple[tuple[int, ...], Any]] = {
    "10 values": ((10,), np.float32),
    "1,000 logits": ((1, 1000), np.float32),
    "10,000 values": ((10_000,), np.float32),
    "BERT's hidden states": ((1, 128, 768), np.float32),
    "a million doubles": ((1000, 1000), np.float64),
    "8 images": ((8, 3, 224, 224), np.float32),
    "GPT-2's logits": ((1, 256, 50257), np.float32),
}


def python_import() -> list[Ratio]:
    # As after pip has installed it, the bytecode is at hand. The first round writes it.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYTHONPATH": PACKAGE, "PYTHONPYCACHEPREFIX": str(WORK / "bytecode")}
    command = [sys.executable, "-c", IMPORT]
    (seconds,) = alternate(15, lambda: float(subprocess.check_output(command, env=env, cwd=WORK)))
    return [Ratio("ms for `import plumb` beyond NumPy's own", seconds * 1e3, 50, at_most=True)]


def per_call(function: Callable[[], object], calls: int) -> float:
    return timeit.timeit(function, number=calls) / calls


def python_compare() -> list[Ratio]:
    sys.path.insert(0, PACKAGE)
    compare, ratios = import_module("plumb").compare, []
    for name, (shape, dtype) in SIZES.items():
        expected = np.random.default_rng(0).standard_normal(shape, dtype)
        actual = expected * dtype(1 + 1e-6)
        functions = [
            partial(function, actual, expected, atol=1e-5, rtol=1e-5)
            for function in (compare, np.testing.assert_allclose)
        ]
        if not functions[0]():
            sys.exit(f"plumb.compare fails {name}, which should match")
        calls = 1 + 2_000_000 // (expected.size + 2000)
        ours, theirs = alternate(9, *(partial(per_call, each, calls) for each in functions))
        print(f"  {name}: Plumb {ours * 1e6:.1f} µs, assert_allclose {theirs * 1e6:.1f} µs")
        ratios.append(Ratio(f"times faster on {name}", theirs / ours, 10))
    return ratios
