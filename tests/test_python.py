"""Running, comparing and replaying from Python. NumPy, ONNX Runtime and the program judge."""

import html
import inspect
import itertools
import json
import logging
import math
import os
import pickle
import re
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from piping import PATIENCE, plumb
from support import DIGITS, assert_same, f32, model, normal, relu, runtime

TWO = """(float[N, 3] a, float[N, 3] b) => (float[N, 3] less, float[N, 3] more) {
    inner = Sub(a, b)  less = Relu(inner)  more = Add(a, b) }"""
PAIR = {"a": normal(2, 3), "b": normal(2, 3, seed=1)}


def two(a, b):
    return np.maximum(a - b, 0), a + b


def untimed(report):
    return report | {"runners": [row | {"inference_ms": 0} for row in report["runners"]]}


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("", {}),
        ("--atol 1e-2 more:0 --rtol 0", {"atol": {"": 1e-2, "more": 0}, "rtol": 0}),
        ("--onnx-outputs mark all --fail-fast", {"outputs": "all", "fail_fast": True}),
        ("--onnx-outputs inner --validate", {"outputs": "inner", "validate": True}),
        ("--onnx-exclude-outputs more", {"exclude_outputs": ["more"]}),
        (
            "--seed 0 --val-range [-4,4] b:[7,9]",
            {"seed": 0, "val_range": {"": (-4, 4), "b": (7, 9)}},
        ),
        ("--min-cosine 0.9 --min-snr 90", {"min_cosine": 0.9, "min_snr": 90}),
        ("--max-ulps 9000 --warm-up 2", {"max_ulps": 9000, "warm_up": 2}),
        (
            "--check-error-stat quantile --error-quantile 0.3",
            {"check_error_stat": "quantile", "error_quantile": 0.3},
        ),
        (
            "--postprocess top-2,axis=0 --iterations 3 --min-pass-rate 0.5",
            {"top_k": 2, "top_k_axis": 0, "iterations": 3, "min_pass_rate": 0.5},
        ),
        (
            "--compare indices --index-tolerance 1 --top-k 2",
            {"compare_indices": True, "index_tolerance": 1, "top_k": 2},
        ),
        ("--carry more:a --iterations 3", {"carry": {"more": "a"}, "iterations": 3}),
        ("--fp-to-fp16", {"precision": "fp16"}),
    ],
)
def test_run_reports_what_the_program_does(release, flags, keywords):
    model(TWO)
    line = f"run model.onnx --runner ref:precision=fp16 --ref --input-shapes *:[5,3] {flags}"
    result = plumb.run(
        "model.onnx", ["ref:precision=fp16", "ref"], input_shapes={"*": (5, 3)}, **keywords
    )
    assert untimed(result.report) == untimed(release.report(line, int(not result)))


def test_run_gives_the_inputs_and_what_the_runtime_made_of_them(release):
    result = plumb.run(DIGITS, ["onnxrt", "ref"], iterations=2, atol=1e-4, save_outputs="out.npz")
    assert result and result.first_failure is None
    assert [series.name for series in result.outputs] == ["onnxrt-runner-N0", "ref-runner-N1"]
    release(f"run {DIGITS} --ref --iterations 2 --save-inputs in.npz")
    drawn = plumb.generate_inputs(DIGITS, iterations=2)
    for place, fed in enumerate(result.inputs):
        assert_same(fed, plumb.load_data("in.npz")[place])
        assert_same(fed, drawn[place])
        assert_same(plumb.load_results("out.npz")[1][place], result.outputs[1][place])
        found = result.outputs[0][place]
        for name, expected in runtime(DIGITS, **fed).items():
            np.testing.assert_allclose(found[name], expected, atol=1e-5)


def test_marking_leaves_a_loaded_model_as_it_is():
    model(TWO)
    loaded = plumb.load("model.onnx")
    assert "inner" in plumb.run(loaded, "ref", outputs="all").outputs[0][0]
    assert list(plumb.run(loaded, "ref").outputs[0][0]) == ["less", "more"]


def test_run_does_not_save_over_its_model():
    relu()
    with pytest.raises(ValueError, match="would replace"):
        plumb.run(plumb.load("model.onnx"), "ref", save_outputs="model.onnx")
    onnx.load("model.onnx")


@pytest.mark.parametrize(
    "function",
    [
        two,
        lambda b, a: two(a, b),
        lambda first, second: list(two(first, second)),
        lambda other, a: two(a, other),
        lambda *arrays: two(*arrays),
        lambda *, b, a, unused=0: two(a, b),
        lambda **inputs: dict(zip(("more", "less"), two(**inputs)[::-1], strict=True)),
        plumb.NamedRunner("mine", lambda inputs: two(**inputs)),
    ],
)
def test_any_callable_is_a_runner(function):
    model(TWO)
    result = plumb.run("model.onnx", [function, "ref"], inputs=PAIR)
    assert result and not result.warnings
    assert [tensor.name for tensor in result.tensors] == ["less", "more"]


def test_a_wrong_function_fails_though_it_is_called_as_the_reference_is():
    def ref(a, b):
        return two(a, b)[0], a + b + 1

    model(TWO)
    result = plumb.run("model.onnx", [ref, "ref"], inputs=PAIR)
    assert not result and result["less"].passed
    assert (result.first_failure.name, result.first_failure.op) == ("more", "Add")
    assert result["more"].max_abs_diff == pytest.approx(1)


def test_functions_need_no_model_and_two_of_one_name_stay_two():
    x = normal(4)
    assert plumb.run(None, [np.exp, lambda x: np.e**x], inputs=x)
    assert not plumb.run(None, [lambda x: x, lambda x: -x], inputs={"x": x})
    with pytest.raises(plumb.InvalidError, match="only for a model"):
        plumb.run(None, [np.exp, np.exp])


def test_arrays_that_a_function_or_a_generator_reuses_are_not_mistaken_for_each_other():
    shared, seen = np.zeros(3), []

    def inputs():
        fed = np.zeros(3)
        for step in range(3):
            fed[:] = step
            yield {"x": fed}

    def spoils(x):
        seen.append(x[0])
        x += 1
        shared[:] = x
        return shared

    result = plumb.run(None, [spoils, lambda x: np.add(x, 2, out=shared)], inputs=inputs())
    assert seen == [0, 1, 2] and result.tensors[0].max_abs_diff == 1
    assert not plumb.compare(inputs(), [{"x": np.full(3, 2.0)}] * 3)


def test_a_function_is_warmed_up():
    calls = []
    plumb.run(None, lambda x: calls.append(x) or x, inputs=f32(1), warm_up=2)
    assert len(calls) == 3


def test_an_exception_in_a_function_arrives_with_its_traceback():
    def broken(x):
        raise KeyError("lost")

    relu()
    with pytest.raises(plumb.RunError, match="python-broken on model.onnx: KeyError: 'lost'") as e:
        plumb.run("model.onnx", ["ref", broken])
    assert e.value.__cause__.__traceback__.tb_next is not None
    assert isinstance(e.value.__cause__, KeyError)
    with pytest.raises(SystemExit):
        plumb.run("model.onnx", ["ref", lambda x: exit(3)])


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (None, "NoneType"),
        ({}, "no output"),
        (PAIR["a"], "less, more"),
        ({"less": object()}, "less"),
    ],
)
def test_a_function_must_return_the_outputs(returned, words):
    model(TWO)
    with pytest.raises(plumb.Error, match=words):
        plumb.run("model.onnx", [lambda a, b: returned, "ref"])


def test_inputs_and_expected_outputs_come_in_any_form():
    model(TWO)
    np.savez("in.npz", **PAIR)
    golden = dict(zip(("less", "more"), two(**PAIR), strict=True))
    plumb.save_results(golden, "golden.json")
    for inputs in (PAIR, [PAIR], tuple(PAIR.values()), iter([PAIR]), "in.npz", [Path("in.npz")]):
        assert plumb.run("model.onnx", "ref", inputs=inputs, load_outputs=golden)
    for saved in ("golden.json", [golden], two(**PAIR), plumb.load_results("golden.json")):
        assert plumb.run("model.onnx", "ref", inputs=PAIR, load_outputs=saved)
        assert not plumb.run("model.onnx", "ref", load_outputs=saved)
    with pytest.raises(plumb.InvalidError, match="no iteration"):
        plumb.run("model.onnx", "ref", inputs=[])


def test_a_compare_function_judges_alone():
    a, b = {"x": f32(1), "y": f32(5)}, {"x": f32(2), "y": f32(3)}
    result = plumb.compare(a, b, compare_func=lambda a, b: {k: (a[k] < b[k]).all() for k in a})
    assert [tensor.passed for tensor in result.tensors] == [True, False]
    assert plumb.compare(a, b, compare_func=lambda a, b: True)
    with pytest.raises(plumb.RunError, match="True or False"):
        plumb.compare(a, b, compare_func=lambda a, b: abs(a["x"] - b["x"]).max())
    with pytest.raises(plumb.InvalidError, match="judges alone"):
        plumb.compare(a, b, compare_func=lambda a, b: True, atol=1)


def test_compare_gives_numpys_figures_and_the_programs(release):
    b = normal(7, 9)
    a = b + normal(7, 9, seed=1) * np.float32(1e-3)
    result = plumb.compare({"y": a}, {"y": b}, atol=1e-3, rtol=1e-3)
    error = np.abs(a.astype(float) - b)
    assert result["y"].mismatches == np.sum((error > 1e-3) & (error > 1e-3 * np.abs(b))) > 0
    assert result["y"].max_abs_diff == pytest.approx(error.max())
    assert result["y"].max_rel_diff == pytest.approx((error / np.abs(b)).max())
    theirs = release.compare(a, b, "--atol 1e-3 --rtol 1e-3", 1)
    assert result.report["tensors"] == theirs["tensors"]
    assert plumb.compare("a.npz", Path("b.npz"), atol=1e-3, rtol=1e-3).report == theirs


def test_small_arrays_get_the_verdict_that_large_ones_and_numpy_do():
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(100):
        b = random.normal(size=5).astype(random.choice(list("efd")))
        a = b + random.normal(size=5).astype(b.dtype) * 10.0 ** -random.integers(1, 7).item()
        limits = {key: random.choice([0, 1e-4, 1e-2]) for key in ("atol", "rtol")}
        error = np.abs(a.astype(float) - b)
        expected = np.all(
            (error <= limits["atol"]) | (error <= limits["rtol"] * np.abs(b.astype(float)))
        )
        small = plumb.compare(a, b, **limits)
        assert small.passed == plumb.compare(np.tile(a, 20000), np.tile(b, 20000), **limits).passed
        a[:] = np.nan
        assert small.passed == small.report["passed"] == expected
        verdicts.add(small.passed)
    assert verdicts == {True, False}
    assert pickle.loads(pickle.dumps(plumb.compare(b, b))).tensors[0].max_abs_diff == 0


def awkward_arrays():
    x = np.arange(6).reshape(2, 3)
    yield from (x.astype(dtype) for dtype in [*"?bBhHiIlLqQefdF", ">f4", "S1", ml_dtypes.bfloat16])
    x = x.astype(np.float32)
    yield from (x.T, x.T.copy(), x.reshape(3, 2), x.ravel(), x[None], x[:1], x[::-1], x[:, ::2])
    yield from (np.asfortranarray(x), unaligned(x), x.view(np.int32), x[:0], x[:, :0], x * 0, -x)
    yield from (np.broadcast_to(x[0], (2, 3)), np.ma.masked_array(x + 1), np.array(0.0))
    yield from (np.where(x == 5, odd, x) for odd in (np.nan, np.inf, -np.inf, 5.00001, 5.001, 3e38))
    yield from (np.array([0, 2**63 + step], np.uint64) for step in (0, 1))
    yield from (np.array([0, -(2**63)]), np.full((2, 3), np.nan), np.zeros(1))


@pytest.mark.parametrize(
    "limits",
    [{}, {"atol": 0, "rtol": 0}, {"atol": math.inf}, {"rtol": 1, "atol": None}, {"rtol": math.nan}],
)
def test_the_short_way_for_small_arrays_ends_as_the_full_comparison_does(limits, caplog):
    def outcome(a, b, **more):
        caplog.clear()
        try:
            result = plumb.compare(a, b, **limits, **more)
        except plumb.Error as error:
            return str(error), False
        return (result.passed, list(caplog.messages)), "_judge" in vars(result)

    arrays, short = list(awkward_arrays()), 0
    for a, b in itertools.product(arrays, arrays):
        # Any other keyword rules the short way out.
        quick, full = outcome(a, b), outcome(a, b, fail_fast=False)
        assert (quick[0], False) == full, (a, b)
        short += quick[1]
    assert (short > 100) != (limits.get("rtol") is math.nan)


def test_a_result_keeps_its_verdict_when_its_arrays_change():
    for filling in (np.nan, 1e30, 0):
        a, b = normal(200, 200), normal(200, 200)
        results = plumb.compare(a, b), plumb.compare(a, a + 1)
        a[:] = filling
        for result, word in zip(results, ("PASSED", "FAILED"), strict=True):
            assert word in str(result) and word in result.render("html").upper()


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = [
    np.asfortranarray,
    unaligned,
    OnlyDLPack,
    np.ndarray.tolist,
    lambda x: OnlyDLPack(np.asfortranarray(x)),
    lambda x: x.astype(">f4"),
    lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.astype(ml_dtypes.bfloat16).T.copy().T,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_compare_reads_an_array_however_it_is_laid_out(layout):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert plumb.compare(layout(x), x, atol=0, rtol=0)
    other = x.copy()
    other[1, 0] = 9
    assert plumb.compare(layout(other), x).first_failure.worst_index == (1, 0)


NARROW = ["bfloat16", "float4_e2m1fn", "int4", "uint4", "uint2"]
NARROW += [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


@pytest.mark.parametrize("dtype", [*"bBhHiIlLqQefd", *(getattr(ml_dtypes, n) for n in NARROW)])
def test_every_type_keeps_its_values_there_and_back(dtype):
    x = np.array([1, 2, 2, 1, 2]).astype(dtype)
    assert plumb.compare(x, [1, 2, 2, 1, 2], atol=0, rtol=0)
    assert plumb.compare(x, [1, 2, 2, 1, 5]).tensors[0].max_abs_diff == 3
    assert_same(plumb.run(None, lambda x: {"x": x}, inputs={"x": x}).outputs[0][0], {"x": x})


@pytest.mark.parametrize(
    ("same", "other"),
    [
        (1.5, 2.5),
        (np.float32(1), np.float32(2)),
        (np.array(1), np.array([1])),
        (np.array([-8, 7], ml_dtypes.int4), [8, 7]),
        (np.array([2**64 - 1], np.uint64), np.array([2**64 - 2], np.uint64)),
        (np.zeros((0, 3)), np.zeros((0, 2))),
        ([], [1]),
        ([True, False], [True, True]),
        ([1 + 2j], [1 - 2j]),
        (["é", "a\0"], ["é", "a"]),
        (np.array([b"ab"]), np.array(["ac"], object)),
        (np.array(["1"], "T"), [1]),
        ((f32(1), f32(2, 3)), [f32(1), f32(2, 4)]),
        ([{"y": f32(1)}, {"y": f32(2)}], [{"y": f32(1)}, {"y": f32(3)}]),
    ],
)
def test_compare_tells_apart(same, other):
    assert plumb.compare(same, same, atol=0, rtol=0)
    assert not plumb.compare(same, other, atol=0, rtol=0)


def test_switches_for_what_is_not_finite_and_for_shapes():
    for keyword, value in (("nans_compare_equal", np.nan), ("infinities_compare_equal", np.inf)):
        assert not plumb.compare([value], [value])
        assert plumb.compare([value], [value], **{keyword: True})
    assert plumb.compare([np.inf], [1.0]).tensors[0].max_abs_diff == math.inf
    assert not plumb.compare([[1, 2]], [1, 2], shape_check=True)
    assert plumb.compare([[1, 2]], [1, 2], shape_check=False)


@pytest.mark.parametrize(
    "value",
    [None, [object()], [1, "a"], [[1], [2, 3]], [2**70], np.zeros(1, "M8[s]"), np.zeros(1, "g")],
)
def test_what_is_no_array_is_refused(value):
    with pytest.raises((TypeError, ValueError)):
        plumb.compare(value, value)


def test_nothing_to_compare_is_an_error():
    for a, b in (({}, {}), (iter([]), iter([])), ((f32(1),), (f32(1), f32(2)))):
        with pytest.raises(plumb.InvalidError):
            plumb.compare(a, b)


def test_validate_finds_nan_and_infinities():
    outputs = {"fine": f32(1, 2), "nan": f32(1, np.nan), "inf": f32(np.inf, -np.inf)}
    result = plumb.validate(outputs)
    assert [(t.passed, t.nans, t.infinities) for t in result] == [(1, 0, 0), (0, 1, 0), (0, 0, 2)]
    assert plumb.validate(outputs["inf"], inf=False) and plumb.validate(outputs["nan"], nan=False)
    assert plumb.validate([plumb.Series([{"y": f32(1)}]), plumb.Series([{"y": f32(2)}])])


def test_a_pickled_result_says_and_saves_the_same():
    model(TWO)
    result = plumb.run("model.onnx", [lambda a, b: (a, b), "ref"], inputs=PAIR)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(result))))
    assert not copy and str(copy) == str(result) and "FAILED" in str(copy)
    assert repr(copy.tensors) == repr(result.tensors) and "'less'" in repr(copy)
    assert_same(copy.outputs[0][0], {"less": PAIR["a"], "more": PAIR["b"]})
    for end in ("json", "HTML", "xml", "md"):
        result.save(f"a.{end}")
        copy.save(Path(f"b.{end}"))
        assert Path(f"a.{end}").read_bytes() == Path(f"b.{end}").read_bytes()
    assert json.loads(Path("b.json").read_text())["first_failure"] == "less"
    for each in (result, copy):
        with pytest.raises(plumb.InvalidError, match="must end in"):
            each.save("report.txt")
        with pytest.raises(plumb.FileError):
            each.save("a.json/report.json")


def test_a_notebook_gets_one_frame_in_which_names_stay_text():
    name = '"></iframe><script>alert(1)</script>'
    fragment = plumb.compare({name: f32(1)}, {name: f32(2)})._repr_html_()
    assert re.findall("<[a-z/]+", fragment) == ["<iframe", "</iframe"]
    page = html.unescape(fragment.split('"')[1])
    assert "<script>alert" not in page and "alert(1)" in page


def test_warnings_are_logged_and_kept(caplog):
    with caplog.at_level(logging.WARNING, "plumb"):
        result = plumb.compare({"y": f32(1), "z": f32(1)}, {"y": f32(1)})
    assert result.warnings == caplog.messages and "Not compared" in result.warnings[0]


def test_data_is_saved_converted_and_merged_as_the_program_does(release):
    from polygraphy.json import load_json

    first = [{"x": normal(2, seed=i), "text": np.array(["é"], object)} for i in range(2)]
    plumb.save_data(first, "in.npz")
    plumb.save_data("in.npz", "in.json")
    np.testing.assert_array_equal(load_json("in.json")[1]["x"], first[1]["x"])
    plumb.save_results([{"x": f32(7)}, {"y": f32(8)}], "out.npz")
    release("data to-input in.json out.npz -o merged.npz")
    merged = plumb.merge_data("in.json", "out.npz")
    assert [list(step) for step in merged] == [["x", "text"], ["x", "text", "y"]]
    for ours, theirs in zip(merged, plumb.load_data("merged.npz"), strict=True):
        assert_same(ours, theirs)
    assert_same(plumb.merge_data(first, {"x": f32(7)})[0], merged[0])
    plumb.load_data("in.npz")[0]["x"][:] = 0
    assert_same(plumb.load_data("in.npz")[0], first[0])


def test_ranges_of_integers_are_exact():
    model("(uint64[2] x) => (uint64[2] y) { y = Identity(x) }")
    (drawn,) = plumb.generate_inputs("model.onnx", val_range=(2**64 - 3, 2**64 - 3))
    assert drawn["x"].tolist() == [2**64 - 3] * 2


def test_a_model_shows_its_graph_whatever_it_was_loaded_from():
    weight = normal(3)
    proto = model("(float[N, 3] x) => (float[N, 3] y) { y = Add(x, w) }", w=weight)
    pickled = pickle.loads(pickle.dumps(plumb.load("model.onnx")))
    for source in (Path("model.onnx"), proto, proto.SerializeToString(), pickled):
        loaded = plumb.load(source)
        assert loaded.inputs == (plumb.TensorSpec("x", "float32", ("N", 3)),)
        assert [(node.op, node.inputs) for node in loaded.nodes] == [("Add", ("x", "w"))]
        np.testing.assert_array_equal(loaded.weight("w"), weight)
        assert onnx.load_from_string(bytes(loaded)) == proto
        assert plumb.run(source, ["ref", lambda x: x + weight], save_outputs="out.npz")


def test_a_runner_is_called_like_a_function_and_shared_by_threads():
    model(TWO)
    expected = dict(zip(("less", "more"), two(**PAIR), strict=True))
    with ThreadPoolExecutor(1) as opener:
        runner = opener.submit(plumb.Runner, "onnxrt", "model.onnx").result()
    with runner, ThreadPoolExecutor(4) as pool:
        assert runner.runtime.startswith("ONNX Runtime")
        for found in (runner(PAIR), runner(**PAIR), runner(PAIR["a"], b=PAIR["b"].tolist())):
            assert_same(found, expected)
        sums = pool.map(lambda i: runner(np.full((1, 3), i, "f"), f32(1, 1, 1)[None]), range(20))
        assert [found["more"][0, 0] for found in sums] == list(range(1, 21))
        assert plumb.run("model.onnx", [runner, "ref"])
        with pytest.raises(plumb.InvalidError, match="once"):
            runner(PAIR["a"], a=PAIR["a"])
    with pytest.raises(plumb.InvalidError, match="closed"):
        runner(PAIR)


def test_closing_spares_a_call_that_is_under_way():
    relu()
    inside, go_on = threading.Event(), threading.Event()

    def slow(x):
        inside.set()
        assert go_on.wait(PATIENCE)
        return x

    loaded = plumb.load("model.onnx")
    runner = plumb.Runner(slow, loaded)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(runner, f32(1, 2, 3)[None])
        assert inside.wait(PATIENCE)
        runner.close()
        loaded.close()
        go_on.set()
        assert future.result()["y"].tolist() == [[1, 2, 3]]


def test_a_runner_that_calls_itself_is_refused_and_does_not_hang():
    runner = plumb.Runner(lambda x: runner(x))
    with pytest.raises(plumb.RunError, match="its own callback") as caught:
        runner(f32(1))
    assert isinstance(caught.value.__cause__, plumb.InvalidError)


def test_errors_are_plumbs_and_pythons_own(monkeypatch):
    relu()
    Path("bad.onnx").write_text("no model")
    for kind, words, call in [
        (OSError, "absent.onnx", lambda: plumb.load("absent.onnx")),
        (ValueError, "bad.onnx", lambda: plumb.load("bad.onnx")),
        (ValueError, "onnxrt", lambda: plumb.run("model.onnx", "onxrt")),
        (ValueError, "atol", lambda: plumb.compare(1, 1, atol=-1)),
        (ValueError, "iterations", lambda: plumb.run("model.onnx", "ref", iterations=0)),
        (
            ImportError,
            r'pip install "plumb-onnx\[x\]"',
            lambda: plumb._base.errors.need("no_such", "x"),
        ),
    ]:
        with pytest.raises(kind, match=words) as caught:
            call()
        assert isinstance(caught.value, plumb.Error)
        assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)
    with pytest.raises(TypeError, match="did you mean 'atol'"):
        plumb.compare(1, 1, atoll=1)


def test_a_server_is_a_runner_of_a_loaded_model_but_not_of_a_lowered_one():
    relu()
    with plumb.serve("model.onnx", runner="ref") as server:
        remote = f"remote:url={server.url}"
        assert plumb.run("model.onnx", ["ref", remote], iterations=2)
        assert not plumb.run("model.onnx", [lambda x: x + 1, remote])
        for runner, lowered in ((remote, "fp16"), (f"{remote},precision=fp16", None)):
            with pytest.raises(plumb.InvalidError, match="its own copy"):
                plumb.run("model.onnx", ["ref", runner], precision=lowered)


def test_each_public_name_loads_when_it_is_first_used():
    script = """import sys, plumb
assert not {"plumb._rewrite", "plumb._measure", "plumb.records", "torch"} & set(sys.modules)
assert plumb.testing.assert_close and plumb.tune and not hasattr(plumb, "tuen")
names = {}
exec("from plumb import *", names)
assert {"run", "pipe", "fold", "blame", "bench", "check_export", "records"} <= names.keys()
assert len(plumb.__all__) == len(set(dir(plumb))) == len(names) - 1"""
    env = os.environ | {"PYTHONPATH": str(Path(plumb.__file__).parent.parent)}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)


def test_a_result_stands_for_its_outputs():
    model(TWO)
    right, wrong = (plumb.run("model.onnx", f, inputs=PAIR) for f in (two, lambda a, b: two(b, a)))
    plumb.save_results(wrong, "wrong.npz")
    cases = (right, True), (wrong, False), ("wrong.npz", False), ([right, wrong], False)
    for expected, passes in cases:
        assert plumb.run("model.onnx", "ref", inputs=PAIR, load_outputs=expected).passed is passes
    with pytest.raises(plumb.InvalidError, match="holds no outputs"):
        plumb.run("model.onnx", ["ref", two], load_outputs=plumb.compare(PAIR, PAIR))
    with pytest.raises(TypeError, match=r"give its \.inputs"):
        plumb.run("model.onnx", "ref", inputs=right)


@pytest.mark.parametrize("precision", ["int8", "fp32", "float64", "string"])
def test_run_lowers_only_to_the_half_types(precision):
    with pytest.raises(plumb.InvalidError, match="must be float16 or bfloat16"):
        plumb.run(DIGITS, "ref", precision=precision)


def test_reprs_are_short_and_telling():
    model(TWO)
    assert repr(plumb.load(DIGITS)).endswith(
        "(images: float32[batch, 1, 8, 8]) -> (logits: float32[batch, 10])>"
    )
    loaded = plumb.load(Path("model.onnx").absolute())
    assert repr(loaded) == "<plumb.Model model.onnx: 3 nodes, (a, b) -> (less, more)>"
    result = plumb.run(loaded, "ref", iterations=2)
    assert repr(result.outputs) == "[<plumb.Series ref-runner-N0: 2 iterations of less, more>]"
    findings = plumb.lint(loaded, inputs=PAIR, runner="ref")
    assert repr(findings) == "<plumb.Findings: passed: 0 faults, 0 warnings>"


def test_help_names_every_keyword():
    public = {name: getattr(plumb, name) for name in dir(plumb)}
    listed = 0
    for function in (*filter(inspect.isfunction, public.values()), plumb.Runner):
        assert function.__doc__, function
        parameters = inspect.signature(function, eval_str=True, locals=public).parameters
        if "options" in parameters:
            (kind,) = typing.get_args(parameters["options"].annotation)
            assert set(kind.__annotations__) <= set(re.findall(r"\w+", function.__doc__)), function
            listed += 1
    assert listed > 20
