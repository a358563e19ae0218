"""Every command, on a model whose every name and path is hostile."""

import csv
import json
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import numpy as np
import onnx
import pytest
import yaml
from browsing import BROWSER, browse
from hostile_names import (
    BROKEN,
    FILE,
    NAME,
    assert_files_are_plain,
    assert_plain,
    named,
    run,
    save,
)
from piping import plumb as package
from serving import Server, body_of
from support import model

FOLDER = f"./-{FILE}"
MODEL, ODD = [f"{FOLDER}/{FILE}.ONNX"], [f"{FOLDER}/odd.onnx"]
OVERFLOW = "--ref --runner ref:precision=fp16 --val-range [5,9]"
# A served model is named after its file, which may hold less than a path.
SERVED = "-" + "".join(c for c in FILE if c >= " " and c not in "\\" + BROKEN)


def path(ending):
    return [f"{FOLDER}/{FILE}{ending}"]


def reports(name, kinds=("json", "html", "md", "xml")):
    return [word for kind in kinds for word in ("--save-report", *path(f"{name}.{kind}"))]


def report(name):
    return json.loads(Path(*path(f"{name}.json")).read_text())


@pytest.fixture(autouse=True)
def _models(_in_empty_folder):
    os.mkdir(FOLDER)
    save(*MODEL)
    save(*ODD, named("op"), named("domain"))
    yield
    assert_files_are_plain()


def test_running(plumb):
    plumb.env["TMPDIR"] = os.path.abspath(FOLDER)
    pictures = ["--save-heatmaps", *path("h"), "--save-error-metrics-plot", *path("e")]
    saving = ["--save-inputs", *path(".npz"), "--save-outputs", *path("out.json")]
    marks = "-v --onnx-outputs mark all --validate --show-heatmaps"
    run(plumb, "run", MODEL, OVERFLOW, marks, reports("run"), pictures, saving, code=1)
    assert named("c") in [row["name"] for row in report("run")["tensors"] if not row["passed"]]
    run(plumb, "run", MODEL, "--ref --save-external-data --save-onnx", path("2.onnx"))
    other = ["ref:model=" + re.sub(r"[\\,]", r"\\\g<0>", *path("2.onnx"))]
    given = ["--load-inputs", *path(".npz"), "--atol", named("y") + ":1e-3"]
    run(plumb, "run", MODEL, "--ref --runner", other, given, "--log-file", path(".log"), code=0)
    run(plumb, "data convert", path("out.json"), "-o", path("out.npz"))
    run(plumb, "inspect data", path("out.npz"), "--all --show-values --histogram")


@pytest.mark.parametrize("runtime", ["--onnxrt", "--openvino"])
def test_a_runtime_and_its_own_messages(release, runtime):
    release.env["TMPDIR"] = os.path.abspath(FOLDER)
    run(release, "run", MODEL, "--ref", runtime, "-vv", code=0)
    said = run(release, "run", ODD, runtime, "--in-process", reports("odd"), code=2)
    assert said.count("PASSED \\x7c Runtime") > 2


def test_inspecting_and_rewriting(plumb):
    for each in (MODEL, ODD):
        run(plumb, "inspect model", each, "--show layers attrs weights", code=0)
        run(plumb, "inspect sparsity", each, code=0)
        run(plumb, "inspect capability", each, "--ref --with-partitioning -o", path("parts"))
        run(plumb, "check lint", each, "--ref", reports("lint", ("json", "md", "xml")))
    run(plumb, "check batch", MODEL, code=0)
    for line in ("sanitize --fold-constants --no-verify", "prune -v", "weight-strip -v"):
        run(plumb, "surgeon", line, MODEL, "-o", path("new.onnx"), code=0)
    ends = ["--inputs", named("a"), "--outputs", named("b")]
    run(plumb, "surgeon insert", MODEL, "--op Neg", ends, "-o", path("new.onnx"), code=0)
    run(plumb, "surgeon extract", MODEL, ends, "--no-verify -o", path("new.onnx"), code=0)
    run(plumb, "convert", MODEL, "--fp16 --val-range [5,9] -o", path("new.onnx"), reports("half"))
    line = "--int8 -o new.onnx --calibration-cache scales"
    assert "line break" in run(plumb, "convert", MODEL, line, code=2)


def test_a_runners_model_is_not_written_over(plumb):
    save("a,b.onnx")
    line = "run a,b.onnx --ref --runner ref:model=c\\,d.onnx,threads=1 --log-file c,d.onnx"
    save("c,d.onnx")
    assert "would replace" in run(plumb, line, code=2)


def test_plugins(plumb):
    def whole(role):
        return named(role).replace(BROKEN, "")

    os.makedirs(f"plugins/{FILE.replace(BROKEN, '')}")
    pattern = model("(x) => (y) { y = Relu(x) }")
    onnx.helper.set_model_props(pattern, {"op": whole("op")})
    onnx.save(pattern, f"plugins/{FILE.replace(BROKEN, '')}/pattern.onnx")
    assert "not UTF-8" in run(plumb, "plugin match", MODEL, "--plugin-dir plugins", code=2)
    save("model.onnx", name=whole)
    run(plumb, "plugin match model.onnx --plugin-dir plugins", code=0)
    assert yaml.safe_load(Path("config.yaml").read_text())["instances"][0]["inputs"] == [whole("a")]
    run(plumb, "plugin replace model.onnx -o out.onnx", code=0)
    assert onnx.load("out.onnx").graph.node[1].op_type == whole("op")


def test_searching_and_building(release):
    run(release, "debug blame", MODEL, OVERFLOW, "-v -o", path("bug"), reports("blame"), code=1)
    assert [row["node"] for row in report("blame")["culprits"]] == [named("up")]
    line = "--fp16 --val-range [5,9] -v -o"
    run(release, "debug precision", MODEL, line, path("new.onnx"), reports("kept"), code=0)
    assert named("up") in report("kept")["kept"]
    check = ["--iter-artifact", *path("part.onnx"), "--check", "cat", *path("part.onnx"), "none"]
    run(release, "debug reduce", MODEL, "--show-output -o", path("new.onnx"), reports("cut"), check)
    tactics = path("tactics.json")
    run(release, "convert", MODEL, "--cpu -v --save-tactics", tactics, "-o", path(".plumb"), code=0)
    run(release, "run", MODEL, "--ref --cpu --load-tactics", tactics, code=0)
    run(release, "inspect engine", path(".plumb"), code=0)
    run(release, "inspect tactics", tactics, code=0)


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_a_page_shows_names_as_text(release):
    run(release, "run", MODEL, OVERFLOW, "--save-report page.html", code=1)
    reader = """<script>document.body.textContent = "SE" + "EN" + JSON.stringify(
        [document.images.length, document.body.innerText]) + "SE" + "EN"</script>"""
    images, text = browse("page.html", reader)
    assert not images and "<img src=x onerror=owned()>" in text and "\\u202e" in text
    Path("used.html").unlink()
    shutil.rmtree("profile")


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_printed_command_has_the_words_that_were_given(release, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    np.savez("-in.npz", np.full((1, 32), 7, np.float32))
    given = ["--load-inputs=-in.npz", "--atol", named("y") + ":1"]
    line = "run --ref --runner ref:precision=fp16"
    said = run(release, line, given, "--", [MODEL[0].removeprefix("./")], code=1)
    script = "plumb() { printf '%s\\0' \"$@\"; }; " + re.search("faulty node: (.*)", said)[1]
    words = os.fsdecode(subprocess.check_output([shell, "-c", script])).split("\0")[:-1]
    assert words == ["debug", "blame", *MODEL, "--ref", "--runner", "ref:precision=fp16", *given]


def test_serving_and_measuring(plumb):
    served = [f"{FOLDER}/{SERVED}.onnx"]
    save(*served)
    assert "no slash, backslash or control" in run(plumb, "bench", MODEL, "--ref", code=2)
    line = "--ref --request-count 2 --check -f"
    run(plumb, "bench", served, line, path(".csv"), reports("bench"), code=0)
    run(plumb, "report", path("bench.json"), path(".csv"), "-o page.html -e tables", code=0)
    for table in Path("tables").rglob("*.csv"):
        for separator in ",;":
            rows = list(csv.reader(table.read_text().splitlines(), delimiter=separator))
            assert not [cell for row in rows for cell in row if re.match(r"\s*-?=", cell)]
    Path("models", SERVED, "1").mkdir(parents=True)
    save(Path("models", SERVED, "1/model.onnx"))
    with Server(plumb, "models --ref -v") as server:
        url = f"/v2/models/{quote(SERVED, safe='')}"
        assert server.ask(url)[1]["inputs"][0]["name"] == named("x")
        body = body_of(np.ones((1, 32)), named("x"), id=NAME)
        assert server.ask(f"{url}/infer", body)[1]["id"] == NAME
        assert server.ask(f"{url}/infer", body_of(np.ones((1, 3)), named("x")))[0] == 400
        assert set(server.headers) == {"Content-Type", "Content-Length"}
        assert server.metric("nv_inference_count", model=SERVED) == 1
        remote = [f"http://127.0.0.1:{server.ports['http']}{url}"]
        run(plumb, "run", MODEL, "--ref --remote", remote, code=0)


def test_what_a_search_writes_can_be_served(release):
    folder = Path("R&D | " + FILE.replace(BROKEN, ""))
    folder.mkdir()
    save(folder / "m.onnx")
    small = "-d 0.05 --run-config-search-max-model-batch-size 1 --runner ref"
    small += " --run-config-search-max-instance-count 1 --run-config-search-max-concurrency 1"
    said = run(release, "tune", [folder / "m.onnx"], small, "--output=-out", reports("t"), code=0)
    assert "plumb serve ./-out/m.yaml" in said
    assert yaml.safe_load(Path("-out/m.yaml").read_text())["model"] == str(
        folder.resolve() / "m.onnx"
    )
    for written in ("./-out/m.yaml", "./-out/repository"):
        with Server(release, written) as server:
            assert server.ask("/v2/models/m")[1]["outputs"][0]["name"] == named("y")


def test_groups_of_models_in_a_folder_with_an_ampersand():
    Path("R&D").mkdir()
    for name in ("a|b", "c"):
        model("(float[N] x) => (float[N] y) { y = Neg(x) }", f"R&D/{name}.onnx")
    config = {"model": "R&D/a|b.onnx & R&D/c.onnx", "runner": "ref", "max": "1&2"}
    with package.pipe(config) as pipe:
        assert [stats.instances for stats in pipe.stats().values()] == [2]


def test_the_package(caplog):
    caplog.set_level(logging.DEBUG, "plumb")
    inputs = {named("x"): np.full((1, 32), 7, np.float32)}
    package.save_data(inputs, *path(".npz"))
    for made in (
        package.load(*MODEL),
        package.load_data(*path(".npz")),
        package.run(*MODEL, ["ref", "ref:precision=fp16"], inputs=inputs),
        package.blame(*MODEL, ["ref", "ref:precision=fp16"], inputs=inputs),
        package.inspect_capability(*ODD, runner="ref"),
        package.lint(*ODD, runner="ref"),
        package.fold(*MODEL),
    ):
        page = getattr(made, "_repr_html_", str)()
        assert_plain(f"{made!r}{made}{page}")
        assert "<img" not in page
    with pytest.raises(package.Error) as caught:
        package.run(*ODD, ["onnxrt"])
    # The messages alone: once Ray has started, the handler has its format, with a tab in it.
    logged = "\n".join(caplog.messages)
    assert_plain(str(caught.value) + logged)
    assert "owned" in logged and "\n[I] PASSED" not in logged


def test_a_zero_byte_in_a_name_is_refused(plumb):
    save("zero.onnx", name=lambda role: f"same\0{role}")
    plumb.refuses("run zero.onnx --ref", "zero byte")


def test_a_command_that_is_too_long_for_a_summary_is_left_out(release):
    long = "'$(touch owned)" * 200
    save("long.onnx", name=lambda role: role + long)
    tolerance = ["--atol", f"y{long}:1"]
    run(release, "run long.onnx", OVERFLOW, tolerance, "--save-report long.md", code=1)
    assert "```sh" not in Path("long.md").read_text()
