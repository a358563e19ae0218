"""The inputs that fuzzing starts from, each of which its parser accepts.

`python fuzz_seeds.py TARGET FOLDER` writes one target's, and beside the folder a dictionary.
"""

import base64
import gzip
import io
import json
import re
import struct
import sys
import zlib
from pathlib import Path

import graphdefs as tf
import hpack
import numpy as np
import onnx
from google.protobuf import json_format, text_format
from support import ROOT
from tritonclient.grpc import model_config_pb2, service_pb2

LINE = b"\n--\n"
ARRAYS = {
    "f": np.float32([[1.5, -0.0, np.nan], [np.inf, 1e-40, 3]]),
    "fortran": np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
    "half": np.float16([1, 65504]),
    "truth": np.array(True),
    "none": np.zeros((0, 2), np.uint64),
    "text": np.array(["a", "é😀"]),
    "bytes": np.array([b"ab", b"c"]),
    "complex": np.complex64([1j]),
}
# The words for each target's dictionary are the short texts in these files.
SOURCES = {
    "arguments": "cli/*.c engine/runner.c measure/bench_flags.c tensor/dtype.c",
    "caches": "format/tactics.c format/replay.c passes/plugin_config.c tune/order.c",
    "config": "protocol/model_config.c serve/config.c serve/instances.c tune/params*.c"
    " measure/record.c measure/bench_flags.c",
    "data": "format/np[yz].c format/polygraphy_*.c format/safetensors.c tensor/dtype.c",
    "engine": "format/engine_file.c engine/*.c",
    "graphdef": "graph/graphdef*.c",
    "grpc": "protocol/messages.c serve/grpc*.c serve/infer.c",
    "http": "protocol/messages.c serve/http*.c serve/infer.c",
    "onnx": "ops/rows/*.c",
    "pipe": "pipe/*.c",
    "replies": "protocol/*.c serve/http_head.c measure/link_*.c",
    "study": "measure/study_json.c measure/perf_read*.c measure/input_data.c protocol/messages.c",
    "syntax": "format/json.c format/yaml.c format/pbtxt.c",
}
MARKS = ["1e999", "-1", "4294967296", "9223372036854775807", "NaN", "null", r"\\u0000", r"\\ud800"]
MARKS += [r"\x0a--\x0a", r"\xff\xff\xff\xff\xff\xff\xff\xff\x7f", r"\x80\x80\x80\x80\x10"]


def sample(name):
    return (ROOT / "tests/samples" / name).read_bytes()


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def syntax():
    text = '{"a": [1, -2.5e3, NaN, -Infinity, true, null], "data": [["]\\""]], "é": "\\ud83d\\n"}'
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        yield "json", text.encode(encoding)
    yield "yaml", ANALYZER
    yield "yaml", "a: &x {b: 'c', d: [0x1f, .inf, ~]}\ne: *x\nf: {<<: *x}\n---\n- |\n  g\n- \"\\t\""
    yield "pbtxt", CONFIGS[0]
    yield "pbtxt", "a: 'b\\x41\\101' \"\\n\" # c\nd < e: -0x10; f: [1.5f, G] >, h [{}, {i: true}]"
    for size in (1, 2, 200):
        yield "base64", base64.b64encode(bytes(range(size)))


def data():
    for array in ARRAYS.values():
        yield "any", saved(np.save, array)
    for save in (np.savez, np.savez_compressed):
        yield "any", saved(save, x=ARRAYS["f"], y=ARRAYS["text"])
    yield "any", sample("results-1.npz")
    yield "any", json.dumps(json.loads(sample("results-1.json")))
    for array in (ARRAYS["f"], ARRAYS["text"]):
        text = base64.b64encode(saved(np.save, array)).decode()
        yield "any", json.dumps([{"x": {"array": text, "polygraphy_class": "ndarray"}}])
    header = json.dumps(
        {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]},
            "b": {"dtype": "I64", "shape": [], "data_offsets": [8, 16]},
        }
    )
    yield "any", struct.pack("<Q", len(header)) + header.encode() + bytes(range(16))
    for kind in range(1, onnx.TensorProto.INT4 + 1):
        values = [b"a", b"b"] if kind == onnx.TensorProto.STRING else [1, 0]
        yield "pb", onnx.helper.make_tensor("x", kind, [2], values).SerializeToString()
    yield "pb", onnx.numpy_helper.from_list([ARRAYS["f"]] * 2, "list").SerializeToString()


def node_tests(every):
    """ONNX's, with all inputs but a large first one as weights. Without `every`, one a kind."""
    seen = set()
    for case in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        kind = case.name.split("_")[1]
        if (kind in seen and not every) or (case / "model.onnx").stat().st_size > 3000:
            continue
        proto = onnx.load(case / "model.onnx")
        proto.ir_version = max(proto.ir_version, 4)
        proto.ClearField("producer_name")
        proto.graph.name = "g"
        for index, value in reversed(list(enumerate(proto.graph.input))):
            path = case / f"test_data_set_0/input_{index}.pb"
            if value.type.HasField("tensor_type") and path.stat().st_size < 300:
                tensor = onnx.load_tensor(path)
                if index or len(tensor.dims) < 2:
                    tensor.name = value.name
                    proto.graph.initializer.append(tensor)
                    del proto.graph.input[index]
        seen.add(kind)
        yield proto.SerializeToString()


def own_models():
    header = '<ir_version: 10, opset_import: ["": 21, "my": 1, "com.microsoft": 1]> g '
    texts = [
        """(float[N,3] x) => (float[N,3] y) { y = my.Twice<k=2.0>(x) }
        <domain: "my", opset_import: ["": 21]> Twice<k>(a) => (b) {
          c = Constant<value_float: float=@k>() b = Mul(a, c) }""",
        """(float[N,2,S] x) => (y) <int64[1] a={0}, int64[1] m={-1}> { s = Shape(x)
          n = Gather(s, a) t = Mul(n, n) u = Concat<axis=0>(t, m) y = Reshape(x, u) }""",
        """(float[1,1,4,4] x) => (y) <float[1,1,2,2] w={1,2,3,4}, float[1] b={1}> {
          c = Conv<pads=[1,1,0,0]>(x, w) n = BatchNormalization(c, b, b, b, b) a = Add(n, x)
          r = Relu(a) p = MaxPool<kernel_shape=[2,2]>(r) y = GlobalAveragePool(p) }""",
        """(float[N,2,2] x) => (y) <float[2,2] w={1,2,3,4}, float[2] b={1,2}, float k={2}> {
          m = MatMul(x, w) q = Add(m, b) t = Transpose<perm=[0,2,1]>(x) s = MatMul(q, t)
          d = Div(s, k) p = Softmax(d) o = MatMul(p, x) y = LayerNormalization(o, b, b) }""",
        """(float[1,2,4] x) => (y) <float[4] b={1,2,3,4}> { g = com.microsoft.BiasGelu(x, b)
          n = com.microsoft.SkipLayerNormalization(g, x, b, b)
          y = com.microsoft.MultiHeadAttention<num_heads=2>(n, x, x) }""",
        """(float[1,2,4] x) => (y) <float[1,2,2] k={1,2,3,4}, int32[1] l={1}, int32 t={2}> {
          y, a, b = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            x, k, k, "", "", l, t) }""",
    ]
    for text in texts:
        yield onnx.parser.parse_model(header + text).SerializeToString()


def stored_weights():
    """One that is external, in the file that the target makes, and one that is sparse."""
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g () => (y) <float[2] w={0,0}> { y = Add(w, s) }'
    )
    weight = proto.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": "weights", "offset": "4", "length": "8"}.items():
        weight.external_data.add(key=key, value=value)
    parts = [onnx.numpy_helper.from_array(a, "s") for a in (np.float32([1]), np.int64([[1, 1]]))]
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    return proto.SerializeToString()


def models(every=False):
    for model in [*node_tests(every), *own_models(), stored_weights(), sample("subgraph.onnx")]:
        yield "read", model
        yield "rewrite", model


def graphdef():
    numbers = tf.field(5, np.float32([1, 2]).tobytes())
    listed = tf.field(1, tf.field(3, 1) + tf.field(3, 2) + tf.field(2, "NHWC"))
    nodes = [
        tf.placeholder("x", -1, 2),
        tf.const("w", [2], np.float32([1, 2])),
        tf.const("filled", [2, 2], numbers),
        tf.const("text", [1], tf.field(8, "a"), "string"),
        tf.const("half", [2], tf.field(13, 15360), "float16"),
        tf.node("sum", "AddV2", "x", "w:0", "^filled", strides=listed),
        tf.node("parts", "Split", "w", "sum", num_split=tf.field(3, 2)),
        tf.node("enter", "Enter", "parts:1", frame_name=tf.field(2, "loop")),
        tf.node("merge", "Merge", "enter", "next", N=tf.field(3, 2)),
        tf.node("switch", "Switch", "merge", "x"),
        tf.node("next", "NextIteration", "switch:1"),
        tf.node("exit", "Exit", "switch"),
        tf.node("kept", "VariableV2", dtype=tf.of_type("float32")),
        tf.node("given", "PlaceholderWithDefault", "w", dtype=tf.of_type("float32")),
    ]
    for count in (2, 7, len(nodes)):
        yield "graph", b"".join(nodes[:count]) + tf.field(4, tf.field(1, 1000))
    yield "graph", (ROOT / "examples/convnet.pb").read_bytes()


def engine(every=False):
    file = sample("engine-1.plumb")
    record_size, model_size = struct.unpack_from("<QQ", file, 16)
    yield "file", file
    yield "parts", file[32 : 32 + record_size] + LINE + file[-model_size:]
    record = json.loads(file[32 : 32 + record_size])
    bounds = {"name": "x", "min": [1, 2, 2], "opt": [2, 2, 2], "max": [3, 2, 2]}
    record["profiles"] = [{"inputs": [bounds], "layers": []}] * 2
    yield "parts", json.dumps(record).encode() + LINE + list(own_models())[3]
    for model in [*own_models(), *(node_tests(False) if every else [])]:
        yield "model", model


def caches():
    yield "tactics", sample("replay-1.json")
    old = {
        "implementation": 1,
        "tactic": -2,
        "inputs": [["TensorFormat.HWC", "DataType.HALF", [1]]],
    }
    yield "tactics", json.dumps({"replay": {"a + b": old}})
    yield "timings", sample("timing-1.json")
    yield "search", sample("state-1.json")
    yield "calibration", sample("calibration-1.txt")
    yield "calibration", "TRT-8601-EntropyCalibration2\r\na: b: 3c010a14\r\n"
    yield (
        "plugins",
        "name: leak\nop: Leak\ndomain: my\ninstances:\n- inputs: [x, w]\n  outputs: ['1']\n"
        "  attributes: {gain: 6.0, steps: 2, order: [1, 0], kind: '1'}\n---\n",
    )
    load = {"model": "m", "plan.kind": "poisson", "plan.level": 2, "plan.seed": 1, "rows": 1}
    order = {"kind": "trial", "plan.endpoints": [load], "plan.timeout_s": 1, "plan.monitoring_s": 1}
    order |= {
        "files": [{"to": "a/b", "text": "c"}],
        "rules": [{"endpoint_index": 0, "value": None}],
    }
    version = re.search(r'PLUMB_VERSION "(.*)"', (ROOT / "include/plumb/core.h").read_text())[1]
    yield "order", json.dumps(order | {"version": version, "plan.point_options": {"least_s": 1}})
    point = json.loads(sample("study-1.json"))["points"][0]
    reply = {"machine": "m", "point": point, "curve.costs": [{"rows": 1, "alone_s": 1}]}
    yield "reply", json.dumps(reply | {"lone": [{"nodes": [{"name": "n", "seconds": 1}]}]})
    # A worker's message: two floats and a string, their index, and where that begins.
    stored = struct.pack("<2fQ2s", 1, 2, 2, b"ab")
    index = struct.pack("<3Q2iq2s", 0, 8, 1, onnx.TensorProto.FLOAT, 1, 2, b"x")
    index += struct.pack("<3Q2i2s", 8, 10, 1, onnx.TensorProto.STRING, 0, b"s")
    yield "message", stored + index + struct.pack("<Q", len(stored))


PERF_TEXT = """*** Measurement Settings ***
  Batch size: 2
  Stabilizing using p95 latency

Request concurrency: 2
  Client:
    Request count: 90
    Throughput: 45.5 infer/sec
    Avg latency: 900 usec (standard deviation 30 usec)
    p50 latency: 880 usec
    p99 latency: 990 usec
    Avg HTTP time: 890 usec (send/recv 40 usec + response wait 850 usec)
  Server:
    Inference count: 180
    Execution count: 60
    Successful request count: 90
    Avg request latency: 700 usec (overhead 10 usec + queue 90 usec + compute 600 usec)

  Composing models:
  step, version: 1
      Inference count: 180
      Avg request latency: 600 usec (overhead 1 usec + queue 9 usec + compute infer 590 usec)
  Server Prometheus Metrics:
    Avg GPU Utilization:
      GPU-0 : 20%
    Max GPU Memory Usage:
      GPU-0 : 1000 bytes

Inferences/Second vs. Client p95 Batch Latency
Concurrency: 2, throughput: 45.5 infer/sec, latency 950 usec
"""
PERF_CSV = """Request Rate,Inferences/Second,Client Send,Server Queue,p50 latency,p99 latency,\
Avg latency,Avg GPU Utilization,Max GPU Memory Usage
10,9.5,20,30,800,900,850,GPU-0:0.2;GPU-1:0.1;,"GPU-0:1000;"
"""
METADATA = {
    "name": "m",
    "versions": ["1"],
    "inputs": [
        {"name": "x", "datatype": "INT8", "shape": [-1, 2]},
        {"name": "s", "datatype": "BYTES", "shape": [1]},
    ],
    "outputs": [{"name": "y", "datatype": "FP16", "shape": [-1, -1]}],
}


def study():
    whole = json.loads(sample("study-1.json"))
    for text in (json.dumps(whole, separators=",:"), PERF_TEXT, PERF_CSV):
        yield "study", text
    yield "study", json.dumps({"version": 1, "command": "bench", "points": whole["points"][:1]})
    yield "records", PERF_TEXT
    yield "records", PERF_CSV
    yield "gauges", '# HELP a\nnv_cpu_utilization 0.5\nnv_gpu_power_usage{gpu_uuid="G\\"0"} 7e1 9\n'
    yield "intervals", "100\n2000\r\n\n"
    steps = [
        {"x": [[1, 2]], "s": ["a"], "timestamp": 5},
        {"x": {"content": {"b64": "AQI="}, "shape": [1, 2]}, "s": {"b64": "AQAAAGE="}},
    ]
    file = {"data": [steps], "validation_data": [{"y": [0.5]}, {"y": {"b64": "AAA="}}]}
    yield "input-data", f"{json.dumps(METADATA)}\n{json.dumps(file)}"


def tensor(name, datatype, shape, **more):
    return {"name": name, "datatype": datatype, "shape": shape, **more}


def chunked(body):
    return b"Transfer-Encoding: chunked\r\n\r\n1;a=b\r\n%s\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (
        body[:1],
        len(body) - 1,
        body[1:],
    )


def sized(body):
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


VALUES = {"BOOL": [True], "UINT64": [2**64 - 1], "INT8": [-128], "FP64": [1e300], "BYTES": ["é"]}
TYPED = {"BOOL": "bool", "UINT64": "uint64", "INT8": "int", "FP64": "fp64", "BYTES": "bytes"}


def http():
    x = tensor("x", "FP32", [1, 3], data=[[1, -2.5, 3e2]])
    asked = {"name": "y", "parameters": {"classification": 2, "binary_data": True}}
    body = json.dumps({"inputs": [x]}).encode()
    post = b"POST /v2/models/rel%75/versions/1/infer HTTP/1.1\r\nHost: a\r\n"
    yield "stream", post + chunked(body) + post + b"Expect: 100-continue\r\n" + sized(body)
    yield "stream", post + b"Inference-Header-Content-Length: 0\r\n" + sized(bytes(12))
    raw = tensor("x", "FP32", [1, 3], parameters={"binary_data_size": 12})
    head = json.dumps({"inputs": [raw], "outputs": [asked]}).encode()
    for model in (b"relu", b"pipe"):
        start = post.replace(b"rel%75", model)
        start += b"Inference-Header-Content-Length: %d\r\n" % len(head)
        yield "stream", b"".join(start + sized(head + bytes(size)) for size in (12, 12, 8, 12))
    for name, packed in (
        (b"gzip", gzip.compress(body, mtime=0)),
        (b"deflate", zlib.compress(body)),
    ):
        codings = b"Content-Encoding: %s\r\nAccept-Encoding: br, %s;q=0.5\r\n" % (name, name)
        yield "stream", post + codings + sized(packed)
    for path in ("", "/health/ready", "/models/relu", "/models/pipe/config", "/models/stats"):
        yield "stream", f"GET /v2{path}?a=b HTTP/1.0\r\nConnection: keep-alive\r\nOrigin: a\r\n\r\n"
    yield "body", '/v2/repository/index\n{"ready": true}'
    request = {"id": "a", "parameters": {"priority": 0}, "inputs": [x], "outputs": [asked]}
    yield "body", f"/v2/models/relu/infer\n{json.dumps(request)}"
    yield "body", b"/v2/models/pipe/infer\n" + body
    for kind, values in VALUES.items():
        request = {"inputs": [tensor("data", kind, [1], data=values)]}
        yield "body", f"/v2/models/echo/infer\n{json.dumps(request)}"
    request = {"inputs": [tensor("data", "BYTES", [1], parameters={"binary_data_size": 5})]}
    yield "body", f"/v2/models/echo/infer\n{json.dumps(request)}\n--\n\1\0\0\0a"


def message(kind, **fields):
    return json_format.ParseDict(fields, getattr(service_pb2, kind)()).SerializeToString()


def typed(name, kind):
    values = ["YQ=="] if kind == "BYTES" else VALUES[kind]
    return tensor(name, kind, [1], contents={f"{TYPED[kind]}_contents": values})


def frame(kind, flags, stream, payload):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def headers(stream, flags, pairs):
    return frame(1, 4 | flags, stream, hpack.Encoder().encode(pairs, huffman=False))


def prefixed(body, compressed=False):
    return struct.pack(">?I", compressed, len(body)) + body


def grpc():
    service = "/inference.GRPCInferenceService/"
    request = message(
        "ModelInferRequest",
        model_name="relu",
        id="a",
        inputs=[tensor("x", "FP32", [1, 3])],
        outputs=[{"name": "y", "parameters": {"classification": {"int64_param": 2}}}],
        raw_input_contents=["A" * 16],
    )
    calls = [("ModelInfer", request), ("ModelStreamInfer", request + LINE + request)]
    for kind in VALUES:
        inputs = [typed("data", kind)]
        calls.append(("ModelInfer", message("ModelInferRequest", model_name="echo", inputs=inputs)))
    for call in ("ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics"):
        calls.append((call, message(f"{call}Request", name="relu", version="1")))
    for call, body in [*calls, ("RepositoryIndex", b""), ("ServerMetadata", b"")]:
        yield "call", f"{service}{call}\n".encode() + body
    for call in ("ModelInfer", "ModelStreamInfer"):
        pairs = {":method": "POST", ":scheme": "http", ":authority": "a", ":path": service + call}
        pairs |= {"content-type": "application/grpc", "grpc-timeout": "5M", "grpc-encoding": "gzip"}
        packed = prefixed(gzip.compress(request, mtime=0), True)
        frames = headers(1, 0, pairs) + frame(0, 0, 1, packed[:3]) + frame(0, 1, 1, packed[3:])
        yield "frames", frames
        frames += headers(3, 0, pairs) + frame(0, 0, 3, prefixed(request) * 3)
        yield "frames", frames + frame(3, 0, 3, bytes(4)) + frame(6, 0, 0, bytes(8))


def replies():
    outputs = [tensor(kind, kind, [1], data=values) for kind, values in VALUES.items()]
    outputs += [tensor("y", "FP32", [2], data=[0.1, 1e-30])]
    outputs += [tensor("half", "FP16", [1], parameters={"binary_data_size": 2})]
    yield "json", f"\0{json.dumps({'model_name': 'm', 'outputs': outputs})}\n--\nab"
    yield "json", f"\1{json.dumps(METADATA)}"
    yield "json", f"\2{config_json(CONFIGS[0])}"
    times = {"success": {"count": 1, "ns": 2}}
    counts = {"model_stats": [{"name": "m", "inference_stats": times, "batch_stats": [{}]}]}
    yield "json", f"\3{json.dumps(counts)}"
    yield "json", '\4[{"name": "m", "state": "READY"}]'
    answer = {"outputs": [typed(kind, kind) for kind in VALUES]}
    yield "proto", b"\0" + message("ModelInferResponse", **answer)
    raw = {"outputs": [tensor("y", "FP32", [3])], "raw_output_contents": ["A" * 16]}
    yield "proto", b"\0" + message("ModelInferResponse", **raw)
    yield "proto", b"\1" + message("ModelMetadataResponse", **METADATA)
    yield (
        "proto",
        b"\2" + message("ModelConfigResponse", config=json.loads(config_json(CONFIGS[1]))),
    )
    yield "proto", b"\3" + message("ModelStatisticsResponse", **counts)
    binary = json.dumps({"outputs": outputs[-1:]}).encode()
    yield (
        "curl-http",
        b"Inference-Header-Content-Length: %d\r\n" % len(binary) + LINE + binary + b"ab",
    )
    trailers = b"HTTP/2 200\r\ngrpc-message: %6fk \r\ngrpc-status: 0\r\n"
    yield "curl-grpc", trailers + LINE + prefixed(message("ModelInferResponse", **raw))
    fine = b"HTTP/1.1 200 OK\r\n"
    refusal = b"HTTP/1.1 400 Bad\r\nConnection: close\r\n" + sized(b'{"error": "no"}')
    yield "http", b"HTTP/1.1 100 Continue\r\n\r\n" + fine + LINE + chunked(b"{}")
    yield "http", fine + sized(b"{}") + LINE + refusal
    yield "http", fine + b"Inference-Header-Content-Length: 2\r\n\r\n{" + LINE + b"}"
    settings, begin = frame(4, 0, 0, b""), {":status": "200"}
    first = headers(1, 0, begin) + frame(0, 0, 1, prefixed(message("ModelInferResponse", **raw)))
    first += headers(1, 1, {"grpc-status": "0"})
    failed = headers(3, 1, begin | {"grpc-status": "5", "grpc-message": "n%6f"})
    yield "grpc", settings + first + failed + frame(7, 0, 0, struct.pack(">II", 3, 0))
    parts = [{"infer_response": {"id": "00010001"}}, {"error_message": "no"}]
    streamed = b"".join(prefixed(message("ModelStreamInferResponse", **part)) for part in parts)
    yield "stream", settings + headers(1, 0, begin) + frame(0, 0, 1, streamed)


CONFIGS = [
    """name: "relu" backend: "onnxruntime" max_batch_size: 4
input [{ name: "x" data_type: TYPE_FP32 dims: [1, 3] reshape { shape: 3 } }]
output { name: "y" data_type: TYPE_FP32 dims: -1 label_filename: "labels" }
version_policy { specific { versions: 1 } } instance_group { kind: KIND_CPU count: 2 }
dynamic_batching { preferred_batch_size: [2] max_queue_delay_microseconds: 5 priority_levels: 2
  default_priority_level: 1 priority_queue_policy { key: 1 value { max_queue_size: 3 } } }
parameters { key: "check_batch" value { string_value: "0" } } metric_tags { key: "a" value: "b" }
model_warmup { name: "w" batch_size: 2 count: 1
  inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 3] random_data: true } } }
""",
    """platform: "ensemble"
input { name: "a" data_type: TYPE_FP32 dims: 3 } output { name: "c" data_type: TYPE_FP32 dims: 3 }
ensemble_scheduling {
  step { model_name: "echo" model_version: -1
    input_map { key: "data" value: "a" } output_map { key: "result" value: "b" } }
  step { model_name: "echo" model_version: 1
    input_map { key: "data" value: "b" } output_map { key: "result" value: "c" } } }
""",
    "version_policy { latest { num_versions: 1 } } response_cache { enable: true }",
]
ANALYZER = """latency_budget: 20
run_config_search_mode: brute
objectives: [perf_throughput]
profile_models:
  relu:
    objectives: {perf_throughput: 3, cpu_used_ram: 1}
    constraints: {perf_latency_p99: {max: 10}}
    parameters: {concurrency: {start: 2, stop: 6, step: 2}, batch_sizes: "1,2"}
    perf_analyzer_flags: {percentile: 95, shape: ["x:3"]}
    model_config_parameters:
      max_batch_size: [4, 8]
      dynamic_batching: {preferred_batch_size: [[2], [2, 4]]}
      parameters: {threads: {string_value: ["1"]}}
      instance_group: [{kind: KIND_CPU, count: [1, 2]}]
"""


def config_json(text):
    parsed = text_format.Parse(text, model_config_pb2.ModelConfig())
    return json_format.MessageToJson(parsed, preserving_proto_field_name=True, indent=None)


def config():
    for text in CONFIGS:
        yield "pbtxt", text
        yield "json", config_json(text)
    yield "analyzer", ANALYZER
    yield (
        "analyzer",
        "profile_models: relu,pipe\nconcurrency: [1, 2]\ngpus: all\nduration_seconds: 1",
    )
    yield (
        "analyzer",
        "report_model_configs: [a]\nplots: {p: {x_axis: perf_throughput, y_axis: cpu_used_ram}}",
    )


def pipe():
    model = "models/relu/1/model.onnx"
    files = [
        "{a: {next: 'b,c'}, b: {next: d, filter: run}, c: {next: d, backend: 'Identity(max=2)'},\n"
        " d: {map: 'b[result:data],c[result:other]'}, batching_timeout: 1}",
        "{a: {backend: Jump, jump: b}, b: {instance_num: 2, queue_size: 4, deadline_ms: 100}}",
        "{backend: 'S[ResizeMat,CvtColorMat,Mat2CpuTensor]',"
        " resize_h: '3|1|', resize_w: 2, color: rgb}",
        "{backend: 'S[ResizePadMat,(or)PillowResizeMat(resize_h=1,resize_w=1)]',"
        " max_h: 3, max_w: 2}",
        f"{{model: {model}, runner: ref, min: '1&1x3', max: '1&2x3', postprocessor: SoftmaxMax}}",
        f"{{model: {model}, runner: cpu, max: '2;4', instance_num: 2, precision: fp16}}",
    ]
    for text in files:
        yield "file", text
    yield "settings", "a backend S\na S::backend Identity,Identity\na next b\nb \n max 2"
    yield "settings", " backend Identity\n max 4\n batching_delay 1\n preferred_batch_sizes 1,2"
    yield "expression", "SyncTensor[S[A(k=1, l=2), (or) Python[b], (Python[f])S[C]]]"
    yield "expression", "S\nA,(swap)B"


def arguments():
    lines = [
        "run m.onnx --onnxrt --runner ref:round=none --remote a:1 -vv --atol 1e-3 y:0.1 --seed=2",
        "run --ref --input-shapes x:[1,3] --val-range x:[0,1] --postprocess y:top-2,axis=0 -- m",
        "run m --ref --check-error-stat quantile --error-quantile 0.9 --min-pass-rate 99%",
        "run m --trt --cpu --fp16 --trt-min-shapes x:[1] --trt-max-shapes x:[4] --int-min 0",
        "convert m.onnx --int8 --layer-precisions a:float32 -o m.plumb",
        "debug blame m.onnx --ref --openvino --timeout 5",
        "debug reduce m.onnx -o out.onnx --check python -x",
        "bench -m m --concurrency-range 1:4",
    ]
    for line in lines:
        yield "line", "\n".join(line.split())
    values = (
        "x:[1,-1,'N']:float32 x,1x3 a:b:[-1e3,inf] 1.5G grpc://[::1]:1/a/v2/models/b%20/versions/2"
    )
    for value in [*values.split(), "int(a.b) * -(2 / 3.5) + float(c) >= 1 and 1 != 2 or d < 0"]:
        yield "value", value
    yield "runner", "cpu:threads=2,min=x:1x3,opt=x:2x3,max=x:4x3,tag=a\\,b\\\\"
    yield "bench", "concurrency-range 1:4:2\nshape x:1,3\nH a:b\npercentile 95\ninput-data zero"
    yield "bench", "request-rate-range 0.5:9\nrequest-distribution poisson\nb 2\ni grpc"
    yield "attributes", "i=0\nf=2.0\nl=[1,2]\nr=[1,2.5]\ns=hi\nt=[a,b]"


def write(target, folder, every=False):
    """With `every`, more models than a test has time for."""
    makers = {"onnx": lambda: models(every), "engine": lambda: engine(every)}
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, (form, body) in enumerate((makers.get(target) or globals()[target])()):
        paths.append(folder / f"{index}-{form}")
        paths[-1].write_bytes(f"{form}\n".encode() + (body.encode() if type(body) is str else body))
    return paths


def dictionary(target):
    words = set(MARKS)
    for pattern in SOURCES[target].split():
        for path in (ROOT / "src").glob(pattern):
            for text in re.findall(r'"((?:\\.|[^"\\\n])*)"', path.read_text()):
                if re.fullmatch(r"[\w /+:|!.-]+", text) and not text.endswith(".h"):
                    words.update(re.findall(r"[^|]+", text) if len(text) < 40 else [])
    return "".join(f'"{word}"\n' for word in sorted(words))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]), every=True)
    Path(f"{sys.argv[2]}.dict").write_text(dictionary(sys.argv[1]))
