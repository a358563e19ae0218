"""Runtimes and the CPU device as guests in a process that has threads and settings of its own."""

import os
import subprocess
import sys

import pytest
from piping import PACKAGE
from support import model, normal

START = """
import ctypes, os, threading, numpy, plumb
runner = plumb.Runner("{}", "model.onnx", in_process=True)
x = numpy.ones((1, 128, 7, 7), numpy.float32)
y = runner(x)["y"]
"""


@pytest.fixture(autouse=True)
def _convolution(_in_empty_folder):
    graph = "(float[1,128,7,7] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model(graph, w=normal(64, 128, 3, 3) / 34)


def printed(spec, code):
    line = [sys.executable, "-c", START.format(spec) + code]
    env = os.environ | {"PYTHONPATH": str(PACKAGE)}
    done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    "setting", ["OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"]
)
def test_every_tactic_is_right_where_openmp_would_give_fewer_threads(release, setting):
    line = "convert model.onnx --cpu --ref --threads 16 --verify-tactics --atol 1e-4 -o model.plumb"
    assert "is wrong" not in release(line, **dict([setting.split("=")]))


def test_an_engine_leaves_the_callers_openmp_as_it_was():
    code = """
omp = ctypes.CDLL("libgomp.so.1")
omp.omp_set_num_threads(7), omp.omp_set_dynamic(1)
runner(x)
print(omp.omp_get_max_threads(), omp.omp_get_dynamic())"""
    assert printed("cpu:threads=3", code) == "7 1"


@pytest.mark.parametrize(("threads", "said"), [(1, "True"), (3, "inside a parallel region")])
def test_only_an_engine_of_one_thread_runs_in_the_callers_parallel_region(threads, said):
    code = """
@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def region(_):
    try:
        print((runner(x)["y"] == y).all())
    except plumb.Error as error:
        print(error)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(region, None, 2, 0)"""
    assert printed(f"cpu:threads={threads}", code).count(said) == 2


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
def test_openvino_pins_no_thread_to_a_core():
    code = """
seen, ended = set(), threading.Event()
def watch():
    while not ended.wait(0.001):
        seen.add(frozenset(os.sched_getaffinity(os.getpid())))
threading.Thread(target=watch).start()
for _ in range(1000):
    runner(x)
ended.set()
print(seen == {frozenset(os.sched_getaffinity(0))})"""
    assert printed("openvino:threads=1", code) == "True"
