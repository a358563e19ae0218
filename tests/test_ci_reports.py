"""JUnit and Markdown reports, read by junitparser and by GitHub's own renderer."""

import json
import shlex
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import junitparser
import numpy as np
import onnx
import pytest
from serving import until
from support import DIGITS, f32, model, relu, save_results
from test_study_reports import search

BOTH = "--save-report r.xml --save-report r.md"
SAVED = "run --load-outputs good.json"
HEADINGS = {
    "passed": "PASSED",
    "failure": "FAILED",
    "skipped": "NO VERDICT",
    "error": "DID NOT FINISH",
}
HOSTILE = [
    "]]></failure><x>&amp;\"'",
    "a|b",
    "a\\|@everyone",
    "`tick`` ```",
    "' @everyone '",
    "<img src=x onerror=alert(1)><!--",
    "@octocat #1 GH-1 :smile: $x$ www.example.com http://example.com a@example.com",
    "[link](http://example.com) **bold** _it_ ~~out~~",
    "line\n### PASSED\r\n```\n\x01\x1b[2J\x7f\ufffe\uffff",
    "größe-名前",
]


def cases(path="r.xml"):
    """Each case's outcome by its name, after checking the counts that readers trust."""
    (suite,) = junitparser.JUnitXml.fromfile(path)
    found = {
        case.name: type(case.result[0]).__name__.lower() if case.result else "passed"
        for case in suite
    }
    counts = [list(found.values()).count(kind) for kind in ("failure", "error", "skipped")]
    assert [suite.tests, suite.failures, suite.errors, suite.skipped] == [len(found), *counts]
    root = ElementTree.parse(path).getroot()
    assert [int(root.get(key)) for key in ("failures", "errors")] == counts[:2]
    assert all(case.classname.count(".") == 1 for case in suite)
    return found


class Summary(HTMLParser):
    """What GitHub makes of a report: its tags, its rows, and its text inside and outside code."""

    def __init__(self, path="r.md"):
        super().__init__()
        self.tags, self.rows, self.open, self.prose, self.code = [], [], [], "", []
        self.feed(cmarkgfm.github_flavored_markdown_to_html(Path(path).read_text()))

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        self.open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, _):
        self.open.pop()

    def handle_data(self, text):
        if "code" in self.open:
            self.code.append(text)
        else:
            self.prose += text
        if {"td", "th"} & set(self.open):
            self.rows[-1][-1] += text


def assert_verdict(expected):
    outcomes = set(cases().values())
    assert expected in outcomes and not outcomes & ({"failure", "error"} - {expected})
    assert f" {HEADINGS[expected]}: plumb " in Summary().prose.strip().splitlines()[0]


@pytest.fixture
def files():
    relu()
    for name, values in {"good": (1, 2), "half": (1, 3), "nan": (1, np.nan)}.items():
        save_results(f"{name}.json", *({"y": f32(value), "z": f32(0)} for value in values))
    save_results("other.json", {"p": f32(1, 2), "q": f32(1), "r": f32(1)})
    head = "(float[N, 3] x) => (float[N, 3] y)"
    model(head + "{ [lost] y = Add(x, nowhere) }", "broken.onnx")
    model(head + "{ [mix] y = Softmax<axis=0>(x) }", "mixing.onnx")
    model(head + "{ y = my.Op(x) }", "custom.onnx", domains=', "my": 1')
    sums = "{ s = Sum(big, one, one, less) y = Add(x, s) }"
    model(head + sums, "sum.onnx", big=f32(2**25), one=f32(1), less=f32(-(2**25)))
    Path("tuned.json").write_text(json.dumps(search()))
    unsteady = {"model": "m", "concurrency": 1, "throughput": 5, "errors": 3}
    study = {"version": 1, "command": "bench", "passed": False, "points": [unsteady]}
    Path("failed.json").write_text(json.dumps(study))


QUICK = (
    "-d 0.05 --run-config-search-max-model-batch-size 1 --run-config-search-max-instance-count 1"
)


@pytest.mark.parametrize(
    ("line", "code", "verdict"),
    [
        (f"{SAVED} good.json", 0, "passed"),
        (f"{SAVED} half.json", 1, "failure"),
        (f"{SAVED} half.json --fail-fast", 1, "failure"),
        (f"{SAVED} half.json --min-pass-rate 50%", 0, "passed"),
        (f"{SAVED} half.json --min-pass-rate 51%", 1, "failure"),
        (f"{SAVED} nan.json --min-pass-rate 50% --validate", 1, "failure"),
        (f"{SAVED} good.json half.json", 1, "failure"),
        (f"{SAVED} --validate", 0, "passed"),
        ("run --load-outputs nan.json --validate", 1, "failure"),
        (SAVED, 2, "error"),
        (f"{SAVED} other.json", 1, "failure"),
        (f"{SAVED} other.json --exact-names", 2, "error"),
        (f"{SAVED} good.json --save-heatmaps good.json/x", 2, "error"),
        ("run model.onnx --ref", 0, "passed"),
        ("run model.onnx --ref --runner faulty:fault=run-crash", 2, "error"),
        ("run missing.onnx --ref", 2, "error"),
        ("run model.onnx --reff", 2, "error"),
        ("rnu model.onnx --ref", 2, "error"),
        ("run model.onnx --ref --save-report r.xml", 2, "error"),
        ("check lint model.onnx --ref", 0, "passed"),
        ("check lint broken.onnx --ref", 1, "failure"),
        ("check lint", 2, "error"),
        ("check batch mixing.onnx", 1, "failure"),
        ("surgeon sanitize model.onnx -o new.onnx --ref", 0, "passed"),
        ("surgeon sanitize sum.onnx -o new.onnx --fold-constants", 1, "failure"),
        ("surgeon sanitize custom.onnx -o new.onnx", 0, "skipped"),
        ("debug blame model.onnx --ref --runner faulty", 0, "passed"),
        ("debug blame mixing.onnx --ref --runner faulty", 1, "failure"),
        ("debug blame model.onnx --ref --runner faulty:fault=run-crash", 2, "error"),
        ("debug precision model.onnx --fp16 --atol 1", 0, "passed"),
        ("bench model.onnx --ref --request-count 5", 0, "passed"),
        (
            "bench model.onnx --runner paced:wrong_from=1 --check ref --request-count 5",
            1,
            "failure",
        ),
        (f"tune model.onnx {QUICK} --onnxrt --latency-budget 0.0001", 1, "failure"),
        ("report tuned.json", 0, "passed"),
        ("report tuned.json --latency-budget 1", 1, "failure"),
        ("report failed.json", 0, "skipped"),
    ],
)
def test_junit_has_a_failure_exactly_when_the_exit_code_is_1(plumb, files, line, code, verdict):
    plumb(f"{SAVED} good.json {BOTH}")
    plumb(f"{line} {BOTH}", code)
    assert_verdict(verdict)


def test_each_tensor_is_a_case_and_an_allowed_mismatch_is_no_pass(plumb, files):
    plumb(f"{SAVED} half.json --save-report R.XML --save-report R.Md", 1)
    assert cases("R.XML") == {"y": "failure", "z": "passed"}
    assert "2 against 3" in ElementTree.parse("R.XML").find(".//failure").text
    rows = [["FAILED", "y", "", "1", "0.333"], ["passed", "z", "", "0", "0"]]
    assert Summary("R.Md").rows[1:] == rows
    plumb(f"{SAVED} half.json --min-pass-rate 50% {BOTH}")
    assert cases() == {"y": "skipped", "z": "passed"}
    plumb(f"run model.onnx --ref {BOTH}")
    assert cases() == {"verdict": "passed"}
    assert "Nothing was compared" in Summary().prose


def test_the_summary_names_the_first_fault_and_its_next_command_finds_it(plumb, files):
    plumb(f"run mixing.onnx --ref --runner faulty {BOTH}", 1)
    summary = Summary()
    assert "First fault" in summary.prose and any("'mix' (Softmax" in c for c in summary.code)
    program, *words = shlex.split(summary.code[-1])
    plumb([*words, *BOTH.split()], 1)
    assert program == "plumb" and cases() == {"'mix' (Softmax)": "failure"}


def test_an_engine_lists_its_layers(plumb):
    plumb(f"convert {DIGITS} --cpu --no-verify -o model.plumb")
    layers = plumb.report(f"inspect engine model.plumb {BOTH}")["profiles"][0]["layers"]
    assert_verdict("skipped")
    assert [row[1] for row in Summary().rows[1:]] == [layer["name"] for layer in layers]
    plumb.refuses("inspect engine model.plumb --save-report r.html", ".json, .xml or .md")


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("debug repeat --until 9 {} --check sh -c 'touch started; exec sleep 60'", signal.SIGINT),
        ("bench model.onnx --ref -p 60000 {} --log-file started", signal.SIGKILL),
    ],
)
def test_a_command_that_is_stopped_leaves_an_error_and_no_earlier_pass(plumb, files, line, ending):
    plumb(f"{SAVED} good.json {BOTH}")
    with subprocess.Popen([plumb.program, *shlex.split(line.format(BOTH))], env=plumb.env) as job:
        try:
            until(lambda: Path("started").exists() and "PASSED" not in Path("r.md").read_text())
        finally:
            job.send_signal(ending)
    assert job.returncode in (130, -signal.SIGKILL)
    assert_verdict("error")
    assert ("stopped" if ending == signal.SIGINT else "was ended") in Summary().prose


def test_a_command_that_cannot_run_replaces_no_file_but_such_a_report(plumb, files):
    plumb(f"{SAVED} good.json --save-report r.json")
    Path("model.xml").write_text("<net/>")
    Path("README.md").write_text("# Mine")
    before = {name: Path(name).read_text() for name in ("model.xml", "README.md", "r.json")}
    plumb.refuses("run --ref" + "".join(f" --save-report {name}" for name in before), "no model")
    plumb.refuses("run model.xml --ref --save-report model.xml")
    assert before == {name: Path(name).read_text() for name in before}


def assert_inert(summary):
    ours = {"h3", "p", "strong", "code", "pre", "ul", "li", "table", "thead", "tbody", "tr"}
    assert set(summary.tags) <= ours | {"td", "th"} and summary.tags.count("h3") == 1
    assert not set(summary.prose) & set("@#<>$*`[]") and "GH-1" not in summary.prose
    assert "example.com" not in summary.prose and ":smile" not in summary.prose


@pytest.mark.parametrize("first", [2, 3, 4, 6, 8])
def test_hostile_names_stay_text(plumb, first):
    names = [HOSTILE[first], *HOSTILE[:first], *HOSTILE[first + 1 :]]
    save_results("a.json", {name: f32(1) for name in names} | {f"{names[0]} more": f32(1)})
    save_results("b.json", {name: f32(2) for name in names})
    plumb(f"run --load-outputs a.json b.json {BOTH}", 1)
    summary = Summary()
    assert_inert(summary)
    plain = {name for name in names if name.isprintable()}
    assert plain < set(cases()) and list(cases().values()).count("failure") == len(names)
    assert plain - {row[1] for row in summary.rows} == {"a\\|@everyone"}
    assert {row[3] for row in summary.rows[1:] if row[0] == "FAILED"} == {"1"}


def test_broken_utf8_and_names_that_look_alike_hide_no_failure(plumb):
    proto = model("(float[1] x) => (float[1] y) { y = Relu(x) }")
    for name in ["QQ", "\\xff\\xfe", "\\xff\\xfe (2)", "QQ", *HOSTILE]:
        output = f"out{len(proto.graph.node)}"
        proto.graph.node.append(onnx.helper.make_node("Add", ["x", name + "?"], [output], name))
    path = "@everyone `x` <b>.onnx"
    Path(path).write_bytes(proto.SerializeToString().replace(b"QQ", b"\xff\xfe"))
    report = plumb.report(f"check lint {shlex.quote(path)} --ref {BOTH}", 1)
    faults = [entry for entry in report["lint_entries"] if entry["level"] == "exception"]
    assert list(cases().values()) == ["failure"] * len(faults) and len(faults) > len(HOSTILE)
    assert_inert(Summary())


def test_a_summary_fits_a_comment_and_keeps_the_failures(plumb):
    names = [f"{i}{'`' * 3000}{'名' * 3000}{i}" for i in range(300)]
    save_results("a.json", {name: f32(i >= 290) for i, name in enumerate(names)})
    save_results("b.json", {name: f32(0) for name in names})
    plumb(f"run --load-outputs a.json b.json {BOTH}", 1)
    summary = Summary()
    assert Path("r.md").stat().st_size < 65536 and "20 of 300 rows" in summary.prose
    assert [row[1][:3] for row in summary.rows if row[0] == "FAILED"] == [
        n[:3] for n in names[290:]
    ]
    assert len(cases()) == 300
