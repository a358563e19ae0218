"""What test_pipe_devices.py checks on a GPU or on the simulator, judged by the CPU's stages.

Usage: gpu_pipes.py RUNNER FUNCTION...
"""

import logging
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import plumb
from pictures import SIZES, photo, same, saved, vast_jpeg

RUNNER = sys.argv[1]
SIMULATED = "SIMULATED_LOG" in os.environ
ON_GPU = (2, 0)

said = []
handler = logging.Handler()
handler.emit = lambda record: said.append(record.getMessage())
logging.getLogger("plumb").addHandler(handler)
logging.getLogger("plumb").setLevel(logging.DEBUG)


def pipe(backend, **keys):
    return plumb.pipe({"backend": backend, **keys})


def serve(model="model.onnx", batch=4, **keys):
    return pipe("Model", model=model, runner=RUNNER, min="1x3x1x1", max=f"{batch}x3x8x8", **keys)


def ask(served, *data, **entries):
    requests = [{"data": one, **entries} for one in data]
    served(requests)
    return requests


def results(served, *data, **entries):
    return [request["result"] for request in ask(served, *data, **entries)]


upload, download = pipe("Mat2GpuTensor"), pipe("Tensor2Mat")
decode_hwc = pipe("DecodeTensor", data_format="hwc")


def fetch(tensor):
    """An image that must be on the GPU, with the channels last."""
    assert tensor.__dlpack_device__() == ON_GPU
    return results(download, tensor)[0]


def upload_hwc(image):
    return results(decode_hwc, saved(image, "PNG"))[0]


@contextmanager
def driver_calls():
    """Afterwards it holds how often the simulator was asked for what, and on a GPU nothing."""
    counts = Counter()
    Path("log").write_text("")
    yield counts
    counts.update(line.split()[0] for line in Path("log").read_text().splitlines())


def stages_give_the_bits_that_the_cpu_gives():
    sizes = [{"resize_h": h, "resize_w": w} for h, w in SIZES if not SIMULATED or h < 70]
    stages = [
        *((name, size) for name in ("ResizeTensor", "PillowResizeTensor") for size in sizes),
        ("ResizePadTensor", {"max_h": 30, "max_w": 20, "pad_value": 7}),
        ("ResizePadTensor", {"max_h": 11, "max_w": 40}),
        ("CvtColorTensor", {"color": "bgr"}),
        ("Mat2Tensor", {}),
        ("Mat2GpuTensor", {}),
    ]
    images = [photo(), photo(channels=1), photo(channels=4), photo(60, 9), photo() / np.float32(7)]
    pairs = [(image.transpose(2, 0, 1)[None], *results(upload, image)) for image in images]
    pairs.append((photo(), upload_hwc(photo())))
    for name, keys in stages:
        stage = pipe(name, **keys)
        for here, there in pairs:
            if (name[0] == "P" and here.dtype != "B") or (name[0] == "C" and here.shape[1] == 1):
                continue
            with driver_calls() as calls:
                (found,) = ask(stage, there, color="rgb")
            (expected,) = ask(stage, here, color="rgb")
            assert not calls["download"] and found["result"].shape == expected["result"].shape
            same(fetch(found["result"]), *results(download, expected["result"]))
            assert all(found.get(key) == expected.get(key) for key in ("color", "inverse_trans"))
    for stage in (pipe("Mat2CpuTensor"), pipe("Mat2Tensor", device="cpu")):
        same(*results(stage, pairs[-1][1]), pairs[0][0])


def assert_near(found, expected):
    """nvJPEG rounds in its own way. Its stand-in does not."""
    errors = np.abs(found.astype(int) - expected)
    assert found.shape == expected.shape and errors.mean() < 1, errors.mean()
    assert errors.max() <= (0 if SIMULATED else 8), errors.max()


def jpeg_is_decoded_there_and_the_rest_is_uploaded():
    usual = [saved(photo(), "JPEG", subsampling=kind) for kind in range(3)]
    usual += [saved(photo(), "JPEG", "L"), saved(photo(301, 200), "JPEG", optimize=True)]
    others = [saved(photo(), "JPEG", "CMYK"), saved(photo(), "JPEG", progressive=True)]
    others += [saved(photo(), "JPEG", keep_rgb=True), saved(photo(3, 5), "JPEG")]
    others += [saved(photo(), "PNG"), usual[0][:-2] + b"stray" + usual[0][-2:]]
    for color in ("rgb", "bgr"):
        on_cpu = pipe("DecodeTensor", color=color, data_format="hwc", device="cpu")
        for layout in ("nchw", "hwc"):
            decode = pipe("DecodeTensor", color=color, data_format=layout)
            assert "decodes JPEG with nvJPEG" in said[-1], said
            for file in usual + others:
                with driver_calls() as calls:
                    (request,) = ask(decode, file)
                (expected,) = results(on_cpu, file)
                (assert_near if file in usual else same)(fetch(request["result"]), expected)
                assert request["color"] == color.encode()
                assert len(request["result"].shape) == len(layout)
                assert not SIMULATED or calls["nvjpeg"] == (file in usual) != calls["upload"]
    assert not any("left to the CPU" in line for line in said), said


def a_bad_file_fails_as_on_the_cpu():
    good, end = saved(photo(), "JPEG"), b"\xff\xd9"
    bad = [b"", good[:100], good[:-200], good[:-2], good[:-200] + end, good[:-400] + good[-200:]]
    bad += [good[:-200] + b"\xff\xd3" + good[-198:], vast_jpeg(), saved(photo(99, 99), "JPEG")]
    random = np.random.default_rng(1)
    changed = [np.frombuffer(good, np.uint8).copy() for _ in range(300)]
    for file in changed:
        file[random.integers(0, len(file), 2)] = random.integers(0, 256, 2)
    on_gpu, on_cpu = (pipe("DecodeTensor", max_pixels=9000, device=d) for d in ("gpu", "cpu"))
    with driver_calls() as calls:
        assert not any("result" in request for request in ask(on_gpu, *bad))
    assert not calls
    for found, expected in zip(
        ask(on_gpu, *bad, *changed), ask(on_cpu, *bad, *changed), strict=True
    ):
        assert found.keys() == expected.keys() and found.get("error") == expected.get("error")
    assert_near(fetch(*results(on_gpu, good)), *results(download, *results(on_cpu, good)))


def the_cpu_stands_in_for_nvjpeg():
    file = saved(photo(), "JPEG")
    (found,) = results(pipe("DecodeTensor"), file)
    same(fetch(found), results(pipe("DecodeMat"), file)[0][..., ::-1])
    missing = os.environ["SIMULATED_NVJPEG"] == "0"
    assert ("nvJPEG is not installed" if missing else "fails in nvjpegDecode") in said[-1], said


def a_model_takes_images_where_they_lie():
    """Batches mix types, have more pieces than one launch takes, and are aligned in each way."""
    for model, height in (("model", 7), ("model", 8), ("half", 7), ("bytes", 7)):
        images = list(photo(75 * height, 5).reshape(75, height, 5, 3))
        floats = [image.astype("B" if model == "bytes" else "f") for image in images]
        data = [upload_hwc(images[0]), *results(upload, images[1], *floats[2:-3])]
        data += [upload_hwc(image) for image in images[-3:]]
        if model != "bytes":
            data[-2:-1] = results(pipe("ResizeTensor", resize_h=height, resize_w=5), data[-2])
        served = serve(f"{model}.onnx", 75)
        for count in (1, 75, 3):
            with driver_calls() as calls:
                found = results(served, *data[:count])
            assert not calls["download"] and not calls["upload"], calls
            for result, image in zip(found, images[:count], strict=True):
                same(fetch(result), 2 * image.astype(np.float32))
        (stats,) = served.stats().values()
        assert stats.batch_sizes.keys() >= {4, 71}, stats


def a_warm_pipe_neither_allocates_nor_copies():
    served = serve(batch=64)
    data = results(upload, *photo(64, 2).reshape(64, 1, 2, 3).astype(np.float32))
    decode = pipe("S[DecodeTensor,PillowResizeTensor]", resize_h=4, resize_w=4)
    for width in (100, 101, 102):
        with driver_calls() as of_batch:
            ask(served, *data)
        with driver_calls() as of_image:
            ask(decode, saved(photo(100, width), "JPEG"))
    assert of_batch == {"launch": 1, "graph": 1}, of_batch
    assert of_image == {"nvjpeg": 1, "upload": 2, "launch": 2}, of_image


def each_of_many_callers_gets_its_own_image():
    prepare = {"backend": "S[DecodeTensor,PillowResizeTensor,CvtColorTensor(color=bgr)]"}
    prepare |= {"resize_h": 8, "resize_w": 8, "instance_num": 4}
    model = {"model": "model.onnx", "runner": RUNNER, "max": "4x3x8x8", "min": "1x3x8x8"}
    both = plumb.pipe({"a": prepare | {"next": "b"}, "b": model | {"instance_num": 2}})
    side = 20 if SIMULATED else 500
    files = [saved(photo(side + n, side), "JPEG" if n % 4 else "PNG") for n in range(24)]
    alone = plumb.pipe(prepare)
    expected = [2 * fetch(*results(alone, file)).astype(np.float32) for file in files]

    def call(n):
        same(fetch(*results(both, files[n % 24])), expected[n % 24])

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(call, range(240 if SIMULATED else 5000)))


def pytorch_shares_tensors_from_any_stream():
    import torch

    served, swap = serve(instance_num=2), pipe("CvtColorTensor", color="bgr")

    def call(n):
        stream = torch.cuda.Stream() if n % 4 else torch.cuda.default_stream()
        with torch.cuda.stream(stream):
            made = torch.randint(1, 256, (7, 5, 3), dtype=torch.uint8, device="cuda")
            made = [made, made.float(), made.permute(2, 0, 1).float().contiguous()][n % 3]
            late = torch.zeros_like(made)
            stream.synchronize()
            # Whoever does not wait for the stream reads zeros.
            torch.cuda._sleep(10_000_000)
            late.copy_(made)
            (found,) = results(served, late)
            planar = made if n % 3 == 2 else made.permute(2, 0, 1)
            assert found.is_cuda and torch.equal(found, 2 * planar.float()[None]), n
            assert torch.equal(*results(swap, found, color="rgb"), found.flip(1)), n

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(120)))

    # A result's memory is not used again while the default stream has yet to read it.
    ones = torch.ones(3, 7, 5, device="cuda")
    (first,) = results(served, ones)
    torch.cuda._sleep(200_000_000)
    copy = first.clone()
    del first
    ask(served, np.zeros((3, 7, 5), np.float32))
    assert torch.equal(copy, 2 * ones[None])

    # What cannot be converted there still gets its answer.
    (found,) = results(served, ones.to(torch.int32))
    assert torch.equal(found, 2 * ones[None])


if __name__ == "__main__":
    for function in sys.argv[2:]:
        globals()[function]()
