"""plumb.bench, plumb.tune, plumb.serve and plumb.report."""

import csv
import json
import math
import os
import pickle
import shutil
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
from pictures import photo, saved
from piping import PACKAGE, plumb
from serving import add, ensemble, parameter, scaling, until
from support import DIGITS, model
from test_tune import IDENTITY, PORTS, SLOW, paced
from tuning import MODULES, SMALL, choice

BRIEF = {"duration_seconds": 0.05, "concurrency": 2, "run_config_search_disable": True}


@pytest.fixture(autouse=True)
def _paced_runtime(monkeypatch):
    monkeypatch.setenv("PLUMB_MODULE_PATH", MODULES)
    monkeypatch.delenv("PLUMB_TOKEN", raising=False)


def infer(server, name, tensor, array, **headers):
    inputs = [{"name": tensor, "shape": array.shape, "datatype": "FP32", "data": array.tolist()}]
    body = json.dumps({"inputs": inputs}).encode()
    request = urllib.request.Request(f"{server.url}/v2/models/{name}/infer", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        (output,) = json.load(reply)["outputs"]
    return np.reshape(output["data"], output["shape"])


def test_a_server_answers_as_onnx_runtime_does_until_it_is_closed():
    images = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"images": images})
    with plumb.serve(onnx.load(DIGITS), allow_metrics=False) as server:
        np.testing.assert_allclose(infer(server, "model", "images", images), expected, atol=1e-4)
        assert server.metrics_port is None and server.grpc_port != server.http_port
        with pytest.raises(plumb.Error, match=str(server.http_port)):
            plumb.serve(DIGITS, http_port=server.http_port)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.http_port))
    with pytest.raises(ValueError, match="closed"):
        server.reload()


def test_a_server_asks_for_the_token_of_the_environment_and_reloads(monkeypatch):
    add("m", scaling(2))
    monkeypatch.setenv("PLUMB_TOKEN", "word")
    ones, bearer = np.ones((1, 3)), {"Authorization": "Bearer word"}
    with plumb.serve("models") as server:
        with pytest.raises(urllib.error.HTTPError, match="401"):
            infer(server, "m", "x", ones)
        assert infer(server, "m", "x", ones, **bearer).max() == 2
        assert plumb.bench(url=server.url, request_count=2)
        add("m", scaling(5), version=2)
        server.reload()
        until(lambda: infer(server, "m", "x", ones, **bearer).max() == 5)


def test_bench_gives_typed_points_that_are_those_of_its_reports(release):
    told = []
    reports = [f"b.{end}" for end in ("json", "html", "csv", "xml", "md")]
    study = plumb.bench(
        DIGITS,
        concurrency_range=range(1, 4, 2),
        request_count=30,
        batch_size=2,
        check=True,
        on_point=told.append,
        save_report=reports,
        latency_report_file="perf.csv",
    )
    rows = json.loads(Path("b.json").read_text())["points"]
    assert study and [p.report for p in told] == rows and study.best is None
    for point, row, level in zip(study.points, rows, (1, 3), strict=True):
        assert (point.concurrency, point.requests, point.batch_size) == (level, 30, 2)
        assert point.checked and point.p99_ms.high == math.inf
        assert point.throughput == (row["throughput"], *row["throughput_interval"])
        assert point.machine == plumb.Machine.here().description
    assert ElementTree.parse("b.xml").find(".//testcase") is not None
    assert len(list(csv.DictReader(Path("perf.csv").read_text().splitlines()))) == 2
    copy = pickle.loads(pickle.dumps(study))
    assert (
        str(copy) == str(study)
        and "Concurrency: 3" in str(copy)
        and "<iframe" in copy._repr_html_()
    )

    release("report b.json perf.csv --latency-budget 1000 -o theirs.json")
    joined = plumb.report("b.json", "perf.csv", latency_budget=1000, output="ours.json")
    assert Path("ours.json").read_text() == Path("theirs.json").read_text()
    assert len(joined.points) == 4 and joined.best.meets_constraints
    assert not plumb.report("b.json", latency_budget=1e-6)
    with pytest.raises(ValueError, match="which it reads"):
        plumb.report("b.json", output="b.json")


def test_bench_fails_a_server_whose_replies_are_wrong():
    model(IDENTITY)
    with plumb.serve("model.onnx", runner="paced:wrong_from=1", allow_http=False) as server:
        study = plumb.bench("model.onnx", url=server.url, check="ref", request_count=5)
    assert not study and study.points[0].mismatches == 5


def test_ctrl_c_and_a_failing_callback_keep_the_points_until_then():
    model(IDENTITY)
    sweep = {"runner": SLOW, "concurrency_range": (1, 1000), "request_count": 3}
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        plumb.bench(
            "model.onnx",
            on_point=lambda point: point.concurrency == 1 and timer.start(),
            save_report="r.json",
            **sweep,
        )
    assert not caught.value.result and 0 < len(plumb.report("r.json").points) < 1000
    with pytest.raises(ZeroDivisionError) as caught:
        plumb.bench("model.onnx", on_point=lambda point: 1 / 0, **sweep)
    assert len(caught.value.result.points) == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: plumb.bench(), "url"),
        (lambda: plumb.bench(DIGITS, concurrency=4), "concurrency_range"),
        (lambda: plumb.bench(DIGITS, concurrency_range=(4, 2)), "must rise"),
        (lambda: plumb.bench(DIGITS, concurrency_range=[1, 4]), "not a list"),
        (lambda: plumb.bench(DIGITS, save_report="r.txt"), "r.txt"),
        (lambda: plumb.bench(DIGITS, save_report="no/r.json"), "no/r.json"),
        (lambda: plumb.tune(DIGITS, latency_budget=-1), "latency_budget"),
        (lambda: plumb.tune(DIGITS, runners="nonesuch"), "nonesuch"),
        (lambda: plumb.serve(DIGITS, max_batch_size=-1), "max_batch_size"),
        (lambda: plumb.tune("model.onnx", precision="int8"), "use one of fp16, bf16"),
        (lambda: plumb.report(), "no file is named"),
        (lambda: plumb.TuneTask("{}", []).run(), "damaged"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_measured(call, words):
    with pytest.raises((plumb.Error, TypeError), match=words):
        call()


def test_an_engine_in_memory_is_served_and_measured():
    engine = plumb.build(DIGITS, "cpu", threads=1)
    images = np.ones((1, 1, 8, 8), np.float32)
    with plumb.serve(engine) as server:
        served = infer(server, "digits", "images", images)
    assert np.array_equal(np.float32(served), engine(images)["logits"])
    study = plumb.bench(engine, request_count=4)
    assert repr(study).startswith("<plumb.Study: passed: 1 point, ")


def test_every_flag_of_the_commands_is_a_keyword(release):
    others = {"help", "verbose", "quiet", "silent", "log_format", "log_file", "data_loader_script"}
    spelt = {"load_inputs": "inputs", "run_config_search_mode": "mode", "model_repository": ""}
    spelt |= {"fp16": "precision", "bf16": "precision"}
    for command, kind in {
        "bench": plumb._measure.benching.BenchKeywords,
        "tune": plumb._measure.tuning.TuneKeywords,
        "serve": plumb._measure.serving.ServeKeywords,
    }.items():
        lines = [line.split() for line in release(f"{command} --help").splitlines()]
        flags = [words[words[0].endswith(",")] for words in lines if words and words[0][0] == "-"]
        names = {flag[2:].replace("-", "_").rstrip(",.") for flag in flags if flag[:2] == "--"}
        keys = {*kind.__annotations__, "runner", "", *("onnxrt", "openvino", "cpu", "cuda", "trt")}
        assert len(names) > 10 and not {spelt.get(name, name) for name in names - others} - keys


class Elsewhere:
    """Workers that have nothing but copies of a task's files, under other names."""

    def __init__(self, jobs, hidden="models", machine=None):
        self.hidden, self.copies, self.rounds = hidden, {}, []
        self.workers = plumb.Workers(machine or plumb.Machine.here(), self.measure, jobs)

    def run(self, task):
        return task._replace(files=[self.copies[path] for path in task.files]).run()

    def measure(self, tasks):
        self.rounds.append([json.loads(task.order)["kind"] for task in tasks])
        for path in {path for task in tasks for path in task.files} - self.copies.keys():
            self.copies[path] = shutil.copy(path, f"copy-{len(self.copies)}")
        os.rename(self.hidden, "hidden")
        try:
            with ThreadPoolExecutor(len(tasks)) as pool:
                return list(pool.map(self.run, tasks))
        finally:
            os.rename("hidden", self.hidden)


def test_workers_measure_side_by_side_and_find_the_known_best():
    paced()
    far, told = Elsewhere(3), []
    # With fewer callers than two batches, they can fall into two groups that never fill one.
    options = SMALL | {"runners": [SLOW, "paced:wrong_from=1"], "mode": "brute", "concurrency": 24}
    options["duration_seconds"] = 0.3
    study = plumb.tune("models", workers=far.workers, on_point=told.append, **options)
    assert choice(study) == (SLOW, 1, 8) and study.best.confirms and study.searches[0].gain.low > 1
    assert "'y' is off by up to 1" in study.rejected[0][1]
    assert ["probe"] * 2 in far.rounds and ["trial"] * 3 in far.rounds
    assert far.rounds[-1] == ["trial"] * 2 and max(map(len, far.rounds)) == 3
    assert len(told) == len(study.points) and all(point.checked for point in told)
    assert plumb.report().best.report == study.best.report
    with plumb.serve(study.written[0]) as server:
        assert infer(server, "m", "x", np.ones((1, 3))).tolist() == [[1, 1, 1]]


def test_a_crash_on_a_worker_counts_only_if_it_happens_again():
    paced(runner=f"{SLOW},dies_from=4")
    Path("c.yaml").write_text(
        "model_repository: models\nconcurrency: [8]\nprofile_models:\n  m:\n"
        "    model_config_parameters: {max_batch_size: [2, 8], dynamic_batching: {}}\n"
    )

    class Failing(Elsewhere):
        def run(self, task):
            reply = json.loads(super().run(task))
            if len(self.rounds) == 2:
                reply |= {"point": None, "fault": "the power was cut", "code": 7}
            return json.dumps(reply)

    study = plumb.tune(
        config_file="c.yaml", mode="brute", duration_seconds=0.05, workers=Failing(1).workers
    )
    (failed,) = [point for point in study.points if point.failure]
    assert failed.config.stage.max_batch_size == 8 and "signal 9" in failed.failure


def test_a_runner_that_is_wrong_under_load_fails_on_a_worker_by_the_users_tolerance():
    paced()
    options = (
        SMALL | BRIEF | {"runners": f"{SLOW},wrong_from=2", "run_config_search_disable": False}
    )
    options |= {"run_config_search_min_model_batch_size": 8, "mode": "brute"}
    strict = plumb.tune("models", workers=Elsewhere(3).workers, **options)
    assert any("replies are wrong" in (point.failure or "") for point in strict.points)
    assert strict.config.name == "m_config_default"
    lax = plumb.tune("models", workers=Elsewhere(3).workers, atol=1.5, **options)
    assert not any(point.failure for point in lax.points)


def test_the_search_is_for_the_workers_machine_and_takes_no_other(monkeypatch):
    paced()
    here = plumb.Machine.here()
    other = here._replace(description=f"A larger {here.description}", cores=here.cores + 5)
    with pytest.raises(ValueError, match="only like machines"):
        plumb.tune("models", workers=Elsewhere(1, machine=other).workers, **BRIEF)

    class Other(Elsewhere):
        def run(self, task):
            return json.dumps(json.loads(super().run(task)) | {"machine": other.description})

    def reused(**workers):
        study = plumb.tune("models", **workers, **BRIEF)
        return study.points[0].reused, study.best.machine, study.config.stage.threads

    assert reused() == (False, here.description, here.cores)
    for again in (False, True):
        assert reused(workers=Other(1, machine=other).workers) == (again, *other[::2])


def test_ensembles_pipelines_external_weights_and_timings_reach_a_worker():
    add("step", IDENTITY, f"max_batch_size: 4 {PORTS}" + parameter("runner", SLOW))
    add("both", config=ensemble("x", "y", *[("step", {"x": a}, {"y": b}) for a, b in ("xt", "ty")]))
    assert plumb.tune("models", workers=Elsewhere(2).workers, **BRIEF).best.checked

    Path("own").mkdir()
    graph = "(float[N, 3, 8, 8] x) => (float[N, 16, 6, 6] y) { y = Conv(x, w) }"
    model(graph, w=np.random.default_rng(0).random((16, 3, 3, 3), np.float32))
    onnx.save(onnx.load("model.onnx"), "own/m.onnx", save_as_external_data=True, location="w.bin")
    Path("own/p.yaml").write_text(
        "decode: {backend: 'S[DecodeMat, ResizeMat]', resize_h: 8, resize_w: 8, next: net}\n"
        "net: {model: m.onnx, runner: onnxrt}\n"
    )
    Path("a.jpg").write_bytes(saved(photo(), "JPEG") + b"\0\0")
    far = Elsewhere(2, "own")
    study = plumb.tune(
        "own/p.yaml", runners="cpu", input_data="a.jpg", workers=far.workers, **BRIEF
    )
    assert study and not study.rejected and not any(point.failure for point in study.points)
    assert "cpu" in {point.config.stages[1].runner for point in study.points}
    assert json.loads(Path("checkpoints/timings.cache").read_text())["timings"]


def test_tune_works_in_the_systems_python_beside_its_own_sqlite_and_libstdcxx():
    Path("site").mkdir()
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        Path("site", folder.name).symlink_to(folder)
    env = {"PYTHONPATH": f"{PACKAGE}:site"}
    start = (
        "import ctypes, sqlite3; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL); import numpy"
    )
    python = ["/usr/bin/python3", "-c"]
    if not Path(python[0]).exists() or subprocess.run([*python, start], env=env).returncode:
        pytest.skip("the system has no Python that can use this NumPy")
    search = f"plumb.tune({str(DIGITS)!r}, runners='onnxrt', **{BRIEF})"
    count = "sqlite3.connect('checkpoints/measurements.db').execute('SELECT * FROM measurements')"
    script = f"{start}, plumb; assert {search}.best.checked; assert {count}.fetchall()"
    subprocess.run([*python, script], env=env, check=True, timeout=120)
