"""The protocol, as Triton's own clients see it."""

import queue
import uuid
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import pytest
from serving import PATIENCE, PROTOCOLS, RELU, Server, add, scaling
from support import BUILDS, DIGITS, Plumb, f32, normal, runtime
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import shared_memory, triton_to_np_dtype

TYPES = {
    "BOOL": "bool",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "UINT32": "uint32",
    "UINT64": "uint64",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "FP16": "float16",
    "BF16": "bfloat16",
    "FP32": "float",
    "FP64": "double",
    "BYTES": "string",
}
SUM = """max_batch_size: 8 dynamic_batching {}
input [{name: "a" data_type: TYPE_FP32 dims: [3]}, {name: "b" data_type: TYPE_FP32 dims: [3]}]
output [{name: "sum" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt"},
        {name: "difference" data_type: TYPE_FP32 dims: [3]}]"""
A, B = normal(2, 3), normal(2, 3, seed=1)


@pytest.fixture(scope="module", params=BUILDS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    root = folder / "models"
    for name, kind in TYPES.items():
        add(name, f"({kind}[N, K] x) => ({kind}[N, K] y) {{ y = Identity(x) }}", root=root)
    both = "sum = Add(a, b) difference = Sub(a, b)"
    ports = "(float[N, 3] a, float[N, 3] b) => (float[N, 3] sum, float[N, 3] difference)"
    add("sum", f"{ports} {{ {both} }}", SUM, root=root)
    (root / "sum/labels.txt").write_bytes(b"\xef\xbb\xbfcat\r\n\r\nsea lion\r\n")
    for version in (1, 2, 10):
        add("scale", scaling(version), "version_policy { all {} }", version, root=root)
    add("counted", RELU, "max_batch_size: 4", root=root)
    add("lookup", "(int64[N] i) => (float[N] y) { y = Gather(t, i) }", root=root, t=f32(5, 6))
    (add("digits", root=root) / "model.onnx").symlink_to(DIGITS)
    with Server(Plumb(request.param), "models --allow-client-shm", folder) as running:
        yield running


@pytest.fixture(params=PROTOCOLS)
def client(request, server):
    return server.client(request.param)


def extremes(name):
    if name == "BYTES":
        return np.array([[b"", 'é\U0001f600"\\\n'.encode(), b"a\0b" * 100]], object)
    if name == "BOOL":
        return np.array([[True, False]])
    if "INT" in name:
        limits = np.iinfo(triton_to_np_dtype(name))
        return np.array([[limits.min, limits.max, 1]], limits.dtype)
    limits = ml_dtypes.finfo(triton_to_np_dtype(name))
    values = [limits.min, limits.max, limits.smallest_subnormal, 0.1, -0.0, np.inf, -np.inf, np.nan]
    return np.array([values], limits.dtype)


def assert_identical(found, expected):
    assert found.dtype == expected.dtype and found.shape == expected.shape
    same = np.ndarray.tolist if expected.dtype == object else np.ndarray.tobytes
    assert same(found) == same(expected)


@pytest.mark.parametrize("name", TYPES)
def test_each_type_travels_as_binary_data(client, name):
    x = extremes(name)
    assert_identical(client.infer(name, {"x": x}).as_numpy("y"), x)
    empty = x[:, :0]
    assert client.infer(name, {"x": empty}).get_output("y") is not None


@pytest.mark.parametrize("name", sorted(TYPES.keys() - {"FP16", "BF16"}))
def test_each_type_travels_as_json_and_in_typed_fields(server, name):
    x, client = extremes(name), server.client("http")
    wanted = [client.module.InferRequestedOutput("y", binary_data=False)]
    reply = client.api.infer(name, client.inputs({"x": x}, binary_data=False), outputs=wanted)
    assert "parameters" not in reply.get_output("y")
    y = reply.as_numpy("y")
    assert_identical(np.vectorize(str.encode, [object])(y) if name == "BYTES" else y, x)

    field = {"INT64": "int64", "UINT64": "uint64"}.get(name) or name.lower()
    field = field.rstrip("0123456789") if "INT" in name and "64" not in name else field
    message = service_pb2.ModelInferRequest(model_name=name)
    tensor = message.inputs.add(name="x", datatype=name, shape=x.shape)
    getattr(tensor.contents, f"{field}_contents").extend(x.ravel().tolist())
    with grpc.insecure_channel(f"127.0.0.1:{server.ports['grpc']}") as channel:
        answer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(message)
    assert_identical(PROTOCOLS["grpc"].InferResult(answer).as_numpy("y"), x)


@pytest.mark.parametrize("name", ["FP32", "FP64"])
def test_any_float_reads_back_exactly_from_json(server, name):
    random, dtype = np.random.default_rng(0), triton_to_np_dtype(name)
    bits = np.frombuffer(random.bytes(80000), dtype)
    usual = random.standard_normal(30000) * 10.0 ** random.integers(-10, 11, 30000)
    powers = (10.0 ** np.arange(-12, 13)).astype(dtype)
    edges = [np.nextafter(powers, dtype(0)), powers, np.nextafter(powers, dtype(np.inf))]
    x = np.concatenate([bits[np.isfinite(bits)], usual.astype(dtype), *edges])[None]
    client = server.client("http")
    wanted = [client.module.InferRequestedOutput("y", binary_data=False)]
    reply = client.api.infer(name, client.inputs({"x": x}, binary_data=False), outputs=wanted)
    assert_identical(reply.as_numpy("y"), x)


def test_health_and_metadata(client):
    api = client.api
    assert api.is_server_live() and api.is_server_ready() and api.is_model_ready("scale", "2")
    assert not api.is_model_ready("scale", "3") and not api.is_model_ready("nothing")
    assert {"statistics", "binary_tensor_data"} < set(
        client.json("get_server_metadata")["extensions"]
    )
    found = client.json("get_model_metadata", "scale")
    assert found["versions"] == ["1", "2", "10"] and found["platform"] == "onnxruntime_onnx"
    (x,) = found["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 3])
    config = client.json("get_model_config", "sum")
    config = config.get("config", config)
    assert config["max_batch_size"] == 8 and "dynamic_batching" in config
    assert config["output"][0]["label_filename"] == "labels.txt"
    assert config["instance_group"][0]["kind"] == "KIND_CPU" and "sequence_batching" not in config
    index = client.json("get_model_repository_index")
    rows = index["models"] if client.is_grpc else index
    assert [r["version"] for r in rows if r["name"] == "scale"] == ["1", "2", "10"]


def test_a_real_model_agrees_with_its_runtime(client):
    images = normal(20, 1, 8, 8)
    found = client.infer("digits", {"images": images}, request_id="first")
    reply = found.get_response(as_json=True) if client.is_grpc else found.get_response()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("first", "digits", "1")
    expected = runtime(DIGITS, images=images)["logits"]
    np.testing.assert_allclose(found.as_numpy("logits"), expected, 1e-4, 1e-4)


def test_versions_and_chosen_outputs(client):
    for version, factor in (("", 10), ("1", 1), ("2", 2)):
        y = client.infer("scale", {"x": A}, model_version=version).as_numpy("y")
        np.testing.assert_array_equal(y, A * factor)
    wanted = [client.module.InferRequestedOutput("difference")]
    reply = client.infer("sum", {"b": B, "a": A}, outputs=wanted)
    np.testing.assert_array_equal(reply.as_numpy("difference"), A - B)
    assert reply.as_numpy("sum") is None


def test_classification_gives_scores_indices_and_labels(client):
    a = f32([1, 3, 2], [np.nan, 0, 5])
    wanted = [client.module.InferRequestedOutput("sum", class_count=2)]
    found = client.infer("sum", {"a": a, "b": 0 * B}, outputs=wanted).as_numpy("sum")
    assert found.tolist() == [
        [b"3.000000:1", b"2.000000:2:sea lion"],
        [b"5.000000:2:sea lion", b"0.000000:1"],
    ]
    wanted = [client.module.InferRequestedOutput("sum", class_count=9)]
    found = client.infer("sum", {"a": a[:1], "b": 0 * B[:1]}, outputs=wanted).as_numpy("sum")
    assert found[0, 2] == b"1.000000:0:cat"


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_large_and_compressed_messages(client, coding):
    x = np.arange(1_500_000, dtype=np.int32).reshape(3, -1) % 1000
    keys = ["compression"] if client.is_grpc else ["request_compression", "response_compression"]
    reply = client.infer("INT32", {"x": x}, **{f"{key}_algorithm": coding for key in keys})
    np.testing.assert_array_equal(reply.as_numpy("y"), x)


@pytest.mark.parametrize(
    ("name", "inputs", "status", "words"),
    [
        ("nothing", {"a": A}, 404, "unknown model: 'nothing' is not found"),
        ("sum", {"a": A}, 400, "missing the input 'b'"),
        ("sum", {"a": A, "c": B}, 400, "input 'c' for model 'sum', which has 'a', 'b'"),
        ("sum", {"a": A, "b": B.astype(np.float64)}, 400, "Expected FP32 [-1,3], got FP64 [2,3]"),
        ("sum", {"a": A, "b": B[:, :2]}, 400, "got FP32 [2,2]"),
        ("sum", {"a": A[0], "b": B[0]}, 400, "the first axis is the batch"),
        ("sum", {"a": A, "b": B[:1]}, 400, "one batch size"),
        ("sum", {"a": normal(9, 3), "b": normal(9, 3)}, 400, "must be <= 8"),
        ("sum", {"a": A[:0], "b": B[:0]}, 400, "at least 1"),
        ("lookup", {"i": np.array([7])}, 500, "out of data bounds"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_wrong_request_gets_the_protocols_error(client, name, inputs, status, words):
    with client.refused(status, words):
        client.infer(name, inputs)


def test_what_is_off_or_not_offered_says_so(client):
    with client.refused(400, "output 'product'"):
        client.infer(
            "sum", {"a": A, "b": B}, outputs=[client.module.InferRequestedOutput("product")]
        )
    with client.refused(404, "version 3 is not found"):
        client.api.get_model_config("scale", "3")
    with client.refused(501, "sequence"):
        client.infer("scale", {"x": A}, sequence_id=4, sequence_start=True)
    with client.refused(503, "--model-control-mode explicit"):
        client.api.unload_model("sum")
    with client.refused(501):
        client.api.get_trace_settings()
    client.api.unregister_cuda_shared_memory()
    assert client.api.is_model_ready("sum")


def test_a_stream_keeps_its_order_and_outlives_an_error(server):
    client, replies, count = server.client("grpc"), queue.Queue(), 3000
    client.api.start_stream(lambda result, error: replies.put(error or result))
    for i in range(count):
        x = np.full((1, 4 if i % 1000 == 7 else 3), i, np.float32)
        client.api.async_stream_infer("scale", client.inputs({"x": x}), request_id=str(i))
    for i in range(count):
        reply = replies.get(timeout=PATIENCE)
        if i % 1000 == 7:
            assert "got FP32 [1,4]" in reply.message()
        else:
            assert reply.get_response().id == str(i) and reply.as_numpy("y")[0, 0] == 10 * i
    client.api.stop_stream()
    assert replies.empty()


def test_statistics_and_metrics_count_requests_rows_and_batches(server, client):
    def counts():
        (stats,) = client.json("get_inference_statistics", "counted")["model_stats"]
        kinds = ["success", "fail", "queue", "compute_input", "compute_infer", "compute_output"]
        threes = [b for b in stats.get("batch_stats", []) if int(b["batch_size"]) == 3]
        return np.array(
            [int(stats.get(key, 0)) for key in ("inference_count", "execution_count")]
            + [int(stats["inference_stats"][kind].get("count", 0)) for kind in kinds]
            + [sum(int(b["compute_infer"]["count"]) for b in threes)]
            + [
                server.metric(f"nv_inference_{name}", model="counted", version="1")
                for name in ("count", "exec_count", "request_success", "request_failure")
            ]
        )

    before = counts()
    client.infer("counted", {"x": A})
    client.infer("counted", {"x": normal(3, 3)})
    with client.refused(400):
        client.infer("counted", {"x": normal(5, 3)})
    assert (counts() - before).tolist() == [5, 2, 2, 1, 2, 2, 2, 2, 1, 5, 2, 2, 1]
    assert (
        0 < server.metric("nv_cpu_memory_used_bytes") < server.metric("nv_cpu_memory_total_bytes")
    )


@pytest.fixture
def region():
    key = f"/plumb-test-{uuid.uuid4().hex}"
    handle = shared_memory.create_shared_memory_region("region", key, 128)
    yield key, handle
    shared_memory.destroy_shared_memory_region(handle)


def test_tensors_travel_through_shared_memory(client, region):
    (key, handle), api = region, client.api
    api.register_system_shared_memory("both", key, 96, offset=8)
    with client.refused("ALREADY_EXISTS" if client.is_grpc else 400, "already"):
        api.register_system_shared_memory("both", key, 8)
    with client.refused(400, "smaller"):
        api.register_system_shared_memory("large", key, 128, offset=1)
    with client.refused(400, "key such as"):
        api.register_system_shared_memory("outside", "/../outside", 8)
    status = client.json("get_system_shared_memory_status")
    (row,) = status["regions"].values() if client.is_grpc else status
    assert (row["key"], int(row["offset"]), int(row["byte_size"])) == (key, 8, 96)

    shared_memory.set_shared_memory_region(handle, [B], offset=12)
    a, b = client.inputs({"a": A, "b": B})
    total, difference = (client.module.InferRequestedOutput(n) for n in ("sum", "difference"))
    b.set_shared_memory("both", 24, offset=4)
    total.set_shared_memory("both", 24, offset=72)
    reply = api.infer("sum", [b, a], outputs=[total, difference])
    np.testing.assert_array_equal(reply.as_numpy("difference"), A - B)
    assert (
        shared_memory.get_contents_as_numpy(handle, np.float32, (2, 3), 80).tolist()
        == (A + B).tolist()
    )

    for size, offset, words in ((24, 73, "outside the region"), (20, 0, "it has 24 bytes")):
        total.set_shared_memory("both", size, offset)
        with client.refused(400, words):
            api.infer("sum", [a, b], outputs=[total])
    with Path(f"/dev/shm{key}").open("r+b") as file:
        file.truncate(4)
        with client.refused(400, "cut short"):
            api.infer("sum", [a, b])
        file.truncate(128)
    api.unregister_system_shared_memory("both")
    with client.refused(400, "Unable to find"):
        api.infer("sum", [a, b])
