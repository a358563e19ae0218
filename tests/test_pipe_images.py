"""The stages for images, judged by OpenCV and Pillow, and TorchPipe's own configurations."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from pictures import SIZES, photo, same, saved, vast_jpeg
from PIL import Image
from piping import answer, ask, plumb, refused
from support import ROOT, model, normal, runtime

PEERS = ROOT.parent / "shared/data/torchpipe"


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
    ],
)
def test_decoding_agrees_with_pillow(kind, mode, options):
    file = saved(photo(), kind, mode, **options)
    rgb = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    request = ask(plumb.pipe({"backend": "DecodeMat"}), file)
    assert request["color"] == b"bgr"
    same(request["result"], rgb[..., ::-1])
    config = {"backend": "DecodeTensor", "device": "cpu"}
    same(answer(config, bytearray(file)), rgb.transpose(2, 0, 1)[None])
    config |= {"color": "BGR", "data_format": "hwc"}
    same(answer(config, np.frombuffer(file, np.uint8)), rgb[..., ::-1])


def test_sixteen_bits_are_cut_as_in_opencv():
    file = cv2.imencode(".png", photo().astype(np.uint16) * 251)[1]
    same(answer({"backend": "DecodeMat"}, file.tobytes()), cv2.imdecode(file, cv2.IMREAD_COLOR))


def vast_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    small = saved(photo(), "PNG")
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"", b"no JPEG or PNG"),
        (lambda: b"<html>", b"no JPEG or PNG"),
        (lambda: saved(photo(), "JPEG")[:-200], b"Premature end"),
        (lambda: saved(photo(), "JPEG")[:100], b"JPEG cannot be decoded"),
        (lambda: saved(photo(), "PNG")[:-200], b"cut short"),
        (lambda: saved(photo(), "PNG").replace(b"IDATx", b"IDATy"), b"PNG cannot be decoded"),
        (vast_png, b"60000x60000 pixels, and max_pixels"),
        (vast_jpeg, b"60000x60000 pixels, and max_pixels"),
    ],
)
def test_a_damaged_or_oversized_image_fails_softly_and_alone(make, words):
    requests = [{"data": make(), "result": "old"}, {"data": saved(photo(), "JPEG")}]
    plumb.pipe({"backend": "S[DecodeMat,Mat2Tensor]"})(requests)
    assert "result" not in requests[0] and requests[1]["result"].shape == (1, 3, 37, 53)
    assert b"stage 'DecodeMat'" in requests[0]["error"] and words in requests[0]["error"]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_any_change_to_a_file_gives_an_image_or_a_cause(kind):
    pipe = plumb.pipe({"backend": "DecodeMat", "max_pixels": 100000})
    random = np.random.default_rng(1)
    for _ in range(500):
        file = np.frombuffer(saved(photo(9, 9), kind), np.uint8).copy()
        file[random.integers(0, len(file), 3)] = random.integers(0, 256, 3)
        assert len(ask(pipe, file).keys() & {"result", "error"}) == 1


def resized(backend, image, size):
    return answer({"backend": backend, "resize_h": size[0], "resize_w": size[1]}, image)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resize_mat_is_opencvs(size, channels):
    image = photo(channels=channels)
    same(resized("ResizeMat", image, size), cv2.resize(image, size[::-1]).reshape(*size, channels))
    floats = image.astype(np.float32)
    expected = cv2.resize(floats, size[::-1]).reshape(*size, channels)
    np.testing.assert_allclose(resized("ResizeMat", floats, size), expected, atol=2e-3, strict=True)


@pytest.mark.parametrize("size", SIZES)
def test_pillow_resize_is_pillows(size):
    expected = np.asarray(Image.fromarray(photo()).resize(size[::-1], Image.BILINEAR))
    same(resized("PillowResizeMat", photo(), size), expected)
    planar = photo().transpose(2, 0, 1)[None]
    same(resized("PillowResizeTensor", planar, size), expected.transpose(2, 0, 1)[None])


@pytest.mark.parametrize("size", SIZES)
def test_resize_tensor_aligns_the_corners(size):
    model(
        """(float[1,3,H,W] x) => (y) {
            y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x,,,s) }""",
        s=np.array([1, 3, *size]),
    )
    planar = photo().transpose(2, 0, 1)[None]
    expected = runtime("model.onnx", x=planar.astype(np.float32))["y"]
    found = resized("ResizeTensor", planar, size)
    np.testing.assert_allclose(found, expected, atol=2e-3, strict=True)


def test_padding_keeps_the_aspect_and_maps_points_back():
    config = {"max_h": 30, "max_w": 20, "pad_value": 7}
    request = ask(plumb.pipe(config | {"backend": "ResizePadMat"}), photo(40, 80))
    expected = np.full((30, 20, 3), 7, np.uint8)
    expected[:10] = cv2.resize(photo(40, 80), (20, 10))
    same(request["result"], expected)
    assert request["inverse_trans"](20, 10) == (80, 40)
    found = answer(
        config | {"backend": "Torch[S[Mat2CpuTensor,ResizePadTensor]]", "device_id": -1},
        photo(60, 20),
    )
    assert found.shape == (1, 3, 30, 20) and np.all(found[..., 10:] == 7)
    same(found[0, :, 29, 9], photo(60, 20)[59, 19].astype(np.float32))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_colours_and_layouts(dtype):
    image = photo().astype(dtype)
    pipe = plumb.pipe({"backend": "cvtColorMat", "color": "rgb"})
    request = ask(pipe, image, color="bgr")
    same(request["result"], image[..., ::-1])
    assert request["color"] == b"rgb" and ask(pipe, image, color="rgb")["result"] is image
    config = {"backend": "S[Mat2CpuTensor,CvtColorTensor,Tensor2Mat]", "color": "bgr"}
    same(answer(config, image, color="rgb"), image[..., ::-1])
    with pytest.raises(RuntimeError, match="must say its `color`"):
        ask(pipe, image)


@pytest.mark.parametrize("data", [b"x", np.zeros((4, 4, 3)), np.zeros((9, 9, 9), "B"), photo()[:0]])
def test_what_is_no_image_is_refused(data):
    with pytest.raises(RuntimeError, match="stage 'ResizeMat': data is .*must be an image"):
        resized("ResizeMat", data, (2, 2))


def test_bad_keys_are_refused():
    refused(ValueError, {"backend": "CvtColorMat", "color": "hsv"}, "must be rgb or bgr")
    refused(RuntimeError, {"backend": "ResizeMat", "resize_h": 10**6, "resize_w": 2}, "resize_h")


needs_peers = pytest.mark.skipif(not PEERS.exists(), reason="there is no ../shared")


@needs_peers
@pytest.mark.parametrize(("name", "snr"), [("resnet18", 1e4), ("resnet18_gpu_decode", 10)])
def test_torchpipes_configurations_classify_an_image(name, snr):
    model(
        """(float[N,3,224,224] x) => (y) { c = Conv<strides=[32,32]>(x, w)  r = Relu(c)
            p = GlobalAveragePool(r)  f = Flatten(p)  y = MatMul(f, v) }""",
        "resnet18.onnx",
        w=normal(8, 3, 32, 32) / 50,
        v=normal(8, 1000),
    )
    file = saved(photo(224, 224), "JPEG")
    pixels = np.asarray(Image.open(io.BytesIO(file)))
    x = ((pixels - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]).transpose(2, 0, 1)
    expected = runtime("resnet18.onnx", x=x[None].astype(np.float32))["y"]
    for _ in ("built", "cached"):
        requests = [{"data": file}, {"data": b"no image"}]
        plumb.pipe(str(PEERS / f"{name}.toml"))(requests)
        # With a GPU it lies there.
        scores = answer({"backend": "Tensor2Mat"}, requests[0]["result"])[..., 0]
        assert np.linalg.norm(scores - expected) * snr < np.linalg.norm(expected)
        assert "result" not in requests[1] and requests[0]["color"] == b"rgb"


@needs_peers
def test_torchpipes_logical_graph():
    assert ask(plumb.pipe(PEERS / "logical.toml"), 1) == {"data": 1, "result": 1, "data.2": 1}
