"""Models in a pipe: ranges, the batch check, precision and caches."""

import logging
import os
from pathlib import Path

import numpy as np
import pytest
from piping import answer, ask, from_threads, plumb, refused
from support import DIGITS, Plumb, i64, model, normal, runtime

PEERS = {
    "model": "model.onnx",
    "backend": "SyncTensor[TensorrtTensor]",
    "instance_num": 2,
    "batching_timeout": "5",
    "max": "4",
}


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "plumb")
    return caplog


def doubling(shape="N, 3"):
    return model(f"(float[{shape}] x) => (y) {{ y = Add(x, x) }}")


def convolution():
    model(
        """(float[N,3,8,6] x) => (y) {
            [first] c = Conv(x, w)  [act] r = Relu(c)  f = Flatten(r)  [last] y = MatMul(f, v) }""",
        w=normal(4, 3, 3, 3),
        v=normal(96, 5),
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("runner", [{}, {"runner": "onnxrt"}, {"runner": "ref"}])
def test_each_caller_gets_its_own_rows(dtype, runner):
    model("(float[N,3,22,28] x, float[N,3,22,28] y) => (a, b) { a = Identity(x)  b = Add(x, y) }")
    pipe = plumb.pipe(PEERS | runner)
    samples = [
        np.random.default_rng(n).integers(0, 99, (3, 22, 28)).astype(dtype) for n in range(200)
    ]
    listed = [{"data": [a, 2 * a[None]]} for a in samples]
    pipe(listed)
    called = from_threads(lambda a: ask(pipe, [a, 2 * a]), samples)
    for a, request in zip(2 * samples, listed + called, strict=True):
        for found, factor in zip(request["result"], (1, 3), strict=True):
            np.testing.assert_array_equal(found, factor * a[None].astype(np.float32), strict=True)
    assert pipe.stats()["default"].batch_sizes[4] >= 50


@pytest.mark.parametrize(
    ("nodes", "culprit"),
    [
        ("[guilty] y = Reshape(x, row)", "Reshape"),
        ("[guilty] y = Reshape(x, halves)", "Reshape"),
        ("r = Relu(x)  [guilty] s = Softmax<axis=0>(r)  y = Neg(s)", "Softmax"),
        ("[guilty] m = ReduceMean(x, zero)  y = Sub(x, m)", "ReduceMean"),
        ("[guilty] y = Transpose(x)", "Transpose"),
    ],
)
def test_a_model_that_cannot_batch_is_refused_by_its_node(nodes, culprit):
    weights = {"row": i64(1, -1), "halves": i64(-1, 3), "zero": i64(0)}
    model(
        f"(float[N,6] x) => (y) {{ {nodes} }}", **{k: v for k, v in weights.items() if k in nodes}
    )
    refused(ValueError, PEERS, "cannot be batched", f"node 'guilty' ({culprit})", "set max to 1")
    x = normal(1, 6)
    expected = runtime("model.onnx", x=x)["y"]
    np.testing.assert_allclose(answer(PEERS | {"max": 1}, x), expected, rtol=1e-6, strict=True)


def test_a_model_that_random_inputs_cannot_check_needs_real_ones():
    model("(float[N,3] x) => (y) { d = Sub(x, far)  y = Relu(d) }", far=np.float32(1e6))
    refused(ValueError, PEERS, "same answer", "the key load_inputs")
    np.savez("real.npz", x=normal(3, 3) * 1e7)
    found = answer(PEERS | {"load_inputs": "real.npz"}, np.array([0, 3e6, 0]))
    assert found.tolist() == [[0, 2e6, 0]]


def test_an_engine_file_is_checked_too_and_brings_its_range():
    shapes = "--cpu --min-shapes x:[1,3] --opt-shapes x:[2,3] --max-shapes x:[3,3] -o model.plumb"
    doubling()
    Plumb("build")(f"convert model.onnx {shapes}")
    pipe = plumb.pipe(PEERS | {"model": "model.plumb"})
    assert ask(pipe, np.ones(3))["result"].tolist() == [[2, 2, 2]]
    assert pipe.stats()["default"].max == 3
    refused(ValueError, PEERS | {"model": "model.plumb", "precision": "fp16"}, "needs an ONNX")
    model("(float[N,3] x) => (y) { [guilty] y = Softmax<axis=0>(x) }")
    Plumb("build")(f"convert model.onnx {shapes}")
    refused(ValueError, PEERS | {"model": "model.plumb"}, "guilty")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.zeros(4), r"input 'x': its shape is \(4,\), and must be \(1, 3\)"),
        (np.zeros((2, 3)), "a request is one sample"),
        (np.zeros((1, 1, 3)), "its shape is"),
        (np.zeros(3, np.complex64), "complex64 cannot be cast to float32"),
        (np.full(3, 1e300), "float32 cannot hold"),
        (np.array(["a", "b", "c"]), "no tensor of numbers"),
        (b"jpeg", "is bytes, and must be a tensor; put DecodeMat in front"),
        ([np.zeros(3)] * 2, "data is a list of 2, and must be one array, for the input 'x'"),
    ],
)
def test_a_bad_request_spares_its_batch_mates(data, words):
    doubling()
    requests = [{"data": np.ones(3)}, {"data": data, "result": "old"}, {"data": np.ones(3)}]
    with pytest.raises(RuntimeError, match=words):
        plumb.pipe(PEERS)(requests)
    assert ["result" in request for request in requests] == [True, False, True]


def test_a_request_that_the_model_fails_on_is_found_by_running_each_alone():
    model("(int64[N] x) => (y) { [look] y = Gather(table, x) }", table=normal(5, 2))
    requests = [{"data": np.array(n)} for n in (1, 99, 3)]
    with pytest.raises(RuntimeError, match="1 of 3 .* at 1: .*look"):
        plumb.pipe(PEERS)(requests)
    assert "result" not in requests[1]
    np.testing.assert_array_equal(requests[2]["result"], normal(5, 2)[[3]])


def test_samples_of_several_shapes_are_served():
    doubling("N, S")
    pipe = plumb.pipe(PEERS | {"min": "1x2", "max": "4x9", "instance_num": 1})
    requests = [{"data": normal(2 + n % 2 * 7, seed=n)} for n in range(8)]
    pipe(requests)
    assert all(np.array_equal(r["result"], 2 * r["data"][None]) for r in requests)
    assert pipe.stats()["default"].batch_sizes == {4: 2}
    with pytest.raises(RuntimeError, match=r"must be \(1, 2 to 9\)"):
        ask(pipe, normal(10))


def test_the_largest_instance_whose_min_is_met_is_filled_first():
    for n in (1, 4):
        model(f"(float[{n},3] x) => (y) {{ y = Add(x, x) }}", f"b{n}.onnx")
    pipe = plumb.pipe({"model": "b1.onnx&b4.onnx", "min": "1&4", "max": "1&4"})
    requests = [{"data": normal(3, seed=n)} for n in range(6)]
    pipe(requests)
    assert pipe.stats()["default"].batch_sizes == {4: 1, 1: 2}
    requests[1]["data"] = normal(3).astype(np.complex64)
    with pytest.raises(RuntimeError, match="1 of 6"):
        pipe(requests)
    del requests[1]
    assert all(np.array_equal(r["result"], 2 * r["data"][None]) for r in requests)
    refused(RuntimeError, {"model": "b4.onnx", "min": 4, "max": 4}, "lone request")


def test_instances_of_several_ranges_share_one_engine(said):
    doubling()
    pipe = plumb.pipe(PEERS | {"max": "1;8"})
    pipe([{"data": normal(3)} for _ in range(9)])
    assert pipe.stats()["default"].batch_sizes == {1: 1, 8: 1}
    assert said.text.count("Built the engine") == 1
    assert "Node 'default' runs model.onnx on Plumb's C" in said.text


def test_a_model_without_a_batch_takes_whole_inputs():
    model("(float[2,3] x, float k, string[1] s) => (y, t) { y = Mul(x, k)  t = Identity(s) }")
    y, t = answer({"model": "model.onnx", "runner": "ref"}, [np.ones((2, 3)), np.array(3), "é"])
    assert y.tolist() == [[3] * 3] * 2 and t == ["é".encode()]


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        (ValueError, {"max": "4x5x9"}, "axis 1 of the input 'x' is fixed at 3"),
        (ValueError, {"max": "4"}, "leaves axis 2 of the input 'x' open"),
        (ValueError, {"min": "1"}, "leaves axis 2"),
        (ValueError, {"max": "4x3x9x9"}, "only 3 axes"),
        (ValueError, {"max": "4x3x9,4"}, "lists 2 shapes"),
        (ValueError, {"max": "1x3x9;2x3x9;3x3x9"}, "for 3 instances"),
        (ValueError, {"mean": "2,2,2"}, "three channels"),
        (ValueError, {"precision": "fp8"}, "must be fp32, fp16"),
        (ValueError, {"precision": "int8"}, "needs calibrate_input"),
        (ValueError, {"max_workspace_size": 10}, "'max_workspace_size'"),
        (ValueError, {"runner": "onnxrt", "model::cache": "a"}, "for Plumb's engines"),
        (RuntimeError, {"min": "5x3x1"}, "min is 5 and max is 4"),
        (RuntimeError, {"model": "missing.onnx"}, "missing.onnx"),
        (RuntimeError, {"model": __file__}, "test_pipe_model.py"),
        (RuntimeError, {"postprocessor": "Mine"}, "postprocessor is 'Mine'"),
        (RuntimeError, {"precision::fp32": "nothing"}, "in no node's name"),
    ],
)
def test_keys_that_do_not_suit_the_model_are_refused(kind, keys, words):
    doubling("N, 3, S")
    refused(kind, PEERS | {"max": "4x3x9"} | keys, words)


def test_a_model_is_required():
    refused(ValueError, {"backend": "TensorrtTensor"}, "needs the key `model`")


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int16])
def test_mean_and_std_go_in_front_and_channels_are_moved_first(dtype):
    convolution()
    pipe = plumb.pipe(PEERS | {"mean": "123.675, 116.28, 103.53", "std": "58.395, 57.12, 57.375"})
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 6, 3)).astype(dtype)
    normalised = (images - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    expected = runtime("model.onnx", x=normalised.transpose(0, 3, 1, 2).astype(np.float32))["y"]
    requests = [{"data": d} for d in (images[0], images[1:2], images[2].transpose(2, 0, 1))]
    pipe(requests)
    np.testing.assert_allclose(np.concatenate([r["result"] for r in requests]), expected, atol=1e-4)
    with pytest.raises(RuntimeError, match="its shape is"):
        ask(pipe, images[0].transpose(1, 0, 2))
    for text in ("0.485, 0.456, 0.406", "2,2", "a,b,c"):
        refused(ValueError, PEERS | {"std": text}, "three numbers on the scale of 0 to 255")


def test_postprocessors():
    doubling()
    x = np.array([0, 1, 0.5])
    scores = np.exp(2 * x) / np.exp(2 * x).sum()
    np.testing.assert_allclose(answer(PEERS | {"postprocessor": "SoftmaxCpu"}, x), [scores], 1e-6)
    assert answer(PEERS | {"postprocessor": "SoftmaxMax"}, x) == [pytest.approx(scores[1]), 1]
    with pytest.raises(RuntimeError, match="NaN"):
        answer(PEERS | {"postprocessor": "SoftmaxMax"}, x * np.nan)


def test_precision_is_the_models_own_unless_asked(said):
    model("(float[N,3] x) => (y) { [big] b = Mul(x, x)  [small] y = Sqrt(b) }")
    x = np.full(3, 1000.0)
    assert np.all(answer(PEERS, x) == 1000)
    assert np.all(np.isinf(answer(PEERS | {"precision": "FP16"}, x)))
    assert np.all(answer(PEERS | {"precision": "fp16", "precision::fp32": "bi, mal"}, x) == 1000)
    assert "precision::fp32 holds 'big' and 'small'" in said.text.replace("', '", "' and '")


def test_int8_is_calibrated_on_a_folder_of_arrays():
    convolution()
    os.mkdir("samples")
    config = PEERS | {
        "precision": "int8",
        "calibrate_input": "samples",
        "calibrate_cache": "scales",
    }
    Path("samples/a.pt").touch()
    refused(RuntimeError, config, "reads no pickles")
    for n in range(4):
        np.save(f"samples/{n}.npy", normal(1, 3, 8, 6, seed=n))
    x = normal(1, 3, 8, 6)
    found, expected = answer(config, x), runtime("model.onnx", x=x)["y"]
    assert 1e-3 < np.abs(found - expected).max() / np.abs(expected).max() < 0.1
    del config["calibrate_input"]
    np.testing.assert_allclose(answer(config, x), found, atol=1e-3)


def test_a_cache_is_used_only_for_what_made_it(said):
    config = PEERS | {"model::cache": "model.trt", "model::timingcache": "timings.json"}

    def how(keys=None):
        said.clear()
        result = answer(config | (keys or {}), np.ones(3))[0, 0]
        return "built" if "Built the" in said.text else "loaded", result

    doubling()
    assert [how(), how()] == [("built", 2), ("loaded", 2)] and Path("timings.json").exists()
    for keys in ({"max": 5}, {"precision": "fp16"}, {}):
        assert [how(keys)[0], how(keys)[0]] == ["built", "loaded"]
    model("(float[N, 3] x) => (y) { y = Log(x) }")
    assert how() == ("built", 0)
    os.truncate("model.trt", 100)
    assert how() == ("built", 0)
    os.rename("model.onnx", "elsewhere.onnx")
    assert how() == ("loaded", 0) and "model is not there" in said.text
    refused(RuntimeError, config | {"max": 5}, "model.onnx")
    os.rename("elsewhere.onnx", "model.onnx")
    Path("model.trt").write_bytes(b"ptrt, and hours of work")
    assert how() == ("built", 0) and "left alone" in said.text
    assert Path("model.trt").read_bytes() == b"ptrt, and hours of work"


def test_a_cache_tells_keys_with_the_same_value_apart():
    model("(float[N, 3, 1, 1] x) => (y) { y = Neg(x) }")
    config, x = {"model": "model.onnx", "model::cache": "model.trt"}, np.full((3, 1, 1), 8)
    found = [answer(config | {key: "2,2,2"}, x).ravel().tolist() for key in ("mean", "std")]
    assert found == [[-6] * 3, [-4] * 3]


@pytest.mark.parametrize(
    "spared", [{"check_batch": 0}, {"check_batch": "try"}, {"max_batch_size": 1}]
)
def test_a_cache_does_not_stand_for_a_batch_check_that_was_not_passed(spared):
    model("(float[N, 3] x) => (y) { [guilty] y = Softmax<axis=0>(x) }")
    config = PEERS | {"model::cache": "model.trt"}
    plumb.pipe(config | spared).close()
    refused(ValueError, config, "guilty")
    os.remove("model.onnx")
    refused(RuntimeError, config, "model.onnx")


def test_a_model_that_mixes_rows_runs_alone_whatever_its_min():
    model("(float[N, 3] x) => (y) { y = Softmax<axis=0>(x) }")
    config = PEERS | {"min": 2, "max": 4, "check_batch": "try", "runner": "cpu"}
    assert answer(config, np.ones(3)).tolist() == [[1, 1, 1]]


def test_a_server_can_be_the_runner():
    doubling()
    with plumb.serve("model.onnx") as server:
        found = answer(PEERS | {"runner": f"remote:url={server.url}"}, np.ones(3))
    assert found.tolist() == [[2, 2, 2]]


def test_groups_that_name_one_cache_each_get_their_own(said):
    doubling()
    for loaded in (0, 2):
        said.clear()
        plumb.pipe({"model": "model.onnx", "max": "1&4", "model::cache": "model.trt"})
        assert said.text.count("Loaded the engine") == loaded


@pytest.mark.parametrize("runner", ["cpu", "ref"])
def test_results_are_the_callers_to_change(runner):
    model("(float[N,3] x) => (y, c) { y = Identity(x)  c = Identity(w) }", w=np.ones((1, 3), "f"))
    pipe = plumb.pipe({"model": "model.onnx", "runner": runner})
    x = np.ones(3, np.float32)
    x.flags.writeable = False
    for _ in range(2):
        for result in ask(pipe, x)["result"]:
            assert np.all(result == 1)
            result += 1


def test_arrays_are_exchanged_without_a_copy():
    doubling()
    tensor = ask(plumb.pipe(PEERS, tensors="dlpack"), np.ones(3, ">f4"))["result"]
    assert (tensor.shape, tensor.dtype, tensor.__dlpack_device__()) == ((1, 3), "float32", (1, 0))
    assert np.shares_memory(np.from_dlpack(tensor), np.from_dlpack(tensor))
    copy = np.from_dlpack(tensor, copy=True, device="cpu")
    assert copy.tolist() == [[2, 2, 2]] and not np.shares_memory(copy, np.from_dlpack(tensor))
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0))
    assert answer(PEERS, tensor).tolist() == [[4, 4, 4]]


def test_digits_are_classified_as_onnx_runtime_does():
    inputs = dict(np.load(DIGITS.with_name("digits_inputs.npz")))
    (images,), (expected,) = inputs.values(), runtime(DIGITS, **inputs).values()
    pipe = plumb.pipe(PEERS | {"model": DIGITS})
    found = from_threads(lambda image: ask(pipe, image)["result"][0], images)
    np.testing.assert_allclose(found, expected, atol=1e-4)
