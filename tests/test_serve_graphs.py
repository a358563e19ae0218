"""Ensembles and pipelines in a server."""

import io
import signal
from pathlib import Path

import numpy as np
from PIL import Image
from serving import FREE_PORTS, Gate, Server, add, ensemble, reply_on, scaling, until
from support import f32, model, normal

EXPLICIT = "models --model-control-mode explicit"
ONES = [[1.0, 1.0, 1.0]]
PLUS = "(float[N, 3] a, float[N, 3] b) => (float[N, 3] y) { y = Add(a, b) }"


def step(name, source, target):
    return name, {"x": source}, {"y": target}


def test_ensembles_branch_nest_and_follow_their_steps(plumb):
    add("double", scaling(2), "max_batch_size: 4")
    add("triple", scaling(3))
    add("plus", PLUS)
    join = ("plus", {"a": "two", "b": "three"}, {"y": "y"})
    add(
        "five",
        config=ensemble(
            "x", ["y", "two"], join, step("double", "x", "two"), step("triple", "x", "three")
        ),
    )
    add("outer", config=ensemble("x", "y", step("five", "x", "t"), step("five", "t", "y")))
    with Server(plumb, f"{EXPLICIT} --load-model outer") as server:
        x = np.round(normal(2, 3) * 10)
        for protocol in ("http", "grpc"):
            reply = server.client(protocol).infer("five", {"x": x})
            assert [reply.as_numpy(n).tolist() for n in ("y", "two")] == [
                (5 * x).tolist(),
                (2 * x).tolist(),
            ]
        assert server.infer("outer", ONES) == (200, [25] * 3)
        stats = server.ask("/v2/models/stats")[1]["model_stats"]
        counts = {each["name"]: each["inference_stats"]["queue"]["count"] for each in stats}
        assert counts == {"outer": 1, "five": 4, "double": 4, "triple": 4, "plus": 4}

        add("triple", scaling(8), version=2)
        assert (
            server.control("load", "triple")[0] == 200 and server.infer("outer", ONES)[1][0] == 100
        )
        add("double", config=ensemble("x", "y", step("outer", "x", "y")))
        assert "a step of itself" in server.control("load", "double")[1]
        server.control("unload", "plus")
        status, error = server.infer("outer", ONES)
        assert status == 404 and "step 'plus'" in error
        assert server.ask("/v2/models/outer/ready")[0] == 400
        assert server.ask("/v2/health/ready")[0] == 400
        server.control("unload", "outer", unload_dependents=True)
        assert [row[0] for row in server.index() if row[2] == "READY"] == ["triple"]


def test_a_steps_new_version_cannot_break_its_ensembles(plumb):
    pinned = ensemble("x", "y", step("m", "x", "y")).replace("version: -1", "version: 1")
    add("m", scaling(2))
    add("a", config=pinned)
    add("inner", config=ensemble("x", "y", step("m", "x", "y")))
    add("compared", config=ensemble("x", "y", step("inner", "x", "y")))
    np.savez("models/compared/inputs.npz", x=f32(*ONES))
    np.savez("models/compared/outputs.npz", y=2 * f32(*ONES))
    with Server(plumb, f"{EXPLICIT} --load-model a --load-model compared") as server:
        for graph, words in ((scaling(9), "'compared'"), (scaling(2).replace("3", "4"), "'inner'")):
            add("m", graph, version=2)
            assert f"would break the ensemble {words}" in server.control("load", "m")[1]
        add("m", scaling(9), version=2)
        assert [server.control("load", name)[0] for name in ("inner", "m")] == [400, 400]
        assert server.infer("compared", ONES) == (200, [2] * 3)
        server.control("unload", "compared", unload_dependents=True)
        add("m", scaling(3), version=2)
        assert server.control("load", "m")[0] == 200
        assert [server.infer(name, ONES)[1][0] for name in "am"] == [2, 3]
        add("m", scaling(4), version=3)
        add("a", config=pinned.replace("version: 1", "version: 3"))
        server.process.send_signal(signal.SIGHUP)
        until(lambda: server.infer("a", ONES) == (200, [4] * 3))


def test_a_step_that_comes_back_must_pass_its_ensembles_comparison(plumb):
    add("m", scaling(2))
    add("inner", config=ensemble("x", "y", step("m", "x", "y")))
    add("compared", config=ensemble("x", "y", step("inner", "x", "y")))
    np.savez("models/compared/inputs.npz", x=f32(*ONES))
    np.savez("models/compared/outputs.npz", y=2 * f32(*ONES))
    with Server(plumb, f"{EXPLICIT} --load-model compared") as server:
        server.control("unload", "m")
        add("m", scaling(9))
        assert "would break the ensemble 'compared'" in server.control("load", "m")[1]
        assert server.infer("compared", ONES)[0] == 404
        add("m", scaling(2))
        assert server.control("load", "m")[0] == 200
        assert server.infer("compared", ONES) == (200, [2] * 3)


def test_a_step_batches_what_another_has_left_on_a_gpu(cuda):
    image = "data_type: TYPE_FP32 dims: [1, 3, 1, 1]"
    ends = f'input {{ name: "x" {image} }} output {{ name: "y" {image} }}'
    (add("upload", config=ends) / "model.yaml").write_text("backend: Mat2GpuTensor")
    pairs = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 600000000 }"
    negate = "(float[N, 3, 1, 1] x) => (float[N, 3, 1, 1] y) { y = Neg(x) }"
    add("negate", negate, pairs + " instance_group { kind: KIND_CPU }")
    steps = step("upload", "x", "there"), step("negate", "there", "y")
    add("e", config=ensemble("x", "y", *steps, dims="[1, 3, 1, 1]", more=""))
    with Server(cuda) as server:
        sent = [server.send("e", np.full((1, 3, 1, 1), value)) for value in (1.0, 2.0)]
        assert [reply_on(each) for each in sent] == [(200, [-1] * 3), (200, [-2] * 3)]


def test_a_pipelines_tensors_cannot_be_listed_out_of_its_models_order(plumb):
    graph = "(float[1, 3] a, float[1, 3] b) => (y, z) { y = Sub(a, b)  z = Neg(a) }"
    (add("p", graph) / "model.yaml").write_text("{model: model.onnx, runner: onnxrt}")
    for kind, names in (("input", "ba"), ("output", "zy")):
        listed = (
            f'{kind} {{ name: "{name}" data_type: TYPE_FP32 dims: [1, 3] }}' for name in names
        )
        add("p", config=f'default_model_filename: "model.yaml" {" ".join(listed)}')
        plumb.refuses(f"serve models {FREE_PORTS}", f"{kind} '{names[0]}'", "in the model's order")


def test_a_pipeline_follows_the_model_that_it_names(plumb):
    model(scaling(2))
    Path("p.yaml").write_text("{model: model.onnx, runner: onnxrt}")
    with Server(plumb, "p.yaml") as server:
        model(scaling(3))
        assert server.infer("p", ONES) == (200, [2] * 3)
        server.process.send_signal(signal.SIGHUP)
        until(lambda: server.infer("p", ONES) == (200, [3] * 3))


def test_a_wrong_ensemble_is_refused_by_its_fault(plumb):
    add("double", scaling(2), "max_batch_size: 4")
    add("plus", PLUS)
    good = step("double", "x", "y")
    wrong = {
        "no such folder": ensemble("x", "y", step("nothing", "x", "y")),
        "version 4 is not found": ensemble("x", "y", good).replace("version: -1", "version: 4"),
        "a step of itself": ensemble("x", "y", step("e", "x", "y")),
        "in a cycle": ensemble("x", "y", good, step("double", "a", "b"), step("double", "b", "a")),
        "made twice": ensemble("x", "y", good, good),
        "no step takes the input 'z'": ensemble("xz", "y", good),
        "no step makes the output 'x'": ensemble("x", "yx", good),
        "which no step makes": ensemble("x", "y", step("double", "z", "y")),
        "input 'in' for model 'double'": ensemble("x", "y", ("double", {"in": "x"}, {"y": "y"})),
        "lacks 'b'": ensemble("x", "y", ("plus", {"a": "x"}, {"y": "y"})),
        "FP32 [-1,4] in 'e', and FP32 [-1,3] in 'double'": ensemble("x", "y", good, dims="[4]"),
        "is INT32": ensemble("x", "y", good).replace("FP32", "INT32"),
        "below the ensemble's 8": ensemble("x", "y", good, more="max_batch_size: 8"),
    }
    with Server(plumb, EXPLICIT) as server:
        for words, config in wrong.items():
            add("e", config=config)
            status, error = server.control("load", "e")
            assert status in (400, 404) and words in error, error


def test_an_ensembles_steps_are_batched_fail_alone_and_are_withdrawn(plumb):
    gate = Gate("dynamic_batching {}")
    add(
        "e", config=ensemble("x", "y", step("gated", "x", "y"), dims="[1]").replace("FP32", "INT64")
    )
    with Server(plumb) as server:
        gate.hold(server)
        waiting = []
        for count, value in enumerate((1, -2, 3, 4), 1):
            waiting.append(server.send("e", [[value]]))
            until(lambda count=count: server.metric("nv_inference_pending_request_count") == count)
        waiting.pop().close()
        until(lambda: server.metric("nv_inference_request_failure", model="e", reason="CANCELED"))
        gate.open()
        failure = (500, "in ensemble 'e', step 'gated': an element is negative")
        assert [reply_on(c) for c in waiting] == [(200, [1]), failure, (200, [3])]
        assert gate.batches()[1] == [1, -2, 3]


def picture(colour):
    file = io.BytesIO()
    Image.new("RGB", (9, 7), colour).save(file, "PNG")
    return file.getvalue()


def test_a_pipeline_goes_from_an_image_to_its_class(plumb):
    Path("app").mkdir()
    model(
        "(float[N, 3, 4, 4] x) => (float[N, 3] y) { m = GlobalAveragePool(x) y = Flatten(m) }",
        "app/mean.onnx",
    )
    Path("app/colours.yaml").write_text("""
        decode: {backend: "S[DecodeMat, ResizeMat, CvtColorMat]", resize_h: 4, resize_w: 4,
                 color: rgb, next: classify}
        classify: {model: mean.onnx, runner: onnxrt, max: 4, postprocessor: SoftmaxMax}""")
    with Server(plumb, "app/colours.yaml") as server:
        metadata = server.ask("/v2/models/colours")[1]
        assert metadata["inputs"] == [{"name": "data", "datatype": "BYTES", "shape": [1]}]
        for protocol in ("http", "grpc"):
            client = server.client(protocol)
            for index, colour in enumerate(["red", "lime", "blue"]):
                reply = client.infer("colours", {"data": np.array([picture(colour)], object)})
                assert (reply.as_numpy("score"), reply.as_numpy("index")) == (1, index)
            with client.refused(400, "node 'decode'"):
                client.infer("colours", {"data": np.array([picture("red")[:40]], object)})
        status, body = server.ask(
            "/v2/models/colours/infer", picture("blue"), Inference_Header_Content_Length="0"
        )
        assert status == 200 and body.endswith(np.int64(2).tobytes())
    plumb.refuses(f"serve app/colours.yaml {FREE_PORTS} --instances 2", "its own file")


def test_a_pipeline_in_a_repository_has_the_ports_that_are_declared(plumb):
    (add("plain", PLUS) / "model.yaml").write_text("{model: model.onnx, runner: onnxrt, max: 2}")
    add("plain", config='default_model_filename: "model.yaml"')
    (add("open") / "model.yaml").write_text("backend: Identity")
    ports = 'input { name: "x" data_type: TYPE_FP32 dims: [-1] }'
    ports += 'output { name: "y" data_type: TYPE_FP32 dims: [2] }'
    (add("named", config=ports) / "model.yaml").write_text("backend: Identity")
    with Server(plumb) as server:
        reply = server.client("http").infer("plain", {"b": f32(1, 2, 3), "a": f32([1, 1, 1])})
        assert reply.as_numpy("y").tolist() == [[2, 3, 4]]
        assert server.infer("open", [[1, 2]], name="data") == (200, [1, 2])
        assert server.infer("named", [1.0, 2.0]) == (200, [1, 2])
        assert server.infer("named", [1, 2])[0] == 400
        status, error = server.infer("named", [1.0])
        assert status == 500 and "came out as FP32 [1]" in error
