"""Photographs to 224 by 224 on the GPU, decoded there and decoded on the host."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import sklearn
from harness import ROOT

sys.path.insert(0, str(ROOT / "build/python"))
import plumb

WAYS = {
    "nvJPEG": "S[DecodeTensor, PillowResizeTensor]",
    "libjpeg-turbo": "S[DecodeMat, Mat2GpuTensor, CvtColorTensor(color=rgb), PillowResizeTensor]",
}
ROUNDS, CALLS = 5, 200


def turn(pipe: Any, files: list[bytes], threads: int) -> tuple[float, float]:
    """Images a second, and milliseconds of CPU for each."""

    def call(_: int) -> None:
        for n in range(CALLS):
            request = {"data": files[n % len(files)]}
            pipe(request)
            if "result" not in request:
                sys.exit(str(request["error"]))

    start, used = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(call, range(threads)))
    count = threads * CALLS
    return count / (time.perf_counter() - start), (time.process_time() - used) * 1e3 / count


def decoding() -> None:
    photos = Path(sklearn.__file__).parent.glob("datasets/images/*.jpg")
    files = [photo.read_bytes() for photo in photos]
    for threads in (1, 8):
        keys = {"resize_h": 224, "resize_w": 224, "instance_num": threads}
        pipes = {way: plumb.pipe({"backend": backend, **keys}) for way, backend in WAYS.items()}
        rounds = [{w: turn(p, files, threads) for w, p in pipes.items()} for _ in range(ROUNDS + 1)]
        for way in WAYS:
            rate, cost = (median(one[way][i] for one in rounds[1:]) for i in (0, 1))
            print(f"{way}, {threads} at once: {rate:,.0f} a second, {cost:.2f} ms of CPU each")
