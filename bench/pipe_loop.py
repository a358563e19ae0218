"""Threads that call a pipe, which answers as engine_loop.c does.

Usage: pipe_loop.py plumb|omniback THREADS CALLS [MODEL INPUTS.npz MAX]

Each run is that many calls from each thread. Without a model the stage does nothing.
"""

import importlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def main(package: str, threads: str, calls: str, *model: str) -> None:
    config = {"backend": "Identity", "batching_timeout": "0"}
    data: Any = 1
    if model:
        import numpy as np

        config = {"backend": "TensorrtTensor", "model": model[0], "max": model[2]}
        data = [array[0] for array in np.load(model[1]).values()]
    # The peer logs to standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open("pipe.log", os.O_WRONLY | os.O_CREAT), 1)
    pipe = importlib.import_module(package).pipe(config)

    def call_often(count: int) -> None:
        for _ in range(count):
            request = {"data": data}
            pipe(request)
            assert "result" in request

    with ThreadPoolExecutor(int(threads)) as pool:
        for line in sys.stdin:
            for _ in range(int(line)):
                start = time.perf_counter()
                list(pool.map(call_often, [int(calls)] * int(threads)))
                print(time.perf_counter() - start, end=" ", file=answers)
            print(file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
