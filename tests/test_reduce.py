"""`debug reduce` and `debug repeat`, the check that judges for them, and Ctrl-C."""

import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import checked, dims_of, f32, i64, model, normal, runtime

GRAPH = """(float[N,2] x) => (float[N,2] y, float[N,2] z) { [n_stem] a = Abs(x)
  [n_left] b = Sub(three, a) [n_right] c = Exp(x) [n_gap] d = Sub(b, c) [n_root] e = Sqrt(d)
  [n_head] y = Tanh(e) [n_side] z = Neg(b) }"""
REDUCE = "debug reduce model.onnx -o small.onnx"


@pytest.fixture(autouse=True)
def graph():
    model(GRAPH, three=f32(3))


def holds(*names):
    """Flags for a check that is bad while the candidate has all these nodes."""
    script = " && ".join(f"grep -q n_{name} polygraphy_debug.onnx" for name in names)
    return f"--fail-code 0 --check sh -c '{script}'"


def nodes_of(path):
    return [node.name.removeprefix("n_") for node in checked(path).graph.node]


@pytest.mark.parametrize("mode", ["bisect", "linear"])
@pytest.mark.parametrize(
    "names",
    [["stem"], ["right"], ["root"], ["side"], ["left", "gap"], ["head", "side"]],
    ids="-".join,
)
def test_only_what_the_check_needs_is_left(plumb, mode, names):
    plumb(f"{REDUCE} --mode {mode} {holds(*names)}")
    assert nodes_of("small.onnx") == names


def test_one_end_may_be_kept_and_the_nearest_good_model_saved(plumb):
    plumb(f"{REDUCE} --no-reduce-inputs --min-good good.onnx {holds('gap')}")
    assert nodes_of("small.onnx") == ["stem", "left", "right", "gap"]
    assert nodes_of("good.onnx") == ["stem", "left", "right"]
    plumb(f"{REDUCE} --no-reduce-outputs {holds('gap')}")
    assert nodes_of("small.onnx") == ["gap", "root", "head"]


def test_what_is_cut_has_its_true_value_for_every_sample(plumb):
    np.savez("a.npz", x=f32(0.1, 0.2)[None])
    np.savez("b.npz", x=f32(0.1, 1, 0.3, 0.4).reshape(2, 2))
    run = "run polygraphy_debug.onnx --onnxrt --validate --load-inputs polygraphy_debug_inputs.npz"
    flags = "--load-inputs a.npz b.npz --save-inputs true.npz --fail-code 1"
    plumb(f"{REDUCE} {flags} --check {plumb.program} {run}")
    assert nodes_of("small.onnx") == ["root"]
    report = plumb.report("run small.onnx --onnxrt --validate --load-inputs true.npz", 1)
    assert report["runners"][0]["iterations"] == 2
    assert not list(Path().glob("polygraphy_debug*.[on]*"))


def test_shapes_are_frozen_so_that_any_input_will_do(plumb):
    model(
        """(float[N,6] x) => (y) { a = Relu(x) s = Shape<end=1>(a) t = Concat<axis=0>(s, rest)
      b = Neg(a) [n_view] c = Reshape(b, t) y = Abs(c) }""",
        rest=i64(2, 3),
    )
    plumb(f"{REDUCE} --model-input-shapes x:[4,6] {holds('view')}")
    (given,) = checked("small.onnx").graph.input
    assert dims_of(given) == [4, 6]
    assert runtime("small.onnx", b=normal(4, 6))["c"].shape == (4, 2, 3)


def test_a_model_that_nothing_runs_is_cut_by_its_declared_types(plumb):
    model(
        "(float[2] x) => (float[2] y) <float[2] b> { a = Relu(x) [n_own] b = my.Op(a) y = Neg(b) }",
        domains=', "my": 1',
    )
    assert "Nothing at hand runs" in plumb(f"{REDUCE} {holds('own')}")
    assert nodes_of("small.onnx") == ["own"]


def test_a_replay_is_not_run_again(plumb):
    plumb(f"{REDUCE} {holds('root')}")
    os.rename("polygraphy_debug_replay.json", "old.json")
    plumb(f"{REDUCE} --load-debug-replay old.json --check touch ran")
    assert nodes_of("small.onnx") == ["root"] and not Path("ran").exists()


def test_the_user_may_answer(plumb):
    model("(float[2] x) => (y) { [n_one] a = Relu(x) [n_two] y = Neg(a) }")
    text = plumb(REDUCE, stdin="f\nwhat?\nFail\r\n f\n")
    assert nodes_of("small.onnx") == ["two"] and text.count("[p]ass or [f]ail") == 4
    plumb.refuses(REDUCE, "no answer", "--check")


def test_a_check_that_cannot_guide_is_refused_at_once(plumb):
    plumb.refuses(f"{REDUCE} --check true", "whole model good")
    plumb.refuses(f"{REDUCE} --check ./missing", "cannot start './missing'")
    plumb.refuses(f"{REDUCE} --fail-code 0 --check mkdir once", "bad and then good")
    plumb.refuses(f"{REDUCE} --fail-regex ( --check true", "regular expression")
    assert not Path("small.onnx").exists() and not Path("polygraphy_debug.onnx").exists()
    assert "every candidate bad" in plumb(f"{REDUCE} --check false")


@pytest.mark.parametrize("name", ["polygraphy_debug.onnx", "polygraphy_debug_inputs.npz"])
def test_a_file_in_the_candidates_place_is_not_lost(plumb, name):
    Path(name).write_text("mine")
    plumb.refuses(f"{REDUCE} --check false", name, "there already")
    assert Path(name).read_text() == "mine"


def test_artifacts_are_sorted_and_never_overwritten(plumb):
    script = "cp info.json out.txt; grep -q '[02]$' info.json"
    line = "debug repeat --iter-info info.json --artifacts out.txt --art-dir kept"
    for until in (3, 3, "bad", "good"):
        plumb(f"{line} --until {until} --check sh -c {shlex.quote(script)}")
    found = {
        kind: sorted(json.loads(p.read_text())["iteration"] for p in Path("kept", kind).iterdir())
        for kind in ("good", "bad")
    }
    assert found == {"good": [0, 0, 0, 0, 2, 2], "bad": [1, 1, 1]}
    assert not Path("info.json").exists()


@pytest.mark.parametrize(
    ("flags", "script", "outcome"),
    [
        ("", "exit 3", "bad"),
        ("--fail-code 1 2", "exit 3", "good"),
        ("--ignore-fail-code 3", "exit 3", "good"),
        ("--fail-code -11", "kill -SEGV $$", "bad"),
        (
            r"--fail-regex nothing '(?i)out\s+(?P<e>e\w+)'",
            r"printf '\377OUT '; echo érr Err >&2",
            "good",
        ),
        (
            r"--fail-regex nothing '(?i)out\s+(?P<e>\w+r)\b'",
            r"printf '\377OUT '; echo érr >&2",
            "bad",
        ),
        ("--check-timeout 0.2", "sleep 600", "hung"),
    ],
)
def test_what_makes_an_iteration_bad(plumb, flags, script, outcome):
    plumb(
        f"debug repeat --until 1 --save-report r.json {flags} --check sh -c {shlex.quote(script)}"
    )
    assert [row["outcome"] for row in json.loads(Path("r.json").read_text())["log"]] == [outcome]


def test_the_checks_output_is_shown_as_asked_and_as_text(plumb):
    def shown(flags, code):
        script = rf"printf 'sa''id\033[2J\n'; exit {code}"
        return "| said\\x1b" in plumb(
            f"debug repeat --until 1 {flags} --check sh -c {shlex.quote(script)}"
        )

    assert [shown("", 0), shown("", 1)] == [False, True]
    assert [shown("--show-output", 0), shown("--hide-fail-output", 1)] == [True, False]


def processes_here():
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink() == Path.cwd() and int(link.parent.name) != os.getpid():
                found.append((link.parent / "cmdline").read_text())
        except OSError:
            continue
    return found


def interrupt(plumb, line, ready, group):
    """Sends Ctrl-C, as a terminal does or to Plumb alone, once `ready` says so."""
    command = [plumb.program, *shlex.split(line)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=plumb.env, start_new_session=True, **options) as running:
        while not ready():
            assert running.poll() is None, running.stdout.read()
            time.sleep(0.02)
        (os.killpg if group else os.kill)(running.pid, signal.SIGINT)
        text = running.communicate(timeout=60)[0]
    assert running.returncode == 130, text
    for _ in range(100):
        time.sleep(0.02 * len(processes_here()))
    assert not processes_here()
    return text


@pytest.mark.parametrize("group", [True, False], ids=["terminal", "alone"])
def test_ctrl_c_leaves_the_best_model_and_the_search_goes_on(plumb, group):
    script = """grep -q n_root polygraphy_debug.onnx || exit 0
      grep -q n_stem polygraphy_debug.onnx || test -e stuck || { touch stuck; sleep 99 & sleep 99; }
      exit 1"""
    line = f"{REDUCE} --state state.json --check sh -c {shlex.quote(script)}"
    assert "--state state.json" in interrupt(plumb, line, Path("stuck").exists, group)
    assert nodes_of("small.onnx") == ["stem", "left", "right", "gap", "root"]
    assert not Path("polygraphy_debug.onnx").exists()
    skipping = json.loads(Path("state_skip_current.json").read_text())
    assert len(skipping) == len(json.loads(Path("state.json").read_text())) + 1
    assert "from the replay" in plumb(line)
    assert nodes_of("small.onnx") == ["root"]


@pytest.mark.parametrize("group", [True, False], ids=["terminal", "alone"])
def test_ctrl_c_leaves_the_culprits_so_far_and_blames_no_killed_worker(plumb, group):
    faults = "plant=n_stem|op|Neg|always,plant=n_right|hang||n_gap"
    line = f"debug blame model.onnx --ref --runner planted:{faults} --timeout 3"
    line += " -v --log-file log --save-report r.json"

    def ready():
        return (
            Path("log").exists() and "Trying" in Path("log").read_text() and time.sleep(1) is None
        )

    interrupt(plumb, line, ready, group)
    report = json.loads(Path("r.json").read_text())
    assert report["stopped"] and not report["passed"]
    assert [culprit["node"] for culprit in report["culprits"]] == ["n_stem"]
    assert "crashed" not in Path("polygraphy_debug_replay.json").read_text()


@pytest.mark.parametrize("name", ["log", "turn", "product", "dead"])
def test_nodes_on_weights_and_dead_nodes_are_cut_like_others(plumb, name):
    model(
        """(float[2,2] x) => (y) { [n_log] a = Log(w) [n_turn] b = Transpose(a) c = Relu(x)
      [n_dead] d = Cos(c) [n_product] e = MatMul(c, b) y = Neg(e) }""",
        w=normal(2, 2),
    )
    plumb(f"{REDUCE} {holds(name)}")
    assert nodes_of("small.onnx") == [name]


def test_a_stale_state_is_found_out(plumb):
    plumb(f"{REDUCE} --state state.json {holds('root')}")
    plumb.refuses(f"{REDUCE} --state state.json --check true", "another search")


def test_no_other_file_is_written_over(plumb):
    Path("mine").write_text("mine")
    plumb.refuses("debug repeat --until 1 --iter-info mine --check true", "there already")
    line = "debug reduce model.onnx -o out/small.onnx --external-data-size-threshold 0"
    plumb(f"{line} --save-external-data mine {holds('left')}")
    plumb.refuses(f"{line} --save-external-data w --min-good g.onnx --check false", "share")
    assert Path("mine").read_text() == "mine" and nodes_of("out/small.onnx") == ["left"]
