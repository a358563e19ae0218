"""The model.py of Triton's Python backend, the only backend in PyTriton's wheel."""

import json
from typing import Any

import numpy as np
import triton_python_backend_utils as backend
from session import Session


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        threads = json.loads(args["model_config"])["parameters"]["threads"]["string_value"]
        path = f"{args['model_repository']}/{args['model_version']}/model.onnx"
        self.session = Session(path, int(threads))

    def execute(self, requests: list[Any]) -> list[Any]:
        columns = [
            [backend.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in self.session.inputs
        ]
        result = self.session.run([np.concatenate(column) for column in columns])
        responses, start = [], 0
        for rows in map(len, columns[0]):
            tensor = backend.Tensor(self.session.output, result[start : start + rows])
            responses.append(backend.InferenceResponse([tensor]))
            start += rows
        return responses
