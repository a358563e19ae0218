"""Flags, help, and what the terminal shows."""

import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import DIGITS, SAMPLES, f32, relu, save_results

COMMANDS = [
    "run",
    "inspect model",
    "inspect data",
    "data to-input",
    "data convert",
    "doctor",
    "serve",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_fits_100_columns(plumb, command):
    text = plumb(f"{command} --help")
    assert f"Examples:\n  plumb {command}" in text and command in plumb("--help")
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rnu", "did you mean 'run'"),
        ("inspect modle", "did you mean 'inspect model'"),
        ("inspect model", "MODEL"),
        ("template trt-network", "not offered"),
        ("run model.onnx", "nothing to run"),
        ("run --onnxrt", "no model"),
        ("run missing.onnx --onnxrt", "missing.onnx"),
        ("run model.engine --trt", "only ONNX"),
        ("run model.onnx --onnxrt --model-type onxx", "not one of onnx, frozen"),
        ("run model.onnx --onxrt", "did you mean --onnxrt"),
        ("run model.onnx --onnxrt --save-o x", "could be '--save-outputs'"),
        ("run model.onnx --onnxrt --gen-script x.py", "--gen-script is not offered"),
        ("run model.onnx --onnxrt --use-dla", "--use-dla is for TensorRT"),
        ("run model.onnx --onnxrt --onnx-outputs yy", "no tensor named 'yy'"),
        ("run model.onnx --onnxrt --onnx-exclude-outputs y", "every output is excluded"),
        ("run model.onnx --onnxrt --input-shapes z:[1,3]", "no input named 'z'"),
        ("run model.onnx --onnxrt --input-shapes x:[1,4]", "does not fit"),
        ("run model.onnx --onnxrt --input-shapes x:[1x3]", "not a size"),
        ("run model.onnx --onnxrt --input-shapes x:[99999999999,3]", "GB"),
        ("run model.onnx --onnxrt --val-range [2,1]", "lower bound first"),
        ("run model.onnx --onnxrt --val-range X:[0,1]", "did you mean 'x'"),
        ("run model.onnx --onnxrt --iterations 0", "--iterations"),
        ("run model.onnx --onnxrt --atol 1", "nothing to be compared"),
        ("run model.onnx --onnxrt --onnxrt --atol nan", "not a number"),
        ("run model.onnx --onnxrt --onnxrt --atol -1", "from 0"),
        ("run model.onnx --onnxrt --onnxrt --check-error-stat mode", "elemwise, max"),
        ("run model.onnx --onnxrt --onnxrt --min-pass-rate 99", "0.99 or 99%"),
        ("run model.onnx --onnxrt --save-report r.txt", ".json, .html, .xml or .md"),
        ("run model.onnx --onnxrt --save-outputs no/such/folder.npz", "no/such/folder.npz"),
    ],
)
def test_a_bad_command_line_gets_one_clear_message(plumb, line, words):
    relu()
    plumb.refuses(line, words)


def test_polygraphys_spellings_work(plumb):
    relu()
    plumb(
        "run --onnxrt --input-shape x,2x3 --iters=3 --valid --seed 9 --seed 1 "
        "--execution-providers CPU --layerwise --write-outputs out.npz --val-r [-1,1] model.onnx"
    )
    assert {name: y.shape for name, y in np.load("out.npz").items()} == {
        f"0/{i}/y": (2, 3) for i in range(3)
    }


def test_a_dropped_use_of_a_flag_and_a_self_comparison_are_named(plumb):
    relu()
    text = plumb("run model.onnx --runner onnxrt:model=./model.onnx --onnxrt --atol y:0 --atol 5")
    assert "[W] --atol y:0 is not used" in text and "compared with itself" in text


@pytest.fixture
def mismatch():
    good = {f"t{i}": np.linspace(1, 2, 60, dtype=np.float32).reshape(6, 10) for i in range(200)}
    bad = {name: value.copy() for name, value in good.items()}
    for i in range(50, 200):
        bad[f"t{i}"][2, 3] += 0.5
    np.savez("a.npz", **bad)
    np.savez("b.npz", **good)
    return "run --load-outputs a.npz b.npz"


def test_a_failure_fits_one_screen(plumb, mismatch):
    text = plumb(mismatch, 1)
    assert len(text.splitlines()) <= 24 and "\033" not in text
    assert "FAILED | Output: 't50' | Difference exceeds tolerance (rel=1e-05, abs=1e-05)" in text
    assert "at (2, 3): 1.8898305 against 1.3898305" in text
    assert (
        re.search(r"1e-01 to 1e\+00 +1 #", text)
        and "150 of 200 tensors fail; 50 pass before" in text
    )
    assert re.fullmatch(
        r"\[E\] FAILED \| Runtime: [\d.]+s \| Command: \S+ " + mismatch, text.splitlines()[-1]
    )


def test_verbosity_adds_tensors_then_positions(plumb, mismatch):
    assert plumb(f"{mismatch} -v", 1).count("| Output: ") == 200
    assert plumb(f"{mismatch} -vv", 1).count("Mismatch at (2, 3)") == 150
    assert "[I]" not in plumb(f"{mismatch} -q", 1)
    assert plumb(f"{mismatch} --silent", 1) == plumb(f"{mismatch} --log-file log", 1) == ""
    assert "FAILED | Runtime" in Path("log").read_text()


def on_terminal(plumb, line, **env):
    ours, theirs = pty.openpty()
    subprocess.run(
        [plumb.program, *line.split()],
        stdout=theirs,
        stderr=theirs,
        env=plumb.env | {"TERM": "xterm"} | env,
    )
    text = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return text


def test_a_terminal_gets_colour_and_progress(release, mismatch):
    assert "\033[31m[E] FAILED" in on_terminal(release, mismatch)
    assert "\033[31m" not in on_terminal(release, mismatch, NO_COLOR="1")
    assert "\r\033[KRunning" in on_terminal(
        release, f"run {DIGITS} --runner faulty:fault=run-hang --timeout 1.5"
    )


def test_a_name_cannot_forge_a_line_or_command_the_terminal(plumb):
    name = "y\n[I] PASSED | Runtime: 0s\033[2J"
    save_results("a.json", {name: f32(1), "extra\n[I] PASSED": f32(1)})
    save_results("b.json", {name: f32(2)})
    text = plumb("run --load-outputs a.json b.json", 1)
    assert "\033" not in text and "\n[I] PASSED" not in text


def test_compare_script_judges(plumb):
    save_results("a.json", {"y": f32(1)}, {"y": f32(2)})
    save_results("b.json", {"y": f32(-1)}, {"y": f32(-3)})
    Path("judge.py").write_text(
        "from polygraphy.comparator import CompareFunc\n"
        "compare_outputs = CompareFunc.simple(atol=5)\n"
        "def magnitudes(a, b): return {'y': abs(a['y']) == abs(b['y'])}\n"
        "def broken(a, b): return True\n"
        "def truthy(a, b): return {'y': [False, False]}\n"
    )
    run = "run --load-outputs a.json b.json --compare-func-script judge.py"
    plumb(run)
    assert "Passed: 1/2" in plumb(f"{run}:magnitudes", 1)
    plumb.refuses(f"{run}:broken", "judge.py failed")
    assert "must be True or False" in plumb.refuses(f"{run}:truthy", "judge.py failed")


def test_inspect_model_shows_more_when_asked(plumb):
    line = f"inspect model {SAMPLES}/subgraph.onnx"
    brief, layers = plumb(line, PLUMB_RUNTIME_PATH=""), plumb(f"{line} --show layers")
    assert "{x [dtype=float32, shape=('N', 2)]}" in brief and "local::Twice | 1 Node(s)" in brief
    assert "[Op: If]" not in brief and "[Op: If]" in layers and "Subgraph" not in layers
    full = plumb(f"{line} --mode full")
    assert (
        "---- 1 Subgraph Output(s) ----" in full and "alpha = 0.25" in full and "[1.5 -2]" in full
    )


def test_inspect_data_gives_numpys_statistics(plumb):
    x = np.random.default_rng(0).standard_normal((3, 200_000))
    np.save("x.npy", x)
    text = plumb("inspect data x.npy --histogram --show-values -n2")
    expected = {
        "mean": x.mean(),
        "std-dev": x.std(),
        "median": np.median(x),
        "min": x.min(),
        "avg-magnitude": abs(x).mean(),
        "p95": np.quantile(x, 0.95),
    }
    for key, value in expected.items():
        assert f" {key}={value:.5g}" in text
    assert f"max={x.max():.5g} at {divmod(int(x.argmax()), 200_000)}" in text
    assert [int(n) for n in re.findall(r" to \S+ +(\d+)", text)] == np.histogram(x)[0].tolist()
    assert text.count("...") == 3


def test_a_repeated_flag_is_a_warning_in_a_command_that_cannot_be_strict(plumb):
    assert "only the last counts" in plumb(f"inspect model {DIGITS} --show attrs --show layers")


def test_a_list_may_end_in_a_model_once_the_operand_is_given(plumb):
    relu()
    line = "debug reduce model.onnx -o small.onnx --artifacts log.txt candidate.onnx"
    plumb.refuses(f"{line} --fail-code 1 --ignore-fail-code 2", "not both")
