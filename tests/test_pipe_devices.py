"""Pipes in processes of their own: under the sanitizers, with PyTorch, and on a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import BUILDS, DIGITS, GPUS, REAL_NVRTC, ROOT, has_gpu, model

TORCH = ROOT / ".deps/export/bin/python"
RESNET = ROOT / ".deps/models/resnet50.onnx"
needs_torch = pytest.mark.skipif(not RESNET.exists(), reason="run `make models`")


def run(python, *arguments, env, code=0):
    env = {"TESTED_BUILDS": BUILDS[0]} | env
    env["PYTHONPATH"] = f"{ROOT / env['TESTED_BUILDS'].split()[0]}/python:{ROOT}/bench"
    done = subprocess.run(
        [python, *arguments], env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def sanitized():
    """Python frees little at its end, so leaks are left to the tests in C."""
    libraries = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    return {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
        "TESTED_BUILDS": "build-sanitize",
    }


@pytest.mark.parametrize("part", ["", "_graph", "_images", "_model"])
def test_the_sanitizers_find_nothing_under_python(part):
    env = os.environ | sanitized()
    line = f"-m pytest -s -p no:cacheprovider --basetemp inner {ROOT}/tests/test_pipe{part}.py"
    assert " 0 failed" in run(sys.executable, *line.split(), env=env)


def test_the_example_in_c(plumb):
    plumb.program = plumb.build / "bin/example_pipe"
    assert plumb([DIGITS]) == "That is a 0\n" * 4


ON_THE_DEVICE = """
import sys, numpy as np, plumb
from concurrent.futures import ThreadPoolExecutor

def copies():
    return sum("load" in line and int(line.split()[1]) >= 360 for line in open("log"))

config = {"model": "model.onnx", "runner": sys.argv[1], "max": 4, "instance_num": 2}
pipe, to_host = plumb.pipe(config), plumb.pipe(config | {"postprocessor": "cpu"})
upload = plumb.pipe({"backend": "Mat2GpuTensor"})
images = [np.full((5, 6, 3), n, np.float32) for n in range(22)]
requests = [{"data": image} for image in images]
open("log", "w").close()
upload(requests)
requests = [{"data": request["result"]} for request in requests] + [{"data": images[7]}]
before = copies()
pipe(requests[:-1])
print(before, copies())
assert all(request["result"].__dlpack_device__() == (2, 0) for request in requests[:-1])
assert np.all(np.from_dlpack(requests[3]["result"], device="cpu") == 6)
pipe(requests[-3:])
assert np.all(requests[-1]["result"] == 14)
again = [{"data": request["result"]} for request in requests[:-1]]
del requests
list(ThreadPoolExecutor(8).map(to_host, again))
assert [np.unique(request["result"]).tolist() for request in again] == [[4 * n] for n in range(22)]
"""


@pytest.mark.parametrize("device", GPUS)
def test_tensors_stay_on_the_gpu_that_they_came_from(release, device):
    cuda = release.on(device)
    model("(float[N,3,5,6] x) => (y) { y = Add(x, x) }")
    env = cuda.env | REAL_NVRTC | {"SIMULATED_LOG": "log"}
    copies = run(sys.executable, "-c", ON_THE_DEVICE, cuda.spec, env=env)
    assert device == "gpu" or copies == "22 22\n"


def check(cuda, *names, **machine):
    """Run those functions of gpu_pipes.py, in a process that has loaded no driver yet."""
    if cuda.device == "simulated":
        machine |= REAL_NVRTC | {"SIMULATED_LOG": "log"}
    script = ROOT / "tests/gpu_pipes.py"
    run(sys.executable, script, cuda.spec, *names, env=cuda.env | machine)


ON_ANY_GPU = [
    "stages_give_the_bits_that_the_cpu_gives",
    "jpeg_is_decoded_there_and_the_rest_is_uploaded",
    "a_bad_file_fails_as_on_the_cpu",
    "a_model_takes_images_where_they_lie",
    "each_of_many_callers_gets_its_own_image",
]


def save_doubling_models():
    model("(float[N,3,H,W] x) => (y) { y = Add(x, x) }")
    model("(float16[N,3,H,W] x) => (y) { s = Cast<to=1>(x)  y = Add(s, s) }", "half.onnx")
    model("(uint8[N,3,H,W] x) => (y) { s = Cast<to=1>(x)  y = Add(s, s) }", "bytes.onnx")


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("name", ON_ANY_GPU)
def test_images_on_the_gpu(release, device, name):
    save_doubling_models()
    check(release.on(device), name)


def test_the_sanitizers_find_nothing_in_images_on_the_gpu(release):
    save_doubling_models()
    check(release.on("simulated"), *ON_ANY_GPU[:-1], **sanitized())


@pytest.mark.parametrize("state", ["0", "2"], ids=["missing", "failing"])
def test_without_nvjpeg_the_cpu_decodes(release, state):
    check(release.on("simulated"), "the_cpu_stands_in_for_nvjpeg", SIMULATED_NVJPEG=state)


def test_a_batch_costs_the_gpu_one_launch_more_than_the_engine(release):
    model("(float[N,3,H,W] x) => (y) { a = Add(x, x)  y = Softmax(a) }")
    check(release.on("simulated"), "a_warm_pipe_neither_allocates_nor_copies")


@pytest.mark.gpu
def test_cuda_tensors_of_pytorch_go_in_and_come_out(release):
    save_doubling_models()
    check(release.on("gpu"), "pytorch_shares_tensors_from_any_stream")


WITH_TORCH = """
import torch, plumb

torch.ones(512, 512) @ torch.ones(512, 512)
pipe = plumb.pipe({"model": "model.onnx", "max": 4, "instance_num": 2})
base = torch.arange(24.0).reshape(2, 3, 4)
for x in (base[0], base[:1].bfloat16(), base.permute(2, 1, 0).reshape(4, 3, 2)[..., 0].T,
          base[1].clone().requires_grad_(), base[1].to(torch.uint8)):
    request = {"data": x}
    pipe(request)
    assert torch.equal(request["result"], 2 * x.detach().float().reshape(1, 3, 4)), x

class Address:
    def forward(self, requests):
        requests[0]["result"] = requests[0]["data"].data_ptr()

plumb.register_backend(Address, "address")
request = {"data": base}
plumb.pipe({"backend": "Python[address]"})(request)
assert request["result"] == base.data_ptr()

request = {"data": base[0]}
plumb.pipe({"a": {"model": "model.onnx", "next": "b"},
            "b": {"backend": "Python[address]", "map": "[result:data]"}})(request)
assert list(request) == ["data", "result"]

image = torch.randint(0, 256, (1, 3, 31, 47), dtype=torch.uint8)
request = {"data": image}
plumb.pipe({"backend": "ResizeTensor", "resize_h": 20, "resize_w": 60})(request)
from torch.nn.functional import interpolate
resized = interpolate(image.float(), (20, 60), mode="bilinear", align_corners=True)
torch.testing.assert_close(request["result"], resized, atol=1e-3, rtol=0)
"""


@needs_torch
def test_pytorchs_tensors_go_in_and_come_out(release):
    model("(float[N,3,4] x) => (y) { y = Add(x, x) }")
    run(TORCH, "-c", WITH_TORCH, env=release.env)


BY_TORCHVISION = """
import json, sys, torch
from PIL import Image
from torchvision import transforms
from transformers import AutoModelForImageClassification

model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(),
                              transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
images = torch.stack([prepare(Image.open(file).convert("RGB")) for file in sys.argv[1:]])
scores, indices = model(images).logits.softmax(1).max(1)
labels = [model.config.id2label[i] for i in indices.tolist()]
print(json.dumps(list(zip(labels, scores.tolist()))))
"""


@needs_torch
def test_the_example_labels_photographs_as_torchvision_does(release):
    import sklearn

    photos = sorted(Path(sklearn.__file__).parent.glob("datasets/images/*.jpg"))
    expected = json.loads(run(TORCH, "-c", BY_TORCHVISION, *photos, env=release.env))
    example = ROOT / "examples/classify.py"
    lines = run(sys.executable, example, RESNET, *photos, example, env=release.env, code=1)
    *answers, refusal = [line.split(": ", 1)[1] for line in lines.splitlines()]
    assert len(photos) == 2 and "no JPEG or PNG" in refusal
    margin = 0.02 if has_gpu() else 2e-4  # nvJPEG rounds in its own way.
    for answer, (label, score) in zip(answers, expected, strict=True):
        assert answer.startswith(f"{label} (") and abs(float(answer[-7:-1]) - score) < margin


SEEDED_BY_TORCH = """
import sys, numpy as np, seeded, torch
from pathlib import Path
from PIL import Image

def prepare(file):
    pixels = np.array(Image.open(file).convert("RGB").resize((224, 224), Image.BILINEAR))
    return ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)

images = torch.tensor(np.stack([prepare(file) for file in sys.argv[1:]]), dtype=torch.float32)
model = seeded.make("resnet50", "eager")
# Seeded weights give all images much the same features, so class n is made to be image n's.
with torch.no_grad():
    features = model.resnet(images).pooler_output.flatten(1).double()
    weights = 7 * torch.linalg.pinv(features).T
    model.classifier[1].weight.zero_()[: len(images)] = weights
    np.save("scores.npy", model(images).logits.softmax(1).numpy())
seeded.export(model, {"pixel_values": images[:1]}, "logits", Path("resnet50.onnx"))
Path("resnet50.labels").write_text("".join(f"class {n}\\n" for n in range(1000)))
"""


@pytest.mark.gpu
def test_the_example_labels_images_on_the_gpu_as_pytorch_does(release):
    import sklearn
    from PIL import Image

    cuda = release.on("gpu")
    photos = sorted(Path(sklearn.__file__).parent.glob("datasets/images/*.jpg"))
    Image.open(photos[0]).convert("L").save("grey.jpg")
    Image.open(photos[1]).rotate(90).save("turned.png")
    Path("cut.jpg").write_bytes(photos[0].read_bytes()[:-5000])
    files = [*photos, "grey.jpg", "turned.png"]
    run(sys.executable, "-c", SEEDED_BY_TORCH, *files, env=cuda.env)
    example = [ROOT / "examples/classify.py", "resnet50.onnx"]
    lines = run(sys.executable, *example, *files, "cut.jpg", env=cuda.env, code=1)
    *answers, refusal = [line.split(": ", 1)[1] for line in lines.splitlines()]
    assert "Premature end" in refusal and len(answers) == 4
    for n, (answer, scores) in enumerate(zip(answers, np.load("scores.npy"), strict=True)):
        assert scores.argmax() == n and answer.startswith(f"class {n} ("), lines
        assert abs(float(answer[-7:-1]) - scores[n]) < 0.05, lines
