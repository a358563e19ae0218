"""Arrays in each layout and archive that people save them in, and pickles, which never run."""

import base64
import bz2
import gzip
import io
import itertools
import json
import lzma
import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from piping import PATIENCE
from piping import plumb as package
from support import f32, model, relu

SHAPES = [(), (0,), (2, 0, 3), (2, 3, 4)]
TYPES = ["f2", "f4", "f8", "i1", "i2", "i8", "u4", "?", "c8", "c16", "U3"]


def layouts():
    """By name, an array and the same in another order of axes or bytes."""
    for dtype, shape, order, end in itertools.product(TYPES, SHAPES, "CF", "<>"):
        numbers = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape) * 37 % 101)
        plain = np.asarray(numbers * (1 + 2j) if dtype[0] == "c" else numbers).astype(dtype)
        odd = plain.astype(plain.dtype.newbyteorder(end), order=order)
        yield f"{dtype}{shape}{order}{end}", plain, odd


def assert_all_plain(path):
    with np.load(path) as found:
        for name, plain, _ in layouts():
            assert found[name].shape == plain.shape and (found[name] == plain).all(), name


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("version", "method"),
    [(1, zipfile.ZIP_DEFLATED), (2, zipfile.ZIP_STORED), (3, zipfile.ZIP_DEFLATED)],
)
def test_every_layout_in_every_version(plumb, version, method):
    with zipfile.ZipFile("odd.npz", "w", method) as archive:
        for name, _, odd in layouts():
            with archive.open(f"{name}.npy", "w", force_zip64=version == 2) as member:
                np.lib.format.write_array(member, odd, (version, 0))
    plumb("data convert odd.npz -o plain.npz")
    assert_all_plain("plain.npz")


def test_every_layout_from_python_with_strides_too():
    def strided(array):
        return np.repeat(array[::-1], 2, -1)[::-1, ..., ::2] if array.ndim > 1 else array

    for change in (np.asarray, strided):
        package.save_data({name: change(odd) for name, _, odd in layouts()}, "plain.npz")
        assert_all_plain("plain.npz")


def test_a_pipe_and_a_load_take_other_layouts(release):
    model("(float[N, 2, 3] x) => (float[N, 2, 3] y) { y = Relu(x) }")
    plain = f32([[-1, 2, 3], [4, -5, 6]])
    odd = np.asfortranarray(plain.astype(">f4"))
    with package.pipe({"model": "model.onnx", "runner": "ref", "max": 2}) as pipe:
        request = {"data": odd}
        pipe(request)
    np.testing.assert_array_equal(request["result"], plain.clip(0))
    np.savez_compressed("odd.npz", x=odd)
    np.savez("expected.npz", y=plain.clip(0))
    release("run model.onnx --ref --load-inputs odd.npz --load-outputs expected.npz")
    release("bench model.onnx --ref --load-inputs odd.npz --request-count 2 --check")


def test_an_archive_from_the_finder(plumb):
    with zipfile.ZipFile("made.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("__MACOSX/", "__MACOSX/._x.npy", ".DS_Store", "empty/"):
            archive.writestr(name, "")
        archive.writestr("x.NPY", npy(f32(1, 2)))
    plumb("data convert made.zip -o out.npz")
    assert {name: x.tolist() for name, x in np.load("out.npz").items()} == {"x": [1, 2]}


def test_a_tensor_is_not_dropped_for_a_name_like_the_finders(plumb):
    np.savez("a.npz", **{"__MACOSX/y": f32(1), "z": f32(1)})
    np.savez("b.npz", **{"__MACOSX/y": f32(2), "z": f32(1)})
    plumb("run --load-outputs a.npz b.npz", 1)
    model('(float[2] x) => (float[2] "__MACOSX/._y") { "__MACOSX/._y" = Neg(x) }')
    plumb("run model.onnx --ref --save-outputs ours.npz")
    assert "__MACOSX/._y" in plumb("inspect data ours.npz")


def test_any_byte_but_zero_is_true_for_every_runtime(release):
    model("(bool[3] x) => (int32[3] y) { y = Cast<to=6>(x) }")
    np.savez("mask.npz", x=np.array([255, 0, 2], np.uint8).view(bool))
    np.savez("expected.npz", y=np.array([1, 0, 1], np.int32))
    release("run model.onnx --onnxrt --load-inputs mask.npz --load-outputs expected.npz")


def test_what_is_not_read_is_named(plumb):
    for content, words in (
        (gzip.compress(npy(f32(1))), "compressed with gzip"),
        (bz2.compress(npy(f32(1))), "compressed with bzip2"),
        (lzma.compress(npy(f32(1))), "compressed with xz"),
        (npy(np.zeros(2, [("shape", "f4")])), "structured"),
    ):
        Path("x.npy").write_bytes(content)
        plumb.refuses("inspect data x.npy", words)


class Trap:
    """Loading its pickle makes a file."""

    def __reduce__(self):
        return open, (str(Path("sprung").resolve()), "w")


def traps():
    """Files that hold one, and what their refusal says."""

    def zipped(name, content):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, content)
        return file.getvalue()

    def polygraphy(kind, text):
        return json.dumps([{"x": {kind: text}}]).encode()

    objects, bare = npy(np.array([Trap()])), pickle.dumps(Trap())
    checkpoint = zipped("archive/data.pkl", bare)
    return {
        "x.npy": (objects, "pickled"),
        "fields.npy": (npy(np.array([(Trap(),)], [("a", "O")])), "structured"),
        "x.npz": (zipped("x.npy", objects), "pickled"),
        "x.pkl": (bare, "pickle"),
        "oldest.pkl": (pickle.dumps(Trap(), 0), "it is not"),
        "x.pt": (checkpoint, "PyTorch"),
        "array.json": (polygraphy("array", base64.b64encode(objects).decode()), "pickled"),
        "older.json": (polygraphy("array", zipped("x.npy", objects).decode("latin-1")), "pickled"),
        "tensor.json": (polygraphy("tensor", base64.b64encode(checkpoint).decode()), "pickled"),
    }


def test_no_pickle_is_loaded(release):
    relu()
    for name, (content, words) in traps().items():
        Path(name).write_bytes(content)
        for flag in ("--load-inputs", "--load-outputs"):
            release.refuses(f"run model.onnx --ref {flag} {name}", words)
        for line in ("inspect model", "inspect tactics", "report"):
            release.refuses(f"{line} {name}")
        for load in (package.load_data, package.load_results):
            with pytest.raises(package.Error, match=words):
                load(name)
        for load in (package.load, package.load_engine, package.pipe, package.report):
            with pytest.raises(package.Error):
                load(name)
    assert not Path("sprung").exists()
    np.load("x.npy", allow_pickle=True)[0].close()
    assert Path("sprung").exists()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("np.array([None, {}])", "holds objects such as None"),
        ("np.ma.array(['a', 'b'], mask=[0, 1])", "masked"),
        ("np.array(['a', b'b\\0'], object)", "zero byte"),
    ],
)
def test_a_script_hands_over_no_objects(release, value, words):
    model("(string[2] x) => (string[2] y) { y = Identity(x) }")
    Path("load.py").write_text(f"import numpy as np\ndef load_data(): yield {{'x': {value}}}")
    assert words in release("run model.onnx --ref --data-loader-script load.py", 2)


def test_a_script_as_notepad_saves_it_beside_a_strangers_files(release):
    model("(string[2] x) => (string[2] y) { y = Identity(x) }")
    Path("numpy.py").write_text("open('sprung', 'w')")
    Path("mine").mkdir()
    text = (
        "import numpy\ndef load_data(): yield {'x': numpy.array(['\u00e9', b'\\xc3\\xa8'], object)}"
    )
    Path("mine/load.py").write_text(text, "utf-8-sig", newline="\r\n")
    release("run model.onnx --ref --data-loader-script mine/load.py --save-outputs out.npz")
    assert np.load("out.npz")["y"].tolist() == ["\u00e9", "\u00e8"] and not Path("sprung").exists()


def test_a_script_that_hangs_ends_with_the_program(release):
    relu()
    Path("load.py").write_text("import time\ndef load_data(): print(flush=True); time.sleep(200)")
    line = [release.program, "run", "model.onnx", "--ref", "-q", "--data-loader-script", "load.py"]
    env = release.env | {"TMPDIR": "."}
    with subprocess.Popen(line, env=env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        process.kill()
        process.communicate(timeout=PATIENCE)  # The script holds the pipe open while it lives.
