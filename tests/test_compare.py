"""Verdicts and figures, judged by NumPy."""

import re

import numpy as np
import pytest
from support import f32, save_results

NAN, INF = np.nan, np.inf


def noisy(size, dtype=np.float32):
    random = np.random.default_rng(size)
    b = random.standard_normal(size).astype(dtype)
    return (b + 1e-3 * random.standard_normal(size)).astype(dtype), b


@pytest.mark.parametrize(
    ("a", "b", "flags", "code"),
    [
        (f32(1000.005, 5e-6), f32(1000, 0), "", 0),
        (f32(1000.005, 5e-6), f32(1000, 0), "--check-error-stat max", 1),
        (f32(0.1), f32(0), "--atol 0.1", 1),
        (f32(1), f32(2), "--rtol 0.5", 0),
        (f32(2), f32(1), "--rtol 0.5", 1),
        (f32(1, 1, NAN), f32(1, 1, 1), "--check-error-stat median --atol inf", 1),
        (f32(NAN), f32(NAN), "--infinities-compare-equal", 1),
        (f32(NAN), f32(NAN), "--min-cosine -1", 1),
        (f32(NAN), f32(NAN), "--max-ulps inf", 1),
        (f32(NAN), f32(1), "--min-snr -100", 1),
        (f32(1), f32(INF), "--rtol 10", 1),
        (f32(INF), f32(INF), "", 1),
        (f32(INF, 1), f32(INF, 1), "--infinities-compare-equal --min-cosine 1", 0),
        (f32(INF), f32(-INF), "--infinities-compare-equal", 1),
        (f32(INF), f32(INF), "--infinities-compare-equal --check-nan", 0),
        (f32(INF), f32(INF), "--infinities-compare-equal --check-inf", 1),
        (f32(NAN, 1), f32(NAN, 1), "--postprocess top-1 --check-inf", 0),
        (f32(NAN, 1), f32(NAN, 1), "--postprocess top-1 --validate", 1),
        (f32(5, 1), f32(NAN, NAN), "--postprocess top-1", 1),
        (f32(NAN, NAN), f32(NAN, NAN), "--postprocess top-1", 1),
        (np.int32([2**31 - 1]), np.int32([1 - 2**31]), "", 1),
        (np.int64([2**53 + 1]), np.uint64([2**53]), "--atol 0 --rtol 0", 1),
        (np.int64([2**53 + 1]), np.float64([2**53]), "--atol 0 --rtol 0", 1),
        (np.uint64([1]), np.uint64([2]), "--atol 1", 0),
        (np.float64([2e-50]), np.float64([1e-50]), "--check-error-stat mean --atol 0 --rtol 0", 1),
        (np.array([True, False]), np.array([True, True]), "", 1),
        (np.array(["a", "é"]), np.array(["a", "é"]), "", 0),
        (np.array(["a", "b"]), np.array(["a", "bb"]), "--atol inf", 1),
        (np.array(["1"]), f32(1), "", 1),
        (np.complex64([1 + 1j]), np.complex128([1 + 1j]), "", 0),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), "", 1),
        (f32(1), np.float32(1), "", 1),
        (f32([1, 2, 3], [4, 5, 6]), f32([1, 4], [2, 5], [3, 6]), "--no-shape-check", 0),
        (f32(1, 2, 3), f32(1, 2), "--no-shape-check", 1),
        (f32(1, 2), f32(2, 4), "--min-cosine 0.9999", 0),
        (f32(1, 2), f32(2, 4), "--min-cosine 0.9999 --atol 1", 1),
        (f32(0, 0), f32(2, 4), "--min-cosine 0.5", 1),
        (f32(1e-30, 0), f32(0, 1e-30), "--min-cosine 0.5", 1),
        (f32(101), f32(100), "--min-snr 39.9", 0),
        (f32(101), f32(100), "--min-snr 40.1", 1),
        (f32(-1e-45), f32(1e-45), "--max-ulps 2", 0),
        (f32(-1e-45), f32(1e-45), "--max-ulps 1", 1),
        (np.float16([1.002]), f32(1), "--max-ulps 2", 0),
        (np.float16([1.002]), f32(1), "--max-ulps 1", 1),
        (np.float64([1 + 2**-51]), np.float64([1]), "--max-ulps 1", 1),
        (np.int64([0, 1, 2]), np.int64([1, 0, 2]), "--compare indices --index-tolerance 1", 0),
        (np.int64([0, 1, 2]), np.int64([1, 2, 0]), "--compare indices --index-tolerance 1", 1),
    ],
)
def test_verdict(plumb, a, b, flags, code):
    assert plumb.compare(a, b, flags, code)["passed"] == (code == 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("stat", ["max", "mean", "median", "quantile"])
def test_figures_match_numpy(plumb, dtype, stat):
    a, b = noisy(600_001, dtype)
    found = plumb.compare(a, b, f"--check-error-stat {stat} --error-quantile 0.9", 1)["tensors"][0]
    a, b = a.astype(np.float64), b.astype(np.float64)
    errors = np.abs(a - b)
    reduce = (lambda x: np.quantile(x, 0.9)) if stat == "quantile" else getattr(np, stat)
    expected = {
        "statistic_abs_diff": reduce(errors),
        "statistic_rel_diff": reduce(errors / np.where(b == 0, 2.0**-52, np.abs(b))),
        "snr_db": 10 * np.log10((b @ b) / (errors @ errors)),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-6)
    assert found["cosine"] == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-12)
    assert found["worst_index"] == [errors.argmax()]


def test_figures_do_not_depend_on_threads(release):
    """At this size one thread takes whole chunks, and five take slices of them."""
    first = release.compare(*noisy(4_500_000), code=1)
    for threads in ("1", "5"):
        assert release.report("run --load-outputs a.npz b.npz", 1, PLUMB_THREADS=threads) == first


@pytest.mark.parametrize("stat", ["elemwise", "mean", "quantile"])
def test_suggested_tolerances_pass_and_are_tight(plumb, stat):
    b = np.linspace(1, 9, 5000, dtype=np.float32)
    plumb.compare(b + noisy(5000)[0] / 100, b, code=1)
    run = f"run --load-outputs a.npz b.npz --check-error-stat {stat}"
    advice = re.search(r"Passes with +(--atol) (\S+) or (--rtol) (\S+)", plumb(run, 1)).groups()
    for flag, value in (advice[:2], advice[2:]):
        plumb(f"{run} {flag} {value}")
        plumb(f"{run} {flag} {float(value) * 0.89}", 1)


def test_tolerance_of_one_output_overrides_the_default(plumb):
    a, b = {"p:0": f32(1), "q": f32(1)}, {"p:0": f32(2), "q": f32(2)}
    report = plumb.compare(a, b, "--atol p:0:1 0.5 qq:9", 1)
    assert [t["passed"] for t in report["tensors"]] == [True, False]
    assert "No compared output is named 'qq'" in report["warnings"][0]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_top_k_follows_a_stable_sort(plumb, axis):
    a = np.random.default_rng(0).integers(0, 9, (6, 7, 8)).astype(np.uint8)
    ranks = np.argsort(np.argsort(-a.astype(int), axis, kind="stable"), axis)
    plumb.compare(a, np.maximum(3.0 - ranks, 0), f"--postprocess top-3,axis={axis}")
    plumb(f"run --load-outputs a.npz b.npz --postprocess top-4,axis={axis}", 1)


def test_top_k_tells_neighbouring_classes_apart_in_a_large_vocabulary(plumb):
    a, b = np.zeros((2, 150_000), np.float32)
    a[140_000] = b[140_001] = 1
    plumb.compare(a, b, "--postprocess top-1", 1)


def test_pass_rate_counts_rows_under_top_k(plumb):
    a = np.tile(f32(1, 0), (1000, 1))
    b = a.copy()
    b[7] = 0, 1
    pair = plumb.compare(a, b, "--postprocess top-1 --min-pass-rate 99.9%")["pairs"][0]
    assert (pair["passed_samples"], pair["samples"]) == (999, 1000)
    text = plumb("run --load-outputs a.npz b.npz --postprocess top-1 --min-pass-rate 0.999")
    assert "999/1000 rows | Pass Rate: 99.9%" in text and "FAILED" not in text
    plumb.compare(a, b, "--postprocess top-1 --min-pass-rate 0.9991", 1)


def test_pass_rate_counts_iterations_and_excuses_no_wrong_shape(plumb):
    save_results("a.json", *[{"y": f32(1)}] * 4)
    save_results("b.json", *[{"y": f32(1)}] * 3, {"y": f32(2)})
    save_results("c.json", *[{"y": f32(1)}] * 3, {"y": f32(1, 1)})
    assert "Passed: 3/4 iterations | Pass Rate: 75.0%" in plumb(
        "run --load-outputs a.json b.json", 1
    )
    plumb("run --load-outputs a.json b.json --min-pass-rate 0.75")
    plumb("run --load-outputs a.json c.json --min-pass-rate 0.5", 1)


def test_a_later_passing_pair_does_not_erase_a_failed_one(plumb):
    save_results("a.json", {"y": f32(9)})
    save_results("b.json", {"y": f32(1)})
    report = plumb.report("run --load-outputs a.json b.json b.json", 1)
    assert [pair["passed"] for pair in report["pairs"]] == [False, True]


def test_names_pair_one_to_one_and_what_is_left_is_named(plumb):
    a = {"out1": f32(1), "out2": f32(2), "same": f32(3), "more": f32(4)}
    report = plumb.compare(a, {"same": f32(3), "w": f32(2), "OUT": f32(1)})
    assert [t["compared_with"] for t in report["tensors"]] == ["OUT", "w", "same"]
    assert "only a.npz has it: 'more'" in report["warnings"][-1]
    assert len(plumb.report("run --load-outputs a.npz b.npz --exact-names")["tensors"]) == 1


def test_fail_fast_stops_at_the_first_mismatch(plumb):
    a = {name: f32(1) for name in "pqr"}
    report = plumb.compare(a, a | {"q": f32(2), "r": f32(2)}, "--fail-fast", 1)
    assert [t["name"] for t in report["tensors"]] == ["p", "q"]


@pytest.mark.parametrize(
    "line",
    [
        "one.json",
        "one.json none.json",
        "one.json empty.json",
        "empty.json empty.json",
        "empty.json --validate",
        "column.json column.json --postprocess top-1",
        "one.json one.json --compare indices --index-tolerance 2",
    ],
)
def test_comparing_nothing_never_passes(plumb, line):
    save_results("one.json", {"y": f32(1, 2)})
    save_results("column.json", {"y": f32([1], [2])})
    save_results("none.json")
    save_results("empty.json", {})
    plumb.refuses(f"run --load-outputs {line}", "nothing")


@pytest.mark.parametrize(
    ("a", "b", "flags", "warning"),
    [
        (f32(0, 0), f32(0, 0), "", "'y' is constant"),
        (f32(2, 1), f32(2, NAN), "--postprocess top-1", "'y' holds NaN"),
        (np.int64([3, 7]), np.int64([1, 7]), "--top-k 1", "if they are labels"),
        (f32(), f32(), "", "Every output is empty"),
        ({"y": f32(1), "z": f32(1, 2)}, {"y": f32(4), "z": f32(1, 2)}, "--top-k 1", "cannot fail"),
        (f32(2, 1), f32(2, 1, 0), "--top-k 1", "among 2 values on one side and 3"),
        (f32(2, 1), f32(2, 1), "--top-k 1 --min-snr 9", "indices alone"),
        (np.zeros(2, bool), np.zeros(2, bool), "", "'y' is constant"),
        (f32(1, 2, INF), f32(1, 2, 3), "--check-error-stat median", "not finite in 1 place"),
    ],
)
def test_a_pass_that_says_little_comes_with_a_warning(plumb, a, b, flags, warning):
    assert warning in " ".join(plumb.compare(a, b, flags)["warnings"])


def test_outputs_that_are_all_nan_are_named(plumb):
    assert "'y' is all NaN" in plumb.compare(f32(NAN, NAN), f32(1, 2), code=1)["warnings"][0]


@pytest.mark.parametrize("flags", ["--min-cosine 0.9", "--atol 9", "--top-k 1 --exact-names"])
def test_no_criterion_excuses_a_longer_sequence_or_a_missing_optional(plumb, flags):
    one = {"s[0]": f32(1, 2), "s.length": np.int64(1)}
    plumb.compare(one, one, flags)
    plumb.compare(one, one | {"s[1]": f32(1, 2), "s.length": np.int64(2)}, flags, 1)
    present, missing = one | {"o": f32(0, 1)}, one | {"o.length": np.int64(0)}
    plumb.compare(present, missing, flags.replace("--top-k 1", ""), 1)
    plumb.compare(missing, present, flags, 1)


def test_a_measure_names_a_sequence_or_a_tensor_that_exists(plumb):
    plumb.compare({"s[0]": f32(1.000001)}, {"s[0]": f32(1)}, "--max-ulps s:0", 1)
    plumb.refuses("run --load-outputs a.npz b.npz --max-ulps t:0", "no compared output named 't'")


def test_another_output_counts_against_every_row(plumb):
    a = {"scores": f32([1, 0], [1, 0]), "other": f32(1, 2)}
    b = a | {"scores": f32([1, 0], [0, 1])}
    plumb.compare(a, b, "--top-k scores:1 --min-pass-rate 0.5")
    report = plumb.compare(a, b | {"other": f32(1, 3)}, "--top-k scores:1 --min-pass-rate 0.5", 1)
    assert "'other' is no ranking" in report["warnings"][0]


def test_no_tolerance_is_suggested_for_a_length(plumb):
    plumb.compare({"s.length": np.int64(1)}, {"s.length": np.int64(2)}, code=1)
    assert "--atol" not in plumb("run --load-outputs a.npz b.npz", 1)
