"""The man page and the completions, judged by `--help`, groff and the shells themselves."""

import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

# What is typed before the Tab key, and the line afterwards.
TYPED = {
    "ins": "inspect",
    "debug bl": "debug blame",
    "run --save-rep": "run --save-report",
    "run --layerw": "run --layerwise",
    "bench --concurrency-r": "bench --concurrency-range",
    "run mod": "run model.onnx",
    "run two": "run two words.onnx",
    "run --onnxrt --load-inputs a.npz inp": "run --onnxrt --load-inputs a.npz inputs.npz",
    "run --load-inputs=inp": "run --load-inputs=inputs.npz",
    "run --external-data-dir wei": "run --external-data-dir weights/",
    "inspect model --mode ba": "inspect model --mode basic",
    "inspect model --mode=ba": "inspect model --mode=basic",
    "bench -i gr": "bench -i grpc",
    "run --runner onnxrt:opt=none --runner fau": "run --runner onnxrt:opt=none --runner faulty",
    "run --iterations mod": "run --iterations mod",
    "run --use-dl": "run --use-dl",
    "completion fi": "completion fish",
}


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def commands_of(plumb):
    return re.findall(r"^  (\w\S*(?: \S+)?)  +[A-Z]", plumb("--help"), re.M)


def flags_of(plumb, command):
    return set(re.findall(r"^  (?:-\w, )?(--?\w[\w-]*)", plumb(f"{command} --help"), re.M))


def offered(plumb, *words):
    kind, *lines = plumb(["completion", "--words", *words]).splitlines()
    return kind, {line.split("\t")[0] for line in lines}


@pytest.fixture
def env(release):
    for name in ("model.onnx", "two words.onnx", "inputs.npz", "weights.bin"):
        Path(name).touch()
    Path("weights").mkdir()
    Path(".home").mkdir()
    ours = {key: value for key, value in release.env.items() if not key.startswith("XDG_")}
    return ours | {
        "PATH": f"{release.program.parent}:{os.environ['PATH']}",
        "HOME": str(Path(".home").resolve()),
        "TERM": "dumb",
    }


def type_into(shell, setup, env):
    """Completes each line at a terminal, and has the shell write down the words that result."""
    keys = "".join(f"plumb {line}\t\x01note \n" for line in TYPED)
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(["timeout", "60", *shell], env=env, start_new_session=True, **streams):
        os.close(theirs)
        os.write(ours, f'note() {{ shift; echo "$*" >> .seen; }}\n{setup}\n{keys}exit\n'.encode())
        try:
            while os.read(ours, 1 << 16):
                pass
        except OSError:
            os.close(ours)
    return Path(".seen").read_text().splitlines()


def test_bash_completes_commands_flags_choices_and_files(env):
    need("bash")
    seen = type_into(["bash", "--norc", "-i"], "source <(plumb completion bash)", env)
    assert seen == list(TYPED.values())


@pytest.mark.parametrize(
    "setup",
    [
        "compinit -u -D; source <(plumb completion zsh)",
        "plumb completion zsh > ~/_plumb; fpath=(~ $fpath); compinit -u -D",
    ],
    ids=["sourced", "installed"],
)
def test_zsh_completes_commands_flags_choices_and_files(env, setup):
    need("zsh")
    setup = f"bindkey -e; setopt no_auto_remove_slash; autoload compinit; {setup}"
    assert type_into(["zsh", "-f", "-i"], setup, env) == list(TYPED.values())


def test_fish_completes_commands_flags_choices_and_files(env):
    need("fish")
    asks = "".join(f"complete -C 'plumb {line}'; echo ==;" for line in TYPED)
    line = ["fish", "--no-config", "-c", f"plumb completion fish | source; {asks}"]
    done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=60)
    assert not done.stderr
    for (typed, whole), said in zip(TYPED.items(), done.stdout.split("==\n")[:-1], strict=True):
        start = typed[: typed.rfind(" ") + 1]
        seen = [start + line.split("\t")[0] for line in said.splitlines()]
        assert seen == ([] if whole == typed else [whole])


def test_every_command_and_flag_of_the_help_is_offered(release):
    commands = commands_of(release)
    assert {"run", "debug blame", "manual"} <= set(commands)
    assert offered(release, "") == ("none", {name.split()[0] for name in commands})
    for command in commands:
        *group, name = command.split()
        assert name in offered(release, *group, "")[1]
        assert flags_of(release, command) <= offered(release, *group, name, "-")[1]


@pytest.mark.parametrize(
    ("words", "kind", "expected"),
    [
        (["debug", "blame", "--rounding", ""], "none", {"fp16", "bf16", "tf32", "fp32"}),
        (["run", "--check-error-stat", "me"], "none", {"mean", "median"}),
        (["bench", "--input-data", ""], "files", {"random", "zero"}),
        (["run", "--input-shapes", "x:[1]", ""], "files", set()),
        (["run", "--no-such-flag", "--atol", "1", "--rto"], "none", {"--rtol"}),
        (["run", "--write-o"], "none", {"--write-outputs"}),
        (["debug", "repeat", "--check", "ls", "--unt"], "files", set()),
        (["nonsense", ""], "none", set()),
    ],
)
def test_a_word_is_completed_as_the_parser_will_read_it(plumb, words, kind, expected):
    assert offered(plumb, *words) == (kind, expected)


def test_completing_writes_no_file_and_offers_no_shell_code(plumb):
    for name in ("ok$(touch x).so", "okay.so"):
        Path(name).touch()
    plumb.env["PLUMB_MODULE_PATH"] = "."
    assert offered(plumb, "run", "--save-report", "r.xml", "--runner", "ok") == ("none", {"okay"})
    assert not Path("r.xml").exists()


def test_an_unknown_shell_is_refused(plumb):
    plumb.refuses("completion", "bash, zsh or fish")
    plumb.refuses("completion tcsh", "tcsh", "bash")


def test_the_man_page_has_all_the_help_and_groff_has_no_warning(plumb, release):
    need("groff")
    line = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=80n"]
    done = subprocess.run(line, input=plumb("manual"), capture_output=True, text=True, check=True)
    assert not done.stderr
    start, *sections = re.split(r"^   plumb (.*)\n", done.stdout, flags=re.M)
    assert sections[::2] == commands_of(release)
    for command, text in zip(sections[::2], sections[1::2], strict=True):
        assert flags_of(release, command) <= set(re.findall(r"--?[\w-]+", start + text))
        examples = release(f"{command} --help").split("Examples:\n")[1].split("\n\n")[0]
        assert all(example.strip() in text for example in examples.splitlines())
