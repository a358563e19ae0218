"""Building, running and replaying engines from Python. ONNX Runtime and the program judge."""

import json
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from piping import PACKAGE, from_threads, plumb
from support import DIGITS, SAMPLES, assert_same, layers_of, model, normal, runtime
from test_engines import rewrite_record

ROWS = {"min_shapes": {"x": (1, 8)}, "opt_shapes": {"x": (2, 8)}, "max_shapes": {"x": (6, 8)}}


@pytest.fixture(autouse=True)
def _model(_in_empty_folder, monkeypatch):
    monkeypatch.setenv("PLUMB_MODULE_PATH", str(PACKAGE.parent / "tests/modules"))
    graph = """(float[N, 8] x) => (float[N, 4] y) {
        [one] p = MatMul(x, w)  [bend] r = Relu(p)  [two] y = MatMul(r, v) }"""
    model(graph, w=normal(8, 8), v=normal(8, 4))


def build(*arguments, **keywords):
    return plumb.build("model.onnx", *arguments, **{"runner": "ref", "threads": 1} | keywords)


def tactics(engine):
    return [(layer.name, layer.implementation, layer.tactic) for layer in engine.layers]


def test_an_engine_gives_the_runtimes_answers_within_its_profile():
    engine = plumb.build(DIGITS, max_shapes={"images": (8, 1, 8, 8)}, threads=1)
    assert engine and engine.verification.passed and "ONNX Runtime" in engine.report["verified"]
    assert engine.profiles[0].max == {"images": (8, 1, 8, 8)}
    batches = [normal(rows, 1, 8, 8) for rows in (1, 3, 8, 5)]
    for images, found in zip(batches, from_threads(engine.run, batches, 3), strict=True):
        expected = runtime(DIGITS, images=images)["logits"]
        np.testing.assert_allclose(found["logits"], expected, atol=1e-4)
    assert_same(engine.run({"images": images}), engine(images=images))
    with pytest.raises(plumb.InvalidError, match="profile"):
        engine.run(normal(9, 1, 8, 8))
    assert plumb.run(DIGITS, [engine, "ref"], atol=1e-4)


def test_the_program_and_python_take_each_others_engines_and_replays(release):
    flags = "--cpu --ref --threads 1 --min-shapes x:[1,8] --opt-shapes x:[2,8] --max-shapes x:[6,8]"
    engine, x = build(**ROWS, save_tactics="ours.json"), normal(5, 8)
    engine.save("ours.plumb")
    release(f"convert model.onnx {flags} --load-tactics ours.json -o theirs.plumb")
    theirs = plumb.load_engine("theirs.plumb", threads=1)
    assert tactics(theirs) == tactics(engine) and theirs.profiles == engine.profiles
    assert_same(theirs.run(x), engine.run(x))
    assert [layer["name"] for layer in layers_of(release, "ours.plumb")] == ["one + bend", "two"]
    theirs.save_tactics("theirs.json")
    assert [row[:3] for row in plumb.inspect_tactics("theirs.json").tactics] == tactics(engine)
    assert_same(pickle.loads(pickle.dumps(engine)).run(x), engine.run(x))


def test_each_profile_has_its_own_shapes():
    small, large = plumb.Profile(max={"x": (2, 8)}), plumb.Profile({"x": (16, 8)})
    engine = build(profiles=[small, large])
    assert [(p.min["x"][0], p.max["x"][0]) for p in engine.profiles] == [(1, 2), (16, 16)]
    assert engine.run(normal(16, 8))["y"].shape == (16, 4)
    with pytest.raises(plumb.InvalidError, match="profile"):
        build(profiles=[small, large], optimization_profile=1).run(normal(2, 8))
    (spanning,) = build(inputs=[{"x": normal(2, 8)}, {"x": normal(7, 8)}]).profiles
    assert (spanning.min, spanning.max) == ({"x": (2, 8)}, {"x": (7, 8)})


def test_a_timing_cache_spares_the_next_build_its_timing():
    first = build(timing_cache="cache.json")
    again = build(load_timing_cache="cache.json", error_on_timing_cache_miss=True)
    assert again.layers == first.layers
    with pytest.raises(plumb.Error, match="cache"):
        build(**ROWS, load_timing_cache="cache.json", error_on_timing_cache_miss=True)


def test_an_int8_engine_is_calibrated_on_its_inputs():
    x = normal(6, 8)
    engine = build(precision="int8", inputs={"x": x})
    error = np.abs(engine.run(x)["y"] - runtime("model.onnx", x=x)["y"]).max()
    assert engine.verified and 1e-3 < error < 0.5
    assert "QuantizeLinear" in [node.op for node in engine.model.nodes]


def test_a_wrong_tactic_fails_the_build_and_is_found():
    Path("good").mkdir()
    hasty = {"device_options": {"hasty": "fast"}}
    with pytest.raises(plumb.VerificationError, match="verify_tactics") as caught:
        build("flawed", **hasty, save_tactics="bad.json")
    assert not caught.value.made and "not verified" in repr(caught.value.made)
    engine = build("flawed", **hasty, verify_tactics=True, save_tactics="good/a.json")
    assert engine.verified and len(engine.wrong_tactics) == 2
    assert [row.name for row in plumb.diff_tactics(bad="bad.json").tactics] == ["hasty"] * 2


def test_an_engine_stays_verified_only_as_it_was_built():
    skipped = build("flawed", verify=False)
    skipped.save("skipped.plumb")
    build("flawed").save("model.plumb")
    assert plumb.load_engine("model.plumb").verified
    # This machine may be of the sample's own kind.
    shutil.copy(SAMPLES / "engine-1.plumb", "foreign.plumb")
    rewrite_record(b"AMD EPYC", b"Some CPU", "foreign.plumb")
    for engine in (
        skipped,
        plumb.load_engine("skipped.plumb"),
        plumb.load_engine("model.plumb", device_options={"hasty": "none"}),
        plumb.load_engine("foreign.plumb"),
        plumb.build("model.plumb", verify=False),
    ):
        assert not engine and not engine.verified and engine.report["verified"] is None
        assert "not verified" in repr(engine) and "not verified" in engine._repr_html_().lower()


def test_nothing_is_saved_over_the_model_and_a_closed_engine_says_so():
    before = Path("model.onnx").read_bytes()
    with build() as engine:
        for save in (engine.save, engine.save_tactics, lambda path: build(save_tactics=path)):
            with pytest.raises(plumb.InvalidError):
                save("model.onnx")
    assert Path("model.onnx").read_bytes() == before
    with pytest.raises(plumb.InvalidError, match="closed"):
        engine.run(normal(1, 8))
    Path("replay.json").write_text(
        json.dumps({"replay": {}, "polygraphy_class": "TacticReplayData"})
    )
    with pytest.raises(plumb.InvalidError, match="one"):
        build(load_tactics="replay.json")


@pytest.mark.parametrize("verb", ["run", "build", "convert", "lint"])
def test_ctrl_c_stops_what_would_never_end(verb):
    model("""(int64 n, float x) => (float y) {
        y = Loop(n, , x) <body = step (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)  b = Neg(a) }> }""")
    brief, endless = ({"n": np.array(n), "x": np.array(2, np.float32)} for n in (1, 2 * 10**9))
    engine = build(inputs=brief)
    pressing = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        pressing.start()
        if verb == "run":
            engine.run(endless)
        else:
            getattr(plumb, verb)("model.onnx", runner="ref", inputs=endless)
    assert engine.run(brief)["y"] == -2


def test_ctrl_c_spares_another_threads_run():
    model("""(int64 n, float x) => (float y) {
        y = Loop(n, , x) <body = step (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)  b = Neg(a) }> }""")
    brief, long, endless = (
        {"n": np.array(n), "x": np.array(2, np.float32)} for n in (1, 20_000, 2 * 10**9)
    )
    engine, over = build(inputs=brief), threading.Event()

    def keep_running():
        while not over.is_set():
            assert engine.run(long)["y"] == 2

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(keep_running)
        try:
            for _ in range(5):
                with pytest.raises(KeyboardInterrupt):
                    threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
                    engine.run(endless)
        finally:
            over.set()
        other.result()
