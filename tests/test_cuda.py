"""The CUDA device as a whole: replays, caches, precisions, and machines that it cannot run on."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DIGITS, REAL_NVRTC, ROOT, has_gpu, layers_of, model, normal


def network():
    model(
        """(float[N,16,9,9] x) => (float[N,81,24] y) {
            [one] a = Conv<pads=[1,1,1,1]>(x, w, b)  [bend] r = Relu(a)  f = Reshape(r, flat)
            t = Transpose<perm=[0,2,1]>(f)  [norm] n = LayerNormalization(t, b, b)
            k = Transpose<perm=[0,2,1]>(n)  s = MatMul(n, k)  p = Softmax(s)  m = MatMul(p, n)
            [last] y = MatMul(m, u) }""",
        w=normal(16, 16, 3, 3) / 12,
        b=normal(16) / 2,
        u=normal(16, 24),
        flat=np.array([0, 16, 81]),
    )


def logged(what):
    lines = [line.split() for line in Path("log").read_text().splitlines()]
    return [int(amount) for word, amount in lines if word == what]


@pytest.fixture
def simulated(plumb):
    network()
    return plumb.on("simulated")


@pytest.fixture
def gpu(release):
    network()
    return release.on("gpu")


@pytest.mark.parametrize("precision", ["", "--fp16"])
def test_two_replayed_builds_give_the_same_bits(cuda, precision):
    network()
    line = f"run model.onnx {cuda.flag} {precision} --input-shapes x:[3,16,9,9] --iterations 3"
    cuda(f"{line} --save-tactics replay.json --save-outputs first.npz")
    for _ in range(2):
        text = cuda(f"{line} --load-tactics replay.json --load-outputs first.npz --atol 0 --rtol 0")
        assert "0 tactics timed" in text


def test_a_timing_cache_spares_the_timing(cuda):
    network()
    line = f"convert model.onnx {cuda.flag} --fp16 --timing-cache times.json -o model.plumb"
    assert " 0 tactics timed" not in cuda(line)
    assert " 0 tactics timed" in cuda(f"{line} --error-on-timing-cache-miss --threads 1")


def test_blame_names_a_changed_weight_in_an_engine_file(cuda):
    network()
    cuda(f"convert model.onnx {cuda.flag} -o model.plumb")
    clean = cuda.report("debug blame model.plumb --atol 1e-4")
    assert not clean["culprits"] and "CUDA" in clean["runners"][-1]["runtime"]
    weights = normal(16, 24).tobytes()
    other = Path("model.onnx").read_bytes().replace(weights, weights[4:] + weights[:4])
    Path("other.onnx").write_bytes(other)
    report = cuda.report(f"debug blame model.onnx --ref --runner {cuda.spec},model=other.onnx", 1)
    assert [culprit["node"] for culprit in report["culprits"]] == ["last"]


def test_every_tactic_makes_a_good_build(cuda):
    network()
    assert " 0 bad" in cuda(f"debug build model.onnx {cuda.flag} --fp16")


@pytest.mark.gpu
def test_tf32_is_used_only_when_asked_for_and_stays_with_the_engine(gpu):
    graph = "(float[8,256,32,32] x) => (y, z) { y = Conv(x, w)  z = MatMul(x, v) }"
    model(graph, w=normal(256, 256, 1, 1), v=normal(32, 512))

    def worst(flags):
        gpu(f"convert model.onnx --cuda --verify-tactics {flags} -o model.plumb")
        report = gpu.report("run model.plumb --ref --val-range [-1,1] --atol 1")
        return [tensor["max_abs_diff"] for tensor in report["tensors"]]

    assert max(worst("")) < 1e-4 and min(worst("--tf32")) > 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize("weights", [(64, 64, 3, 3), (512, 256, 1, 1)])
def test_cudnn_offers_float32_convolutions_without_tensor_cores(gpu, weights):
    """For these, cuDNN's first choices are all TF32."""
    head = f"(float[16,{weights[1]},28,28] x) => (y)"
    model(
        head + "{ c = Conv(x, w, b)  y = Relu(c) }", w=normal(*weights) / 24, b=normal(weights[0])
    )
    gpu.check_engine("--atol 1e-4 --save-tactics replay.json")
    assert "cuDNN" in Path("replay.json").read_text().partition('"replay"')[2]


@pytest.mark.gpu
def test_the_vendors_offer_their_fused_graphs(gpu):
    """With a Relu, only engines that promise to keep NaN would be offered."""
    model(
        """(float16[2,4,64,64] q, float16[2,4,64,64] mask, float16[2,32,8,8] x) => (y, z, o) {
            k = Transpose<perm=[0,1,3,2]>(q)  s = MatMul(q, k)  d = Mul(s, eighth)  t = Add(d, mask)
            p = Softmax(t)  [attend] y = MatMul(p, q)
            c = Conv<pads=[1,1,1,1]>(x, w, b)  z = Add(c, x)  o = MatMul(q, v) }""",
        eighth=np.float16(0.125),
        w=(normal(32, 32, 3, 3) / 17).astype(np.float16),
        b=normal(32).astype(np.float16),
        v=normal(64, 64).astype(np.float16),
    )
    assert " 0 bad" in gpu("debug build model.onnx --cuda --art-dir all")
    names = "".join(path.read_text() for path in Path("all/good").iterdir())
    for wanted in (r'cuDNN \d+, knobs \w+"', r"cuDNN \d+, knobs \w+, attention", "cuBLASLt"):
        assert re.search(wanted, names), wanted


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("precision", ["", "--fp16"])
def test_compute_sanitizer_finds_nothing(gpu, tool, precision):
    line = f"run model.onnx --cuda --tactic-sources none {precision} --input-shapes x:[110,16,9,9]"
    gpu(f"{line} --save-tactics replay.json")
    gpu.program, plumb = "compute-sanitizer", gpu.program
    line += " --load-tactics replay.json --verify-tactics"
    text = gpu(f"--tool {tool} --error-exitcode 9 {plumb} {line}")
    assert re.search("SUMMARY: 0 (errors|hazards)", text) and "is wrong" not in text, text


# The manual's table of tolerances is what the models are held to.
TOLERANCES = re.findall(
    r"^\| \w+ \| `([^`]*)` \| `(--min-snr \d+)` \|", (ROOT / "docs/cuda.md").read_text(), re.M
)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet50", "bert", "minilm", "vit"])
def test_real_architectures_match_the_reference_in_each_type(gpu, name):
    path = ROOT / f".deps/seeded/{name}.onnx"
    subprocess.run([sys.executable, ROOT / "bench/seeded.py", path.parent, name], check=True)
    saving = "--save-inputs in.npz --save-outputs ref.npz"
    shapes = "*:[2,3,224,224] --val-range [-2,2]" if name in ("resnet50", "vit") else "*:[3,70]"
    gpu(f"run {path} --ref --input-shapes {shapes} --infer-inputs {saving}")
    assert len(TOLERANCES) == 4
    for flags, judge in TOLERANCES:
        line = f"run {path} {flags} --load-inputs in.npz --load-outputs ref.npz {judge}"
        report = gpu.report(f"{line} --save-engine model.plumb")
        print(name, flags, report["tensors"][0]["verdict"])
        assert "reference" not in [layer["kind"] for layer in layers_of(gpu)]


def test_what_two_engines_give_is_compared_where_it_is(simulated):
    line = (
        f"run model.onnx {simulated.flag} --runner cuda:precision=fp16 --input-shapes x:[4,16,9,9]"
    )
    simulated(f"{line} --atol 0.1", SIMULATED_LOG="log")
    assert max(logged("download")) < 4 * 81 * 24
    assert "Worst one" in simulated(line, 1)


def test_outputs_on_the_device_can_be_reshaped_and_found_flat(simulated):
    model("(float[6] x) => (y) { y = Sub(x, x) }")
    model(
        "(float[6] x) => (y) { s = Sub(x, x)  y = Reshape(s, rows) }",
        "other.onnx",
        rows=np.array([2, 3]),
    )
    line = f"run model.onnx {simulated.flag} --runner cuda:model=other.onnx --no-shape-check"
    assert "'y' is constant" in simulated(line)


def test_each_shape_gets_its_graph(simulated):
    for size in (1, 2):
        np.savez(f"in{size}.npz", x=normal(size, 16, 9, 9))
    line = (
        f"run model.onnx {simulated.flag} --ref --atol 1e-4 --load-inputs {'in2.npz in1.npz ' * 3}"
    )
    simulated(line, SIMULATED_LOG="log")
    assert len(logged("graph")) == 4


def test_an_output_is_safe_from_the_layers_that_run_while_it_is_copied(simulated):
    marked = "--onnx-outputs mark all --iterations 3"
    simulated(f"run model.onnx {simulated.flag} --ref {marked} --atol 1e-4")


def test_compiled_kernels_are_cached_and_a_damaged_one_is_made_anew(simulated):
    model("(float[4] x) => (y) { a = Exp(x)  y = Softmax(a) }")

    def compiled(cache="cache"):
        Path("log").write_text("")
        simulated(
            f"run model.onnx {simulated.flag} --ref", SIMULATED_LOG="log", PLUMB_KERNEL_CACHE=cache
        )
        return len(logged("compile"))

    assert [compiled(), compiled()] == [2, 0]
    cut, changed = Path("cache").iterdir()
    cut.write_bytes(cut.read_bytes()[:-100])
    changed.write_bytes(changed.read_bytes().replace(b"ELF", b"ELK"))
    assert [compiled(), compiled(), compiled("model.onnx/unwritable")] == [2, 0, 2]


def test_a_card_before_hopper_gets_neither_its_tiles_nor_float8(simulated):
    line = f"debug build model.onnx {simulated.flag} --fp16 --art-dir"
    for folder, capability in (("old", "80"), ("new", "90")):
        simulated(f"{line} {folder}", SIMULATED_CAPABILITY=capability)
        names = "".join(path.read_text() for path in Path(folder, "good").iterdir())
        assert ("tiles" in names) == (folder == "new")


@pytest.mark.parametrize(
    ("machine", "flags", "words"),
    [
        ({"SIMULATED_GPUS": "0"}, "", ["finds no GPU", "--cpu"]),
        ({"SIMULATED_DRIVER": "11040"}, "", ["driver is too old", "CUDA 11.4"]),
        ({"SIMULATED_CAPABILITY": "75"}, "", ["compute capability 7.5", "8.0"]),
        ({"SIMULATED_MEMORY": "20000"}, "", ["too little memory", "are free"]),
        ({}, "--tactic-sources cudnn", ["cuDNN is too old", "9.1,"]),
        ({}, "--tactic-sources jit", ["'jit' is no source"]),
        ({}, "--runner cuda:gpu=1", ["no GPU 1"]),
        ({}, "--runner cuda:gpu=first", ["'first'"]),
        ({}, "--runner cuda:card=1", ["no key 'card'"]),
    ],
)
def test_a_machine_that_cannot_run_it_is_refused(simulated, machine, flags, words):
    simulated.refuses(f"run model.onnx {simulated.flag} {flags}", *words, **machine)
    simulated("run model.onnx --cpu --ref --atol 1e-4", **machine)


def test_without_a_driver_the_rest_works(plumb):
    if has_gpu():
        pytest.skip("this machine has one")
    built = (plumb.build / "lib/plumb/devices/cuda.so").exists()
    words = "driver is not installed" if built else "no device 'cuda'"
    plumb.refuses(f"run {DIGITS} --cuda --onnxrt", words)
    plumb.refuses(f"convert {DIGITS} --cuda -o model.plumb", words)
    assert not Path("model.plumb").exists()
    assert words in plumb("doctor cuda", 2) and "cpu: Plumb's" in plumb("doctor")


def test_an_engine_for_another_card_is_refused_until_it_is_rebuilt(simulated):
    simulated(f"convert model.onnx {simulated.flag} -o model.plumb", SIMULATED_NAME="Old card")
    simulated.refuses("run model.plumb", "built for the Old card", "Simulated GPU", "plumb convert")
    assert "Old card" in simulated("inspect engine model.plumb", SIMULATED_GPUS="0")
    simulated("run model.plumb --cpu --ref --atol 1e-4", SIMULATED_GPUS="0")
    simulated("convert model.plumb -o model.plumb")
    simulated("run model.plumb --ref --atol 1e-4")


def test_the_flags_of_a_gpu_are_never_ignored(plumb):
    plumb.refuses(f"run {DIGITS} --cpu --tf32", "--tf32 applies only")
    plumb.refuses(f"run {DIGITS} --onnxrt --tactic-sources", "--tactic-sources applies only")


def test_the_real_nvrtc_accepts_every_kind_of_kernel(release):
    if not REAL_NVRTC:
        pytest.skip("NVRTC is not installed")
    release.on("simulated").env |= REAL_NVRTC | {"PLUMB_KERNEL_CACHE": "cache"}
    model(
        """(float[9,3,9,9] x, int64[2] i) => (y, z) {
            a = Conv(x, w)  p = GlobalAveragePool(a)  z = Gather(p, i)  f = Reshape(a, flat)
            k = Transpose<perm=[0,2,1]>(f)  s = MatMul(f, k)  e = Softmax(s)  y = MatMul(e, f) }""",
        w=normal(8, 3, 2, 2) / 9,
        flat=np.array([9, 8, 64]),
    )
    release(f"run model.onnx {release.flag} --cuda --fp16 --val-range i:[0,1] --atol 0.01")
    made = "".join(path.read_text(errors="ignore") for path in Path("cache").iterdir())
    # Only pipes launch these two, and test_pipe_devices.py has the real NVRTC compile them.
    for path in (ROOT / "modules/cuda/kernels").glob("*.cuh"):
        is_for_layers = "KERNEL(THREADS" in path.read_text() and path.stem not in ("join", "redraw")
        assert is_for_layers <= (f"plumb_{path.stem}\n" in made), path
