"""The Python package as it was built, and stages that tests of pipes watch or hold up."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import BUILDS, ROOT

PACKAGE = ROOT / BUILDS[0] / "python"
sys.path.insert(0, str(PACKAGE))

import plumb  # noqa: E402

PATIENCE = 60
# A batching timeout that no test could sit out, so a batch that waits for it fails the test.
FOR_EVER = 3_600_000


def stage(function, name, size=1):
    """Register a function of each request's data as Python[name], and return its batches' data."""
    batches = []

    class Stage:
        def max(self):
            return size

        def forward(self, requests):
            batches.append([request["data"] for request in requests])
            for request in requests:
                if (result := function(request["data"])) is not None:
                    request["result"] = result

    plumb.register_backend(Stage, name)
    return batches


class Gate:
    """The stage Python[name], which passes its data on once it is opened."""

    def __init__(self, name="gate", size=1):
        self.entered, self.opened = threading.Semaphore(0), threading.Event()
        self.batches = stage(self.enter, name, size)

    def enter(self, data):
        self.entered.release()
        assert self.opened.wait(PATIENCE)
        return data

    def hold(self, pipe, data="held", **entries):
        """Submit a request, and wait until an instance is busy with it."""
        future = pipe.submit({"data": data, **entries})
        assert self.entered.acquire(timeout=PATIENCE)
        return future


def ask(pipe, data, **entries):
    request = {"data": data, **entries}
    pipe(request)
    return request


def answer(config, data, **entries):
    with plumb.pipe(config) as pipe:
        return ask(pipe, data, **entries)["result"]


def refused(kind, config, *words):
    with pytest.raises(kind) as caught:
        plumb.pipe(config)
    assert isinstance(caught.value, ValueError) == (kind is ValueError), caught.value
    assert all(word in str(caught.value) for word in words), caught.value


def from_threads(function, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items, timeout=10 * PATIENCE))


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.001)
