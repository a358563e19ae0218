"""Programs and files of each release in tests/released still work. See docs/development.md."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from promises import LISTS, RELEASED, VERSION, declarations, header, output_of, symbols
from serving import Server, add, scaling
from support import DIGITS, ROOT, SAMPLES, checked, f32, model, ops_in, weights_in

SQUARES = SAMPLES / "squares.onnx"
each_release = pytest.mark.parametrize("past", sorted(RELEASED.iterdir()), ids=lambda p: p.name)


def lines_of(past, name):
    return set((past / f"{name}.txt").read_text().splitlines())


@each_release
@pytest.mark.parametrize("name", LISTS)
def test_nothing_that_was_released_is_gone(release, past, name):
    promised = lines_of(past, name)
    assert len(promised) > 100
    assert promised - LISTS[name](release) == set()


@each_release
def test_a_new_function_has_a_new_symbol_version(release, past):
    assert {s for s in symbols(release) if s.endswith(past.name)} <= lines_of(past, "symbols")


def test_this_version_is_recorded():
    assert (RELEASED / VERSION / "header.txt").exists(), "run `make promises`"


@each_release
def test_signatures_layouts_and_constants_are_as_released(past):
    promised = declarations((past / "header.txt").read_text())
    assert promised - declarations("\n".join(header())) == set()


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("size_t a, b;", "size_t a, b, c;", "plumb_pair.sizeof 16"),
        ("bool isolate;", "int more; bool isolate;", "plumb_runner_options.isolate at 8: _Bool"),
        ("PLUMB_IO,", "PLUMB_NEW, PLUMB_IO,", "PLUMB_IO = 3"),
        ("plumb_version(void)", "plumb_version(int)", "plumb_version: char const*()"),
        ("size_t own_runner_count;", "size_t own_runner_count, more;", None),
    ],
)
def test_a_change_to_a_header_is_seen_exactly_if_it_breaks_a_program(old, new, lost):
    text = (RELEASED / "0.1/header.txt").read_text()
    assert old in text
    gone = declarations(text) - declarations(text.replace(old, new))
    assert lost in gone if lost else not gone


@each_release
@pytest.mark.parametrize("headers", ["as released", "of today"])
def test_a_released_program_and_module_build_and_run(release, past, headers):
    """The first case is a binary that was built then, and the second a source that is built now."""
    include = ROOT / "include"
    if headers == "as released":
        include = Path("include")
        (include / "plumb").mkdir(parents=True)
        for name in ("plumb.h", "module.h"):
            shutil.copy(past / "header.txt", include / "plumb" / name)
    cc = ["cc", "-std=c11", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    cc += [f"-I{include}", f"-L{release.build}/lib", f"-Wl,-rpath,{release.build}/lib"]
    output_of(*cc, past / "module.c", "-shared", "-fPIC", "-o", "doubling.so")
    output_of(*cc, past / "program.c", "-lplumb", "-o", "program")
    release.program = Path("program").resolve()
    text = release([DIGITS, SQUARES], PLUMB_MODULE_PATH=str(Path.cwd()))
    assert text == (past / "program.txt").read_text()


@each_release
def test_each_released_route_answers(release, past):
    add("m", scaling(2), "max_batch_size: 4")
    flags = "models --ref --model-control-mode explicit --load-model m --allow-client-shm"
    with Server(release, flags) as server:
        for line in (past / "routes.txt").read_text().splitlines():
            method, path, *body = line.split(" ", 2)
            assert server.ask(path, None if method == "GET" else "".join(body))[0] == 200, line


@pytest.mark.parametrize("name", ["inputs-1.json", "inputs-1.npz"])
def test_stored_inputs_are_fed_as_they_were(release, name):
    release(f"run {SQUARES} --ref --load-inputs {SAMPLES / name} --save-outputs out.npz")
    fed = [f32(0.417022, 0.7203245), f32(0.4359949, 0.025926232)]
    np.testing.assert_allclose(list(np.load("out.npz").values()), fed, rtol=2e-7)


def test_a_stored_list_of_plug_ins_is_carried_out(release):
    Path("plugins/abs").mkdir(parents=True)
    model("(x) => (y) { a = Mul(x, x)  y = Sqrt(a) }", "plugins/abs/pattern.onnx")
    flags = f"--plugin-dir plugins --config {SAMPLES}/plugins-1.yaml -o out.onnx"
    release(f"plugin replace {SQUARES} {flags}")
    assert ops_in(checked("out.onnx").graph) == ["Abs"]


def test_a_stored_stripped_model_is_filled(release):
    release(f"surgeon weight-reconstruct {SAMPLES}/stripped-1.onnx -o out.onnx")
    assert weights_in("out.onnx")["w"].shape == (32, 16)


def test_a_stored_checkpoint_gives_its_search(release):
    report = release.report(f"report {shutil.copy(SAMPLES / 'checkpoint-1.db', '.')}")
    assert round(report["best"]["throughput"]) == 3010
    assert round(report["default"]["throughput"]) == 1284


@pytest.mark.parametrize("path", ["models", "squares.yaml"])
def test_stored_settings_are_served(release, path):
    shutil.copy(SQUARES, ".")
    shutil.copy(SAMPLES / "tuned-1.yaml", "squares.yaml")
    shutil.copy(
        SQUARES, add("squares", config=(SAMPLES / "tuned-1.pbtxt").read_text()) / "model.onnx"
    )
    with Server(release, path) as server:
        reply = server.client("http").infer("squares", {"x": f32(3, -4)})
        assert reply.as_numpy("y").tolist() == [3, 4]


def test_every_sample_is_read_by_a_test():
    files = [*ROOT.glob("tests/test_*.py"), *ROOT.glob("tests/c/*.c")]
    tests = "".join(file.read_text() for file in files)
    assert [file.name for file in SAMPLES.iterdir() if file.name not in tests] == []
