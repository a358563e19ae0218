"""Saved inputs and results."""

import json
import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import load_json, save_json
from support import DIGITS, SAMPLES, assert_same, f32, model, polygraphy, relu, save_results

ARRAYS = {
    "scalar": np.array(1.5),
    "empty": np.zeros((2, 0), np.int16),
    'quote"\\é😀\n/': np.array([True, False]),
    "large": np.arange(100_001, dtype=np.float32),
    "text": np.array(["", "naïve"]),
    "complex": np.complex64([1j]),
}


def test_each_tool_reads_the_others_files(release):
    run = f"run {DIGITS} --onnxrt --onnx-outputs mark all"
    for write, read in ((polygraphy, release), (release, polygraphy)):
        write(f"{run} --iterations 2 --seed 9 --save-inputs in.json --save-outputs out.json")
        read(f"{run} --load-inputs in.json --load-outputs out.json")
        read(f"{run} --load-outputs out.json", 1)


def test_arrays_survive_both_formats(plumb):
    save_results("theirs.json", ARRAYS)
    plumb("data convert theirs.json -o ours.NPZ")
    assert zipfile.ZipFile("ours.NPZ").testzip() is None
    assert_same(dict(np.load("ours.NPZ")), ARRAYS)
    plumb("data convert ours.NPZ -o ours.json")
    assert_same(dict(RunResults.load("ours.json")[0][1][0].items()), ARRAYS)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("/", "\\/").encode(),
        lambda text: json.dumps(
            json.loads(text), ensure_ascii=False, separators=(",", ":")
        ).encode(),
    ],
    ids=["bom_crlf", "utf16", "escaped_slashes", "compact"],
)
def test_json_reads_the_same_however_it_was_saved(plumb, resave):
    save_results("clean.json", ARRAYS)
    Path("other.JSON").write_bytes(resave(Path("clean.json").read_text()))
    plumb("data convert other.JSON -o out.npz")
    assert_same(dict(np.load("out.npz")), ARRAYS)


@pytest.mark.parametrize("name", ["results-1.npz", "results-1.json"])
def test_stored_samples_still_open_whole(plumb, name):
    text = plumb(f"inspect data {SAMPLES / name} --all --show-values")
    assert text == (SAMPLES / "results-1.txt").read_text()


def test_a_later_format_is_refused(plumb):
    data = (SAMPLES / "results-1.npz").read_bytes()
    Path("later.npz").write_bytes(data.replace(b'"plumb_npz": 1', b'"plumb_npz": 2'))
    plumb.refuses("inspect data later.npz", "later Plumb", "upgrade")


def test_damage_is_not_taken_for_a_mismatch(plumb):
    np.savez("good.npz", y=np.zeros(100_000, np.float32))
    save_results("good.json", {"y": np.zeros(100_000, np.float32)})
    for kind in ("npz", "json"):
        data = bytearray(Path(f"good.{kind}").read_bytes())
        data[200_000:200_004] = b"????"
        Path(f"bad.{kind}").write_bytes(data)
        plumb.refuses(f"run --load-outputs good.{kind} bad.{kind}", "'y'", "damaged")
        Path(f"cut.{kind}").write_bytes(data[:200_000])
        plumb.refuses(f"run --load-outputs good.{kind} cut.{kind}", f"cut.{kind}", "cut short")


@pytest.mark.parametrize("kind", ["json", "npz"])
def test_inputs_and_results_are_not_taken_for_each_other(plumb, kind):
    relu()
    plumb(f"run model.onnx --onnxrt --save-inputs in.{kind} --save-outputs out.{kind}")
    plumb.refuses(f"run model.onnx --onnxrt --load-inputs out.{kind}", "results", "data to-input")
    plumb.refuses(f"run model.onnx --onnxrt --load-outputs in.{kind}", "holds inputs")


def test_to_input_merges_by_iteration_and_later_names_win(plumb):
    save_json([{"x": f32(i), "y": f32(-1)} for i in range(3)], "in.json")
    save_results("out.json", *({"y": f32(10 * i)} for i in range(3)))
    plumb("data to-input in.json out.json -o merged.json")
    merged = load_json("merged.json")
    assert [{k: v.item() for k, v in i.items()} for i in merged] == [
        {"x": i, "y": 10 * i} for i in range(3)
    ]


@pytest.mark.parametrize(
    "flags",
    [
        "--load-outputs old.json --save-outputs ./old.json",
        "--load-outputs old.json --save-report old.json",
        "--load-inputs in.npz --save-outputs in.npz",
        "--save-inputs new.npz --save-outputs ./new.npz",
        "--save-outputs new.json --save-report new.json",
        "--save-outputs model.onnx",
        "--save-outputs w.bin",
        "--log-file model.onnx",
        "--runner onnxrt:model=other.onnx --save-onnx other.onnx",
        "--save-onnx w.bin",
        "--save-onnx new.onnx --save-external-data w.bin",
    ],
)
def test_no_save_replaces_a_file_that_the_run_uses(plumb, flags):
    proto = model(
        "(float[300] x) => (float[300] y) { y = Add(x, w) }", "other.onnx", w=np.ones(300, "f4")
    )
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="w.bin")
    plumb("run model.onnx --onnxrt --save-inputs in.npz --save-outputs old.json")
    before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}
    plumb.refuses(f"run model.onnx --onnxrt {flags}", "another")
    assert {path: path.stat().st_mtime_ns for path in Path().iterdir()} == before


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_arrays_of_one_name_both_count(plumb):
    np.savez("a.npz", y=f32(1))
    with zipfile.ZipFile("b.npz", "w") as archive:
        for value in (2, 1):
            with archive.open("y.npy", "w") as member:
                np.save(member, f32(value))
    assert "'y (1)'" in plumb("run --load-outputs a.npz b.npz", 1)


def test_a_save_that_runs_out_of_room_leaves_the_old_file(plumb):
    save_results("big.json", ARRAYS)
    Path("out.npz").write_text("old")
    done = subprocess.run(
        [plumb.program, "data", "convert", "big.json", "-o", "out.npz"],
        env=plumb.env,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert done.returncode == 2 and b"out.npz" in done.stderr
    assert sorted(p.name for p in Path().iterdir()) == ["big.json", "out.npz"]
    assert Path("out.npz").read_text() == "old"
