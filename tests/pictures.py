"""The images that tests of pipes send."""

import io
import struct

import cv2
import numpy as np
from PIL import Image

SIZES = [(1, 1), (7, 5), (37, 53), (74, 106), (18, 26), (100, 9), (224, 224), (9, 45), (20, 90)]


def photo(height=37, width=53, channels=3):
    noise = np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)
    return cv2.GaussianBlur(noise, (3, 3), 0).reshape(noise.shape)


def saved(image, kind, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(image).convert(mode).save(file, kind, **options)
    return file.getvalue()


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def vast_jpeg():
    file = saved(photo(), "JPEG")
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", 60000, 60000) + file[at + 4 :]
