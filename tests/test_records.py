"""Records, aggregators, measurements, monitors and perf_analyzer's text, from Python."""

import copy
import itertools
import json
import operator
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from piping import PACKAGE, plumb
from support import ROOT

records = plumb.records
Aggregator, Goal, Measurement = records.Aggregator, records.Goal, records.Measurement
T, P99, BUSY, MEMORY = map(
    records.record_type,
    ["perf_throughput", "perf_latency_p99", "gpu_utilization", "gpu_used_memory"],
)
TRITON = ROOT.parent / "shared/data/triton"
shared = pytest.mark.skipif(not TRITON.exists(), reason="there is no ../shared")


def values(aggregator):
    return {kind.tag: [r.value for r in rs] for kind, rs in aggregator.get_records().items()}


def measured(goal, *given):
    return Measurement(Aggregator(given), goal)


@pytest.mark.parametrize(
    "row",
    [
        ("perf_throughput", "Throughput (infer/sec)", True, "max", "sum"),
        ("perf_latency_p90", "p90 Latency (ms)", False, "max", "mean"),
        ("perf_server_compute_infer", "Server Compute Infer time (ms)", False, "max", "mean"),
        ("gpu_used_memory", "GPU Memory Usage (MB)", False, "max", "sum"),
        ("gpu_free_memory", "GPU Memory Available (MB)", True, "max", "sum"),
        ("gpu_utilization", "GPU Utilization (%)", True, "mean", "mean"),
        ("gpu_power_usage", "GPU Power Usage (W)", False, "mean", "mean"),
        ("cpu_available_ram", "RAM Available (MB)", True, "max", "mean"),
        ("inter_token_latency_p25", "p25 Inter Token Latency (ms)", False, "max", "mean"),
        ("output_token_throughput", "Output Token Throughput (infer/sec)", True, "max", "sum"),
    ],
    ids=lambda row: row[0],
)
def test_a_type_says_what_is_better_and_how_it_is_reduced(row):
    assert records.record_type(row[0].upper()) == records.RecordType(*row)


def test_types_are_listed_and_a_slip_gets_a_hint():
    assert len(records.TYPES) == 39 and records.record_type("perf_latency") is P99
    with pytest.raises(ValueError, match="did you mean 'perf_throughput'"):
        records.Record("perf_throughtput", 1)


def test_records_compare_and_compute():
    assert T(5) == T(5.0, timestamp=9) != T(6) and len({T(5), T(5.0, 1)}) == 1
    assert T(6) > T(3) and P99(3) > P99(6) and P99(3) >= P99(3) and max(P99(3), P99(6)).value == 3
    assert (T(6) - T(2)).value == 4 and (P99(2) - P99(6)).value == 4
    mean = (P99(2, device="a") + P99(6, device="a")) / 2
    assert (mean.type, mean.value, mean.device, mean.timestamp) == (P99, 4, "a", 0)
    assert (2 * T(3) * 0.5).value == 3 and sum([T(1, device="a"), T(2)]).device is None
    for operation in (operator.lt, operator.ge, operator.add, operator.sub, operator.mul):
        with pytest.raises(TypeError):
            operation(T(1), P99(1))
    with pytest.raises(ValueError, match="cannot be nan"):
        T(float("nan"))


def test_an_aggregator_counts_and_lists_in_order():
    aggregator = Aggregator()
    assert aggregator.total() == 0
    aggregator.insert(T(5, 2**62 + 1, "GPU-é"))
    assert aggregator.total() == 1 and aggregator.record_types() == [T]
    aggregator.insert(P99(3))
    aggregator.insert(T(1))
    assert aggregator.total(T) == 2 and aggregator.record_types() == [T, P99]
    first = copy.deepcopy(aggregator).filter().get(T)[0]
    assert (first.type, first.value, first.timestamp, first.device) == (T, 5, 2**62 + 1, "GPU-é")
    with pytest.raises(TypeError, match="takes records"):
        aggregator.insert(5)


def test_filters_take_a_predicate_for_each_type():
    aggregator = Aggregator([T(5), T(1), T(10), P99(3), P99(6)])
    assert values(aggregator.filter([T], [lambda r: r.value >= 5])) == {T.tag: [5, 10]}
    both = aggregator.filter([P99, T], [lambda r: r.value == 3, lambda r: r.value < 5])
    assert values(both) == {P99.tag: [3], T.tag: [1]}
    assert values(aggregator.filter([P99, BUSY])) == {P99.tag: [3, 6], BUSY.tag: []}
    assert aggregator.filter([]).total() == 0 and aggregator.total() == 5
    with pytest.raises(ValueError, match="predicates but no types"):
        aggregator.filter(predicates=[bool])
    with pytest.raises(ValueError, match="one for each type"):
        aggregator.filter([T, P99], [bool])
    with pytest.raises(ValueError, match="named twice"):
        aggregator.filter([T, T])


def test_aggregates_go_by_the_type_or_the_callers_function():
    aggregator = Aggregator([kind(i) for kind in (T, BUSY) for i in range(10)] + [P99(3), P99(6)])
    assert aggregator.aggregate() == {T: T(9), BUSY: BUSY(4.5), P99: P99(6)}
    for reducer, value in [(max, 9), (min, 0), (lambda rs: sum(rs) / len(rs), 4.5), (len, 10)]:
        assert aggregator.aggregate([T], reducer) == {T: T(value)}
    assert aggregator.aggregate(P99, max) == {P99: P99(3)}
    with pytest.raises(ValueError, match="another type"):
        aggregator.aggregate(T, lambda _: P99(1))


def test_groups_ascend_and_can_be_asked_for_again():
    aggregator = Aggregator([T(1, 1), T(5, 0), T(10, 1, "a")])
    for _ in range(2):
        groups = aggregator.groupby([T, P99], lambda r: r.timestamp)
        assert list(groups[T].items()) == [(0, T(5)), (1, T(10))] and groups[P99] == {}
    by_device = aggregator.groupby(None, lambda r: r.device, min)[T]
    assert list(by_device.items()) == [(None, T(1)), ("a", T(10))]


def test_queries_change_nothing():
    aggregator = Aggregator([T(1)])
    assert aggregator.get(P99) == [] and aggregator.filter(P99).total(P99) == 0
    aggregator.groupby(P99, id)
    for query in (aggregator.aggregate, aggregator.total):
        with pytest.raises(LookupError, match="no records of perf_latency_p99"):
            query(P99)
    assert aggregator.record_types() == [T]


def test_a_callback_may_raise_or_insert():
    aggregator = Aggregator([T(1), T(2)])
    for query in (aggregator.aggregate, aggregator.groupby, lambda t, f: aggregator.filter(t, [f])):
        with pytest.raises(ZeroDivisionError):
            query(T, lambda _: 1 / 0)
    kept = aggregator.filter(T, [lambda r: not aggregator.insert(r * 10)])
    assert values(kept) == {T.tag: [1, 2]} and values(aggregator) == {T.tag: [1, 2, 10, 20]}


def test_measurements_that_model_analyzer_orders_in_a_circle_sort_one_way():
    goal = Goal({T: 2, P99: 1})
    three = [measured(goal, T(t), P99(ms)) for t, ms in [(800, 100), (200, 1), (400, 10)]]
    for order in itertools.permutations(three):
        assert [m.value(T) for m in sorted(order)] == [800, 400, 200]
    assert measured(None, T(0)) < measured(None, T(1e-3)) == measured(None, T(1e-3), P99(1))


def test_a_gpus_objective_counts():
    goal = Goal({"perf_throughput": 9, "gpu_used_memory": 1})
    lean = measured(goal, T(1000), MEMORY(100, device="a"))
    assert lean > measured(goal, T(10), MEMORY(9000, device="a"))
    assert lean > measured(goal, T(1000), MEMORY(60, device="a"), MEMORY(60, device="b"))


def test_what_was_not_measured_is_no_pass():
    for goal in (Goal([T, P99]), Goal(latency_budget=5)):
        with pytest.raises(LookupError, match="perf_latency_p99 was not measured"):
            measured(goal, T(1))


def test_bounds_are_included_and_the_nearest_miss_ranks_next():
    goal = Goal(latency_budget=10, min_throughput=100)
    edge, near, far = (measured(goal, T(t), P99(ms)) for t, ms in [(100, 10), (900, 11), (50, 15)])
    assert edge.passed and not near.passed and edge > near > far
    assert (near.miss, far.miss) == pytest.approx((0.1, 1))


def test_models_that_ran_together_share_their_gpus():
    gpus = [MEMORY(10, 0, "b"), MEMORY(5, 0, "a"), MEMORY(30, 1, "b")]
    gpus += [BUSY(10, 0, "a"), BUSY(30, 1, "a"), BUSY(80, 0, "b")]
    a, b = Aggregator([T(100), P99(2), *gpus]), Aggregator([T(10), P99(6), *gpus[:1]])
    both = Measurement([a, b], [Goal(), Goal(constraints={MEMORY: {"max": 34}})])
    assert [both.value(kind) for kind in (T, P99, MEMORY, BUSY)] == [110, 4, 35, 50]
    assert not both.passed
    goals = [Goal(weighting=3), Goal()]
    assert Measurement([a, b], goals) > Measurement([b, a], goals)
    with pytest.raises(ValueError, match="one for each"):
        Measurement([a], goals)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"objectives": {T: -1}}, "weight of perf_throughput"),
        ({"objectives": {T: 0}}, "add up to 0"),
        ({"weighting": 0}, "weighting"),
        ({"constraints": {T: {"most": 1}}}, "'min', 'max' or both"),
        ({"constraints": {T: {"max": 1}}, "min_throughput": 2}, "at least 2 and at most 1"),
        ({"latency_budget": float("nan")}, "not a number"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(given, words):
    with pytest.raises(ValueError, match=words):
        measured(Goal(**given), T(1), P99(1))


@shared
def test_the_samples_of_output_give_what_model_analyzer_reads():
    expected = json.loads((TRITON / "stdout/expected.json").read_text())
    for name, pairs in expected.items():
        found = records.read_perf(TRITON / "stdout" / name)
        for kind in (T, P99):
            assert [r.value for r in found.get(kind)] == [v for t, v in pairs if t == kind.tag]
    found = values(records.read_perf(TRITON / "stdout/simple_http.txt"))
    assert [value for (value,) in found.values()] == [
        *(1407.84, 0.708, 0.69, 0.881, 0.926, 1.031),
        *(0.102, 0.598, 0.041, 0.026, 0.257, 0.016),
    ]


@shared
def test_the_samples_of_csv_give_the_stated_values():
    verbose = records.read_perf(TRITON / "perf_csv/verbose_gpu.csv")
    plain = {
        "perf_throughput": [46.8],
        "perf_latency_avg": [5],
        "perf_latency_p50": [4.6],
        "perf_latency_p90": [4.7],
        "perf_latency_p95": [4.8],
        "perf_latency_p99": [4.9],
        "perf_client_send_recv": [0.003],
        "perf_client_response_wait": [0.314],
        "perf_server_queue": [0.018],
        "perf_server_compute_input": [0.034],
        "perf_server_compute_infer": [0.065],
        "perf_server_compute_output": [0.016],
    }
    assert values(verbose) == plain | {
        "gpu_utilization": [80.9, 90.1, 74.5],
        "gpu_power_usage": [91.2, 100],
        "gpu_used_memory": [1000, 2000],
        "gpu_free_memory": [500],
        "gpu_total_memory": [1500],
    }
    assert verbose.get("gpu_free_memory")[0].device == "GPU-aaf4fea0"
    assert values(records.read_perf(TRITON / "perf_csv/verbose_gpu_blank.csv")) == plain
    sweep = values(records.read_perf(TRITON / "perf_csv/sweep.csv"))
    assert sweep[T.tag] == [69.2, 84.2, 84.2, 87.2]
    assert sweep[P99.tag] == [21.018, 51.701, 64.886, 34.766]


HEADER = "Concurrency,Inferences/Second,p99 latency,p50 latency\n"


@pytest.mark.parametrize(
    ("text", "throughput", "p99"),
    [
        ("Client:\n  p99 latency: 5000 us\n", [], [5]),
        ("Throughput: 2 infer/sec\np99 latency: 1 usec\nThroughput: 3 infer/sec", [2, 3], [0.001]),
        ("Client:\nResponse Throughput: 9 infer/sec\nThroughput: 1e+06 infer/sec\n", [1e6], []),
        ("\ufeffCLIENT:\r\nTHROUGHPUT: 2.5 INFER/SEC\r\nP99 LATENCY: 12", [2.5], []),
        ("Concurrency: 2, throughput: 7 infer/sec, latency 9 usec\n", [7], []),
        ('\ufeff"request rate","inferences/second",More\r\n1.5,"4",x,\r\n', [4], []),
        (f"{HEADER}1,2,3000,1\n{HEADER}2,4,,1\n3,6,70", [2, 4, 6], [3]),
    ],
)
def test_partial_and_untidy_text_is_read(text, throughput, p99):
    found = values(records.parse_perf(text))
    assert (found.get(T.tag, []), found.get(P99.tag, [])) == (throughput, p99)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no throughput and no latency"),
        ("Throughput: 1407 FPS\n", "no throughput and no latency"),
        ("a,b\n1,2\n", "no throughput and no latency"),
        ("C\0l\0", "not UTF-8"),
        ("Request concurrency: 1\nerror: it failed\n", "measured nothing"),
        ("Client:\n\nThroughput: 1,5 infer/sec\n", "line 3: 'Throughput: 1,5"),
        ("Client:\np99 latency: 5 msec\n", "line 2: .* usec"),
        (HEADER, "no rows"),
        (HEADER + "1,2\n", "line 2: it has 2 cells"),
        (HEADER + "1,-2,3,4\n", "line 2: column 'Inferences/Second': '-2'"),
    ],
)
def test_text_that_is_not_perf_analyzers_is_refused(text, words):
    Path("it.txt").write_text(text)
    with pytest.raises(ValueError, match=f"reading it.txt: .*{words}"):
        records.read_perf("it.txt")


def test_a_monitor_samples_a_process_until_that_ends():
    code = "x = b'x' * 50_000_000; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", code], **pipes) as child:
        child.stdout.readline()
        before = time.time_ns()
        with records.Monitor(0.005, process=child.pid, gpus=False) as monitor:
            time.sleep(0.1)
            child.communicate(b"\n")
            ended = time.time_ns()
    used = monitor.records.get("cpu_used_ram")
    times = [before, *(r.timestamp for r in used), ended]
    assert 50 < used[0].value < 100 and len(used) > 2 and times == sorted(times)
    assert min(r.value for r in monitor.records.get("cpu_utilization")) < 5
    with pytest.raises(OSError, match=f"cannot watch process {child.pid}"):
        records.Monitor(process=child.pid).start()
    with pytest.raises(RuntimeError, match="started and stopped"):
        records.Monitor().stop()


def test_a_monitor_reads_the_chosen_gpus_through_nvml():
    code = """if True:
        import json, plumb
        for gpus in True, [1], ["gpu-0"]:
            found = plumb.records.Monitor(cpu=False, gpus=gpus).start().stop()
            groups = found.groupby(None, lambda record: record.device).items()
            print(json.dumps({t.tag: {k: r.value for k, r in g.items()} for t, g in groups}))
        plumb.records.Monitor(gpus=[2]).start()"""
    paths = {"PYTHONPATH": str(PACKAGE), "LD_LIBRARY_PATH": str(PACKAGE.parent / "tests/nvml")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | paths, capture_output=True, timeout=60
    )
    both, second, first = map(json.loads, done.stdout.splitlines())
    assert both == {
        "gpu_used_memory": {"GPU-0": 1500, "GPU-1": 1500.000001},
        "gpu_free_memory": {"GPU-0": 78500, "GPU-1": 78499.999999},
        "gpu_total_memory": {"GPU-0": 80000, "GPU-1": 80000},
        "gpu_utilization": {"GPU-0": 25, "GPU-1": 26},
        "gpu_power_usage": {"GPU-0": 123.4},
    }
    assert (first[BUSY.tag], second[BUSY.tag]) == ({"GPU-0": 25}, {"GPU-1": 26})
    assert b"no GPU named '2'" in done.stderr


@contextmanager
def serving(pages):
    """Gives out the pages at /metrics, one for each request that has the token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.headers["Authorization"] == "Bearer secret"
            found = self.path == "/metrics" and pages
            self.send_response(401 if not allowed else 200 if found else 404)
            self.end_headers()
            self.wfile.write(pages.pop(0).encode() if allowed and found else b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_monitor_reads_a_servers_page():
    def page(busy, memory):
        return f"""nv_gpu_utilization{{gpu_uuid="A"}} {busy}\nnv_cpu_utilization 0.5
            nv_cpu_memory_used_bytes 2e6\nnv_cpu_memory_total_bytes {memory}\n"""

    def watch(url, token="secret"):
        return values(records.Monitor(100, metrics_url=url, token=token).start().stop())

    ours = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    pages = [page(0, 5e6), page(0.07, 5e6), page(0, ours), page(0, ours), "<html>", page(0, 5e6)]
    with serving(pages) as url:
        assert watch(url) == {"cpu_used_ram": [2, 2], "cpu_available_ram": [3, 3], BUSY.tag: [7]}
        assert watch(f"http://{url}/metrics")["cpu_utilization"] == [50 * os.cpu_count()]
        with pytest.raises(ValueError, match="no nv_cpu or nv_gpu metrics"):
            watch(url)
        with pytest.raises(PermissionError, match="401"):
            watch(url, None)
        assert watch(url) == {"cpu_used_ram": [2], "cpu_available_ram": [3]}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="is a server running there"):
            watch(f"127.0.0.1:{deaf.getsockname()[1]}")
