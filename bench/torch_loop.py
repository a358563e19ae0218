"""PyTorch's side of the GPU benchmark, which answers as engine_loop.c does.

Usage: torch_loop.py NAME BATCH eager|graph|compile
       torch_loop.py rate     prints the card's name and its float16 matrix rate
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch


def matrix_rate() -> float:
    """The best of some short bursts of large products, on random numbers."""
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.float16)
    best = 0.0
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(10):
            a @ b
        torch.cuda.synchronize()
        best = max(best, 10 * 2 * 8192**3 / (time.perf_counter() - start))
    return best


def prepare(name: str, batch: int, way: str) -> Callable[[], Any]:
    """Each way has channels last, cuDNN's own tuning and fused attention."""
    from seeded import inputs_for, make, output_of

    torch.backends.cudnn.benchmark = True
    model = make(name, "sdpa").cuda().half().to(memory_format=torch.channels_last)
    inputs = {
        key: value.cuda().half().contiguous(memory_format=torch.channels_last)
        if value.is_floating_point()
        else value.cuda()
        for key, value in inputs_for(name, batch).items()
    }

    def run() -> Any:
        return getattr(model(**inputs), output_of(name))

    if way == "compile":
        from torch._inductor import config

        config.freezing = True
        model = torch.compile(model, mode="reduce-overhead")
    for _ in range(4):
        run()
    if way != "graph":
        return run
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    # The graph needs the weights and the inputs to stay.
    return lambda: (graph.replay(), run)


def main(args: list[str]) -> None:
    if args == ["rate"]:
        print(f"{matrix_rate()} {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        return
    with torch.no_grad():
        run = prepare(args[0], int(args[1]), args[2])
        for line in sys.stdin:
            for _ in range(int(line)):
                start = time.perf_counter()
                run()
                torch.cuda.synchronize()
                print(time.perf_counter() - start, end=" ")
            print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
