"""What ONNX Runtime's TensorRT and CUDA providers are told, by tests/simulator/providers.c."""

from pathlib import Path

import onnxruntime
import pytest
from support import SIMULATOR, model

# The stand-in's providers take no node.
TRT = "run model.onnx --runner trt:session.disable_cpu_ep_fallback=0"


def with_providers(plumb):
    if not SIMULATOR.exists():
        pytest.skip("the simulator is not built")
    model("(float[N, 3] x, float s) => (float[N, 3] y) { y = Mul(x, s) }")
    real = next(Path(onnxruntime.__file__).with_name("capi").glob("libonnxruntime.so*"))
    plumb.env["PLUMB_ONNXRUNTIME"] = str(SIMULATOR / "providers.so")
    plumb.env["REAL_ONNXRUNTIME"] = str(real)
    plumb.env.pop("NVIDIA_TF32_OVERRIDE", None)
    return plumb


@pytest.fixture
def gpu_build(plumb):
    return with_providers(plumb)


def told():
    return Path("told").read_text().splitlines()


def test_tensorrt_gets_its_flags_and_a_profile_without_scalars(gpu_build):
    gpu_build(f"{TRT} --fp16 --workspace 1M --trt-min-shapes s:[] x:[1,3] --trt-max-shapes x:[8,3]")
    assert told() == [
        "tensorrt trt_fp16_enable=1",
        "tensorrt trt_max_workspace_size=1048576",
        "tensorrt trt_profile_min_shapes=x:1x3",
        "tensorrt trt_profile_opt_shapes=x:1x3",
        "tensorrt trt_profile_max_shapes=x:8x3",
    ]


def test_tensorrt_never_leaves_a_node_to_the_cpu(gpu_build):
    gpu_build.refuses("run model.onnx --trt", "fallback to CPU EP has been explicitly disabled")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (" --trt-min-shapes x:0:[1,3]", "cannot read 'x:0:1x3'"),
        (",provider.trt_engine_cache_enable=True", "not by weights"),
    ],
)
def test_what_tensorrts_provider_would_get_wrong_is_refused(gpu_build, more, words):
    gpu_build.refuses(TRT + more, words)


def test_a_provider_without_its_libraries_names_them(gpu_build):
    words = "libnvinfer.so.10", "LD_LIBRARY_PATH", "--cuda"
    assert "Get()" not in gpu_build.refuses("run model.onnx --trt", *words, MISSING_LIBRARY="1")


def test_cuda_uses_tf32_only_when_asked_and_only_the_first_provider_gets_options(gpu_build):
    cuda = "--runner onnxrt:providers=cuda,provider.device_id=1"
    gpu_build(f"run model.onnx {cuda} {cuda},providers=tensorrt+cuda,tf32=1")
    assert told() == [
        "cuda device_id=1",
        "cuda use_tf32=0",
        "tensorrt device_id=1",
        "cuda use_tf32=1",
    ]


def test_tf32_is_refused_where_an_earlier_runner_has_turned_it_off(release):
    line = f"{TRT} {TRT.removeprefix('run model.onnx')},tf32=1 --in-process"
    with_providers(release).refuses(line, "NVIDIA_TF32_OVERRIDE")
