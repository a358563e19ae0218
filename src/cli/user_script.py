"""Runs a user's function for `plumb run`. The program carries this file's text.

Usage: python -c TEXT load|compare SCRIPT FUNCTION FOLDER

Arrays pass as .npz files in FOLDER. When comparing, each byte on descriptor 3 asks for a verdict
on a.npz and b.npz, and a byte back says that verdicts.npz is written.
"""
# ruff: noqa: E402

import sys

# -c puts the working folder first, where a stranger's model may have come with a numpy.py.
sys.path[:] = filter(None, sys.path)

import os
import runpy
import select
import threading
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

CHANNEL = 3


def as_array(name: str, value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    if np.ma.is_masked(value):
        sys.exit(f"{name!r} has masked elements, which ONNX lacks; use its filled(value).")
    array = np.asarray(value)
    if array.dtype.kind == "V" and not array.dtype.names:  # Of ml_dtypes, which .npy cannot name.
        return array.astype(np.float32)
    if not array.dtype.hasobject:
        return array
    for item in array.flat:
        if not isinstance(item, (str, bytes)):
            sys.exit(f"{name!r} must hold numbers or text, and holds objects such as {item!r:.80}.")
    texts = [t.encode(errors="surrogateescape") if isinstance(t, str) else t for t in array.flat]
    if any(text.endswith(b"\0") for text in texts):
        sys.exit(f"A string of {name!r} ends in a zero byte, which NumPy's format would drop.")
    return np.array(texts, bytes).reshape(array.shape)


def save(path: str, arrays: Any) -> None:
    if not hasattr(arrays, "items"):
        sys.exit(f"Expected a dictionary from names to values, and got {type(arrays).__name__}.")
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in str(name)):
                sys.exit(f"The name {name!r} is not UTF-8 text; rename it in the model.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, as_array(name, value), allow_pickle=False)


def read(path: str) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    comparator = sys.modules.get("polygraphy.comparator")
    return comparator.IterationResult(arrays, runner_name=path[-5]) if comparator else arrays


def load(function: Callable[[], Any], folder: str) -> None:
    feeds = function()
    count = 0
    for count, feed in enumerate([feeds] if isinstance(feeds, Mapping) else feeds or [], 1):
        save(f"{folder}/{count}.npz", feed)
    if not count:
        sys.exit("The function gave no inputs; it should yield a dictionary for each iteration.")


def as_verdict(name: str, value: Any) -> bool:
    """Python takes [False], NaN and "no" for true, and none of them may pass."""
    value = getattr(value, "passed", value)
    array = as_array(name, value)
    if array.dtype != bool or array.size != 1:
        sys.exit(f"The verdict on '{name}' must be True or False, and it is {value!r:.80}.")
    return bool(array.item())


def compare(function: Callable[[Any, Any], Any], folder: str) -> None:
    while os.read(CHANNEL, 1):
        verdicts = function(read(f"{folder}/a.npz"), read(f"{folder}/b.npz"))
        if hasattr(verdicts, "items"):
            verdicts = {name: as_verdict(name, passed) for name, passed in verdicts.items()}
        save(f"{folder}/verdicts.npz", verdicts)
        sys.stdout.flush()
        os.write(CHANNEL, b"v")


def end_with_parent() -> None:
    """A script that hangs must not outlive a `plumb` that was killed."""
    channel = select.poll()
    channel.register(CHANNEL, select.POLLHUP)
    channel.poll()
    os._exit(1)


def main(task: str, script: str, name: str, folder: str) -> None:
    threading.Thread(target=end_with_parent, daemon=True).start()
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    sys.argv = [script]
    function = runpy.run_path(script).get(name)
    if not callable(function):
        sys.exit(f"{script} has no function '{name}'; name one as {script}:FUNCTION.")
    (load if task == "load" else compare)(function, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
