"""Runs each cmocka test in a process of its own, in both builds."""

import re
import subprocess

import pytest
from support import ROOT

TESTS = [
    (source.stem, name)
    for source in sorted((ROOT / "tests/c").glob("test_*.c"))
    for name in re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize(("program", "name"), TESTS)
def test_c(plumb, program, name):
    done = subprocess.run(
        [plumb.build / "bin" / program, name],
        env=plumb.env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if f"[  SKIPPED ] {name}" in done.stdout:
        pytest.skip("this CPU lacks the instructions")
    assert f"[       OK ] {name}" in done.stdout
