"""SIGKILL in the middle of a command."""

import os
import select
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from injecting import KILL, WRITE
from serving import PATIENCE, until
from support import model
from test_faults import COMMANDS, TUNE, assert_whole, furnished, sweep_group, tuning
from test_tune import IDENTITY


def judge_kills(sweep):
    def judge(outcome, clean):
        assert outcome.code == -signal.SIGKILL
        assert_whole(outcome, clean, sweep.before)
        again = sweep.run()
        assert again.code == clean.code and not again.litter, again.printed
        assert not [path for path in again.files if ".plumb-" in path and path not in clean.files]

    return judge


@pytest.mark.parametrize("group", COMMANDS)
def test_sigkill_at_any_write_leaves_files_whole_and_the_next_run_tidies_up(release, group):
    sweep = furnished(release, WRITE, KILL)
    sweep_group(sweep, group, judge_kills(sweep))


def test_a_kill_leaves_nothing_beside_a_new_file_though_it_is_never_saved_again(release):
    sweep = furnished(release, WRITE, KILL)

    def judge(outcome, clean):
        assert not [path for path in outcome.files if ".plumb-" in path]

    assert sweep.over("surgeon sanitize net.onnx -o new.onnx", judge)


def test_a_tuning_that_is_killed_at_any_write_goes_on_and_tidies_up(release):
    sweep = tuning(release, WRITE, KILL)

    def judge(outcome, clean):
        assert outcome.code == -signal.SIGKILL
        again = sweep.run()
        assert again.code == 0 and not again.litter, again.printed
        assert again.files.keys() == clean.files.keys()

    assert sweep.over(TUNE, judge) > 10


def start(plumb, line, **env):
    """Its output ends only when everything that it has started has ended too."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([plumb.program, *shlex.split(line)], env=plumb.env | env, **pipes)


def test_a_check_does_not_outlive_a_search_that_is_killed(release):
    os.mkfifo("alive")
    with start(release, "debug repeat --until 1 --check sh -c 'sleep 100 >alive; true'") as search:
        children = Path(f"/proc/{search.pid}/task/{search.pid}/children")
        with open("alive") as alive:
            until(lambda: len(children.read_text().split()) == 2)  # The check and its guard.
            search.kill()
            assert select.select([alive], [], [], PATIENCE)[0]


def test_the_next_run_removes_the_scratch_folder_of_a_killed_one_and_no_other(release):
    model(IDENTITY)
    Path("python").write_text("#!/bin/sh\necho waiting\nread line\n")
    Path("python").chmod(0o700)
    Path("tmp/plumb-master").mkdir(parents=True)
    line = "run model.onnx --ref --silent --data-loader-script python"
    env = {"TMPDIR": "tmp", "PLUMB_PYTHON": "./python"}
    with start(release, line, **env) as living:
        assert living.stdout.readline()
        held = set(Path("tmp").iterdir())
        with start(release, line, **env) as killed:
            assert killed.stdout.readline()
            killed.kill()
        assert held < set(Path("tmp").iterdir()) and len(held) == 2
        release(line, 2, **env)
        assert set(Path("tmp").iterdir()) == held
