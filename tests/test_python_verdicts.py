"""Calls that could pass though they have not checked what they were given."""

from pathlib import Path

import numpy as np
import pytest
from piping import plumb
from support import f32, model, relu

assert_close = plumb.testing.assert_close
X = f32(1, 2, 3)


def series(count):
    return ({"x": X} for _ in range(count))


@pytest.mark.parametrize(("few", "many"), [(1, 2), (2, 1), (2, 3)])
def test_a_series_that_ends_early_does_not_pass(few, many):
    plumb.save_results(series(many), "saved.npz")
    assert plumb.compare(series(many), "saved.npz")
    for expected in (series(many), list(series(many)), "saved.npz"):
        with pytest.raises(plumb.InvalidError, match=f"actual has {few}, .* has {many}"):
            plumb.compare(series(few), expected)
    with pytest.raises(plumb.InvalidError, match="unchecked"):
        plumb.run(None, lambda x: {"x": x}, inputs=series(few), load_outputs=series(many))


def test_what_lies_under_a_mask_is_no_value():
    masked = np.ma.masked_array(X, [0, 0, 1])
    for check in (plumb.compare, assert_close):
        for given, expected in ((masked, X), ([[masked]], [[X]])):
            with pytest.raises(TypeError, match="masked"):
                check(given, expected)
    assert plumb.compare(np.ma.masked_array(X), X)


def test_large_integers_in_a_list_are_not_rounded():
    assert not plumb.compare([2**63 + 1, 1], [2**63, 1], rtol=0)
    assert_close([2**63 + 1, 1], np.array([2**63 + 1, 1], np.uint64))
    with pytest.raises(AssertionError):
        assert_close([2**63 + 1, 1], [2**63, 1])
    with pytest.raises(TypeError, match="neither"):
        assert_close([2**63 + 1, -1], [2**63, -1])


@pytest.mark.parametrize(
    "criteria",
    [
        {"rtol": {"scores": 1e-3}},
        {"min_cosine": {"scores": 0.9}},
        {"top_k": {"scores": 1}},
        {"compare_indices": False},
        {"check_error_stat": "max"},
    ],
)
def test_criteria_for_other_outputs_leave_integers_exact(criteria):
    actual = {"token": [128000], "scores": X}
    assert_close(actual, actual, **criteria)
    with pytest.raises(AssertionError, match="token"):
        assert_close(actual, {**actual, "token": [128001]}, **criteria)


def test_an_assertion_refuses_a_tolerance_for_no_output():
    assert_close({"token": [128000]}, {"token": [128001]}, rtol={"token": 1e-5})
    with pytest.raises(plumb.InvalidError, match="atol names 'Y'"):
        assert_close({"y": X}, {"y": X}, atol={"Y": 0})
    with pytest.raises(plumb.InvalidError, match="rtol names 'Y'"):
        assert_close(relu(), lambda x: np.maximum(x, 0), rtol={"Y": 0, "": 1})


@pytest.mark.parametrize("runner", ["ref:model=model.onnx", "saved:file=saved.npz"])
def test_a_rewrite_is_not_checked_on_a_runner_that_ignores_it(runner):
    path = model("(float[3] x) => (float[3] y) { y = Exp(x) }")
    plumb.run(path, "ref", save_outputs="saved.npz")
    with pytest.raises(plumb.InvalidError, match="would not run this model"):
        plumb.convert(path, "fp16", runner=runner, atol=0, rtol=0)
    with pytest.raises(plumb.InvalidError, match="model="):
        plumb.precision(path, "fp16", runners=["ref", runner], atol=0, rtol=0)


def test_a_compare_function_that_raises_is_not_the_models_fault():
    with pytest.raises(plumb.InvalidError, match="compare_func: ZeroDivisionError"):
        plumb.fold(relu(), runner="ref", compare_func=lambda a, b: 1 / 0)
    folded = plumb.fold(relu(), runner="ref", compare_func=lambda a, b: True)
    assert folded.summary == "Verified: the same answers in 1 output"


def test_onnx_is_not_saved_as_an_engine_or_over_one():
    path = model("(float[3] x) => (float[3] y) { y = Exp(x) }")
    with pytest.raises(plumb.InvalidError, match=r"plumb\.build"):
        plumb.load(path).save("x.plumb")
    with pytest.raises(plumb.InvalidError, match=r"plumb\.build"):
        plumb.run(path, "ref", save_onnx="x.plumb")
    assert not Path("x.plumb").exists()
    plumb.build(path, verify=False).save("x.engine")
    with pytest.raises(plumb.InvalidError, match="is an engine"):
        plumb.load("x.engine").save("x.engine")
    assert plumb.load_engine("x.engine").layers


def test_a_tolerance_may_leave_out_tensorflows_port():
    sides = {"y:0": X, "y:1": X}, {"y:0": X + f32(1e-6), "y:1": X + f32(1e-6)}
    result = plumb.compare(*sides, atol={"y": 0}, rtol={"y": 0})
    assert [tensor.passed for tensor in result] == [False, True] and not result.warnings
