"""Whole commands, with allocations that fail and a disk that is full."""

import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection

import onnx
import pytest
import tritonclient.grpc
from injecting import ALLOCATION, CHAINS, FAIL, KILL, THOROUGH, WRITE, Sweep, timeless
from serving import FREE_PORTS, RELU, add, body_of, parameter
from support import SAMPLES, f32, model, normal
from test_tune import IDENTITY, paced
from tritonclient.utils import InferenceServerException

REPORTS = " ".join(f"--save-report old/r.{kind}" for kind in ("json", "html", "xml", "md"))
TROUBLE = rb"out of memory|No space left|ended before it had a result"
LARGE = "--val-range [300,400]"
COMMANDS = {
    "run": [
        "run net.onnx --ref --runner faulty --onnx-outputs mark all --save-inputs old/in.json"
        " --save-outputs old/out.npz --save-onnx old/m.onnx --log-format timestamp -vv"
        f" --save-heatmaps old/maps --save-error-metrics-plot old/plots --show-heatmaps {REPORTS}",
        "run net.onnx --ref --ref --load-inputs old/in.json --save-outputs old/out.json --validate"
        " --postprocess top-1 --min-pass-rate 50% --atol y:0.1 --save-report new.xml",
        "run --load-outputs results-1.npz results-1.json --compare indices",
        "data to-input old/in.json old/out.json -o old/both.npz",
        "data convert old/out.npz -o old/converted.json",
    ],
    "inspect": [
        "inspect model subgraph.onnx --show layers attrs weights",
        "inspect data results-1.npz --all --show-values --histogram",
        "inspect engine engine-1.plumb --save-report old/e.json",
        "inspect tactics replay-1.json",
        "inspect sparsity net.onnx",
        "inspect capability odd.onnx --runner ref:fallback=none --with-partitioning -o old/parts",
        f"check lint odd.onnx --runner ref:fallback=none -o old/lint.json {REPORTS}",
        "check lint net.onnx --runner faulty",
        "check batch net.onnx --ref --save-report old/batch.json",
        "report study-1.json -o old/s.html -o old/s.csv -o old/s.json -o old/s.xml -o old/s.md",
        "report study-1.json -e old/export",
    ],
    "rewrite": [
        "surgeon sanitize subgraph.onnx --fold-constants --ref -o old/a.onnx"
        " --save-report old/a.md",
        "surgeon extract net.onnx --inputs a:auto:auto --ref -o old/b.onnx",
        "surgeon insert net.onnx --op Neg --inputs a --outputs a -o old/c.onnx",
        "surgeon prune net.onnx -o old/d.onnx",
        "surgeon weight-strip net.onnx -o old/e.onnx",
        "surgeon weight-reconstruct old/e.onnx -o old/f.onnx",
        "convert net.onnx --fp16 --ref -o old/half.onnx",
        "convert net.onnx --int8 --ref --calibration-cache ranges.txt --atol 1 -o old/int8.onnx",
    ],
    "build": [
        "convert squares.onnx --runner cpu:threads=1 --ref --timing-cache timing.json -o m.plumb",
        "convert squares.onnx --runner cpu:threads=1 --ref --timing-cache timing.json"
        " -o old/m.plumb --save-tactics old/replay.json",
        "run m.plumb --ref",
    ],
    "debug": [
        f"debug blame squares.onnx --ref --runner ref:precision=fp16 {LARGE} -j 1 -o old/bug"
        f" --state blame.json {REPORTS}",
        "debug blame net.onnx --ref --runner faulty -j 1",
        f"debug precision squares.onnx --ref --fp16 {LARGE} -j 1 -o old/mixed.onnx"
        " --state precision.json",
        "debug reduce squares.onnx --ref -o old/small.onnx --save-inputs old/small.npz"
        " --check false",
        "debug repeat --until 2 --artifacts made --iter-info info.json --check touch made",
    ],
    "plugin": [
        "plugin match net.onnx --plugin-dir plugins -o old/plugins.yaml",
        "plugin replace net.onnx --plugin-dir plugins --config old/plugins.yaml -o old/g.onnx",
    ],
    "rebuild": [
        "debug build net.onnx --runner cpu:threads=1 --until 2"
        " --art-dir replays --save-report old/build.json",
    ],
    "fuzz": [
        "debug fuzz --runner faulty --graphs 2 --nodes 3 --ops MatMul Add Relu --types float32 -j 1"
        " --save-graphs old/graphs --save-report old/fuzz.json",
    ],
}


def furnish():
    for sample in SAMPLES.iterdir():
        if sample.is_file():
            shutil.copy(sample, ".")
    graph = "(float[N,4] x) => (float[N,4] y) { a = MatMul(x, w) y = Relu(a) }"
    model(graph, "net.onnx", w=normal(4, 4))
    model(graph.replace("Relu", "my.Odd"), "odd.onnx", domains=', "my": 1', w=normal(4, 4))
    os.makedirs("plugins/act")
    pattern = model("(x) => (y) { y = Relu(x) }", "plugins/act/pattern.onnx")
    onnx.helper.set_model_props(pattern, {"op": "Act", "attribute.gain": "2 * 3"})
    onnx.save(pattern, "plugins/act/pattern.onnx")


def assert_whole(outcome, clean, before):
    """A file in `old` is the old one or the new one. Others may be as an earlier step left them."""
    assert before.keys() <= outcome.files.keys()
    for path, content in outcome.files.items():
        if content in (before.get(path), clean.files.get(path)) or (
            outcome.code < 0 and ".plumb-" in path
        ):
            continue
        if path.endswith((".xml", ".md")) and re.search(TROUBLE, content):
            assert outcome.code != clean.code, path
        elif path.startswith("old/"):
            assert path in clean.files, path
            assert timeless(content) == timeless(clean.files[path]), path
        elif path.endswith(".json"):
            json.loads(content)
        else:
            assert ".plumb-" not in path, path


def judge_failures(sweep, words):
    def judge(outcome, clean):
        assert outcome.code in (2, clean.code)
        assert outcome.leaked <= clean.leaked and not outcome.litter, outcome.leaked
        assert_whole(outcome, clean, sweep.before)
        if outcome.code == 2:
            assert re.search(words, outcome.printed.partition("[!] ")[2])
            assert "PASSED | Runtime" not in outcome.printed
        else:
            assert timeless(outcome.printed) == timeless(clean.printed)
            assert len(outcome.files) == len(clean.files)

    return judge


FAILURES = pytest.mark.parametrize(
    ("place", "lasts"),
    [(place, lasts) for place in (ALLOCATION, WRITE) for lasts in (False, True)],
    ids=["memory-once", "memory-lasting", "disk-once", "disk-lasting"],
)
WORDS = {
    ALLOCATION: "out of memory",
    WRITE: "No space left|disk is full|disk I/O error|unable to open database",
}


def furnished(plumb, place, effect=FAIL, lasts=False):
    sweep = Sweep(plumb, place, effect, lasts)
    furnish()
    return sweep


def sweep_group(sweep, group, judge):
    if group.endswith("build"):
        sweep.env["PRELOADED"] = str(sweep.program.parent.parent / "lib/plumb/devices/cpu.so")
    assert sum(sweep.over(line, judge) for line in COMMANDS[group]) > 10


# What follows the first failure is much the same in all commands.
@pytest.mark.parametrize("place", [ALLOCATION, WRITE], ids=["memory", "disk"])
@pytest.mark.parametrize(
    ("group", "lasts"),
    [pytest.param(g, False, id=f"{g}-once") for g in COMMANDS if THOROUGH or g != "fuzz"]
    + [pytest.param(g, True, id=f"{g}-lasting") for g in (COMMANDS if THOROUGH else ["run"])],
)
def test_a_failure_is_an_error_and_leaves_every_file_whole(release, group, place, lasts):
    sweep = furnished(release, place, lasts=lasts)
    sweep_group(sweep, group, judge_failures(sweep, WORDS[place]))


def weights_of(files, path):
    found = {}
    for tensor in onnx.load_from_string(files[path]).graph.initializer:
        place = {entry.key: entry.value for entry in tensor.external_data}
        data = files[place["location"]][int(place["offset"]) :]
        found[tensor.name] = data[: int(place["length"])]
    return found


@pytest.mark.parametrize("effect", [FAIL, KILL], ids=["disk", "kill"])
@pytest.mark.parametrize("flags", ["", "--no-save-all-tensors-to-one-file"], ids=["one", "many"])
def test_a_model_is_never_left_with_the_weights_of_another(release, flags, effect):
    sweep = Sweep(release, WRITE, effect)
    sweep.shared.chain = 0
    graph = "(float[1,32] x) => (float[1,32] y) { a = MatMul(x, v) y = MatMul(a, w) }"
    model(graph, v=normal(32, 32), w=normal(32, 32, seed=1))
    release(f"surgeon sanitize model.onnx --no-verify -o model.onnx --save-external-data {flags}")

    def judge(outcome, clean):
        old, new = (weights_of(files, "model.onnx") for files in (sweep.before, clean.files))
        assert old != new
        assert weights_of(outcome.files, "model.onnx") in ([old, new] if outcome.code else [new])
        assert sweep.run().files == clean.files

    assert sweep.over(f"surgeon prune model.onnx -o model.onnx --save-external-data {flags}", judge)


def test_a_large_file_is_not_written_through_a_mapping_that_has_no_room(plumb):
    sweep = Sweep(plumb, WRITE)
    sweep.env["PLUMB_THREADS"] = "2"
    model("(float[1] x) => (float[N] y) { y = Add(x, w) }", w=normal(3 << 19))
    line = "surgeon sanitize model.onnx --no-verify -o old/m.onnx"
    assert sweep.over(line, judge_failures(sweep, WORDS[WRITE])) > 8


def infer_over_grpc(port):
    x = tritonclient.grpc.InferInput("x", [1, 3], "FP32").set_data_from_numpy(f32([1, -2, 3]))
    with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{port}") as client:
        try:
            return 200, client.infer("m", [x], client_timeout=60).as_numpy("y").tolist()
        except InferenceServerException as error:
            assert "DEADLINE" not in error.status()
            return 503, error.status()


def call_server(sweep):
    """The replies to a few requests, or None if it does not start."""
    # Its lines are counted, since their text may be lost for want of memory.
    while (said := sweep.printed.read_text()).count("[I] ") < LINES_UNTIL_READY:
        if sweep.has_ended(0.002):
            return None
    replies = []
    for port in re.findall(r":(\d+) for HTTP", said):
        for path, body in REQUESTS:
            with closing(HTTPConnection("127.0.0.1", int(port), timeout=60)) as client:
                try:
                    client.request("POST" if body else "GET", path, body)
                    reply = client.getresponse()
                    replies.append((reply.status, reply.read()))
                except ConnectionError:
                    replies.append((503, b"hung up"))
    if replies:
        replies += map(infer_over_grpc, re.findall(r":(\d+) for gRPC", said))
    with suppress(ProcessLookupError):
        os.kill(sweep.shared.program, signal.SIGTERM)
    return replies


LINES_UNTIL_READY = 6
INFER = ("/v2/models/m/infer", body_of([[1.0, -2.0, 3.0]]))
REQUESTS = [
    INFER,
    ("/v2/models/m/infer", body_of([[1.0, -2.0]])),
    *((f"/v2/models/m{part}", None) for part in ("", "/config")),
    ("/v2/repository/index", "{}"),
    INFER,
]


@FAILURES
def test_a_server_refuses_to_start_or_answers_rightly_or_with_an_error(release, place, lasts):
    sweep = Sweep(release, place, lasts=lasts)
    add("m", RELU, "max_batch_size: 4\n" + parameter("runner", "ref"))

    def judge(outcome, clean):
        assert [status for status, _ in clean.seen] == [200, 400, 200, 200, 200, 200, 200]
        assert outcome.code in (0, 2) and outcome.files == clean.files
        assert outcome.leaked <= clean.leaked and not outcome.litter, outcome.leaked
        if outcome.code:
            assert re.search(WORDS[place], outcome.printed.partition("[!] ")[2])
        pairs = zip(outcome.seen or [], clean.seen, strict=False)
        wrong = [ours for ours, right in pairs if ours != right]
        assert all(status >= 400 for status, _ in wrong) and (lasts or len(wrong) < 2), wrong

    assert sweep.over(f"serve models {FREE_PORTS}", judge, call_server)


def judge_measurements(place):
    def judge(outcome, clean):
        assert clean.code == 0 and outcome.code in (0, 1, 2)
        assert outcome.leaked <= clean.leaked and not outcome.litter, outcome.leaked
        if outcome.code:
            # Its own server may be what fails, and then only hangs up or refuses a request.
            assert re.search(WORDS[place] if place == WRITE else r"\[[!E]\] \S", outcome.printed)
            assert "PASSED | " not in outcome.printed
        else:
            assert outcome.files.keys() == clean.files.keys()
        if outcome.files["old/r.json"] != b"old":
            json.loads(outcome.files["old/r.json"])

    return judge


@pytest.mark.parametrize(("place", "lasts"), [(ALLOCATION, False), (WRITE, False), (WRITE, True)])
def test_a_failure_fails_a_bench(release, place, lasts):
    sweep = Sweep(release, place, lasts=lasts)
    model(IDENTITY)
    line = "bench model.onnx --runner paced --request-count 4 --check alone -f old/perf.csv"
    saves = "--profile-export-file old/trace.json --save-report old/r.json"
    assert sweep.over(f"{line} {saves}", judge_measurements(place)) > 10


def tuning(plumb, place, effect=FAIL):
    sweep = Sweep(plumb, place, effect)
    sweep.shared.chain = CHAINS.get(THOROUGH, 1)
    paced(runner="paced")
    return sweep


TUNE = "tune models -d 0.01 -c 1 --run-config-search-disable --save-report old/r.json"


@pytest.mark.parametrize("place", [ALLOCATION, WRITE] if THOROUGH else [WRITE])
def test_a_failure_fails_a_tuning(release, place):
    assert tuning(release, place).over(TUNE, judge_measurements(place)) > 10


@pytest.mark.parametrize(
    "line",
    [
        "--version",
        "manual",
        "run --help",
        "inspect model model.onnx",
        "run model.onnx --ref --ref",
        "run model.onnx --ref --ref --log-file /dev/full",
        "run model.onnx --ref --save-outputs /dev/full --silent",
        "surgeon sanitize model.onnx --no-verify -o /dev/full --silent",
        "bench model.onnx --runner ref --request-count 2",
    ],
)
def test_output_that_is_lost_is_an_error(plumb, line):
    model(IDENTITY)
    with open("/dev/full", "w") as full:
        command = [plumb.program, *shlex.split(line)]
        done = subprocess.run(command, env=plumb.env, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"No space left" in done.stderr.partition(b"[!] ")[2]
    assert b"PASSED" not in done.stderr


@pytest.mark.parametrize("limit", [0, 300, 100_000])
@pytest.mark.parametrize("line", ["debug blame model.onnx --ref --onnxrt", "check lint model.onnx"])
def test_a_limit_on_file_size_is_no_fault_of_the_runtime_or_the_model(release, line, limit):
    """It holds for shared memory, and the largest is passed only by the worker's reply."""
    model("(float[1] x) => (float[50000] y) <int64[1] n = {50000}> { y = Expand(x, n) }")
    done = subprocess.run(
        [release.program, *shlex.split(line)],
        env=release.env,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 2 and b"File too large" in done.stderr, done.stdout
