"""The files and values that the manual's examples take for granted.

Every example finds the demo's network as model.onnx and m.onnx. A function here is called before
each example that holds its words, and may change what the Reader expects.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from pictures import photo, saved
from serving import add, parameter
from support import DIGITS, ROOT, SAMPLES, model, normal, runtime

SCENES = []
IMAGES = np.load(ROOT / "examples/digits_inputs.npz")["images"]
TEXT = """(int64[N, S] input_ids, int64[N, S] attention_mask) => (float[N, S, 4] y) {
    e = Gather(table, input_ids)  m = Cast<to=1>(attention_mask)  u = Unsqueeze(m, last)
    y = Mul(e, u) }"""
PERF_CSV = "Concurrency,Inferences/Second,p50 latency,p99 latency\n1,90,9000,{0}\n2,170,9500,{0}\n"


def before(*words):
    def keep(function):
        SCENES.extend((word, function) for word in words)
        return function

    return keep


@before("")
def digits(reader):
    for name in ("model.onnx", "m.onnx"):
        shutil.copyfile(DIGITS, name)
    for name in ("inputs", "in", "samples", "set", "real"):
        np.savez(name, images=IMAGES[:8])
    np.savez("out", **runtime(DIGITS, images=IMAGES[:8]))


@before("bert.onnx", "minilm.onnx", "input_ids:64")
def text_model(reader):
    for name in ("bert.onnx", "minilm.onnx", "model.onnx"):
        model(TEXT, name, table=normal(30522, 4), last=np.array([-1]))


@before("'*:[64,128]'", "'*:[1,1]'")
def two_axes(reader):
    model("(float[N, S] x) => (float[N, S] y) { t = Tanh(x)  y = Add(t, x) }")
    np.savez("inputs", x=normal(2, 5))


@before("resnet50.onnx")
def classifier(reader):
    model(
        """(float[N, 3, 224, 224] pixels) => (float[N, 1000] logits) {
        p = GlobalAveragePool(pixels)  f = Flatten(p)  logits = MatMul(f, w) }""",
        "resnet50.onnx",
        w=normal(3, 1000),
    )
    reader.given = "image = numpy.zeros((3, 224, 224), numpy.float32)"
    reader.then = "assert scores.shape == (1, 1000)"


@before("decoder.onnx")
def decoder(reader):
    model(
        """(float[1, 1, 4] x, float[1, past, 4] "past_key_values.0")
        => (float[1, 4] y, float[1, total, 4] "present.0") {
        "present.0" = Concat<axis=1>("past_key_values.0", x)
        y = ReduceSum<keepdims=0>("present.0", axis) }""",
        "decoder.onnx",
        axis=np.array([1]),
    )


@before("library=old-venv")
def another_installation(reader):
    Path("old-venv").symlink_to(sys.prefix)


@before("model=int8.onnx")
def quantized(reader):
    reader.plumb("convert m.onnx --int8 --load-inputs set.npz -o int8.onnx")


@before("def load_data():")
def scripts(reader):
    model("(float[2, 4] images) => (float[2, 4] boxes) { boxes = Relu(images) }")
    reader.given = "my_images = lambda: [[[1.0] * 4] * 2]\niou = lambda a, b: (a == b).mean()"
    reader.uses = (
        "plumb run model.onnx --onnxrt --ref --data-loader-script example.py"
        " --compare-func-script example.py"
    )


@before("$ plumb check lint")
def unsound(reader):
    model("(float[1, 3] A, float[4, 4] B) => (float[1, 4] C) { [MatMul_0] C = MatMul(A, B) }")
    reader.code = 1


@before("$ plumb check batch")
def mixing(reader):
    model("(float[N, 4] x) => (float[N, 4] y) { [attend] p = Softmax<axis=0>(x)  y = Neg(p) }")
    reader.code = 1


@before("$ plumb debug blame")
def misfused(reader):
    model(
        """(float[4, 4] x) => (float[4, 4] y) { a = Sin(x)
        [keep_axes] t = Transpose<perm=[0,1]>(a)  [project] g = Gemm(t, w)  y = Tanh(g) }""",
        w=normal(4, 4),
    )
    np.savez("inputs", x=normal(4, 4, seed=1))
    reader.code = 1


@before("$ plumb debug precision", "--keep '*/LayerNorm/*'")
def overflowing(reader):
    model(
        """(float[2, 8] x) => (float[2, 8] y) <float two = {2}> {
        ["a/LayerNorm/centre"] c = Neg(x)
        [square] s = Pow(c, two)  [variance] v = ReduceMean(s)  r = Sqrt(v)  n = Div(c, r)
        p = MatMul(n, w)  y = Softmax(p) }""",
        w=normal(8, 8),
    )
    np.savez("samples", x=np.float32([[300] + [1] * 7] * 2))


@before("plumb debug reduce model.onnx")
def not_a_number(reader):
    model("(float[3] x) => (float[3] y) { a = Abs(x)  n = Neg(a)  r = Sqrt(n)  y = Relu(r) }")
    np.savez("in", x=normal(3))


@before("$ plumb debug build")
def wrong_tactic(reader):
    reader.swaps["--cpu"] = "--runner flawed"
    reader.code, reader.output_varies = 1, True


@before("$ plumb tune")
def measured(reader):
    reader.output_varies = True


@before("--inputs hidden:", "--inputs a --outputs b")
def named_values(reader):
    model(
        """(float[3] x) => (float[3] y) {
        a = Sin(x)  b = Cos(a)  hidden = Tanh(b)  scores = Neg(hidden)  y = Relu(scores) }"""
    )


@before("plugins/leak")
def plugin(reader):
    Path("plugins/leak").mkdir(parents=True)
    model(
        "(float[3] x) => (float[3] y) <float k = {2}> { a = LeakyRelu<alpha=0.1>(x) y = Mul(a, k) }"
    )
    reader.given = "import onnx, onnx.parser"
    reader.uses = "plumb plugin list model.onnx --plugin-dir plugins | grep ': 1 instance'"


@before("plumb_device_buffer_wrap(")
def device_buffers(reader):
    model(
        """(float16[64, 3, 2, 2] pixels) => (float[64, 1000] logits) {
        c = Cast<to=1>(pixels)  m = ReduceMean(c, axes)  f = Flatten(m)  logits = Mul(f, w) }""",
        axes=np.array([1, 2, 3]),
        w=normal(1000),
    )
    reader.shell(reader.swapped("plumb convert model.onnx --cuda -o model.plumb"))
    reader.given = """#include <plumb/plumb.h>
        static plumb_error *example(void) {
            plumb_engine *engine;
            plumb_execution *execution;
            plumb_device_buffer *theirs, *pixels, *logits;
            int64_t dims[] = {64, 3, 2, 2};
            PLUMB_TRY(plumb_engine_load("model.plumb", NULL, &engine));
            PLUMB_TRY(plumb_execution_new(engine, &execution));
            PLUMB_TRY(plumb_device_buffer_new("cuda", PLUMB_FLOAT16, 4, dims, &theirs));
            void *address = plumb_device_buffer_view(theirs).data;
    """
    reader.then = "return NULL; }  int main(void) { return example() != NULL; }"


@before("plumb convert model.plumb", "inspect engine m.plumb")
def engine(reader):
    reader.plumb("convert model.onnx --cpu --max-shapes images:[8,1,8,8] -o model.plumb")
    shutil.copyfile("model.plumb", "m.plumb")


@before("model.onnx --trt")
def without_tensorrt(reader):
    """The tests' ONNX Runtime has no such provider, so only the refusal is seen."""
    reader.code = 2


@before("pipeline.yaml")
def one_stage(reader):
    Path("pipeline.yaml").write_text("classify: {model: model.onnx, max: 2}")


@before("models/classifier", "model_repository: models")
def repository(reader):
    shutil.copyfile(DIGITS, add("classifier") / "model.onnx")
    reader.uses = "plumb tune -f example.yaml" if reader.language == "yaml" else ""


@before("plumb tune -f config.yaml")
def brief(reader):
    repository(reader)
    Path("config.yaml").write_text("model_repository: models\nprofile_models: classifier\n")


@before("-m resnet -u", "-m m -u", ".onnx --onnxrt --remote", "model.onnx -u", "tritonclient")
def server(reader):
    for name, source in (("resnet", "m.onnx"), ("m", "m.onnx"), ("model", "model.onnx")):
        if name in reader.text.replace(".", " ").replace('"', " ").split():
            folder = add(name, config=parameter("runner", "onnxrt"), root="served")
            shutil.copyfile(source, folder / "model.onnx")
    reader.serve("served")
    reader.swaps["model.onnx -u"] = "model.onnx -m model -u"
    reader.given = "images = numpy.load('inputs.npz')['images']"
    reader.then = "assert logits.shape == (8, 10)"


@before('backend: "S[DecodeMat')
def served_pipeline(reader):
    Path("photo.jpg").write_bytes(saved(photo(64, 48), "JPEG"))
    reader.uses = "plumb bench example.yaml --input-data photo.jpg"


@before("Python[detector]")
def pipeline(reader):
    Path("photo.jpg").write_bytes(saved(photo(64, 48), "JPEG"))
    Path("use.py").write_text(
        """import plumb
class Stage:
    def forward(self, requests):
        requests[0]["result"] = "seen"
for name in ("detector", "describer"):
    plumb.register_backend(Stage, name)
request = {"data": open("photo.jpg", "rb").read()}
plumb.pipe("example.toml")(request)
assert request["result"] == request["caption"] == b"seen"
"""
    )
    reader.uses = "python use.py"


@before("class Tokenize")
def vocabulary(reader):
    reader.given = "load = lambda path: bytes.split"
    reader.then = "pipe(request := {'data': 'a b'})\nassert request['result'] == [b'a', b'b']"


@before("read_perf", "plumb report")
def studies(reader):
    for name, p99_us in (("a.csv", 12000), ("b.csv", 30000), ("perf.csv", 12000)):
        Path(name).write_text(PERF_CSV.format(p99_us))
    for name in ("before.json", "after.json"):
        shutil.copyfile(SAMPLES / "study-1.json", name)
    if "checkpoints" in reader.text:
        reader.shell("plumb tune model.onnx")
    reader.given = "work = lambda: sum(range(100000))"


@before("-I ~/.local/include", "PKG_CONFIG_PATH=~/.local")
def installed(reader):
    reader.shell("make install")
    Path("modules").mkdir(exist_ok=True)


@before("cmake -S examples")
def top_of_checkout(reader):
    installed(reader)
    Path("examples").symlink_to(ROOT / "examples")
    reader.env["CMAKE_PREFIX_PATH"] = str(Path(".local").resolve())


@before("tiny:tanh=fast")
def cut_corner(reader):
    reader.code = 1


@before("cmake -S . -B build")
def sources(reader):
    """With conda-forge's packages as the distribution's, and one part in the place of all."""
    for path in ROOT.iterdir():
        if not path.name.startswith((".", "build")):
            Path(path.name).symlink_to(path)
    reader.env["CMAKE_PREFIX_PATH"] = sys.prefix
    reader.swaps["--build build"] = "--build build --target image"


@before('"gate.onnx"')
def gate(reader):
    shutil.copyfile(ROOT / "examples/gate.onnx", "gate.onnx")
