"""Configurations, versions, loading, and what a version must pass first."""

import base64
import contextlib
import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from serving import FREE_PORTS, RELU, Gate, Server, add, parameter, reply_on, scaling, until
from support import DIGITS, ROOT, f32, model, normal, runtime

SERVE = f"serve models {FREE_PORTS}"
EXPLICIT = "models --model-control-mode explicit"
ONES = [[1.0, 1.0, 1.0]]
X = 'input { name: "x" data_type: TYPE_FP32 dims: [3] }'


def factor_of(server, name="m"):
    status, data = server.infer(name, ONES)
    return data[0] if status == 200 else status


SPELLINGS = {
    "lists": 'max_batch_size: 4 input [ { name: "x", data_type: TYPE_FP32; dims: [ 3, ] }, ]',
    "angles": "max_batch_size : 0x4, input: < name: '\\170' dims: 3 data_type: 11 > # dims: 4",
    "joined": 'name: "" "m" maxBatchSize: 4\r\ninput { name: "\\x78" data_type: type_fp32 }\r\n',
}


def test_a_configuration_reads_the_same_however_it_is_saved(plumb):
    files = [text.encode() for text in SPELLINGS.values()]
    files += [SPELLINGS["joined"].encode(coding) for coding in ("utf-8-sig", "utf-16")]
    path = add("m", RELU, f"max_batch_size: 4 {X}").parent / "config.pbtxt"
    with Server(plumb, f"{EXPLICIT} --load-model m") as server:
        clean = server.ask("/v2/models/m/config")
        for content in files:
            path.write_bytes(content)
            assert server.control("load", "m") == (200, b"")
            assert server.ask("/v2/models/m/config") == clean
        assert server.control("load", "m", config=json.dumps(clean[1])) == (200, b"")
        assert server.ask("/v2/models/m/config") == clean


WRONG = {
    "max_batch_size: 4\ninput {": "line 2: the text ends",
    'name "m"': "line 1: a colon",
    'name: "m\n"': "closing quote",
    "max_bach_size: 4": "did you mean 'max_batch_size'",
    "max_batch_size: four": "max_batch_size: 'four' is not a whole number",
    "max_batch_size: 1 max_batch_size: 2": "given twice",
    "max_batch_size: 5000": "0 to 4096",
    "a {" * 100: "nested",
    'name: "other"': "must be the folder's",
    'input { name: "x" data_type: TYPE_FP33 }': "input[0]: data_type: there is no value named",
    'input { name: "z" }': "there is no input named 'z'",
    'output { name: "y" } output { name: "y" }': "a name of its own",
    f"max_batch_size: 0 {X}": "without a max_batch_size, dims is the whole shape",
    'max_batch_size: 2 input { name: "x" dims: [-1] }': "has FP32 [-1] behind",
    'max_batch_size: 2 input { name: "x" data_type: TYPE_INT32 }': "has INT32 [3]",
    'max_batch_size: 2 input { name: "x" dims: [2, 2] reshape { shape: [3] } }': "as many elements",
    'output { name: "y" label_filename: "../m/config.pbtxt" }': "in the model's folder",
    'default_model_filename: "../1/model.onnx"': "in the version's folder",
    'default_model_filename: "best.onnx"': "there is no models/m/1/best.onnx",
    "version_policy { specific { versions: [7] } }": "version 7",
    "max_batch_size: 2 dynamic_batching { preferred_batch_size: [3] }": "preferred_batch_size",
    "dynamic_batching { priority_levels: 2 }": "default_priority_level",
    "instance_group { count: -1 }": "count from 1",
    "sequence_batching { oldest {} } model_transaction_policy { decoupled: t }": "Also, a decoup",
    parameter("runner", "onxrt"): "did you mean 'onnxrt'",
    'model_warmup { inputs { key: "x" value { data_type: TYPE_FP32 dims: [4] } } }': "warm-up",
}


def test_a_wrong_configuration_is_refused_by_its_fault(plumb):
    add("m", RELU)
    with Server(plumb, EXPLICIT) as server:
        for config, words in WRONG.items():
            add("m", config=config)
            status, error = server.control("load", "m")
            assert status == 400 and words in error, (config, error)
            assert server.index()[-1][2] == "UNAVAILABLE"
        assert server.ask("/v2/health/ready")[0] == 200 and factor_of(server) == 404


def test_reshapes_optional_inputs_and_warm_ups(plumb):
    graph = "(float[N, K, 2] x, float[1] k) => (float[N, K, 2] y) { y = Mul(x, k) }"
    config = """input { name: "x" dims: [1, -1, 1, 2] reshape { shape: [1, -1, 2] } }
        input { name: "k" dims: [] reshape { shape: [1] } optional: true }
        output { name: "y" dims: [-1, 2] reshape { shape: [1, -1, 2] } }"""
    add("m", graph, config, k=f32(2))
    zeros = 'inputs { key: "x" value { data_type: TYPE_INT64 dims: [1] zero_data: true } }'
    saved = 'inputs { key: "x" value { data_type: TYPE_INT64 dims: [1] input_data_file: "x" } }'
    waits = "max_queue_delay_microseconds: 2000000000"
    gate = Gate(
        f"dynamic_batching {{ {waits} }}"
        + parameter("check_batch", 0)
        + f"model_warmup [{{ count: 2 {zeros} }}, {{ batch_size: 2 {saved} }}]"
    )
    Path("models/gated/warmup").mkdir()
    np.int64([7]).tofile("models/gated/warmup/x")
    with Server(plumb) as server:
        assert gate.batches() == [[0], [0], [7, 7]] and server.metric("nv_inference_count") == 0
        client, x = server.client("grpc"), normal(1, 5, 1, 2)
        assert client.infer("m", {"x": x}).as_numpy("y").tolist() == (2 * x).reshape(5, 2).tolist()
        y = client.infer("m", {"x": x, "k": np.array(3, np.float32)}).as_numpy("y")
        assert y.tolist() == (3 * x).reshape(5, 2).tolist()


def test_version_policies(plumb):
    for version in (1, 3, 20, "020", "old"):
        add("m", scaling(str(version).lstrip("0old") or 0), version=version)
    with Server(plumb, EXPLICIT) as server:
        assert server.index() == [("m", "", "", "")]
        for policy, versions in (
            ("", ["20"]),
            ("latest { num_versions: 2 }", ["3", "20"]),
            ("all {}", ["1", "3", "20"]),
            ("specific { versions: [3, 1] }", ["1", "3"]),
        ):
            add("m", config=f"version_policy {{ {policy} }}")
            assert server.control("load", "m")[0] == 200
            assert server.ask("/v2/models/m")[1]["versions"] == versions
            assert factor_of(server) == int(versions[-1])
        assert server.index()[-1] == ("m", "20", "UNAVAILABLE", "unloaded")


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_clients_load_upload_and_unload(plumb, protocol):
    add("m", scaling(2))
    add("outside", scaling(9), root=".")
    Path("tmp").mkdir()
    files = {"file:1/model.onnx": model(scaling(5)).SerializeToString()}
    with Server(plumb, EXPLICIT, TMPDIR="tmp") as server:
        client = server.client(protocol)
        api = client.api
        api.load_model("m")
        api.load_model("sent", config="{}", files=files)
        assert [factor_of(server), factor_of(server, "sent")] == [2, 5]
        api.load_model("m", config='{"max_batch_size": "2"}')
        assert server.infer("m", ONES * 3)[0] == 400
        api.unload_model("m")
        assert not api.is_model_ready("m") and api.is_server_ready()
        with client.refused(404, "no such folder"):
            api.load_model("nothing")
        with client.refused(400, "one folder"):
            api.load_model("../outside" if client.is_grpc else "..")
        for path in ("file:../escaped", "file:/escaped", "file:1/../../escaped"):
            with client.refused(400, "inside the model's folder"):
                api.load_model("sent", config="{}", files={path: b"?"})
        library = {"parameters": {"runner": {"string_value": "onnxrt:custom_ops=mine.so"}}}
        with client.refused(400, "only from the repository"):
            api.load_model("m", config=json.dumps(library))
        with client.refused(400, "only from the repository"):
            api.load_model("sent", config="{}", files={"file:1/model.yaml": b"backend: Identity"})
        assert server.control("load", "..%2Foutside")[0] == 400
        assert (
            server.control("load", "sent", config="{}", **{"file:1/model.onnx": "a?=="})[0] == 400
        )
        assert (
            server.control("load", "sent", **{"file:x": base64.b64encode(b"x").decode()})[0] == 400
        )
        assert (
            server.ask("/v2/repository/models/sent/unload", "", Origin="http://localhost")[0] == 403
        )
        assert factor_of(server, "sent") == 5 and not list(Path("tmp").iterdir())


def test_a_reload_drops_no_request(plumb):
    add("m", scaling(1))
    over = threading.Event()
    with Server(plumb, f"{EXPLICIT} --load-model '*'") as server, ThreadPoolExecutor() as pool:

        def call(client):
            seen = []
            while not over.is_set():
                seen.append(
                    client.infer("m", {"x": f32(*ONES)}).as_numpy("y")[0, 0]
                    if client
                    else factor_of(server)
                )
            return seen

        calls = [pool.submit(call, client) for client in (None, None, server.client("grpc"))]
        try:
            for version in range(2, 12):
                add("m", scaling(version), version=version)
                assert server.control("load", "m")[0] == 200 and factor_of(server) == version
        finally:
            over.set()
        for seen in (each.result() for each in calls):
            assert seen == sorted(seen) and set(seen) <= set(range(1, 12)) and len(set(seen)) > 1


def test_what_has_begun_ends_on_a_model_that_is_unloaded(plumb):
    gate = Gate()
    with Server(plumb, f"{EXPLICIT} --load-model gated") as server:
        held, waiting = gate.hold(server), server.queue([[1]])
        assert (
            server.control("unload", "gated")[0] == 200 and server.infer("gated", [[2]])[0] == 404
        )
        gate.open()
        assert [reply_on(held), reply_on(waiting)] == [(200, [0]), (200, [1])]


def test_polling_follows_the_repository_and_keeps_what_works(plumb):
    add("m", scaling(1))
    with Server(plumb, "models --model-control-mode poll --repository-poll-secs 0.1") as server:
        shutil.move(add("m", scaling(2), version=2, root="staged"), "models/m/2")
        until(lambda: factor_of(server) == 2)
        (add("m", version=3) / "model.onnx").write_bytes(b"\x08\x0a\x3a\x7f")
        server.says("What was in service stays")
        assert factor_of(server) == 2 and server.ask("/v2/health/ready")[0] == 200
        add("m", scaling(3), version=3)
        add("other", scaling(4))
        until(lambda: [factor_of(server), factor_of(server, "other")] == [3, 4])
        shutil.rmtree("models/other")
        until(lambda: ("other", "1", "UNAVAILABLE", "unloaded") in server.index())


def test_a_version_that_fails_its_comparison_is_not_put_in_service(plumb):
    add("m", scaling(2))
    saving = "--save-inputs models/m/inputs.json --save-outputs models/m/outputs.npz"
    plumb(f"run models/m/1/model.onnx --onnxrt --input-shapes x:[20,3] --iterations 2 {saving}")
    with Server(plumb, f"{EXPLICIT} --load-model m") as server:
        server.says("matches models/m/outputs.npz")
        renamed = scaling(2).replace("] y", "] z").replace("y =", "z =")
        for graph, words in (
            (scaling(2.01), "'y' is off by up to"),
            (renamed, "output 'y'"),
            (scaling("nan"), "NaN"),
        ):
            add("m", graph, version=2)
            status, error = server.control("load", "m")
            assert status == 400 and "fails the comparison" in error and words in error, error
            assert factor_of(server) == 2 and words in server.index()[1][3]
        plumb.refuses(SERVE, "version 2", "fails the comparison")
        add("m", scaling(2.01), parameter("atol", 0.1), version=2)
        assert server.control("load", "m")[0] == 200 and factor_of(server) == pytest.approx(2.01)

        add("m", scaling(7), version=3)
        plumb(
            "run models/m/3/model.onnx --onnxrt --load-inputs models/m/inputs.json "
            "--save-outputs models/m/3/outputs.json"
        )
        assert server.control("load", "m")[0] == 200 and factor_of(server) == 7
        np.savez("models/m/3/outputs.npz", y=f32(1))
        assert "1 iterations" in server.control("load", "m")[1]
        os.remove("models/m/inputs.json")
        assert "has no inputs beside it" in server.control("load", "m")[1]


def test_a_comparison_cannot_be_slipped_past(plumb):
    graph = "(float[N, K] x) => (float[N, K] y) { y = Neg(x) }"
    ports = 'max_batch_size: 4 dynamic_batching {} output { name: "y" dims: [3] }'
    add("m", graph, ports)
    np.savez("models/m/inputs.npz", x=f32(*ONES))
    np.savez("models/m/outputs.npz", y=-f32(*ONES))
    with Server(plumb, f"{EXPLICIT} --load-model m") as server:

        def refused(words, **parameters):
            status, error = server.control("load", "m", **parameters)
            assert status == 400 and words in error and factor_of(server) == -1, error

        add("m", config=ports.replace("[3]", "[4]"))
        refused("came out as FP32 [1,3]")
        wrong = add("m", scaling(2), "", version=2)
        sent = base64.b64encode((wrong / "model.onnx").read_bytes()).decode()
        refused("fails the comparison", config="{}", **{"file:3/model.onnx": sent})
        shutil.copy("models/m/inputs.npz", wrong)
        refused("has no outputs beside it")
        (wrong / "outputs.npz").symlink_to("nowhere")
        refused("fails the comparison")
        for file in Path("models").rglob("*.npz"):
            file.unlink()
        refused("version 2 has no saved comparison")


def test_a_configuration_without_the_batch_and_tritons_flags_are_taken(plumb):
    add("m", RELU, X)
    with Server(
        plumb, "--log-verbose=1 --allow-gpu-metrics=false --allow-client-shm models"
    ) as server:
        server.says("--allow-gpu-metrics is Triton's")
        assert (
            server.ask("/v2/models/m/config")[1]["max_batch_size"] == 8 and factor_of(server) == 1
        )
        assert "system_shared_memory" in server.ask("/v2")[1]["extensions"]


@pytest.mark.parametrize("external", [False, True])
def test_overwriting_a_lone_model_changes_nothing_until_it_is_reloaded(plumb, external):
    def save(value):
        graph = "(int64[N] x) => (float[N] y) { y = Gather(table, x) }"
        proto = model(graph, "new/m.onnx", table=np.full(100_000, value, np.float32))
        with contextlib.chdir("new"):
            onnx.save(proto, "m.onnx", save_as_external_data=external, location="weights")
        for file in Path("new").iterdir():
            shutil.copyfile(file, file.name)
            file.unlink()

    Path("new").mkdir()
    save(1)
    np.savez("m.inputs.npz", x=[5])
    np.savez("m.outputs.npz", y=f32(1))
    with Server(plumb, "m.onnx --atol 1.5") as server:
        Path("weights" if external else "m.onnx").write_bytes(b"")
        assert server.infer("m", [99_999]) == (200, [1])
        save(3)
        server.process.send_signal(signal.SIGHUP)
        server.says("fails the comparison")
        save(2)
        assert server.infer("m", [99_999]) == (200, [1])
        server.process.send_signal(signal.SIGHUP)
        until(lambda: server.infer("m", [99_999]) == (200, [2]))


def test_a_failure_at_the_start_ends_the_server_unless_told_otherwise(plumb):
    add("good", RELU, 'metric_tags { key: "a b" value: "\\"\\n" } response_cache { enable: true }')
    add("lost", config='backend: "python"')
    plumb.refuses(SERVE, "'lost'", "does not run the backend 'python'", "models/lost/1/model.onnx")
    for flag, ready in (("", 400), ("--strict-readiness false", 200)):
        with Server(plumb, f"models --exit-on-error=false {flag}") as server:
            assert server.ask("/v2/health/ready")[0] == ready and factor_of(server, "good") == 1
            assert server.metric("nv_inference_count", _a_b='"\n') == 1
            server.says("no effect: 'response_cache'")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "name one model"),
        ("missing.onnx", "cannot open missing.onnx"),
        ("empty", "has no model"),
        ("models/m", "serve the folder above"),
        ("--model-repository models --model-repository empty", "name one"),
        ("models --instances 2", "for a lone model"),
        ("models --load-model m", "--model-control-mode explicit"),
        ("models --allow-http 0 --allow-grpc false", "both off"),
        ("models --token-file models/m/config.pbtxt", "one word"),
        ("models/m/config.pbtxt", "config.pbtxt"),
        ("models --cpu --onnxrt", "one runner"),
    ],
)
def test_a_wrong_command_line_is_refused(plumb, line, words):
    add("m", RELU, "max_batch_size: 2")
    Path("empty").mkdir()
    plumb.refuses(f"serve {FREE_PORTS} {line}", words)


def test_it_listens_on_loopback_only(release):
    add("m", RELU)
    with Server(release) as server:
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        listening = {row[1] for row in rows if row[3] == "0A"}
        assert {f"0100007F:{port:04X}" for port in server.ports.values()} <= listening
        assert len(server.ports) == 3 and server.ask("/v2", service="metrics")[0] == 404


def test_engines_are_served(device):
    plumb, images = device, normal(3, 1, 8, 8)
    runner = parameter("runner", plumb.spec.replace("cuda:gpu=0", "cuda"))
    kind = "KIND_CPU" if plumb.device == "cpu" else "KIND_GPU"
    config = f"max_batch_size: 4 dynamic_batching {{}} instance_group {{ count: 2 kind: {kind} }}"
    shutil.copy(DIGITS, add("built", config=config + runner) / "model.onnx")
    shapes = "--min-shapes images:[1,1,8,8] --max-shapes images:[5,1,8,8]"
    plumb(f"convert {DIGITS} {plumb.flag} {shapes} --no-verify -o {add('saved')}/model.plumb")
    with Server(plumb) as server:
        assert server.log.read_text().count("on Plumb's") == 2
        assert server.ask("/v2/models/saved/config")[1]["max_batch_size"] == 5
        for name in ("built", "saved"):
            found = server.client("grpc").infer(name, {"images": images}).as_numpy("logits")
            np.testing.assert_allclose(found, runtime(DIGITS, images=images)["logits"], 1e-3, 1e-3)


@pytest.mark.parametrize(
    ("body", "tuned_for"),
    [("y = Relu(x)", "(4, 3)"), ("y = Reshape(x, one_row)", "(1, 3)")],
)
def test_an_engine_with_open_sizes_is_tuned_for_a_full_batch_if_it_takes_one(
    plumb, body, tuned_for
):
    graph = f"(float[N, K] x) => (float[N, K] y) <int64[2] one_row = {{1, 3}}> {{ {body} }}"
    keys = parameter("runner", "cpu:save_engine=built.plumb") + parameter("check_batch", "0")
    add("m", graph, "max_batch_size: 4 dynamic_batching {}" + keys)
    with Server(plumb) as server:
        assert server.infer("m", ONES) == (200, ONES[0])
    assert f"opt {tuned_for}" in plumb("inspect engine built.plumb")


def test_gpu_metrics_have_the_form_that_perf_analyzer_reads(plumb):
    add("m", RELU)
    with Server(plumb, LD_LIBRARY_PATH=str(plumb.build / "tests/nvml")) as server:
        text = server.ask("/metrics", service="metrics")[1].decode()
    assert '\nnv_gpu_memory_used_bytes{gpu_uuid="GPU-1"} 1500000001.000\n' in text
    assert '\nnv_gpu_utilization{gpu_uuid="GPU-0"} 0.250\n' in text
    assert '\nnv_gpu_power_usage{gpu_uuid="GPU-0"} 123.400\n# ' in text


TRITON = ROOT.parent / "shared/data/triton"
TWO_OPS = """({0} INPUT0, {0} INPUT1) => ({0} OUTPUT0, {0} OUTPUT1)
    {{ OUTPUT0 = {1}(INPUT0, INPUT1) OUTPUT1 = Identity(INPUT0) }}"""
ONE_OP = "(float[4] INPUT0, float[4] INPUT1) => (float[4] OUTPUT) {{ OUTPUT = {}(INPUT0, INPUT1) }}"
GRAPHS = {
    "add": ONE_OP.format("Add"),
    "sub": ONE_OP.format("Sub"),
    "simple": TWO_OPS.format("int32[N, 16]", "Add"),
    "simple_string": TWO_OPS.format("string[N, 16]", "StringConcat"),
    "simple_identity": """(string[N, K] INPUT0) => (string[N, K] OUTPUT0)
        { OUTPUT0 = Identity(INPUT0) }""",
    "densenet_onnx": """(float[1, 3, 224, 224] data_0) => (float[1, 1000, 1, 1] fc6_1)
        { mean = GlobalAveragePool(data_0) fc6_1 = Conv(mean, w) }""",
}
LACKS = {
    "add": ["backend 'python'", "add/1/model.onnx"],
    "add_sub": ["platform 'pytorch_libtorch'", "output0_labels.txt"],
    "densenet_onnx": ["densenet_onnx/1/model.onnx", "densenet_labels.txt"],
    "ensemble_add_sub": ["step 0", "add/1/model.onnx"],
    "peoplenet": ["platform 'tensorrt_plan'"],
    "resnet50_libtorch": ["pytorch_libtorch", "resnet50_labels.txt"],
    "simple": ["there is no models/simple/1/model.onnx"],
    "simple_sequence": ["sequence_batching is not offered"],
    "has_backend": ["has no backend"],
    "instance_group_set": ["has no instance_group"],
    "no_input_map": ["step 1: it has no input_map"],
    "no_step": ["at least one step"],
    "unreachable_output": ["no step makes the output 'prob_2'"],
}


@pytest.mark.skipif(not TRITON.exists(), reason="there is no ../shared")
def test_tritons_configurations_load_or_name_what_they_lack(plumb):
    shutil.copytree(TRITON / "models", "models", copy_function=shutil.copyfile)
    for folder in [Path("models"), *Path("models").iterdir()]:
        folder.chmod(0o755)
    for file in (TRITON / "bad_ensembles").iterdir():
        add(file.stem, config=file.read_text())
    with Server(plumb, EXPLICIT) as server:
        for name, lacks in LACKS.items():
            status, error = server.control("load", name)
            assert status == 400 and all(words in error for words in lacks), error
        Path("models/densenet_onnx/densenet_labels.txt").write_text("a\n" * 999 + "last\n")
        weights = np.arange(3000, dtype=np.float32).reshape(1000, 3, 1, 1)
        for name, graph in GRAPHS.items():
            add(name, graph, **({"w": weights} if "dense" in name else {}))
        for name in ["ensemble_add_sub", *GRAPHS]:
            assert server.control("load", name) == (200, b"")
        client, a, b = server.client("http"), normal(4), normal(4, seed=1)
        reply = client.infer("ensemble_add_sub", {"INPUT0": a, "INPUT1": b})
        assert [reply.as_numpy(f"OUTPUT{i}").tolist() for i in (0, 1)] == [
            (a + b).tolist(),
            (a - b).tolist(),
        ]
        best = [client.module.InferRequestedOutput("fc6_1", class_count=1)]
        reply = client.infer(
            "densenet_onnx", {"data_0": np.ones((3, 224, 224), np.float32)}, outputs=best
        )
        assert reply.as_numpy("fc6_1").tolist() == [b"8994.000000:999:last"]
