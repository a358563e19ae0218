"""Replays the seeds and the findings of `make fuzz` through the fuzz targets."""

import re
import subprocess
from pathlib import Path

import fuzz_seeds
import pytest
from support import ROOT

FUZZ = ROOT / "tests/fuzz"
FORMS = {
    found[1]: re.findall(r'{"([\w-]+)", \w+}|X\((\w+)\)', path.read_text())
    for path in sorted(FUZZ.glob("targets/*.c"))
    if (found := re.search(r"fuzz_form (\w+)_forms", path.read_text()))
}


def replay(plumb, target, paths):
    """Return the lines of those that are refused."""
    done = subprocess.run(
        [plumb.build / "bin/fuzz_replay", target, *paths],
        env=plumb.env | {"TMPDIR": str(Path.cwd())},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr
    return [line for line in done.stdout.splitlines() if not line.endswith(": accepted")]


@pytest.mark.parametrize("target", FORMS)
def test_every_form_has_seeds_and_accepts_them(plumb, target):
    paths = fuzz_seeds.write(target, Path("seeds"))
    assert {path.name.split("-", 1)[1] for path in paths} == set(map("".join, FORMS[target]))
    assert replay(plumb, target, paths) == []


@pytest.mark.parametrize("folder", sorted(FUZZ.glob("findings/*")), ids=lambda path: path.name)
def test_findings_do_no_harm(plumb, folder):
    replay(plumb, folder.name, sorted(folder.iterdir()))
