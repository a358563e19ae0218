"""A mapped file that another process cuts short."""

from pathlib import Path

import numpy as np
import pytest
from injecting import ALLOCATION, CUT, WRITE, Sweep, timeless
from support import model, normal

SCALE = "(float[20000] x) => (float[20000] y) { a = Mul(x, w) y = Relu(a) }"


def furnish(plumb):
    """Each file is large enough to be mapped."""
    model(SCALE, w=normal(20000))
    np.savez("in.npz", x=normal(20000, seed=1))
    plumb("surgeon sanitize model.onnx --no-verify -o split.onnx --save-external-data weights")


def cut_at_each_step(plumb, place, line, path, left):
    sweep = Sweep(plumb, place, CUT)
    furnish(plumb)
    if path == "model.plumb":
        sweep.env["PRELOADED"] = str(plumb.build / "lib/plumb/devices/cpu.so")
        plumb("convert model.onnx --runner cpu:threads=1 --no-verify -o model.plumb")
    size = Path(path).stat().st_size
    sweep.shared.cut_path, sweep.shared.cut_size = path.encode(), left % size
    noticed = []

    def judge(outcome, clean):
        assert not outcome.litter
        if outcome.code == 2:
            assert path in outcome.printed.partition("[!] ")[2]
            assert "PASSED | Runtime" not in outcome.printed
            noticed.append("by another process" in outcome.printed)
        elif outcome.code != clean.code:
            # To lint, a file that is cut before it is opened is a finding.
            assert "lint" in line and "cut short" in outcome.printed and not any(noticed)
        else:
            assert timeless(outcome.printed) == timeless(clean.printed)
        for name, content in outcome.files.items():
            if name.startswith("old/") and content != b"old":
                assert timeless(content) == timeless(clean.files[name])

    sweep.over(line, judge)
    assert any(noticed)


# A read past the last page gets SIGBUS. Within that page it gets zeros, and nothing else tells.
@pytest.mark.parametrize("left", [5000, -8], ids=["pages", "bytes"])
@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("run split.onnx --ref --ref --save-outputs old/out.npz", "weights"),
        ("run --load-outputs in.npz in.npz", "in.npz"),
        ("run model.plumb", "model.plumb"),
        ("surgeon sanitize model.onnx --no-verify -o old/new.onnx", "model.onnx"),
    ],
)
def test_a_file_cut_at_any_step_is_named_and_nothing_is_made_of_it(release, line, path, left):
    cut_at_each_step(release, ALLOCATION, line, path, left)


@pytest.mark.parametrize(
    "line",
    [
        "run split.onnx --onnxrt",
        "check lint split.onnx",
        "debug blame split.onnx --ref --onnxrt -j 1",
    ],
)
def test_weights_cut_under_a_worker_are_no_fault_of_the_runtime_or_the_model(release, line):
    cut_at_each_step(release, WRITE, line, "weights", 5000)


def test_a_file_that_is_replaced_whole_disturbs_nothing(plumb):
    furnish(plumb)
    Path("swap.py").write_text(
        "import os, numpy\n"
        "def compare_outputs(a, b):\n"
        "    os.replace('in.npz', 'model.onnx')\n"
        "    return {'y': True}\n"
    )
    assert "PASSED" in plumb("run model.onnx --ref --ref --compare-func-script swap.py")
