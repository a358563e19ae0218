"""`plumb bench`. How true its figures are is for `make bench`, and tests/c/test_tally.c."""

import base64
import csv
import json
import os
import shlex
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from mocks import ANSWER, Mock, grpc_mock
from pictures import photo, saved
from serving import RELU, Server, add, ensemble, parameter, scaling, until
from support import DIGITS, ROOT, model

BRIEF = "-p 150 -r 20 -s 1000"
IDENTITY = "(float[N, 3] x) => (float[N, 3] y) { y = Identity(x) }"
TRITON = ROOT.parent / "shared/data/triton"


def points(plumb, line, code=0):
    return plumb.report(line, code)["points"]


def paced(name, keys, config="max_batch_size: 8 dynamic_batching {}"):
    add(name, IDENTITY, f"{config}\n" + parameter("runner", f"paced:{keys}"))


def at(server, protocol="http"):
    return f"bench -u 127.0.0.1:{server.ports[protocol]} -i {protocol}"


def start(plumb, line):
    command = [plumb.program, *shlex.split(line)]
    with Path("said").open("w") as log:
        return subprocess.Popen(command, env=plumb.env, stdout=log, stderr=log)


def test_the_standard_output_is_only_perf_analyzers_and_reads_back(plumb):
    line = [plumb.program, "bench", DIGITS, *shlex.split(BRIEF), "--concurrency-range", "1:4:3"]
    line += ["-f", "out.csv", "--save-report", "own.json"]
    done = subprocess.run(line, env=plumb.env, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("*** Measurement Settings ***") and "[I]" not in done.stdout
    own = json.loads(Path("own.json").read_text())["points"]
    # The rule by which the first Model Analyzer read it.
    lines = done.stdout.split("\n")[:-3]
    rates = [float(line.split()[1]) for line in lines if "Throughput:" in line]
    tails = [int(line.split(" latency: ")[1].split()[0]) for line in lines if "p99 lat" in line]
    assert rates == pytest.approx([p["throughput"] for p in own], rel=1e-5)
    assert tails == pytest.approx([p["p99_ms"] * 1000 for p in own], abs=1)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert sorted(row["Concurrency"] for row in rows) == ["1", "4"]
    for p in own:
        low, high = p["throughput_interval"]
        assert low <= p["throughput"] <= high and 0 < p["p50_ms"] <= p["p99_ms"] <= p["max_ms"]


def test_every_way_to_a_server_sends_what_the_server_counts(plumb):
    add("m", scaling(2), "max_batch_size: 8 dynamic_batching {}")
    ways = [
        ("http", "--check"),
        ("http", "--input-tensor-format json --output-tensor-format json --check alone"),
        ("http", "--shared-memory system"),
        ("grpc", "--check onnxrt"),
        ("grpc", "--streaming --check alone"),
        ("grpc", "--shared-memory system"),
    ]
    with Server(plumb, "models --allow-client-shm true") as server:
        for protocol, flags in ways:
            load = f"-b 2 --concurrency-range 5 --request-count 60 {flags}"
            (p,) = points(plumb, f"{at(server, protocol)} models/m/1/model.onnx {load}")
            assert (p["requests"], p["errors"], p["mismatches"]) == (60, 0, 0), flags
            assert p["checked"] == (60 if "--check" in flags else 0)
            assert (p["server"][0]["requests"], p["server"][0]["inferences"]) == (60, 120)
            assert p["throughput"] == pytest.approx(120 / p["seconds"])
        assert server.ask("/v2/systemsharedmemory/status")[1] == []
    assert not list(Path("/dev/shm").glob("plumb-bench-*"))


@pytest.mark.parametrize("way", ["", "-i http", "-i grpc", "-i grpc --streaming"])
def test_large_tensors_cross_in_pieces(plumb, way):
    model("(float[N, 600000] x) => (float[N, 600000] y) { y = Neg(x) }")
    line = f"bench model.onnx {way} --max-batch-size 0 --iterations 2 --check alone"
    (p,) = points(plumb, f"{line} --concurrency-range 3 --request-count 6")
    assert (p["requests"], p["errors"], p["mismatches"]) == (6, 0, 0) and p["checked"]


@pytest.mark.parametrize("way", ["", "-i http", "-i grpc --streaming"])
def test_replies_that_are_wrong_only_in_a_batch_are_found(plumb, way):
    paced("m", "us=2000,wrong_from=2")
    line = f"bench models -m m {way} --request-count 40 --check"
    assert points(plumb, line)[0]["checked"] == 40
    said = plumb(f"{line} --concurrency-range 6", 1)
    assert "checked replies are wrong" in said and "the output 'y' is off by up to 1" in said


def test_a_stall_shows_in_the_tail_at_a_set_rate(plumb):
    """One request is held for 0.4 s, with all behind it. A generator that waited would see one."""

    def act(handler, number):
        with gate:
            time.sleep(0.4 * (number == 20))
        handler.answer()

    gate = threading.Lock()
    with Mock(act) as mock:
        (p,) = points(plumb, f"{mock.line} --request-rate-range 100 --request-count 70")
    assert p["request_rate"] == 100 and "concurrency" not in p
    assert p["p90_ms"] > 200 and p["max_ms"] >= 400


def test_an_overload_is_called_that_and_the_sweep_goes_on(release):
    paced("m", "us=20000", "max_batch_size: 0 input { name: 'x' data_type: TYPE_FP32 dims: [1,3] }")
    line = "bench models -m m --request-rate-range 200:300:100 -p 500 -s 50"
    found = points(release, line)
    assert [p["overloaded"] for p in found] == [True, True]
    assert all(p["throughput"] < 51 and p["p99_ms_interval"][1] is None for p in found)


def test_a_point_that_never_settles_says_so(plumb):
    said = plumb(f"bench {DIGITS} -p 150 -r 1 -s 0.001", 1)
    assert "It never settled" in said and "Throughput:" in said


def test_a_latency_limit_ends_a_sweep_and_can_be_bisected(release):
    paced("m", "us=20000", "max_batch_size: 1")
    line = "bench models -m m --request-count 8 -l 15"
    assert [p["concurrency"] for p in points(release, f"{line} --concurrency-range 1:0")] == [1]
    line = "bench models -m m --request-count 12 -l 100000 --binary-search"
    assert [p["concurrency"] for p in points(release, f"{line} --concurrency-range 1:9")] == [1, 9]
    with Mock(
        lambda h, n: (time.sleep(0.15 * (len(set(h.server.seen[-6:])) > 4)), h.answer())
    ) as m:
        line = f"{m.line} --request-count 12 -l 50 --binary-search --concurrency-range 1:9"
        assert [p["concurrency"] for p in points(release, line)][:3] == [1, 9, 5]


def test_gaps_and_timestamps_are_replayed(plumb):
    def gaps_ms():
        (experiment,) = json.loads(Path("trace.json").read_text())["experiments"]
        return np.diff(sorted(r["timestamp"] for r in experiment["requests"])) / 1e6

    Path("gaps").write_bytes(b"\xef\xbb\xbf1000\r\n30000\r\n\r\n")
    steps = [{"x": [1], "timestamp": [ms]} for ms in (0, 40, 45)]
    Path("timed.json").write_text(json.dumps({"data": steps}))
    with Mock() as mock:
        line = f"{mock.line} --profile-export-file trace.json"
        plumb(f"{line} --request-intervals gaps --request-count 5")
        assert gaps_ms() == pytest.approx([30, 1, 30, 1], abs=0.01)
        plumb(f"{line} --fixed-schedule --input-data timed.json")
        assert gaps_ms() == pytest.approx([40, 5], abs=0.01)
        plumb(
            f"{line} --request-rate-range 2000 --request-distribution poisson --request-count 400"
        )
        assert 0.4 < gaps_ms().mean() < 0.6 and 0.8 < gaps_ms().std() / gaps_ms().mean() < 1.2


def chunked(handler, _):
    half = len(ANSWER) // 2
    chunks = [f"{len(part):x};note\r\n{part}\r\n" for part in (ANSWER[:half], ANSWER[half:])]
    handler.raw("HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 200 OK\r\nTransfer-")
    handler.raw("Encoding: chunked\r\n\r\n", *chunks, "0\r\n", "Trailer: 1\r\n\r\n")


def until_closed(handler, _):
    handler.raw(f"HTTP/1.0 200 OK\r\n\r\n{ANSWER}")
    handler.close_connection = True


def closes_unannounced(handler, _):
    handler.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    handler.answer()
    handler.close_connection = True


@pytest.mark.parametrize("act", [chunked, until_closed, closes_unannounced])
def test_other_servers_ways_of_ending_a_reply(plumb, act):
    Path("data.json").write_text('{"data": [{"x": [1]}], "validation_data": [{"y": [7]}]}')
    with Mock(act) as mock:
        line = f"{mock.line} --input-data data.json -H 'X-Team: a b' --concurrency-range 2"
        (p,) = points(plumb, f"{line} --request-count 10")
        assert {seen.headers["X-Team"] for seen in mock.seen} == {"a b"}
    assert (p["requests"], p["checked"], p["mismatches"], p["errors"]) == (10, 10, 0, 0)


def test_a_server_without_binary_data_is_sent_only_json(plumb):
    with Mock() as mock:
        mock.routes["/v2"] = {"name": "plain", "extensions": []}
        formats = "--input-tensor-format json --output-tensor-format json"
        plumb(f"{mock.line} {formats} --check alone --request-count 3")
    assert len(mock.seen) > 3 and all(json.loads(s.body).keys() == {"inputs"} for s in mock.seen)


def test_failed_requests_are_counted_and_fail_the_run(plumb):
    def act(handler, number):
        handler.answer(*(() if number % 4 else ('{"error": "too busy"}', 503)))

    with Mock(act) as mock:
        said = plumb(f"{mock.line} --request-count 20", 1)
    assert "5 of 20 requests failed" in said and "too busy" in said and "count: 15" in said


def test_a_server_that_refuses_all_hangs_or_talks_nonsense(plumb):
    acts = {
        "every request to 'mock' fails: the server answers HTTP status 400: bad x": (
            lambda h, _: h.answer('{"error": "bad x"}', 400)
        ),
        "has answered nothing for 0.3 s": lambda h, n: (
            h.answer() if n < 3 else h.server.over.wait()
        ),
        "HTTP status 204": lambda h, _: h.raw("HTTP/1.1 204 No Content\r\n\r\n"),
        "not an HTTP/1.1 reply": lambda h, _: h.raw("SSH-2.0\r\n\r\n"),
        "every request to 'mock' fails": lambda h, _: h.reset(),
    }
    for words, act in acts.items():
        with Mock(act) as mock:
            plumb.refuses(f"{mock.line} --timeout 0.3 --request-count 5", words)


def test_a_server_that_is_down(plumb):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        line = f"bench -m m -u 127.0.0.1:{unused.getsockname()[1]}"
        plumb.refuses(line, "is a server running there?")


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_earlier_points_outlive_a_server_that_dies(plumb, protocol):
    add("m", RELU)
    server = Server(plumb)
    line = f"{at(server, protocol)} {BRIEF} --concurrency-range 1:999 -f out.csv"
    bench = start(plumb, f"{line} --save-report out.json")
    until(lambda: "Throughput:" in Path("said").read_text())
    server.process.kill()
    server.process.wait()
    assert bench.wait(60) == 2 and "[!] " in Path("said").read_text()
    report = json.loads(Path("out.json").read_text())
    assert not report["passed"] and report["points"][0]["concurrency"] == 1
    assert len(Path("out.csv").read_text().splitlines()) == 1 + len(report["points"])


def test_ctrl_c_keeps_the_points_so_far(plumb):
    bench = start(plumb, f"bench {DIGITS} {BRIEF} --concurrency-range 1:999 --save-report out.json")
    until(lambda: "Throughput:" in Path("said").read_text())
    bench.send_signal(signal.SIGINT)
    assert bench.wait(60) == 128 + signal.SIGINT
    assert json.loads(Path("out.json").read_text())["points"]


def test_an_ensembles_steps_are_counted(plumb):
    add("twice", scaling(2), "max_batch_size: 4")
    add(
        "both", config=ensemble("x", "y", *[("twice", {"x": a}, {"y": b}) for a, b in ("xt", "ty")])
    )
    (p,) = points(plumb, "bench models -m both --request-count 10 --check")
    assert [(s["name"], s["requests"]) for s in p["server"]] == [("both", 10), ("twice", 20)]


def test_random_ids_are_within_their_table(plumb):
    table = np.arange(40, dtype=np.float32).reshape(10, 4)
    model("(int64[N, S] ids) => (float[N, S, 4] y) { y = Gather(table, ids) }", table=table)
    line = "bench model.onnx --request-count 16 --profile-export-file trace.json"
    assert "give your own: --shape ids:128" in plumb(line)
    requests = json.loads(Path("trace.json").read_text())["experiments"][0]["requests"]
    assert 1 < max(r["request_inputs"]["ids"] for r in requests) < 10
    assert "give your own" not in plumb(f"{line} --shape ids:5")
    plumb.refuses(f"{line} --shape ids:5,5,5", "does not fit")


def test_each_form_of_input_data_sends_its_values(plumb):
    add("m", "(int32[N, K] a, string[N, 1] s) => (int32[N, K] y, string[N, 1] t) {"
        "y = Neg(a) t = Identity(s) }", "max_batch_size: 2")  # fmt: skip
    raw = np.array([5, 6], np.int32).tobytes()
    word = {"b64": base64.b64encode(b"\x02\0\0\0hi").decode()}
    steps = [
        {"a": [5, 6], "s": ["hi"]},
        {"a": {"b64": base64.b64encode(raw).decode()}, "s": word},
        {"a": {"content": [[5, 6]], "shape": [2]}, "s": {"content": [{"b64": "aGk="}]}},
    ]
    line = "bench models --request-count 6 --input-data"
    for y, code in (([-5, -6], 0), ([-5, -7], 1)):
        expected = [{"y": y, "t": ["hi"]}] * len(steps)
        text = json.dumps({"data": [steps], "validation_data": [expected]})
        Path("data.json").write_text(text, encoding="utf-16")
        (p,) = points(plumb, f"{line} data.json -b 2", code)
        assert (p["checked"], p["mismatches"]) == (6, 6 * code)
    os.mkdir("folder")
    Path("folder/a").write_bytes(raw)
    Path("folder/s").write_bytes(b"hi\r\n")
    plumb(f"{line} folder --profile-export-file trace.json")
    sent = json.loads(Path("trace.json").read_text())["experiments"][0]["requests"][0]
    assert sent["request_inputs"] == {"a": 5, "s": "hi"}
    for step, words in (
        ({"a": [1.5], "s": [""]}, "step 1 of data: 'a': element 0 is no INT32"),
        ({"a": [1]}, "lacks the input 's'"),
        ({"a": [1], "s": ["", ""]}, "it has 2 elements, and its shape has 1"),
        ({"A": [1]}, "did you mean 'a'"),
    ):
        Path("bad.json").write_text(json.dumps({"data": [step]}))
        plumb.refuses(f"{line} bad.json", "reading bad.json", words)


def test_a_saved_batch_is_sent_row_by_row(plumb):
    line = f"bench {DIGITS} --load-inputs {DIGITS.with_name('digits_inputs.npz')} --check"
    (p,) = points(plumb, f"{line} -b 3 --request-count 20")
    assert (p["server"][0]["inferences"], p["checked"], p["mismatches"]) == (60, 20, 0)


def test_a_pipeline_takes_images_and_asks_for_them(plumb):
    Path("p.yaml").write_text("backend: S[DecodeMat, ResizeMat]\nresize_h: 8\nresize_w: 8\n")
    os.mkdir("photos")
    for name, kind in (("a.JPG", "JPEG"), ("b.png", "PNG")):
        Path("photos", name).write_bytes(saved(photo(), kind))
    (p,) = points(plumb, "bench p.yaml --input-data photos --request-count 8 --check")
    assert (p["checked"], p["mismatches"]) == (8, 0)
    plumb.refuses("bench p.yaml --request-count 3", "give real ones with --input-data")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--concurrency-range 4:2", "must rise"),
        ("--concurrency-range 1.5", "whole number"),
        ("--concurrency-range 1:0", "give -l"),
        ("--concurrency-range 2 --request-rate-range 5", "only one of"),
        ("-b 9", "max_batch_size of 8"),
        ("--streaming", "needs -i grpc"),
        ("--shared-memory cuda", "not offered"),
        ("-i http --shared-memory system --check", "cannot be checked"),
        ("--sequence-length 3", "not offered"),
        ("-H nonsense", "NAME:VALUE"),
        ("-m other", "from 'digits'"),
        ("--percentile 100", "from 1 to 99.999"),
        ("-f no/such/folder.csv", "no/such"),
    ],
)
def test_bad_flags_are_refused(release, flags, words):
    release.refuses(f"bench {DIGITS} {flags}", words)


def test_sequences_are_refused_by_name(plumb):
    with Mock(config={"name": "mock", "sequence_batching": {}}) as mock:
        plumb.refuses(mock.line, "a model of sequences")


@pytest.mark.skipif(not TRITON.exists(), reason="../shared is not there")
def test_perf_analyzers_own_input_files(release):
    def pair(kind, dims, optional=""):
        ports = "".join(
            f'input {{ name: "INPUT{i}" data_type: TYPE_{kind} dims: {dims} {optional} }}'
            for i in "01"
        )
        shape = ", ".join(["N", *(str(d) if d > 0 else f"D{i}" for i, d in enumerate(dims))])
        t = f"{kind.lower()}[{shape}]"
        work = ("Add", "Sub") if kind == "INT32" else ("Identity", "Identity")
        both = "INPUT0, INPUT1" if kind == "INT32" else "INPUT0"
        nodes = f"OUTPUT1 = {work[0]}({both}) OUTPUT0 = {work[1]}({both})"
        graph = f"({t} INPUT0, {t} INPUT1) => ({t} OUTPUT0, {t} OUTPUT1) {{ {nodes} }}"
        add("m", graph, f"max_batch_size: 2 {ports}")

    line = f"bench models --request-count 8 --input-data {TRITON}/input_data"
    pair("INT32", [16])
    release(f"{line}/int_data.json -b 2")
    assert points(release, f"{line}/output.json", (0, 1))[0]["checked"] == 8
    release.refuses(f"{line}/wrong_output.json", "validation_data", "its shape has 16")
    release.refuses(f"{line}/non_aligned_output.json", "for 1 of 4 steps")
    pair("INT32", [-1, -1, -1])
    release(f"{line}/int_data_diff_shape.json --shape INPUT0:2,8,2 --shape INPUT1:2,8,2")
    pair("STRING", [16])
    release(f"{line}/string_data.json")
    pair("STRING", [-1, -1])
    release(f"{line}/string_data_with_shape.json --shape INPUT0:2,8 --shape INPUT1:2,8")


def test_flags_that_perf_analyzer_passes_over_get_a_warning(plumb):
    flags = "--shape images:2,2 --shape other:1 --percentile -1 --request-distribution poisson"
    assert plumb(f"bench {DIGITS} {flags} --request-count 2").count("[W]") == 3


def test_a_replay_goes_through_its_whole_file(plumb):
    Path("gaps").write_text("20000\n" * 15 + "500\n" * 85)
    with Mock() as mock:
        (p,) = points(plumb, f"{mock.line} --request-intervals gaps -p 100")
    assert p["requests"] == 100 and p["throughput"] < 1.1 * p["request_rate"]


def test_what_is_dropped_or_no_answer_does_not_pass(plumb):
    def drops(handler, number):
        handler.close_connection = number % 5 == 0
        return handler.close_connection or handler.answer()

    with Mock(drops) as mock:
        assert "4 of 20 requests failed" in plumb(f"{mock.line} --request-count 20", 1)
    with Mock(lambda handler, _: handler.answer('{"outputs": []}')) as mock:
        assert "the reply has no outputs" in plumb(f"{mock.line} --request-count 20", 1)


def test_a_model_that_hangs_in_process_is_given_up(release):
    paced("m", "hangs_from=1")
    release.refuses("bench models --timeout 0.2", "has answered nothing")


def test_a_grpc_server_that_renews_its_connections_loses_no_request(plumb):
    with grpc_mock(max_connection_age_ms=100) as line:
        (p,) = points(plumb, f"{line} --concurrency-range 4 --request-count 1500")
    assert (p["requests"], p["errors"]) == (1500, 0)


def test_failures_without_an_id_in_a_stream_are_counted(plumb):
    with grpc_mock() as line:
        line += " --streaming --concurrency-range 4 --request-count 40"
        (p,) = points(plumb, line, 1)
    assert (p["requests"], p["errors"], p["mismatches"]) == (30, 10, 0)


@pytest.mark.parametrize("batch", [(1, 4), (3, 3)])
def test_an_engine_is_measured_at_the_sizes_of_its_profile(plumb, batch):
    model("(float[N, S] x) => (float[N, S] y) { y = Relu(x) }")
    least, most = batch
    shapes = f"--min-shapes x:[{least},5] --opt-shapes x:[{most},7] --max-shapes x:[{most},9]"
    plumb(f"convert model.onnx --cpu {shapes} --no-verify -o model.plumb")
    assert "leaves sizes open" not in plumb("bench model.plumb --request-count 5")
    plumb.refuses("bench model.plumb --request-count 5 --shape x:10", "outside every profile")
