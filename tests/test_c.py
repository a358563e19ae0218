"""Runs each cmocka test in a process of its own, in both builds."""

import re
import subprocess

import pytest
from support import DIGITS, ROOT, Plumb

TESTS = [
    (source.stem, name)
    for source in sorted((ROOT / "tests/c").glob("test_*.c"))
    for name in re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE)
]


def run(plumb, program, name, prefix=()):
    done = subprocess.run(
        [*prefix, plumb.build / "bin" / program, name],
        env=plumb.env | {"DIGITS": str(DIGITS), "DEVICE": plumb.device},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if f"[  SKIPPED ] {name}" in done.stdout:
        pytest.skip("this CPU lacks the instructions")
    assert f"[       OK ] {name}" in done.stdout


@pytest.mark.parametrize(("program", "name"), [test for test in TESTS if test[0] != "test_cuda"])
def test_c(plumb, program, name):
    run(plumb, program, name)


@pytest.mark.parametrize("name", [name for program, name in TESTS if program == "test_cuda"])
def test_cuda(cuda, name):
    run(cuda, "test_cuda", name)


@pytest.mark.parametrize(
    ("program", "name"), [test for test in TESTS if test[0] in ("test_pipe", "test_serve")]
)
def test_no_thread_races(program, name):
    """ThreadSanitizer cannot start where addresses are as random as newer kernels make them."""
    fixed = ["setarch", "--addr-no-randomize"]
    can_fix = subprocess.run([*fixed, "true"], capture_output=True).returncode == 0
    run(Plumb("build-threads"), program, name, fixed if can_fix else [])
