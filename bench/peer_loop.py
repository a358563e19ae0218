"""ONNX Runtime or OpenVINO through its own Python API, with the protocol of engine_loop.c.

Usage: peer_loop.py onnxrt|openvino fixed|open MODEL INPUTS

With `fixed`, the runtime is told the input shapes ahead.
"""

import os
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0))


def onnxrt(path: str, inputs: dict[str, Any], fixed: bool) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    shape = next(iter(inputs.values())).shape
    sizes = {"batch": shape[0], "batch_size": shape[0]}
    sizes |= {"sequence": shape[1], "sequence_length": shape[1]}
    for name, size in sizes.items() if fixed else ():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def openvino(path: str, inputs: dict[str, Any], fixed: bool) -> Callable[[], object]:
    # Importing the package would otherwise start its converter's usage statistics.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if fixed:
        model.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def main(runtime: str, shapes: str, path: str, data: str) -> None:
    opener = onnxrt if runtime == "onnxrt" else openvino
    run = opener(path, dict(np.load(data)), shapes == "fixed")
    for line in sys.stdin:
        for _ in range(int(line)):
            start = perf_counter()
            run()
            print(f"{perf_counter() - start:.7f}", end=" ")
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
