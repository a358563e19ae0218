"""How every peer runs its model: ONNX Runtime, on samples that come as arrays or as bare bytes."""

from typing import Any

import numpy as np
import onnxruntime

Array = np.ndarray[Any, Any]
TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


class Session:
    def __init__(self, path: str, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = [value.name for value in self.session.get_inputs()]
        self.output = self.session.get_outputs()[0].name
        self.type = TYPES[self.session.get_inputs()[0].type]

    def run(self, arrays: list[Array]) -> Array:
        result: Array = self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))[0]
        return result

    def run_bytes(self, samples: list[bytes]) -> list[bytes]:
        """Each sample is its inputs end to end. They are vectors of one type and length."""
        rows = np.frombuffer(b"".join(samples), self.type)
        rows = rows.reshape(len(samples), len(self.inputs), -1)
        return [row.tobytes() for row in self.run([rows[:, i] for i in range(len(self.inputs))])]
