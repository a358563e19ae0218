"""Runtimes, modules, the worker process and `plumb doctor`."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import DIGITS, ROOT, f32, model, normal, relu

WHEEL = Path(onnxruntime.__file__).with_name("capi")
OTHER_ONNXRUNTIME = Path(sys.prefix) / "lib/libonnxruntime.so"
NO_RUNTIMES = {"PLUMB_RUNTIME_PATH": ""}


@pytest.mark.parametrize("flags", ["", "--in-process"])
def test_both_runtimes_agree_on_every_tensor(release, flags):
    report = release.report(
        f"run {DIGITS} --onnxrt --openvino --onnx-outputs mark all --atol 1e-4 {flags}"
    )
    assert [r["runtime"].rsplit(" ", 1)[0] for r in report["runners"]] == [
        "ONNX Runtime",
        "OpenVINO",
    ]
    assert [t["name"] for t in report["tensors"]] == [
        n.output[0] for n in onnx.load(DIGITS).graph.node
    ]


def test_openvino_passes_scalars_empty_tensors_and_unused_inputs(plumb):
    model("""(float s, float[0, 2] e, int64[2] unused, bool[3] b)
        => (float p, float[0, 2] q, bool[3] r, float t) {
        p = Neg(s)  q = Relu(e)  r = Not(b)  t = Identity(s) }""")
    assert len(plumb.report("run model.onnx --onnxrt --openvino --iterations 3")["tensors"]) == 4


@pytest.mark.parametrize("flags", ["", "--onnx-outputs b y a", "--onnx-outputs mark all"])
def test_openvino_is_fed_inputs_that_it_renames_or_doubles(plumb, flags):
    model(
        "(float[4] a, float[4] b, float[4] a_1) => (float[4] y) "
        "{ d = Dropout(b)  y = Sum(d, a, a_1) }"
    )
    plumb(f"run model.onnx --onnxrt --openvino {flags}")


@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_in_a_run_of_openvino_is_not_swallowed(plumb, threads):
    model("(float[N] x, float[M] z) => (float[N] y) { y = Add(x, z) }")
    line = f"run model.onnx --runner openvino:threads={threads} --input-shapes x:[3] z:[2]"
    plumb.refuses(line, "Add node")


def test_openvino_runs_without_an_input_that_it_drops(plumb):
    model("(float[1] like, double[4] x) => (float[4] y) { y = CastLike(x, like) }")
    plumb("run model.onnx --onnxrt --openvino")
    plumb("run model.onnx --onnxrt --openvino --onnx-outputs x y")


@pytest.mark.parametrize(
    "spec", ["onnxrt:session.set_denormal_as_zero=1", "openvino:CPU_DENORMALS_OPTIMIZATION=YES"]
)
def test_a_runtime_that_flushes_denormals_does_so_alone(release, spec):
    """Else the reference would flush them too, and agree."""
    model("(float[2] x) => (y) { y = Mul(x, x) }")
    np.savez("in.npz", x=f32(1e-20, 2e-20))
    line = f"run model.onnx --runner {spec} --ref --load-inputs in.npz --atol 0 --in-process"
    assert release.report(line, 1)["tensors"][0]["max_abs_diff"] == pytest.approx(4e-40, 1e-3, 0)


def test_onnx_runtime_quantizes_no_activation_unasked(release):
    model(
        "(float[4,128] x) => (y) { d = DequantizeLinear(w, s)  y = MatMul(x, d) }",
        w=(normal(128, 64) * 20).astype(np.int8),
        s=abs(normal(64)) / 100,
    )
    release("run model.onnx --ref --onnxrt --atol 1e-4")
    asked = "onnxrt:session.qdq_matmulnbits_accuracy_level=4"
    release(f"run model.onnx --ref --runner {asked} --atol 1e-4", 1)


def test_a_changed_weight_fails_at_its_tensor(plumb):
    proto = onnx.load(DIGITS)
    node = [n for n in proto.graph.node if n.op_type == "Conv"][1]
    weight = next(w for w in proto.graph.initializer if w.name == node.input[1])
    weight.raw_data = f32(1).tobytes() + weight.raw_data[4:]
    nodes = list(proto.graph.node)
    del proto.graph.node[:]
    proto.graph.node.extend(reversed(nodes))  # Graph order is then not the file's.
    onnx.save(proto, "changed.onnx")
    report = plumb.report(
        f"run changed.onnx --onnxrt --runner openvino:model={DIGITS} --onnx-outputs mark all "
        "--atol 1e-4 --iterations 3",
        1,
    )
    assert report["first_failure"] == node.output[0]
    assert next(t for t in report["tensors"] if not t["passed"])["node"] == node.name


def test_inner_tensors_of_two_models_pair_only_by_their_names(plumb):
    head = "(float[4] x) => (float[4] y)"
    model(head + "{ a = Neg(x)  b = Exp(a)  y = Neg(b) }")
    model(head + "{ k = Identity(x)  n = Neg(k)  b = Exp(n)  y = Abs(b) }", "other.onnx")
    run = "run model.onnx --onnxrt --runner onnxrt:model=other.onnx --onnx-outputs mark all"
    assert plumb.report(run, 1)["first_failure"] == "y"


def test_two_versions_of_one_runtime_compare(release):
    report = release.report(f"run {DIGITS} --runner onnxrt:library={OTHER_ONNXRUNTIME} --onnxrt")
    assert [r["runtime"] for r in report["runners"]] == [
        "ONNX Runtime 1.24.2",
        "ONNX Runtime 1.26.0",
    ]
    assert "1.24.2" in release("doctor onnxrt", PLUMB_ONNXRUNTIME=str(OTHER_ONNXRUNTIME))


def test_custom_operators_load(plumb):
    model("(float x) => (float y) { y = test.Triple(x) }", domains=', "test": 1')
    plumb.refuses("run model.onnx --onnxrt", "Triple")
    library = ROOT / "build/tests/triple.so"
    plumb(
        f"run model.onnx --onnxrt --custom-ops {library} --val-range [2,2] --save-outputs out.npz"
    )
    assert np.load("out.npz")["y"] == 6


def test_saved_results_are_a_runner(plumb):
    relu()
    plumb("run model.onnx --onnxrt --iterations 2 --save-outputs out.npz")
    plumb("run model.onnx --runner saved:file=out.npz --onnxrt --iterations 2 --warm-up 3")
    assert "Only 1 of the 2" in plumb(
        "run model.onnx --runner saved:file=out.npz --onnxrt --seed 5", 1
    )
    plumb.refuses("run model.onnx --runner saved:file=out.npz --iterations 3", "only 2 iterations")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("load-crash", ["crashed while loading", "signal 11", "last words"]),
        ("run-crash", ["crashed while running", "signal 11", "last words"]),
        ("run-exit", ["crashed while running", "exit code 0"]),
        ("load-hang", ["stopped after 1.5 s of loading", "--timeout"]),
        ("run-hang", ["stopped after 1.5 s of running", "--timeout"]),
        ("run-error", ["told to fail"]),
        ("mute", ["no outputs"]),
    ],
)
def test_a_runtime_that_misbehaves_is_an_error(plumb, fault, words):
    relu()
    limit = 1.5 if "hang" in fault else 60
    plumb.refuses(
        f"run model.onnx --runner faulty:fault={fault} --timeout {limit}", "faulty", *words
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_a_hung_worker_does_not_outlive_a_killed_parent(release):
    relu()
    command = [release.program, "run", "model.onnx", "--runner", "faulty:fault=run-hang", "-q"]
    with subprocess.Popen(command, env=release.env) as parent:
        worker = wait_for(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text).strip()
        wait_for(lambda: "last words" in Path(f"/proc/{worker}/fd/2").read_text())
        parent.send_signal(signal.SIGKILL)
    wait_for(lambda: has_ended(worker))


@pytest.mark.parametrize("runner", ["faulty:fault=run-hang", "ref"])
def test_a_pause_does_not_use_up_the_time_limit(release, runner):
    model("""(float[2] x) => (float[2] y) {
        y = Loop("", "", x) <body = step (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Or(go, go)  w = Neg(v) }> }""")
    command = [release.program, "run", "model.onnx", "--runner", runner, "--timeout", "4"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=release.env, start_new_session=True, **pipes) as child:
        time.sleep(0.5)
        os.killpg(child.pid, signal.SIGSTOP)
        time.sleep(4)
        os.killpg(child.pid, signal.SIGCONT)
        resumed = time.monotonic()
        assert b"--timeout" in child.stdout.read()
    assert time.monotonic() - resumed > 1


def test_no_scratch_files_are_left(plumb):
    Path("tmp").mkdir()
    plumb(f"run {DIGITS} --openvino", TMPDIR="tmp")
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--runner onxrt", "did you mean 'onnxrt'"),
        ("--runner onnxrt:op=none", "no key 'op'"),
        ("--runner onnxrt:opt=fast", "none, basic, extended or all"),
        ("--runner onnxrt:threads=0", "threads=0"),
        ("--runner onnxrt:library=nowhere.so", "nowhere.so"),
        ("--runner onnxrt:library=model.onnx", "cannot load ONNX Runtime"),
        ("--runner openvino:devise=CPU", "no key 'devise'"),
        ("--runner openvino:NO_SUCH_PROPERTY=1", "NO_SUCH_PROPERTY"),
        ("--onnxrt --providers cuda", "no provider 'cuda'"),
        (
            "--trt --fp16 --trt-min-shapes x:[1,3] --trt-max-shapes x:[8,3] --workspace 1G",
            "--cuda",
        ),
        ("--onnxrt --openvino --fp16", "--fp16 applies only"),
    ],
)
def test_bad_runner_settings_are_refused(plumb, flags, words):
    relu()
    plumb.refuses(f"run model.onnx {flags}", words)


def test_doctor_shows_versions_and_warns_of_unsupported_ones(plumb):
    text = plumb("doctor", FAULTY_WARNING="too old")
    assert "ONNX Runtime 1.26.0" in text and "OpenVINO 2026.2.1" in text
    assert "[W] Faulty 0.1 is not supported: too old" in text
    relu()
    assert "not supported" in plumb("run model.onnx --runner faulty", FAULTY_WARNING="too old")


@pytest.fixture
def installer():
    """Settings under which nothing is installed, and installing links the wheel into place."""
    script = Path("install.sh").resolve()
    script.write_text(
        f'echo "$1" >> asked; to=home/plumb/runtimes; mkdir -p $to; ln -s {WHEEL.parent} $to'
    )
    return NO_RUNTIMES | {"POLYGRAPHY_INSTALL_CMD": f"{shutil.which('sh')} {script}"}


def test_nothing_is_installed_unasked(plumb, installer):
    relu()
    assert "pip install" in plumb("doctor", **NO_RUNTIMES)
    plumb("doctor onnxrt", 2, **installer)
    plumb.refuses(
        "run model.onnx --onnxrt", "doctor --install", PLUMB_AUTOINSTALL_DEPS="0", **installer
    )
    plumb("doctor --install onnxrt", 2, stdin="n\n", PLUMB_ASK_BEFORE_INSTALL="1", **installer)
    assert not Path("asked").exists()


@pytest.mark.parametrize("line", ["doctor --install onnxrt", "run model.onnx --onnxrt"])
def test_a_missing_runtime_is_installed_once_when_asked(plumb, installer, line):
    relu()
    allowed = {} if "--install" in line else {"POLYGRAPHY_AUTOINSTALL_DEPS": "1"}
    for _ in range(2):
        assert "ONNX Runtime 1.26.0" in plumb(line, **installer, **allowed)
    assert Path("asked").read_text() == "onnxruntime>=1.21\n"


def test_a_precision_for_saved_results_is_refused(plumb):
    plumb(f"run {DIGITS} --ref --save-outputs out.npz")
    plumb.refuses(f"run {DIGITS} --ref --runner saved:file=out.npz,precision=fp16", "already")
