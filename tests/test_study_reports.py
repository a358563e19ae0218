"""`plumb report`, and the forms that measurements are saved in."""

import csv
import json
import re
from pathlib import Path

import pytest
from browsing import BROWSER, HOSTILE, browse
from serving import Server, add, ensemble, scaling
from support import SAMPLES

PERF_CSV = """Concurrency,Inferences/Second,Client Send,Client Recv,p50 latency,p99 latency
1,100,5,1,9000,12000
4,300,5,1,13000,25000
"""

# Its numbers are N, and $ marks a space at the end of a line.
PERF_TEXT = """*** Measurement Settings ***
  Batch size: N
  Service Kind: TRITON
  Sending N benchmark requests
  Using synchronous calls for inference

Request concurrency: N
  Client: $
    Request count: N
    Throughput: N infer/sec
    p50 latency: N usec
    p90 latency: N usec
    p95 latency: N usec
    p97 latency: N usec
    p99 latency: N usec
    Avg HTTP time: N usec (send/recv N usec + response wait N usec)
  Server: $
    Inference count: N
    Execution count: N
    Successful request count: N
    Avg request latency: N usec (overhead N usec + queue N usec + compute N usec)

  Composing models: $
  twice, version: N
      Inference count: N
      Execution count: N
      Successful request count: N
      Avg request latency: N usec (overhead N usec + queue N usec + compute input N usec + \
compute infer N usec + compute output N usec)
Inferences/Second vs. Client p97 Batch Latency
Concurrency: N, throughput: N infer/sec, latency N usec
""".replace("$", "")

READER = """<script>
const all = query => [...document.querySelectorAll(query)];
const order = () => all('tbody tr').filter(r => !r.hidden).map(r => +r.cells[0].textContent);
const at = c => [c.cx.baseVal.value, c.cy.baseVal.value];
const seen = {heading: all('h1')[0].textContent, images: document.images.length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  dots: Object.fromEntries(all('.point').map(c => [parseInt(c.textContent.slice(1)), at(c)])),
  winner: at(all('g.winner circle')[0]), usual: at(all('g.default circle')[0]),
  front: [...all('.front')[0].points].map(p => [p.x, p.y]),
  budget: all('.limit path')[1].getBBox().x, bars: all('.bar').length,
  open: all('[data-open]').length, legend: all('.legend div').map(d => d.textContent),
  colours: new Set(all('g[data-series]').map(g => g.getAttribute('color'))).size,
  gain: all('.gain')[0].textContent, reasons: all('.reasons dd').map(d => d.textContent),
  stacks: all('.stack').length};
all('.legend div')[0].dispatchEvent(new Event('mouseover', {bubbles: true}));
seen.lit = all('g[data-series]:not(.dim) .point').length;
all('th button').find(b => b.textContent === 'p99, ms').click(); seen.sorted = order();
document.getElementById('only').click(); seen.failures = order();
document.body.textContent = 'SEEN' + JSON.stringify(seen) + 'SEEN';
</script>"""


def point(config, concurrency, throughput, p99, **more):
    stage = {"name": "m", "runner": "onnxrt", "threads": 2, "instances": 1, "max_batch_size": 8}
    return {
        "model": "m",
        "concurrency": concurrency,
        "batch_size": 1,
        "throughput": throughput,
        "throughput_interval": [throughput * 0.95, throughput * 1.05],
        "p99_ms": p99,
        "p99_ms_interval": [p99 * 0.9, p99 * 1.1],
        "max_ms": p99 * 2,
        "steady": True,
        "config": {"name": config, "stages": [stage]},
        "standing": {
            "passed": p99 * 1.1 <= 10,
            "miss": max(p99 * 0.11 - 1, 0),
            "score": throughput,
        },
    } | more


def search(name="fast"):
    """A search under a budget of 10 ms, which the fourth point wins."""
    times = {"name": "m", "requests": 9, "total_ms": 3, "queue_ms": 1, "infer_ms": 2}
    gpus = [{"tag": "gpu_used_memory", "value": 100 + i, "device": f"GPU-{i}"} for i in range(2)]
    return {
        "version": 1,
        "command": "tune",
        "passed": True,
        "subject": name,
        "points": [
            point("usual", 1, 100, 4),
            point("usual", 8, 150, 40, p99_ms_interval=[30, None]),
            point(name, 1, 90, 2),
            point(name, 4, 200 + 1 / 3, 8, server=[times], usage=gpus, mean_ms=4),
            point(name, 16, 400, 30),
            {"model": "m", "config": {"name": "huge"}, "failure": "out of memory"},
        ],
        "rejected": [{"what": "float16", "why": "it differs"}],
        "written": ["m.yaml"],
        "searches": [
            {
                "name": "m",
                "goals": [{"constraints": [{"tag": "perf_latency_p99", "max": 10}]}],
                "best_index": 3,
                "default_index": 0,
            }
        ],
    }


def save(study, path="in.json"):
    Path(path).write_text(json.dumps(study))


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_json_comes_back_as_it_went_in(plumb):
    study = search(HOSTILE + "\u00e9\n")
    study["points"][2] |= {"concurrency": 0, "request_rate": 0.1, "parts": [point("p", 1, 2, 3)]}
    save(study)
    found = plumb.report("report in.json")
    plumb("report report.json -o again.json")
    assert Path("again.json").read_bytes() == Path("report.json").read_bytes()
    for key in ("throughput", "throughput_interval", "p99_ms_interval", "standing"):
        assert [p[key] for p in found["points"][:5]] == [p[key] for p in study["points"][:5]]
    assert found["points"][2]["request_rate"] == 0.1 and "concurrency" not in found["points"][2]
    assert found["points"][2]["parts"][0]["p99_ms"] == 3 and "request_rate" not in found["best"]
    assert found["best"] == found["points"][3] and found["default"] == found["points"][0]
    assert found["best"]["config"]["threads"] == 2 and found["nearest"] is None
    assert found["best"]["config"]["name"] == study["subject"]
    assert found["gain"] == pytest.approx(2.00333, 1e-5)


def test_outcome_tells_a_gain_from_a_tie(plumb):
    study = search()
    save(study)
    text = plumb("report in.json")
    assert "throughput is 2.00 times the default's (1.81 to 2.21)" in text
    assert "Left out float16: it differs" in text and "plumb serve m.yaml" in text
    assert "40.0 (30.0 or more)" in text and Path("report.html").exists()
    study["points"][0]["throughput_interval"][1] = 191
    save(study)
    assert "ties with the default's" in plumb("report in.json")


def test_budget_goes_by_the_upper_end_and_by_sound_points(plumb):
    study = search()
    save(study)
    found = plumb.report("report in.json --latency-budget 35")
    assert found["best"]["concurrency"] == 16 and found["written"] == []
    assert plumb.report("report in.json --latency-budget 32")["written"] == ["m.yaml"]
    assert plumb.report("report in.json --latency-budget 79")["default"]["concurrency"] == 1
    assert plumb.report("report in.json --latency-budget 80")["default"]["concurrency"] == 8
    text = plumb("report in.json --latency-budget 2 -o out.json", 1)
    assert "p99 latency may be 2.20 ms, 10.0% over the limit of 2" in text
    found = json.loads(Path("out.json").read_text())
    assert not found["passed"] and found["best"] is None and found["nearest"]["p99_ms"] == 2
    study["points"][4]["mismatches"] = 1
    save(study)
    assert plumb.report("report in.json --latency-budget 35")["best"]["concurrency"] == 4


def test_the_constraints_of_a_yaml_judge_too(plumb):
    def judged(yaml, code=0, more=""):
        Path("c.yaml").write_text(yaml)
        return plumb.report(f"report in.json -f c.yaml {more}", code)["best"]

    save(search())
    save(search("other"), "more.json")
    assert judged("latency_budget: 35")["concurrency"] == 16
    assert judged("latency_budget: 35", more="--latency-budget 10")["concurrency"] == 4
    assert judged("constraints: {perf_throughput: {min: 300}}", 1) is None
    own = "profile_models: {m: {constraints: {perf_latency_p99: {max: 1}}}}"
    assert judged(own, 1) is None
    plumb("report in.json more.json -f c.yaml", 1)
    Path("c.yaml").write_text(own.replace("{m:", "{n:"))
    plumb.refuses("report in.json -f c.yaml", "constraints", "'n'")
    save(search() | {"passed": False, "unfinished": True})
    assert "cut short" in plumb("report in.json --latency-budget 35", 1)


def test_a_search_that_confirmed_nothing_gets_no_winner_under_its_own_budget(plumb):
    study = search() | {"passed": False, "written": []}
    study["searches"][0] |= {"best_index": None, "nearest_index": 3}
    save(study)
    assert plumb.report("report in.json --latency-budget 10", 1)["best"] is None
    assert plumb.report("report in.json --latency-budget 35")["best"]["concurrency"] == 16


def test_files_of_perf_analyzer_become_series_with_no_verdict(plumb):
    Path("a.csv").write_text(PERF_CSV)
    Path("b.csv").write_text(PERF_CSV.replace("4,300", "4,350"), "utf-16", newline="\r\n")
    found = plumb.report("report a.csv b.csv --latency-budget 25 -o page.html")
    assert [p["config"]["name"] for p in found["points"]] == ["a.csv"] * 2 + ["b.csv"] * 2
    assert found["best"]["throughput"] == 350 and found["best"]["p99_ms_interval"] is None
    assert "PASSED" not in Path("page.html").read_text()


def test_bench_writes_as_perf_analyzer_does_and_reads_it_back(plumb):
    add("twice", scaling(2), "max_batch_size: 4")
    add("both", config=ensemble(["x"], ["y"], ("twice", {"x": "x"}, {"y": "y"})))
    flags = (
        "--request-count 50 --percentile 97 --verbose-csv -f out/perf.csv --save-report own.json"
    )
    Path("out").mkdir()
    with Server(plumb, "models --runner ref") as server:
        url = f"127.0.0.1:{server.ports['http']}"
        text = plumb(f"bench -m both -u {url} {flags}", (0, 1))
    Path("perf.txt").write_text(text)
    (found,) = json.loads(Path("own.json").read_text())["points"]
    text = re.sub(r"(?m)^(    95% intervals: |\[).*\n", "", text)
    assert re.sub(r"\b[\d.]+\b", "N", text) == PERF_TEXT
    (step,) = rows("out/twice_v1.perf.csv")
    assert abs(int(step["Server Compute Infer"]) - found["server"][1]["infer_ms"] * 1e3) < 1
    assert list(rows("out/perf.csv")[0])[-4:-1] == [
        "p97 latency",
        "p99 latency",
        "request/response",
    ]
    for path in ("perf.txt", "out/perf.csv"):
        (read,) = plumb.report(f"report {path}")["points"]
        assert read["throughput"] == pytest.approx(found["throughput"], 1e-5)
        for key in ("p50_ms", "p99_ms", "wait_ms"):
            assert -1e-9 <= found[key] - read[key] < 1e-3


def test_csv_has_every_point_and_no_formula(plumb):
    save(search('=1+1,"x"'))
    plumb("report in.json -o out.CSV")
    table = rows("out.CSV")
    assert [r["verdict"] for r in table] == ["pass", "miss", "pass", "winner", "miss", "failed"]
    assert table[3]["config"] == '\'=1+1,"x"' and float(table[3]["throughput"]) == 200 + 1 / 3
    assert table[3]["gpu_used_memory"] == "201" and table[3]["max_batch_size"] == "8"
    assert table[1]["p99_ms_high"] == "inf" and table[5]["throughput"] == ""
    assert table[5]["failure"] == "out of memory"


def test_export_has_the_tables_of_model_analyzer(plumb):
    study = search()
    study["points"][0]["parts"] = [point("a", 1, 60, 4), point("b", 2, 40, 3)]
    save(study)
    plumb("report in.json -e out")
    assert Path("out/results/metrics-model-inference.csv").read_text().splitlines()[:3] == [
        "Model,Batch,Concurrency,Model Config Path,Instance Group,Max Batch Size,"
        "Satisfies Constraints,Throughput (infer/sec),p99 Latency (ms)",
        f"m,1,4,fast,1:CPU,8,Yes,{200 + 1 / 3},8",
        'm,"1,1","1,2",usual,1:CPU,8,Yes,"100, [60,40]","3.5, [4,3]"',
    ]
    gpus = rows("out/results/metrics-model-gpu.csv")
    assert {r["GPU UUID"]: r["GPU Memory Usage (MB)"] for r in gpus} == {
        "GPU-0": "100",
        "GPU-1": "101",
    }
    Path("brief.yaml").write_text(
        "inference_output_fields: [concurrency, gpu_used_memory]\n"
        "report_model_configs: {fast: {plots: {p: {title: Memory, x_axis: perf_latency_p99,"
        " y_axis: gpu_used_memory}}}}\n"
    )
    plumb("report in.json -e out -f brief.yaml")
    table = rows("out/results/metrics-model-inference.csv")
    assert table[0] == {"Concurrency": "4", "GPU Memory Usage (MB)": "201"} and len(table) == 4
    assert "<h2>Memory: fast</h2>" in Path("out/reports/result_summary.html").read_text()


def test_bad_input_is_refused(plumb):
    for change, words in [
        ({"version": 2}, "upgrade Plumb"),
        ({"points": None}, "no report of `plumb bench`"),
        ({"points": [{"p99_ms": "fast"}]}, "points: item 0: p99_ms: it must be a number"),
        ({"searches": [{"best_index": 6}]}, "best_index"),
    ]:
        save(search() | change)
        plumb.refuses("report in.json", "in.json", words)
    save(search())
    Path("notes.txt").write_text("[I] nothing of note\n")
    plumb.refuses("report notes.txt", "notes.txt", "perf_analyzer")
    plumb.refuses("report", "checkpoints/measurements.db")
    plumb.refuses("report in.json -n fats", "did you mean 'fast'")
    plumb.refuses("report in.json -o out.pdf", ".json, .html, .csv, .xml or .md")
    plumb.refuses("report in.json -o ./in.json", "in.json")
    plumb.refuses("report in.json --latency-budget 0", "above 0")
    assert not Path("report.html").exists()


@pytest.mark.skipif(not BROWSER, reason="there is no Chromium")
def test_page_draws_the_search_and_keeps_names_as_text(release):
    save(search(HOSTILE + "x" * 400))
    release("report in.json")
    seen = browse("report.html", READER)
    dots = {int(number): place for number, place in seen["dots"].items()}
    assert seen["heading"] == "PASSED" and not seen["images"] and not seen["overflows"]
    assert sorted(dots, key=lambda n: dots[n][0]) == [3, 1, 4, 5, 2]
    assert sorted(dots, key=lambda n: dots[n][1]) == [5, 4, 2, 1, 3]
    assert seen["winner"] == dots[4] and seen["usual"] == dots[1]
    assert seen["front"] == [dots[n] for n in (3, 1, 4, 5)]
    assert (seen["budget"] - dots[4][0]) / (dots[4][0] - dots[1][0]) == pytest.approx(0.5, 0.01)
    assert seen["bars"] == 10 and seen["open"] == 1 and seen["stacks"] == 1
    assert seen["colours"] == 2 and seen["legend"][0].startswith(HOSTILE) and seen["lit"] == 3
    assert "2.00 times" in seen["gain"] and seen["reasons"] == ["it differs", "out of memory"]
    assert seen["sorted"] == [3, 1, 4, 5, 2, 6] and seen["failures"] == [5, 2, 6]


def test_a_report_of_the_first_version_opens_whole(plumb):
    stored = json.loads((SAMPLES / "study-1.json").read_text())
    again = plumb.report(f"report {SAMPLES}/study-1.json")
    assert {key: again[key] for key in stored if key != "plumb"} | {
        "plumb": stored["plumb"]
    } == stored
