"""Building, saving and running engines: profiles, files and precisions."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import DIGITS, ROOT, SAMPLES, f32, i64, layers_of, model, normal, relu

RANGE = "--min-shapes x:[1,3] --opt-shapes x:[4,3] --max-shapes x:[8,3]"
DIGIT_INPUTS = f"--load-inputs {ROOT}/examples/digits_inputs.npz"


def two_products():
    model(
        """(float[N,3] x) => (float[N,2] y) {
            [first] p = MatMul(x, w)  [bend] r = Relu(p)  [second] y = MatMul(r, v) }""",
        w=normal(3, 40),
        v=normal(40, 2),
    )


def test_a_saved_engine_runs_without_its_model(device):
    shutil.copy(DIGITS, "digits.onnx")
    text = device(f"convert digits.onnx {device.flag} -o model.plumb --max-shapes *:[500,1,8,8]")
    assert "Verified" in text and "Saved model.plumb" in text
    device(f"run digits.onnx --onnxrt {DIGIT_INPUTS} --save-outputs golden.npz")
    Path("digits.onnx").unlink()
    text = device(f"run model.plumb {DIGIT_INPUTS} --load-outputs golden.npz --atol 1e-4")
    assert "0 tactics timed" in text and "[W]" not in text
    for other in ("--ref", "--onnxrt", f"{device.flag} --onnxrt"):
        assert len(device.report(f"run model.plumb {other} --atol 1e-4")["runners"]) == 2


def test_inspect_shows_what_was_fused_chosen_and_measured(plumb):
    two_products()
    plumb(f"run model.onnx --cpu {RANGE} --save-engine model.plumb")
    first, second = layers_of(plumb)
    assert (first["nodes"], second["nodes"]) == (["first", "bend"], ["second"])
    assert first["seconds"] > 0 and (first["type"], first["layout"]) == ("float32", "linear")
    text = plumb("inspect engine model.plumb")
    for words in ("first + bend", first["tactic_name"], " ms", "max (8, 3)", "Verified   no"):
        assert words in text
    plumb.refuses("inspect engine model.onnx", "not an engine")


def test_the_nodes_that_run_on_the_reference_are_listed(plumb):
    model("(float[4,3] x) => (y) { r = Relu(x)  [running] s = CumSum(r, a)  y = Neg(s) }", a=i64(1))
    text = plumb("run model.onnx --cpu --onnxrt --save-engine model.plumb")
    assert "1 node has no fast kernel" in text and "'running'" in text
    assert [layer["kind"] for layer in layers_of(plumb)][1] == "reference"


def test_what_the_reference_lacks_goes_to_onnx_runtime(plumb):
    graph = "(float[4,3] x) => (y) { b = ai.onnx.ml.Binarizer<threshold=0.5>(x)  y = Neg(b) }"
    model(graph, domains=', "ai.onnx.ml": 1')
    assert "not verified against ONNX Runtime" in plumb("run model.onnx --cpu --onnxrt")


def test_a_build_is_verified_at_each_corner_of_each_profile(device):
    two_products()
    second = "--min-shapes x:[2,3] --trt-max-shapes x:[64,3] --opt-shapes x:[32,3]"
    text = device(f"convert model.onnx {device.flag} -o model.plumb {RANGE} {second}")
    assert "6 sets of inputs" in text
    report = device.report("inspect engine model.plumb")
    bounds = [[p["inputs"][0][key][0] for key in ("min", "opt", "max")] for p in report["profiles"]]
    assert bounds == [[1, 4, 8], [2, 32, 64]] and "6 sets of inputs" in report["verified"]
    for size in (1, 7, 9, 64):
        device(f"run model.plumb --ref --input-shapes x:[{size},3]")
    line = "run model.plumb --input-shapes x:[65,3]"
    device.refuses(line, "outside every profile", "'x'", "(65, 3)", "(1, 3) to (8, 3)", "(64, 3)")
    device.refuses("run model.plumb --input-shapes x:[9,3] --optimization-profile 0", "outside")
    device.refuses("run model.plumb --optimization-profile 2", "no profile 2")


def test_shapes_carry_forward_as_in_polygraphy(plumb):
    model("(float[N,M] a, float[N,2] b) => (y, z) { y = Relu(a)  z = Relu(b) }")
    plumb("convert model.onnx -o model.plumb --input-shapes a:[2,5] --trt-max-shapes a:[8,-1]", 2)
    plumb("convert model.onnx -o model.plumb --input-shapes a:[2,5] --trt-max-shapes a:[8,6]")
    a, b = plumb.report("inspect engine model.plumb")["profiles"][0]["inputs"]
    assert (a["min"], a["opt"], a["max"]) == ([2, 5], [2, 5], [8, 6])
    assert (b["min"], b["max"]) == ([2, 2], [8, 2])
    plumb("run model.plumb --save-inputs in.npz")
    assert np.load("in.npz")["a"].shape == (2, 5)
    assert "No profile sizes the input 'a'" in plumb("convert model.onnx -o model.plumb")


def test_without_a_profile_a_run_takes_whatever_it_is_fed(plumb):
    two_products()
    for size in (3, 50, 0):
        np.savez(f"in{size}.npz", x=normal(size, 3))
    plumb("run model.onnx --cpu --onnxrt --load-inputs in3.npz in50.npz in0.npz in3.npz")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--min-shapes x:[9,3] --max-shapes x:[8,3]", ["'x'", "min of 9 above its max of 8"]),
        ("--opt-shapes x:[9,3] --max-shapes x:[8,3]", ["'x'", "opt of 9 above its max of 8"]),
        ("--min-shapes z:[1,3]", ["Invalid inputs were provided", "'z'", "It has 'x'"]),
        ("--min-shapes 'z*:[1,3]'", ["'z*'", "It has 'x'"]),
        ("--min-shapes x:[1,4]", ["'x'", "(1, 4)", "leaves open"]),
        ("--min-shapes x:[3]", ["'x'", "(3,)"]),
        ("--max-shapes x:[4000000000000000000,3]", ["'x'"]),
        ("--threads 0", ["threads"]),
        ("--sparse-weights", ["TensorRT"]),
        ("--layer-precisions nobody:float16", ["nobody"]),
        ("--layer-precisions first:float64", ["NODE:TYPE"]),
        ("--layer-precisions first:int8", ["--int8"]),
        ("--save-tactics model.onnx", ["model.onnx"]),
    ],
)
def test_a_bad_request_is_refused_and_saves_nothing(plumb, flags, words):
    two_products()
    plumb.refuses(f"convert model.onnx --cpu -o model.plumb {flags}", *words)
    assert not Path("model.plumb").exists()


def test_the_builders_flags_are_never_ignored(plumb):
    relu()
    for flag in ("--save-tactics t.json", "--verify-tactics", "--min-shapes x:[1,3]", "--bf16"):
        plumb.refuses(f"run model.onnx --onnxrt --ref {flag}", flag.split()[0], "--cpu")
    plumb.refuses("convert model.onnx -o out.onnx --load-tactics t.json", "--cpu")
    plumb.refuses("convert model.onnx --cpu -o out.onnx", ".plumb")
    plumb.refuses("convert model.onnx -o out.engine", "--cpu")
    plumb.refuses("run model.onnx --cpu --cpu --save-engine e.plumb", "2 engines")
    plumb.refuses("run model.onnx --runner cpu:speed=11", "speed")


def test_a_profile_that_the_model_cannot_run_names_its_node(plumb):
    model("(float[N,3] x) => (y) { [pairs] y = Reshape(x, s) }", s=i64(-1, 2))
    line = "convert model.onnx -o model.plumb --min-shapes x:[2,3] --max-shapes x:[5,3]"
    plumb.refuses(line, "max shapes", "'pairs'")


def test_a_shape_tensor_is_bounded_by_its_values(device):
    graph = """(float[1,3] x, int64[2] size, int64 count) => (y, z) {
        e = Expand(x, size)  y = MatMul(e, w)
        r = Range(zero, count, one)  f = Cast<to=1>(r)  z = Exp(f) }"""
    model(graph, w=normal(3, 5), zero=np.array(0), one=np.array(1))
    shapes = "--min-shapes size:[1,3] count:[0] --max-shapes size:[9,3] count:[4]"
    assert "Verified" in device(f"convert model.onnx {device.flag} -o model.plumb {shapes}")
    assert [layer["kind"] for layer in layers_of(device)] == ["matrix product"]
    for size in (2, 9, 10):
        np.savez(f"in{size}.npz", x=normal(1, 3), size=i64(size, 3), count=np.array(size % 5))
    device("run model.plumb --onnxrt --load-inputs in2.npz in9.npz in2.npz")
    device.refuses("run model.plumb --load-inputs in10.npz", "'size' holds (10, 3)")


def test_layers_after_a_size_that_the_data_decides_stay_on_the_device(device):
    graph = """(float[6,4] x) => (y, total, early) {
        early = Tanh(x)  top = ReduceMax<keepdims=0>(x, last)  big = Greater(top, limit)
        found = NonZero(big)  places = Squeeze(found, first)  rows = Gather(early, places)
        p = MatMul(rows, w)  y = Relu(p)  s = Shape(p)  ones = Expand(limit, s)
        again = NonZero(ones)  f = Cast<to=1>(again)  total = ReduceSum(f) }"""
    model(graph, w=normal(4, 20), limit=f32(1), last=i64(1), first=i64(0))
    for name, x in {
        "some": normal(6, 4),
        "none": np.zeros((6, 4)),
        "all": np.full((6, 4), 2),
    }.items():
        np.savez(f"{name}.npz", x=x.astype(np.float32))
    spec = "flawed:hasty=none" if device.device == "cpu" else device.spec
    inputs = "--load-inputs some.npz none.npz all.npz some.npz"
    device(f"run model.onnx --runner {spec} --onnxrt {inputs} --save-engine model.plumb")
    kinds = {layer["nodes"][0]: layer["kind"] for layer in layers_of(device)}
    assert kinds["p"] == "matrix product"
    assert [node for node, kind in kinds.items() if kind == "reference"] == ["found"]


def test_a_cache_may_start_empty(device):
    graph = """(float[1,2,1,4] x, float[1,2,P,4] past) => (float[1,2,Q,4] present, y) {
        present = Concat<axis=2>(past, x)  k = Transpose<perm=[0,1,3,2]>(present)
        s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, present) }"""
    model(graph)
    shapes = "--min-shapes past:[1,2,0,4] --max-shapes past:[1,2,50,4]"
    device(f"run model.onnx {device.flag} --onnxrt {shapes} --carry present:past --iterations 40")


def test_a_residual_that_broadcasts_at_other_shapes_is_still_right(device):
    model("(float[N,3] x, float[M,5] r) => (y) { p = MatMul(x, w)  y = Add(p, r) }", w=normal(3, 5))
    device(f"convert model.onnx {device.flag} -o model.plumb --max-shapes x:[4,3] r:[4,5]")
    assert len(layers_of(device)) == 1
    device("run model.plumb --onnxrt --input-shapes x:[1,3] r:[4,5]")
    device("run model.plumb --onnxrt --input-shapes x:[4,3] r:[1,5]")


def test_an_index_out_of_range_names_its_node(device):
    model("(int64[2] i) => (y) { [lookup] y = Gather(table, i) }", table=normal(5, 3))
    device.refuses(f"run model.onnx {device.flag} --val-range [5,5]", "'lookup'", "index 5")


def rewrite_record(old, new, path="model.plumb"):
    data = bytearray(Path(path).read_bytes().replace(old, new))
    data[12:16] = struct.pack("<I", zlib.crc32(data[16:]))
    Path(path).write_bytes(data)


def test_a_damaged_engine_is_refused(plumb):
    two_products()
    plumb("convert model.onnx -o model.plumb")
    whole = Path("model.plumb").read_bytes()
    for place in (0, 9, 13, 17, 25, 40, 3000, len(whole) - 1):
        damaged = bytearray(whole)
        damaged[place] ^= 0x10
        Path("bad.plumb").write_bytes(damaged)
        plumb.refuses("run bad.plumb", "bad.plumb", "damaged")
    for size in (4, 20, 4096, len(whole) - 1):
        Path("bad.plumb").write_bytes(whole[:size])
        plumb.refuses("inspect engine bad.plumb", "bad.plumb", "damaged")
    Path("bad.plumb").write_bytes(whole[:8] + b"\x02" + whole[9:])
    plumb.refuses("run bad.plumb", "version 2", "later release")
    Path("trt.engine").write_bytes(b"ftrt" + bytes(100))
    plumb.refuses("run trt.engine --cpu", "'engine'", "ONNX file")


def test_on_another_machine_it_rebuilds_what_it_must_and_says_so(plumb):
    model(
        "(float[1,8,6,6] x) => (y) { c = Conv(x, w)  r = Relu(c)  y = Softmax(r) }",
        w=normal(8, 8, 3, 3),
    )
    plumb("convert model.onnx --runner flawed:without=oneDNN -o model.plumb")
    text = plumb("run model.plumb --runner flawed:hardware=Elsewhere --ref")
    assert "on Elsewhere" in text and "0 layers get a new" in text and "0 tactics timed" in text
    text = plumb("run model.plumb --runner flawed:hardware=Elsewhere,without=panels --ref")
    assert "1 layer gets a new tactic" in text
    rewrite_record(b'"library": "oneDNN 3', b'"library": "oneDNN 2')
    assert "was built for" in plumb("run model.plumb --ref")
    plumb("convert model.plumb -o model.plumb")
    assert "was built for" not in plumb("run model.plumb --ref")


def test_the_stored_engine_still_runs(plumb):
    text = plumb(f"run {SAMPLES}/engine-1.plumb --ref --input-shapes x:[3,3]")
    assert "2 layers for 3 nodes" in text
    assert len(plumb.report(f"inspect engine {SAMPLES}/engine-1.plumb")["profiles"]) == 2


def test_an_engine_holds_the_weights_that_were_external(plumb):
    two_products()
    plumb("convert model.onnx -o split.onnx --external-data-size-threshold 0")
    plumb("convert split.onnx -o model.plumb")
    Path("split.onnx.data").unlink()
    plumb("run model.plumb --runner onnxrt:model=model.onnx")


@pytest.mark.parametrize(
    ("flags", "types"),
    [
        ("--bf16", ["bfloat16", "bfloat16"]),
        ("--bf16 --layer-precisions second:float32", ["bfloat16", "float32"]),
        ("--layer-precisions 'first + bend:float16'", ["float16", "float32"]),
        (
            "--fp16 --layer-precisions 'sec*:bf16' --precision-constraints obey",
            ["float16", "bfloat16"],
        ),
        ("--int8 --layer-precisions first:float32", ["float32", "int8"]),
    ],
)
@pytest.mark.parametrize("command", ["run --ref --atol 1 --save-engine", "convert -o"])
def test_layer_precisions_are_honoured(plumb, command, flags, types):
    two_products()
    plumb(f"{command} model.plumb model.onnx --cpu --input-shapes x:[9,3] {flags}")
    assert [x["type"] for x in layers_of(plumb) if x["kind"] == "matrix product"] == types


def test_lowering_applies_to_the_engine_alone(plumb):
    two_products()
    assert "--runner cpu:precision=bf16" in plumb("run model.onnx --cpu --onnxrt --bf16", 1)


def test_the_precision_search_runs_on_an_engine(device):
    graph = """(float[4,8] x) => (float[4,8] y) {
        [grow] a = MatMul(x, big)  [shrink] b = MatMul(a, small)  [bend] y = Tanh(b) }"""
    model(graph, big=np.abs(normal(8, 8)) * 3e4, small=normal(8, 8) * 1e-6)
    report = device.report(
        f"debug precision model.onnx --fp16 {device.flag} --atol 0.01 -o mixed.onnx"
    )
    assert report["kept"] == ["grow", "shrink"] and "engine" in report["runners"][-1]["runtime"]


def test_doctor_lists_the_device(plumb):
    assert "oneDNN 3" in plumb("doctor cpu")


def test_it_loads_beside_a_runtime_that_has_brought_its_own_cxx_library(release):
    release(f"run {DIGITS} --onnxrt --cpu --openvino --in-process --atol 1e-4")


def test_a_narrow_output_does_not_loosen_the_check_of_the_others(plumb):
    model("(float[16,256] x) => (y, h) { y = MatMul(x, w)  h = Cast<to=10>(x) }", w=normal(256, 99))
    plumb("convert model.onnx --runner flawed:hasty=fast -o model.plumb", 1)
    plumb("convert model.onnx --cpu -o model.plumb")


def test_large_values_are_held_against_their_own_size(plumb):
    model("(float[64,512] x) => (y) { y = MatMul(x, w) }", w=normal(512, 99) * 1e7)
    assert "is wrong" not in plumb("convert model.onnx --cpu --verify-tactics -o model.plumb")


@pytest.mark.parametrize("fill", [-1e9, 1e9])
def test_a_masks_fill_excuses_no_error_beside_it(plumb, fill):
    graph = "(float[4,8] x) => (y) { p = MatMul(x, w)  y = Add(p, mask) }"
    model(graph, w=normal(8, 3), mask=f32(0, fill, fill))
    plumb("convert model.onnx --runner flawed:hasty=fast -o model.plumb", 1)


def test_given_inputs_make_the_profile_or_must_lie_within_it(plumb):
    two_products()
    for size in (3, 7, 2):
        np.savez(f"in{size}.npz", x=normal(size, 3))
    line = "convert model.onnx -o model.plumb --load-inputs in3.npz in7.npz in2.npz"
    plumb.refuses(f"{line} --max-shapes x:[4,3]", "outside every profile", "(7, 3)")
    plumb(line)
    (x,) = plumb.report("inspect engine model.plumb")["profiles"][0]["inputs"]
    assert (x["min"], x["opt"], x["max"]) == ([2, 3], [3, 3], [7, 3])


def test_the_chosen_profile_is_fed_its_own_smallest_shapes(plumb):
    two_products()
    shapes = f"{RANGE} --max-shapes x:[20,3]"
    plumb(f"run model.onnx --cpu {shapes} --optimization-profile 1 --save-engine model.plumb")
    plumb("run model.plumb --optimization-profile 1 --save-inputs in.npz")
    assert np.load("in.npz")["x"].shape == (8, 3)


def test_a_shape_tensor_may_hold_minus_one(plumb):
    model("(float[N,8] x, int64[2] s) => (y) { r = Reshape(x, s)  y = Relu(r) }")
    plumb("convert model.onnx -o model.plumb --min-shapes x:[1,8] s:[-1,4] --max-shapes x:[4,8]")
    plumb("run model.plumb --onnxrt")


def test_no_file_is_replaced_by_one_of_another_kind(plumb):
    two_products()
    plumb("convert model.onnx -o model.plumb --save-tactics mine.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line in (
        "run model.onnx --runner cpu:save_tactics=model.onnx",
        "run model.plumb --save-engine model.onnx",
        "surgeon sanitize model.plumb -o model.plumb",
        "debug build model.onnx --save-tactics model.onnx --check true",
        "debug build model.onnx --load-tactics mine.json --save-tactics mine.json --check true",
        "run model.onnx --cpu --tactic-replay mine.json --save-outputs mine.json",
        "convert model.onnx --cpu --cpu -o model.plumb",
    ):
        plumb.refuses(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_narrow_model_cannot_be_raised(plumb):
    two_products()
    plumb("convert model.onnx --fp16 -o model.plumb")
    plumb.refuses("run model.plumb --layer-precisions first:float32", "'first'", "float16")


def test_a_value_that_only_an_unused_node_of_a_body_reads(plumb):
    model("""(float[4] x, bool c) => (y) {
        a = Neg(x)
        y = If<then_branch = g1() => (float[4] t) { idle = Mul(a, x)  t = Abs(x) },
               else_branch = g2() => (float[4] e) { e = Relu(x) }>(c) }""")
    plumb("run model.onnx --cpu --ref")
