"""A pass says what it does not cover, and --strict gives no such pass."""

import json
import logging
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from piping import answer, refused
from piping import plumb as package
from serving import FREE_PORTS, Server, add
from support import f32, i64, model, normal, relu

SAVED = "run --load-outputs a.npz b.npz"
VALUES = f32(1, 2, 3)
IDS = i64(128000, 7), i64(128001, 7)
NANS = f32(np.nan, np.nan)


def check_owns_up(plumb, line, phrase):
    """The phrase is in the line before the verdict, and in every kind of report."""
    reports = " ".join(f"--save-report r.{kind}" for kind in ("json", "xml", "md", "html"))
    lines = plumb(f"{line} {reports}").splitlines()
    lines = [said for said in lines if not said.startswith(("[I] Saved ", "[I] -o "))]
    assert "Not checked" in lines[-2] and phrase in lines[-2] and "PASSED | " in lines[-1], lines
    assert any(phrase in said for said in json.loads(Path("r.json").read_text())["unchecked"])
    assert any(phrase in case.text for case in ElementTree.parse("r.xml").iter("skipped"))
    assert all("Not checked" in Path(f"r.{kind}").read_text() for kind in ("md", "html"))


@pytest.mark.parametrize(
    ("a", "b", "flags", "phrase"),
    [
        ({"y": VALUES, "z": VALUES}, {"y": VALUES}, "", "'z', which only a.npz has"),
        ({"y": VALUES}, {"y": VALUES, "z": VALUES}, "", "'z', which only b.npz has"),
        ({"y": VALUES}, {"y": VALUES + 1e-6}, "--atol yy:0", "the settings for 'yy'"),
        ({"y": VALUES}, {"y": 9 * VALUES}, "--top-k 1 --min-snr 40", "judged by its indices"),
        ({"y": VALUES, "z": f32(1)}, {"y": VALUES, "z": f32(5)}, "--top-k 1", "one value to"),
        ({"y": 0 * VALUES}, {"y": 0 * VALUES}, "", "'y', which is constant"),
        ({"y": NANS}, {"y": NANS}, "--nans-compare-equal", "'y', which is all NaN"),
        ({"y": VALUES, "z": f32()}, {"y": VALUES, "z": f32()}, "", "'z', which is empty"),
        ({"y": f32()}, {"y": f32()}, "", "every output is empty"),
        ({"y": VALUES / 1e6}, {"y": VALUES / -1e6}, "", "smaller than the absolute tolerance"),
        ({"y": -VALUES}, {"y": 0 * VALUES}, "--top-k 1", "'y', which is constant"),
        ({"y": f32(1, 2, -9999)}, {"y": f32(2, 1, -9999)}, "--min-cosine 0.9999", "its mask"),
        ({"y": f32(1, 2, np.inf)}, {"y": VALUES}, "--check-error-stat median", "outvoted"),
    ],
)
def test_a_comparison_that_leaves_something_out(release, a, b, flags, phrase):
    np.savez("a.npz", **a)
    np.savez("b.npz", **b)
    check_owns_up(release, f"{SAVED} {flags}", phrase)
    release.refuses(f"{SAVED} {flags} --strict", "--strict", phrase)


def test_a_run_that_leaves_something_out(plumb):
    relu()
    plumb("run model.onnx --ref --save-outputs one.npz --strict")
    Path("judge.py").write_text("def compare_outputs(a, b): return {'y': True}")
    np.savez("a.npz", y=VALUES, z=VALUES)
    np.savez("b.npz", y=VALUES, z=-VALUES)
    for line, phrase in (
        ("run model.onnx --ref --iters 3 --load-outputs one.npz", "2 of the 3 iterations"),
        ("run model.onnx --ref --ref", "ref, which is compared with itself"),
        ("run --load-outputs one.npz ./one.npz", "compared with itself"),
        ("run model.onnx --ref --validate --atol 0", "there is one runner"),
        (f"{SAVED} --compare-func-script judge.py", "'z', on which the compare function"),
    ):
        check_owns_up(plumb, line, phrase)
        plumb.refuses(f"{line} --strict", phrase)
    plumb.refuses("run model.onnx --ref --strict", "nothing to be compared with")
    plumb.refuses("run --load-outputs b.npz --load-outputs a.npz one.npz --strict", "repeated")


def test_strict_changes_no_other_verdict(release):
    assert release.compare(VALUES, VALUES + 1e-6, "--strict")["unchecked"] == []
    assert "Not checked" not in release(SAVED)
    release.compare(VALUES / 1e6, VALUES / 1.001e6, "--strict")
    release.compare({"y": VALUES, "z": VALUES}, -VALUES, "--strict", 1)
    release.compare(np.uint8([200, 7]), np.uint8([201, 7]), "--strict --rtol 0.01")


@pytest.mark.parametrize(
    "flags", ["", "--rtol 0.01", "--min-cosine 0.9", "--check-error-stat mean"]
)
def test_ids_that_are_only_near(release, flags):
    assert "integers of 'y'" in release.compare(*IDS, flags)["unchecked"][0]
    assert release.compare(*IDS, f"{flags} --strict", 1)["tensors"][0]["mismatches"] == 1
    assert release.compare(*IDS, f"{flags} --strict --atol y:1")["unchecked"] == []


def test_from_python():
    assert "integers" in package.compare(*IDS).unchecked[0]
    assert not package.compare(*IDS, strict=True)
    with pytest.raises(package.InvalidError, match="'z', which only actual has"):
        package.compare({"y": VALUES, "z": VALUES}, {"y": VALUES}, strict=True)


def test_a_rewrite_that_is_verified_in_part_or_not_at_all(plumb):
    line = "surgeon sanitize model.onnx --ref -o new.onnx"
    model("(float[3] x) => (float[3] y, float[3] z) { y = Neg(x)  z = RandomNormalLike(x) }")
    plumb.refuses(f"{line} --strict", "'z', which is random")
    plumb.refuses(f"{line} --strict --no-verify", "drop one")
    assert not Path("new.onnx").exists()
    check_owns_up(plumb, line, "'z', which is random")
    model("(float[3] x) => (float[3] z) { z = RandomNormalLike(x) }")
    assert "not verified" in plumb(line)
    plumb.refuses(f"{line} --strict", "not verified", "every output is random")


def test_a_judge_that_shares_the_work_or_hides_overflow(release):
    model("(float[3, 3] x) => (float y) { n = Relu(x)  y = Det(n) }")
    check_owns_up(release, "run model.onnx --cpu --ref", "1 node that the reference")
    check_owns_up(release, "convert model.onnx --cpu --ref -o m.plumb", "1 node that the reference")
    check_owns_up(release, "convert model.onnx --fp16 --onnxrt -o half.onnx", "overflow")
    check_owns_up(
        release, "run model.onnx --runner onnxrt:precision=fp16 --ref --rtol 1", "overflow"
    )


def test_an_output_of_another_type_than_declared_is_broken(plumb):
    model("(float[3] x) => (float[3] y) { n = Neg(x)  y = Abs(n) }")
    text = plumb("surgeon extract model.onnx --outputs n:int32 --ref -o part.onnx", 1)
    assert "'n' is declared int32, and comes out as float32" in text and "Verified" not in text
    assert not Path("part.onnx").exists()


def test_a_mask_in_an_output_drowns_no_error(release):
    # In float16 the sum loses the input, and the masked score outweighs that.
    model(
        "(float[4] x) => (float[4] y) <float big = {4096}, float[4] mask = {0, 0, 0, -10000}> "
        "{ up = Add(x, big)  down = Sub(up, big)  y = Add(down, mask) }"
    )
    assert "FAILED | Output: 'y'" in release("convert model.onnx --fp16 -o half.onnx", 1)
    assert release.report("debug precision model.onnx --fp16")["kept"] == ["up", "down"]


def test_a_precision_search_holds_ids_exactly_if_it_is_strict(release):
    model("(float[2] x) => (int64[2] y) { [scale] s = Mul(x, x)  y = Cast<to=7>(s) }")
    np.savez("in.npz", x=f32(101, 99))
    line = "debug precision model.onnx --fp16 --load-inputs in.npz"
    assert "need only be near" in release.report(line)["warnings"][0]
    assert release.report(f"{line} --strict")["kept"]


def test_the_batch_check_needs_samples_that_differ(plumb):
    model("(int64[N, 2] x) => (int64[N, 2] y) { y = Slice(x, last, first, zero, last) }",
          last=i64(-1), first=i64(-99999), zero=i64(0))  # fmt: skip
    np.savez("same.npz", x=np.ones((3, 2), np.int64))
    plumb.refuses("check batch model.onnx --load-inputs same.npz", "mixing would not show")
    np.savez("ids.npz", x=128000 + np.arange(6).reshape(3, 2))
    assert "mixes the samples" in plumb("check batch model.onnx --load-inputs ids.npz --rtol 1", 1)


def test_the_batch_check_names_what_it_cannot_judge_or_use(plumb):
    model("(float[N, 3] x) => (float[N, 3] y, float[N, 3] z) { y = Neg(x)  z = Relu(y) }")
    assert "[W] Model | 'z' came out the same" in plumb("check batch model.onnx")
    plumb.refuses("check batch model.onnx --strict", "'z' came out the same")
    plumb.refuses("check batch model.onnx --validate", "--validate")
    plumb.refuses("check batch model.onnx --atol yy:0", "'yy'")


def test_strict_lint_faults_a_node_that_was_not_run(release):
    model("(float[3] x) => (float[3] y) { y = my.Own(x) }", domains=', "my": 1')
    release("check lint model.onnx")
    assert "[E] Node" in release("check lint model.onnx --strict", 1)
    assert package.lint("model.onnx") and not package.lint("model.onnx", strict=True)


@pytest.mark.parametrize(
    ("node", "search", "phrase"),
    [
        ("Relu(x)", "blame model.onnx --ref --ref", "ref, which is compared with itself"),
        ("Sub(x, x)", "blame model.onnx --ref --onnxrt", "'y', which is constant"),
        ("Hardmax(x)", "blame model.onnx --ref --cpu", "1 node that the reference computed"),
        ("Hardmax(x)", "build model.onnx --until 1", "1 node that the reference computed"),
        ("Sub(x, x)", "precision model.onnx --fp16", "'y', which is constant"),
        ("Relu(x)", "precision model.onnx --fp16 --onnxrt", "overflow, which"),
    ],
)
def test_a_search_that_leaves_something_out(release, node, search, phrase):
    model(f"(float[4,4] x) => (float[4,4] y) {{ y = {node} }}")
    check_owns_up(release, f"debug {search}", phrase)
    release.refuses(f"debug {search} --strict", "--strict", phrase)


def test_a_node_that_only_a_later_shape_leaves_to_the_reference(release):
    graph = "(float[1,2,N] x) => (y) { y = Conv<pads=[1,1]>(x, w, b) }"
    model(graph, w=normal(2, 2, 1), b=normal(2))
    np.savez("full.npz", x=normal(1, 2, 4))
    np.savez("empty.npz", x=normal(1, 2, 0))
    line = "run model.onnx --cpu --ref --load-inputs full.npz"
    release(f"{line} --strict")
    check_owns_up(release, f"{line} empty.npz", "1 node that the reference")


def test_strict_loops_fail_on_a_bad_iteration(release):
    relu()
    for loop in ("debug repeat --until 1", "debug build model.onnx --until 1"):
        release(f"{loop} --check false")
        release(f"{loop} --strict --check true")
        assert "FAILED | " in release(f"{loop} --strict --check false", 1)
    assert not package.debug_build("model.onnx", until=1, check=["false"])


def test_a_saved_comparison_holds_ids_exactly_and_names_what_it_lacks(plumb):
    add("m", "(int64[2] x) => (int64[2] y, int64[2] z) { y = Identity(x)  z = Neg(x) }")
    np.savez("models/m/inputs.npz", x=IDS[0])
    np.savez("models/m/outputs.npz", y=IDS[1])
    plumb.refuses(f"serve models {FREE_PORTS}", "'y' is off by up to 1")
    np.savez("models/m/outputs.npz", y=IDS[0])
    with Server(plumb) as server:
        server.says("Not checked, as that file lacks them, are the outputs 'z'")


def test_a_tolerance_for_replies_that_are_not_checked_is_refused(release):
    relu()
    release.refuses("bench model.onnx --atol 0", "add --check")


def test_a_pipe_verifies_lowered_precision(caplog):
    caplog.set_level(logging.INFO, "plumb")
    model("(float[N, 3] x) => (float[N, 3] y) { [big] b = Mul(x, x)  [small] y = Sqrt(b) }")
    node = {"backend": "Model", "model": "model.onnx", "precision": "fp16", "model::cache": "c"}
    answer(node, VALUES)
    assert "lowered to fp16, and verified on random inputs" in caplog.text
    np.savez("real.npz", x=1000 * VALUES[None])
    node["load_inputs"] = "real.npz"
    refused(RuntimeError, node, "'y' is off by up to inf on the given inputs")
    assert np.isinf(answer(node | {"verify": 0}, 1000 * VALUES)).all()
    refused(RuntimeError, node, "verify=0")
    refused(RuntimeError, node | {"precision": "fp32", "precision::fp16": "big"}, "verify=0")
    assert answer(node | {"precision::fp32": "big,small"}, 1000 * VALUES)[0, 0] == 1000
