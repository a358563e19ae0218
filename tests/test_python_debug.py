"""The searches from Python. The command line, ONNX Runtime and planted faults are the judges."""

import json
import logging
import os
import pickle
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from piping import plumb
from searching import LARGE, lacks_leaky_relu, net, planted, squares
from support import runtime

FINDS_IT = "sh -c '! grep -q LeakyRelu polygraphy_debug.onnx'"


@pytest.fixture(autouse=True)
def _test_modules(release, monkeypatch):
    monkeypatch.setenv("PLUMB_MODULE_PATH", release.env["PLUMB_MODULE_PATH"])


def test_blame_gives_what_the_command_does_and_a_bug_report(release):
    np.savez("in.npz", **net())
    suspect = planted("first|scale|1.1|bias", "squash|op|Erf|always")
    found = plumb.blame("model.onnx", ["ref", suspect], inputs="in.npz")
    line = f"debug blame model.onnx --ref --runner '{suspect}' --load-inputs in.npz"
    assert found.report == release.report(line, 1)
    assert not found and found.verdict == "fault"
    groups = [{culprit.node for culprit in fault.culprits} for fault in found.faults]
    assert groups == [{"squash"}, {"first", "bias"}]
    assert ("squash", "Tanh") in [culprit[:2] for culprit in found.culprits]
    found.save_faults("bug")
    assert [node.op_type for node in onnx.load("bug/model.onnx").graph.node] == ["Tanh"]
    copy = pickle.loads(pickle.dumps(found))
    assert copy.faults == found.faults and str(copy) == str(found)


def test_blame_takes_a_model_in_memory_and_declared_rounding():
    inputs = net()
    proto = onnx.load("model.onnx")
    sound = plumb.blame(proto, ["ref", "onnxrt"], inputs=inputs)
    assert sound and sound.verdict == "sound" and not sound.faults
    with pytest.raises(plumb.InvalidError, match="no fault"):
        sound.save_faults("bug")
    runners = ["ref", planted("first|scale|1.0003|always")]
    assert plumb.blame(proto, runners, inputs=inputs, outputs=["a"]).verdict == "fault"
    coarse = plumb.blame(proto, runners, inputs=inputs, outputs=["a"], rounding="bf16", charts=True)
    assert coarse.verdict == "rounding" and coarse.passing_atol > 0


def test_precision_gives_a_mixed_model_that_outlives_its_result():
    squares()
    found = plumb.precision("model.onnx", "fp16", inputs=LARGE, atol=0.01, state="state.json")
    assert found and found.kept == ["square", "mean"]
    assert {node.reason for node in found.nodes} == {"overflow"}
    assert found.log[0].outcome == "bad" and len(found.log) == found.trials
    assert len(json.loads(Path("state.json").read_text())) == found.trials
    mixed, copy = found.model, pickle.loads(pickle.dumps(found))
    del found
    mixed.save("mixed.onnx")
    assert bytes(copy.model) == Path("mixed.onnx").read_bytes()
    expected = runtime("model.onnx", **LARGE)
    np.testing.assert_allclose(runtime("mixed.onnx", **LARGE)["y"], expected["y"], atol=0.01)


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"mode": "linear", "direction": "reverse"}, "--mode linear --dir reverse"),
        ({"direction": "forward", "keep_ops": "Mul"}, "--dir forward --keep-ops Mul"),
        ({"keep": ["sq*"], "runners": ["onnxrt", "ref"]}, "--keep sq* --onnxrt --ref"),
    ],
)
def test_precisions_keywords_are_its_flags(release, keywords, flags):
    squares()
    np.savez("in.npz", **LARGE)
    found = plumb.precision("model.onnx", inputs="in.npz", atol=0.01, **keywords)
    line = f"debug precision model.onnx --fp16 --load-inputs in.npz --atol 0.01 {flags}"
    assert found.report == release.report(line)


def test_precision_takes_results_and_types_as_the_other_functions_do():
    squares()
    expected = plumb.run("model.onnx", "ref", inputs=LARGE)
    given = {"inputs": LARGE, "atol": 0.01}
    found = plumb.precision("model.onnx", np.float16, load_outputs=expected, **given)
    assert found.kept == ["square", "mean"]
    wrong = {name: array + 1 for name, array in expected.outputs[0][0].items()}
    assert not plumb.precision("model.onnx", load_outputs=wrong, **given)


def test_a_function_can_judge_the_mixes():
    squares()
    expected = plumb.run("model.onnx", "ref", inputs=LARGE).outputs

    def check(candidate):
        return plumb.run(candidate, "ref", inputs=LARGE, load_outputs=expected, atol=0.01)

    assert plumb.precision("model.onnx", inputs=LARGE, check=check).kept == ["square", "mean"]
    assert os.listdir() == ["model.onnx"]


@pytest.mark.parametrize("check", [lacks_leaky_relu, FINDS_IT])
def test_reduce_gives_the_least_model_with_its_true_inputs(check):
    inputs = net()
    weights = {
        w.name: onnx.numpy_helper.to_array(w) for w in onnx.load("model.onnx").graph.initializer
    }
    found = plumb.reduce("model.onnx", check, inputs=[inputs, {"x": -inputs["x"]}])
    assert [node.op for node in found.model.nodes] == ["LeakyRelu"]
    assert "LeakyRelu" not in [node.op for node in found.good_model.nodes]
    true = -inputs["x"] @ weights["w0"] + weights["b0"]
    np.testing.assert_allclose(found.inputs[1]["b"], true, atol=1e-5)
    assert os.listdir() == ["model.onnx"]


def test_a_function_is_given_each_candidates_inputs():
    inputs = net()

    def never_negative(candidate):
        outputs = plumb.run(candidate, "ref", inputs=candidate.inputs).outputs[0][0]
        return all(array.min() >= 0 for array in outputs.values()) and "y" not in outputs

    found = plumb.reduce("model.onnx", never_negative, inputs=inputs, reduce_inputs=False)
    assert [node.node for node in found.nodes] == ["first"]


def test_fuzz_gives_what_the_command_does(release):
    suspect = planted(*(f"Add_{n}|op|Sub|always" for n in range(9)))
    found = plumb.fuzz(
        suspect, seed=3, graphs=4, nodes=2, ops="Add", types=["float32"], passes="fold"
    )
    line = (
        f"debug fuzz --runner '{suspect}' --seed 3 --graphs 4 --nodes 2 --ops Add --types float32"
    )
    assert not found and found.report == release.report(f"{line} --passes fold", 1)
    (finding,) = found.findings
    assert (finding.kind, finding.fault.culprits[0].op, found.graphs) == ("fault", "Add", 4)
    found.save_faults("bugs")
    assert finding.replay in Path("bugs/README.txt").read_text()
    assert plumb.fuzz("cpu", time_limit=0.01)
    with pytest.raises(plumb.InvalidError, match="at least 1"):
        plumb.fuzz(graphs=0)


def test_repeat_counts_and_sorts(caplog):
    answers = iter([True, True, False, True])
    found = plumb.repeat(lambda: next(answers), "bad")
    assert (found.good, found.bad) == (2, 1) and not found and "FAILED" in str(found)
    assert plumb.repeat(lambda: True, 2)
    command = ["sh", "-c", "cp info out; echo oops; grep -q 1 info && exit 3; exit 1"]
    with caplog.at_level(logging.INFO, "plumb"):
        found = plumb.repeat(
            command, 3, iter_info="info", artifacts="out", fail_code=3, art_dir="a"
        )
    assert [trial.outcome for trial in found.log] == ["good", "bad", "good"]
    assert [json.loads(path.read_text()) for path in Path("a/bad").iterdir()] == [{"iteration": 1}]
    assert caplog.text.count("oops") == 1


def test_debug_build_names_the_wrong_tactic():
    found = plumb.debug_build("model.onnx", "flawed", inputs=net(), art_dir="replays")
    assert not found and found.verdict == "fault"
    assert "'hasty'" in found.nodes[0].detail and list(Path("replays/bad").iterdir())


def test_ctrl_c_raises_with_the_best_result_so_far():
    inputs = net()
    seen = []

    def check(candidate):
        seen.append(candidate.path)
        if len(seen) == 3:
            signal.raise_signal(signal.SIGINT)
        return lacks_leaky_relu(candidate)

    with pytest.raises(KeyboardInterrupt) as stop:
        plumb.reduce("model.onnx", check, inputs=inputs, state="state.json")
    best = stop.value.result
    assert best.stopped and not best and 1 < len(best.model.nodes) < 7
    assert not os.path.exists(os.path.dirname(seen[0]))
    assert len(plumb.reduce("model.onnx", check, inputs=inputs, state="state.json").nodes) == 1


def test_a_check_that_raises_or_forgets_its_answer_is_no_verdict():
    net()
    with pytest.raises(plumb.Error, match="ZeroDivisionError") as error:
        plumb.reduce("model.onnx", lambda candidate: 1 / 0)
    assert isinstance(error.value.__cause__, ZeroDivisionError)
    with pytest.raises(plumb.Error, match="True for good"):
        plumb.precision("model.onnx", check=lambda candidate: None)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: plumb.blame(m, "ref"), "two runners"),
        (lambda m: plumb.blame(m, ["ref", np.tanh]), "a function cannot"),
        (lambda m: plumb.blame(m, ["ref", "onnxrt"], rounding="int8"), "rounding is 'int8'"),
        (lambda m: plumb.precision(m, "fp8"), "use one of fp16"),
        (lambda m: plumb.precision(m, check="true", atol=1), "atol would not be used"),
        (lambda m: plumb.precision(m, fail_code=1), "is for a check"),
        (lambda m: plumb.precision(m, quantile=0.9), "only to int8"),
        (lambda m: plumb.reduce(m, None), "needs a check"),
        (lambda m: plumb.reduce(m, bool, fail_regex="x"), "is a command"),
        (lambda m: plumb.reduce(m, "true"), "calls the whole model good"),
        (lambda m: plumb.repeat("true", 0), "from 1 to"),
        (lambda m: plumb.repeat("true", 1, fail_code=256), "up to 255"),
        (lambda m: plumb.repeat("true", 1, state=m), "model.onnx"),
    ],
)
def test_what_cannot_be_meant_is_refused(call, words):
    net()
    with pytest.raises(plumb.InvalidError, match=words):
        call("model.onnx")
    assert len(onnx.load("model.onnx").graph.node) == 7
