"""plumb.ray on a real cluster of two workers. What one process finds is the judge."""

import importlib
import json
import logging
import os
import signal
import sys
import time
from pathlib import Path
from shutil import copy

import numpy as np
import pytest
import snippets
from clusters import local_cluster
from piping import PACKAGE, plumb, until
from ray_measure import *  # noqa: F403
from searching import LARGE, WIDTH, lacks_leaky_relu, net, planted, squares
from support import DIGITS, ROOT, model, normal

importlib.import_module("plumb.ray")
pytestmark = pytest.mark.xdist_group("ray")
MODULES = str(PACKAGE.parent / "tests/modules")


@pytest.fixture(scope="module")
def _cluster():
    with local_cluster(PACKAGE, ROOT / "tests", PLUMB_MODULE_PATH=MODULES) as nodes:
        yield nodes


@pytest.fixture
def cluster(_cluster):
    _cluster.fill()
    return _cluster


class Watch(logging.Handler):
    """Notes the tasks' nodes and the shared files, and calls `then[n]` after the nth task."""

    def __init__(self):
        super().__init__()
        self.nodes, self.shared, self.then = [], [], {}

    def emit(self, record):
        if record.msg.startswith("Shared"):
            self.shared.append(record.args)
        if record.msg.startswith("A task ran"):
            self.nodes.append(record.args[0])
            self.then.get(len(self.nodes), lambda: None)()


@pytest.fixture
def watch(caplog):
    caplog.set_level(logging.DEBUG, "plumb")
    logging.getLogger("plumb").addHandler(handler := Watch())
    yield handler
    logging.getLogger("plumb").removeHandler(handler)


def untimed(report):
    """Without what no two runs share. Means over shards are summed in another order."""
    if isinstance(report, dict):
        return {
            key: untimed(v) for key, v in report.items() if not key.endswith(("_ms", "seconds"))
        }
    if isinstance(report, float):
        return float(f"{report:.12g}")
    return list(map(untimed, report)) if isinstance(report, list) else report


def feeds(count):
    """The errors of lower precisions peak in the middle."""
    return ({"x": normal(2, WIDTH, seed=i) * (9 if i == 13 else 1)} for i in range(count))


def meet(folder, workers=2):
    """In a task: notes its node, and waits until tasks have been on that many."""
    import ray

    Path(folder, ray.get_runtime_context().get_node_id()).touch()
    until(lambda: len(os.listdir(folder)) >= workers)


def die_once(marker):
    if not os.path.exists(marker):
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("runners", "keywords", "passes"),
    [
        (["onnxrt", "ref"], {"outputs": "all", "atol": 1e-4}, True),
        (["ref:precision=fp16", "ref"], {"atol": 8e-5, "rtol": 0, "validate": True}, False),
        (["ref:precision=fp16", "ref"], {"atol": 8e-5, "rtol": 0, "min_pass_rate": 0.8}, True),
        (["ref:precision=bf16", "ref"], {"top_k": 3, "min_pass_rate": 0.99}, False),
        (["onnxrt", "ref:precision=bf16", "ref"], {"outputs": "all", "atol": 0.02}, False),
    ],
)
def test_shards_give_the_result_of_one_run(cluster, runners, keywords, passes):
    net()
    here = plumb.run("model.onnx", runners, inputs=feeds(23), **keywords)
    spread = plumb.ray.run("model.onnx", runners, inputs=feeds(23), shard_size=4, **keywords)
    assert here.passed == passes
    assert untimed(spread.report) == untimed(here.report)
    assert "<html" in spread.render("html")


def test_what_shows_in_one_shard_counts_for_all(cluster):
    model("(float[N] x) => (y) { y = Log(x) }")
    model("(float[N] x) => (y) { y = Log(x) }", "other.onnx")
    inputs = [{"x": np.float32(x)} for x in ([1, 1], [1, 1], [2, 3], [1, 1], [4, -1], [-1, 2])]
    runners = ["onnxrt:model=other.onnx", "ref"]
    keywords = {"inputs": inputs, "validate": True, "nans_compare_equal": True}
    here = plumb.run("model.onnx", runners, **keywords)
    spread = plumb.ray.run("model.onnx", runners, shard_size=2, **keywords)
    assert not spread and not spread.warnings and untimed(spread.report) == untimed(here.report)
    # What an earlier shard only validated is not listed as passed once a later one stops the run.
    pair = [lambda x: {"y": x, "own": x * np.nan}, lambda x: {"y": np.abs(x)}]
    keywords = {"inputs": inputs, "validate": True, "fail_fast": True}
    assert [tensor.name for tensor in plumb.ray.run(None, pair, shard_size=4, **keywords)] == ["y"]
    # No pass rate excuses another shape, even in a shard where nothing passes.
    expected = [{"y": np.log(np.abs(feed["x"]))} for feed in inputs[:3]] + [{"y": np.zeros(3)}]
    keywords = {"inputs": inputs[:4], "load_outputs": expected, "min_pass_rate": 0.5}
    spread = plumb.ray.run("model.onnx", "ref", shard_size=1, **keywords)
    assert not spread
    assert untimed(spread.report) == untimed(plumb.run("model.onnx", "ref", **keywords).report)
    with pytest.raises(plumb.InvalidError, match="fewer iterations"):
        plumb.ray.run("model.onnx", "ref", inputs=inputs, load_outputs=expected)


def test_a_data_set_is_streamed_and_fail_fast_ends_it(cluster):
    net()
    read = []

    def many():
        for feed in feeds(1000):
            read.append(None)
            yield feed

    runners = ["ref:precision=fp16", "ref"]
    keywords = {"atol": 8e-5, "rtol": 0, "fail_fast": True}
    spread = plumb.ray.run("model.onnx", runners, inputs=many(), shard_size=2, **keywords)
    here = plumb.run("model.onnx", runners, inputs=feeds(23), **keywords)
    assert not spread and spread.tensors == here.tensors and len(read) <= 14 + 4 * 2


def test_files_and_a_ray_data_set_serve_as_inputs(cluster):
    import ray.data

    net()
    rows = normal(10, WIDTH)
    batches = [{"x": rows[i : i + 3]} for i in range(0, 10, 3)]
    plumb.save_data(batches[:3], "a.npz")
    plumb.save_data(batches[3:], "b.json")
    runners = ["ref:precision=fp16", "ref"]
    here = untimed(plumb.run("model.onnx", runners, inputs=batches).report)
    files = plumb.ray.run("model.onnx", runners, inputs=["a.npz", "b.json"], shard_size=2)
    assert untimed(files.report) == here
    dataset = ray.data.from_items([{"x": row, "label": 0} for row in rows], override_num_blocks=2)
    spread = plumb.ray.run("model.onnx", runners, inputs=dataset, batch_size=3, shard_size=2)
    assert untimed(spread.report) == here


def test_a_run_uses_both_workers_and_outlives_one_that_is_killed(cluster, tmp_path):
    model("(float[2,N] x) => (y) { y = Tanh(x) }")
    (met := tmp_path / "met").mkdir()
    driver, marker = os.getpid(), tmp_path / "killed"

    def tanh(x):
        if os.getpid() != driver:
            meet(met)
            if np.abs(x).max() > 9:
                die_once(marker)
        return np.tanh(x)

    spread = plumb.ray.run("model.onnx", ["ref", tanh], inputs=feeds(20), shard_size=3)
    here = plumb.run("model.onnx", ["ref", tanh], inputs=feeds(20))
    assert spread and untimed(spread.report) == untimed(here.report)
    assert set(os.listdir(met)) == cluster.ids and marker.exists()


def test_a_worker_that_always_dies_is_an_error_and_no_verdict(cluster):
    def fatal():
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(plumb.Error, match="says nothing about the model"):
        plumb.ray.repeat(fatal, 1, remote_args={"max_retries": 0})


def test_what_fails_on_a_worker_is_an_error_and_no_verdict(cluster):
    inputs = net()
    with pytest.raises(plumb.Error, match="ZeroDivisionError"):
        plumb.ray.reduce("model.onnx", lambda candidate: 1 / 0, inputs=inputs)
    with pytest.raises(plumb.Error, match="no-such-command"):
        plumb.ray.repeat("./no-such-command", 2)
    with pytest.raises(plumb.Error, match="nowhere.so"):
        plumb.ray.blame("model.onnx", ["ref", "onnxrt:library=./nowhere.so"], inputs=inputs)

    def fails_late(x):
        return np.zeros_like(x) if np.abs(x).max() < 9 else 1 / 0

    with pytest.raises(plumb.Error, match="from iteration 12: .*ZeroDivisionError"):
        plumb.ray.run("model.onnx", ["ref", fails_late], inputs=feeds(20), shard_size=4, atol=1)


def test_a_command_is_bad_only_if_it_is_killed_twice(cluster, tmp_path):
    once = ["sh", "-c", 'test -e "$0" || { touch "$0"; kill -9 $$; }', tmp_path / "killed"]
    assert plumb.ray.repeat(once, 1) and (tmp_path / "killed").exists()
    assert plumb.ray.repeat(["sh", "-c", "kill -9 $$"], 1).bad == 1


def test_engines_and_external_weights_reach_the_workers(cluster, release):
    net()
    plumb.load("model.onnx").save("outside.pb", external_data="weights")
    release(f"convert model.onnx --cpu -o built.bin --input-shapes x:[2,{WIDTH}]")
    runners = ["engine:model=built.bin", "ref"]
    here = plumb.run("outside.pb", runners, inputs=feeds(3))
    spread = plumb.ray.run("outside.pb", runners, inputs=feeds(3), shard_size=2)
    assert spread and untimed(spread.report) == untimed(here.report)


def test_errors_on_a_worker_name_the_callers_model_and_iteration(cluster):
    net()
    inputs = [*feeds(2), {"x": normal(2, 3)}]
    with pytest.raises(plumb.InvalidError, match="from iteration 2: feeding model.onnx"):
        plumb.ray.run("model.onnx", ["onnxrt", "ref"], inputs=inputs, shard_size=2)


@pytest.mark.parametrize("fault", ["first|scale|1.1|bias", "act|crash||always"])
def test_blame_names_the_same_nodes_and_sends_the_weights_once(cluster, watch, fault):
    keywords = {"inputs": net(), "jobs": 1}
    runners = ["ref", planted(fault)]
    spread = plumb.ray.blame("model.onnx", runners, **keywords)
    assert spread.report == plumb.blame("model.onnx", runners, **keywords).report
    assert spread.faults[0].outcome == ("crashed" if "crash" in fault else "bad")
    assert len(watch.nodes) > spread.trials > 2
    assert watch.shared == [("weights-0", 2 * 4 * WIDTH * WIDTH)]


def test_an_engines_parts_take_the_tactics_of_its_first_build(cluster):
    inputs = net()
    plumb.run("model.onnx", "flawed:save_tactics=replay.json", inputs=inputs)
    replay = json.loads(Path("replay.json").read_text())
    layer = next(name for name in replay["replay"] if "second" in name)
    replay["replay"][layer] |= {"implementation": 99, "tactic": 2000}
    Path("replay.json").write_text(json.dumps(replay))
    runners = ["ref", "flawed:load_tactics=replay.json"]
    spread = plumb.ray.blame("model.onnx", runners, inputs=inputs)
    here = plumb.blame("model.onnx", runners, inputs=inputs)
    assert spread.faults == here.faults and "second" in [node.node for node in spread.culprits]
    assert "'hasty'" in str(spread)


@pytest.mark.parametrize("judged", ["by a runner", "by a check"])
def test_precision_keeps_the_same_nodes(cluster, judged):
    squares()
    expected = plumb.run("model.onnx", "ref", inputs=LARGE).outputs[0][0]

    def check(candidate):
        return plumb.run(candidate, "ref", inputs=LARGE, load_outputs=expected, atol=0.01)

    keywords = {"inputs": LARGE} | ({"check": check} if "check" in judged else {"atol": 0.01})
    spread = plumb.ray.precision("model.onnx", **keywords)
    here = plumb.precision("model.onnx", **keywords)
    assert spread.kept == here.kept == ["square", "mean"]
    assert bytes(spread.model) == bytes(here.model)


@pytest.mark.parametrize("mode", ["bisect", "linear"])
def test_reduce_takes_the_same_steps_on_both_workers_though_one_dies(cluster, tmp_path, mode):
    inputs = net()
    (met := tmp_path / "met").mkdir()
    marker = tmp_path / "killed"

    def check(candidate):
        if len(plumb.load(candidate).nodes) < 7:
            meet(met, 1 if mode == "linear" else 2)
            if mode == "bisect":
                die_once(marker)
        return lacks_leaky_relu(candidate)

    spread = plumb.ray.reduce("model.onnx", check, inputs=inputs, mode=mode)
    here = plumb.reduce("model.onnx", lacks_leaky_relu, inputs=inputs, mode=mode)
    assert spread.report == here.report and bytes(spread.model) == bytes(here.model)
    assert mode == "linear" or (set(os.listdir(met)) == cluster.ids and marker.exists())


def test_a_command_finds_its_script_and_its_artifacts_come_back(cluster):
    (cluster.folder / "check.sh").write_text("cp info out; ! grep -q 2 info")
    spread = plumb.ray.repeat("sh check.sh", "bad", iter_info="info", artifacts="out", art_dir="a")
    assert [trial.outcome for trial in spread.log] == ["good", "good", "bad"]
    assert [json.loads(path.read_text()) for path in Path("a/bad").iterdir()] == [{"iteration": 2}]
    assert len(list(Path("a/good").iterdir())) == 2
    with pytest.raises(plumb.InvalidError, match="plain file name"):
        plumb.ray.repeat("true", 1, iter_info=Path("info").absolute())


def test_ctrl_c_ends_the_tasks_and_clears_the_nodes(cluster, tmp_path):
    driver, pids = os.getpid(), tmp_path / "pids"

    def hang():
        with open(pids, "a") as file:
            print(os.getpid(), file=file)
        if pids.read_text().split()[1:2] == [str(os.getpid())]:
            os.kill(driver, signal.SIGINT)
        time.sleep(600)

    before = set(cluster.folder.glob("plumb-*"))
    with pytest.raises(KeyboardInterrupt) as stop:
        plumb.ray.repeat(hang, 2)
    assert stop.value.result.stopped and not stop.value.result.log
    until(lambda: not any(Path("/proc", pid).exists() for pid in pids.read_text().split()))
    until(lambda: set(cluster.folder.glob("plumb-*")) <= before)


def test_the_page_works_as_written(serving):
    copy(DIGITS, "model.onnx")
    copy(DIGITS.with_name("digits_inputs.npz"), "inputs.npz")
    names = {}
    for block in snippets.blocks("docs/ray.md", "python"):
        exec(block, names)
    assert names["result"] and names["mixed"].model and names["study"].best
    assert [reply.result()["result"].size for reply in names["replies"]] == [10] * 16


def test_blame_outlives_a_node_that_is_lost_on_the_way(cluster, watch):
    runners = ["ref", planted("first|scale|1.1|bias", "squash|op|Erf|always")]
    inputs = net()
    lost = []

    def cut_the_power():
        lost.extend(node for node in cluster.workers if node.node_id == watch.nodes[-1])
        cluster.kill(lost[0])

    watch.then[3] = cut_the_power
    spread = plumb.ray.blame("model.onnx", runners, inputs=inputs)
    assert spread.faults == plumb.blame("model.onnx", runners, inputs=inputs).faults
    assert len(spread.faults) == 2 and set(watch.nodes) == cluster.ids | {lost[0].node_id}


def test_without_ray_the_error_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(plumb.NotInstalledError, match=r'pip install "plumb-onnx\[ray\]"'):
        plumb.ray.run(DIGITS, ["onnxrt", "ref"])


def test_no_cluster_is_started_unasked(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "is_initialized", lambda: False)
    with pytest.raises(plumb.InvalidError, match=r"ray\.init\(\)"):
        plumb.ray.blame(DIGITS, ["ref", "onnxrt"])
