"""Usage: runtime_alone.py MODEL [INPUTS.npz]

Prints the seconds that ONNX Runtime, at its defaults, takes to load a model and with inputs to
run it once. Starting Python and importing the package are not counted.
"""

import sys
import time

import numpy as np
import onnxruntime

if __name__ == "__main__":
    feed = dict(np.load(sys.argv[2])) if sys.argv[2:] else None
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    outputs = feed and session.run(None, feed)
    print(time.perf_counter() - start)
