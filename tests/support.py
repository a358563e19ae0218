"""Running the program, and making the models and files that tests give it."""

import ctypes
import functools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "tests/samples"
DIGITS = ROOT / "examples/digits.onnx"
BUNDLED = not (ROOT / "src").exists()  # See scripts/gpu-bundle.
BUILDS = os.environ.get("TESTED_BUILDS", "build" if BUNDLED else "build build-sanitize").split()
GPUS = ["simulated", pytest.param("gpu", marks=pytest.mark.gpu)]
SIMULATOR = ROOT / BUILDS[0] / "tests/simulator"
# Has the simulator show each kernel to NVIDIA's compiler too, if that is installed.
_NVRTC = next(Path("/usr/local/cuda/lib64").glob("libnvrtc.so.*"), None)
REAL_NVRTC = {"SIMULATED_NVRTC": str(_NVRTC)} if _NVRTC else {}


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


class Plumb:
    """`flag` and `spec` build an engine on the CPU, or on what `on` has chosen."""

    device, flag, spec = "cpu", "--cpu", "cpu:threads=2"

    def __init__(self, build):
        self.build = ROOT / build
        self.program = self.build / "bin/plumb"
        unset = ("PLUMB_", "POLYGRAPHY_", "VIRTUAL_ENV", "CONDA_PREFIX", "NO_COLOR")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(unset)}
        self.env |= {
            "PLUMB_MODULE_PATH": str(self.build / "tests/modules"),
            "PLUMB_PYTHON": sys.executable,
            "XDG_DATA_HOME": str(Path.cwd() / "home"),
            # A sanitizer's own exit code is 1, which would pass for a mismatch.
            "ASAN_OPTIONS": "exitcode=99:allocator_may_return_null=1",
            "TSAN_OPTIONS": f"suppressions={ROOT}/tests/c/threads.supp",
            "TBB_ENABLE_SANITIZERS": "1",
            "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1",
        }

    def on(self, device):
        """Choose "cpu", "gpu" or "simulated", which tests/simulator/simulator.h describes."""
        self.device = device
        if device == "cpu":
            return self
        if not (self.build / "lib/plumb/devices/cuda.so").exists():
            pytest.skip("the CUDA device is not built, for want of its headers")
        if device == "gpu":
            if not has_gpu():
                pytest.skip("there is no GPU")
            self.flag, self.spec = "--cuda", "cuda:gpu=0"
            self.env["VIRTUAL_ENV"] = sys.prefix
            self.env |= {key: os.environ[key] for key in os.environ.keys() & {"PLUMB_CUDA_PATH"}}
            self.env["ASAN_OPTIONS"] += ":protect_shadow_gap=0:detect_leaks=0"
            return self
        if not SIMULATOR.exists():
            pytest.skip("the simulator is for x86-64")
        self.flag, self.spec = "--cuda --tactic-sources none", "cuda:tactic_sources=none"
        self.env["PLUMB_CUDA_PATH"] = str(SIMULATOR)
        self.env["PLUMB_KERNEL_CACHE"] = str(SIMULATOR / "kernels")
        return self

    def __call__(self, line, code=0, stdin="", **env):
        """Run a command line, check its exit code, and return all that it printed."""
        done = subprocess.run(
            [self.program, *(shlex.split(line) if isinstance(line, str) else line)],
            env=self.env | env,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode in (code if isinstance(code, tuple) else (code,)), done.stdout
        return done.stdout

    def refuses(self, line, *words, **env):
        """Check for exit code 2 and one message that holds all the words."""
        text = self(line, 2, **env)
        assert text.count("[!] ") == 1 and "PASSED | Runtime" not in text, text
        for word in words:
            assert word in text[text.index("[!] ") :], text
        return text

    def report(self, line, code=0, **env):
        self(f"{line} --save-report report.json", code, **env)
        return json.loads(Path("report.json").read_text())

    def check_engine(self, flags="", path="model.onnx"):
        """Check each tactic alone and the engine as a whole, and return the kinds of its layers."""
        line = f"convert {path} {self.flag} --ref --verify-tactics --val-range [-2,2] {flags}"
        self.said = self(f"{line} --threads 3 -o model.plumb")
        assert "is wrong" not in self.said and "Verified" in self.said, self.said
        return [layer["kind"] for layer in layers_of(self)]

    def compare(self, a, b, flags="", code=0):
        """Compare two arrays, or two dictionaries of them, and return the report."""
        for name, arrays in (("a.npz", a), ("b.npz", b)):
            np.savez(name, **(arrays if isinstance(arrays, dict) else {"y": arrays}))
        return self.report(f"run --load-outputs a.npz b.npz {flags}", code)


def model(graph, path="model.onnx", opset=21, domains="", ir=10, **weights):
    """Save a graph written in ONNX's text form, with arrays as its initializers."""
    header = f'<ir_version: {ir}, opset_import: ["": {opset}{domains}]>'
    proto = onnx.parser.parse_model(f"{header} main {graph}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(proto, path)
    return proto


def attention(scoring):
    """The nodes from `q` and `kv` to `y`, where `scoring` makes `t` of the scores `s`."""
    return f"""k, v = Split<axis=2, num_outputs=2>(kv)
        q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
        qh = Transpose<perm=[0,2,1,3]>(q4)  vh = Transpose<perm=[0,2,1,3]>(v4)
        kt = Transpose<perm=[0,2,3,1]>(k4)
        s = MatMul(qh, kt)  {scoring}  p = Softmax(t)  o = MatMul(p, vh)
        back = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(back, merged)"""


def layers_of(plumb, path="model.plumb", profile=0):
    return plumb.report(f"inspect engine {path}")["profiles"][profile]["layers"]


def relu():
    return model("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }")


def polygraphy(line, code=0):
    command = [sys.executable, Path(sys.executable).with_name("polygraphy"), *shlex.split(line)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == code, done.stdout + done.stderr


def save_results(path, *iterations):
    """Write results with Polygraphy's own code."""
    from polygraphy.comparator import RunResults

    results = RunResults()
    results.add(list(iterations), runner_name="runner")
    results.save(path)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True, err_msg=name)


def f32(*values):
    return np.array(values, np.float32)


def checked(path):
    """Load a model that must pass ONNX's full check."""
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def ops_in(graph):
    """The operators of a graph and of its bodies."""
    found = []
    for node in graph.node:
        found.append(node.op_type)
        for attribute in node.attribute:
            found += ops_in(attribute.g)
    return found


def weights_in(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def dims_of(value):
    return [
        d.dim_value if d.HasField("dim_value") else d.dim_param
        for d in value.type.tensor_type.shape.dim
    ]


def runtime(path, **inputs):
    """Run a model on ONNX Runtime's own Python API, without its optimizer."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def normal(*shape, seed=0):
    return np.random.default_rng(seed + sum(shape)).standard_normal(shape).astype(np.float32)


def i64(*values):
    return np.array(values, np.int64)
