"""From JPEG or PNG files to ResNet-50's labels, with a thread for each file.

With a GPU the images are decoded and resized there too.

make models
PYTHONPATH=build/python python examples/classify.py .deps/models/resnet50.onnx *.jpg
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import plumb


def main(model: str, *files: str) -> int:
    names = Path(model).with_suffix(".labels").read_text().splitlines()
    config = {
        "decode": {
            "backend": "S[DecodeTensor, PillowResizeTensor]",
            "resize_h": 224,
            "resize_w": 224,
            "instance_num": 2,
            "next": "resnet50",
        },
        "resnet50": {
            "backend": "TensorrtTensor",
            "model": model,
            "max": 4,
            "mean": "123.675, 116.28, 103.53",
            "std": "58.395, 57.12, 57.375",
            "postprocessor": "SoftmaxMax",
        },
    }
    with plumb.pipe(config) as pipe, ThreadPoolExecutor(16) as threads:
        requests = [{"data": Path(file).read_bytes()} for file in files]
        list(threads.map(pipe, requests))
    for file, request in zip(files, requests, strict=True):
        print(f"{file}: {describe(request, names)}")
    return 0 if all("result" in request for request in requests) else 1


def describe(request: dict[str, Any], names: list[str]) -> str:
    if "result" not in request:
        return str(request["error"].decode())
    score, index = request["result"]
    return f"{names[index]} ({score:.4f})"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
