"""What a process inherits from whatever starts it: ignored signals, and closed streams."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import piping
import pytest
from support import relu


def started_after(prepare, plumb, line):
    return subprocess.run(
        [plumb.program, *line.split()],
        env=plumb.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=piping.PATIENCE,
        preexec_fn=prepare,
    )


def test_a_check_that_fails_is_bad_though_sigchld_came_ignored(plumb):
    done = started_after(
        lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        plumb,
        "debug repeat --until 2 --check false",
    )
    assert "0 good, 2 bad" in done.stdout


def test_the_library_guesses_no_exit_code_that_is_lost():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(piping.plumb.Error, match="SIGCHLD"):
            piping.plumb.repeat(["false"], 1)
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_a_check_is_not_left_deaf_to_sigpipe():
    assert signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN
    piping.plumb.repeat(["sh", "-c", "sh -c 'kill -s PIPE $$'; echo $? >code"], 1)
    assert int(Path("code").read_text()) == 128 + signal.SIGPIPE


def test_nothing_is_printed_into_what_takes_a_closed_streams_place(release):
    relu()
    line = "run model.onnx --onnxrt --ref -v --save-outputs out.npz"
    assert started_after(lambda: os.closerange(0, 3), release, line).returncode == 0
    assert len(np.load("out.npz")) == 2
