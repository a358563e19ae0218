"""Every text file that Plumb reads, saved in each way that people save one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from piping import PACKAGE
from piping import plumb as package
from serving import RELU, Server, add
from support import SAMPLES, f32, model, normal, weights_in

FORMS = {
    "clean": lambda text: text.encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last end": lambda text: text.rstrip("\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
UNREADABLE = [
    (lambda text: text.encode("utf-16-le"), "not UTF-8"),
    (lambda text: text.encode("utf-32"), "not UTF-8"),
    (lambda text: text.encode("utf-16")[:-1], "UTF-16 is damaged"),
]
WIDE = "caf\u00e9 \U0001f600"
PRODUCT = "(float[2, 8] x) => (float[2, 8] y) { a = MatMul(x, v)  y = MatMul(a, w) }"
CSV = "Concurrency,Inferences/Second,p99 latency\n1,100.5,12000\n4,300.25,25000\n"


def sample(name):
    return (SAMPLES / name).read_text()


def curve(plumb, path="file"):
    points = plumb.report(f"report {path}")["points"]
    return [(point["concurrency"], point["throughput"], point["p99_ms"]) for point in points]


def product():
    model(PRODUCT, v=normal(8, 8), w=normal(8, 8, seed=1))


# Each gives a file's text, a command that reads it as `file`, and a check of what that printed.


def results(plumb):
    text = sample("results-1.json")
    Path("clean.json").write_text(text)
    shown = plumb("inspect data clean.json -a -s").replace("clean.json", "file")
    return text, "inspect data file -a -s", lambda said: said == shown


def tactics(plumb):
    product()
    plumb("convert model.onnx --cpu --no-verify --save-tactics made.json -o model.plumb")
    shown = plumb("inspect tactics made.json")
    return Path("made.json").read_text(), "inspect tactics file", lambda said: said == shown


def timings(plumb):
    product()
    line = "convert model.onnx --cpu --no-verify -o model.plumb"
    plumb(f"{line} --save-timing-cache made.json")
    line += " --load-timing-cache file --error-on-timing-cache-miss"
    return Path("made.json").read_text(), line, lambda said: "model.plumb" in said


def calibration(_):
    product()
    return (
        "TRT-8600-EntropyCalibration2\nx: 3e000000\na: 3E800000\ny: 3f000000\n",
        "convert model.onnx --int8 --calibration-cache file --no-verify -o out.onnx",
        lambda _: (
            {0.125, 0.25} <= {w.item() for w in weights_in("out.onnx").values() if not w.ndim}
        ),
    )


def exclusions(_):
    product()

    def only_v_is_pruned(_):
        weights = weights_in("out.onnx")
        return weights["w"].all() and not weights["v"].all()

    return "w\n", "surgeon prune model.onnx --exclude-list file -o out.onnx", only_v_is_pruned


def plugins(_):
    model(RELU)
    return (
        f"# Made by hand.\nop: Mine\ninstances:\n- inputs: [x]\n  outputs: [y]\n"
        f"  attributes: {{kind: {WIDE}}}\n",
        "plugin replace model.onnx --config file -o out.onnx",
        lambda _: WIDE.encode() in Path("out.onnx").read_bytes(),
    )


def trials(plumb):
    model("(float[3] x) => (float[3] y) { a = Relu(x)  b = Neg(a)  y = Exp(b) }")
    line = "debug reduce model.onnx -o out.onnx {} --check {}"
    plumb(line.format("--save-debug-replay made.json", "false"))
    line = line.format("--load-debug-replay file", "touch asked")
    return Path("made.json").read_text(), line, lambda _: not Path("asked").exists()


def measurements(_):
    def check(_):
        points = json.loads(Path("out.json").read_text())["points"]
        return [(p["throughput"], p["p99_ms"]) for p in points] == [(100.5, 12), (300.25, 25)]

    return CSV, "report file -o out.json", check


def study(plumb):
    Path("made.csv").write_text(CSV)
    plumb("report made.csv -o made.json")
    return Path("made.json").read_text(), *measurements(plumb)[1:]


def requests(_):
    model(RELU)
    steps = {"data": [{"x": [-1, 0.5, 2]}], "validation_data": [{"y": [0, 0.5, 2]}]}
    line = "bench model.onnx --ref --request-count 2 --input-data file"
    return json.dumps(steps, indent=1) + "\n", line, lambda said: "Throughput" in said


def gaps(_):
    model(RELU)
    return (
        "1000\n3e3\n+2000.0\n",
        "bench model.onnx --ref --request-count 3 --request-intervals file --save-report out.json",
        lambda _: json.loads(Path("out.json").read_text())["points"][0]["request_rate"] == 500,
    )


READERS = [results, tactics, timings, calibration, exclusions, plugins, trials]
READERS += [measurements, study, requests, gaps]


@pytest.mark.parametrize("reader", READERS)
def test_each_form_reads_as_the_clean_file_or_names_its_fault(release, reader):
    text, line, check = reader(release)
    for name, form in FORMS.items():
        for old in Path().glob("out.*"):
            old.unlink()
        Path("file").write_bytes(form(text))
        assert check(release(line)), name
    for form, words in UNREADABLE:
        Path("file").write_bytes(form(text))
        release.refuses(line, "file", words)


def test_a_searchs_file_in_each_form(release):
    add("relu", RELU)
    text = f"# Made by hand.\nModel_Repository: models\nprofile_models:\n- {WIDE}\n"
    for form in FORMS.values():
        Path("file").write_bytes(form(text))
        release.refuses("tune -f file", f"no model named '{WIDE}'; choose from 'relu'")


def test_a_servers_files_in_each_form(plumb):
    config = """# The model may take a batch.
        max_batch_size: 4
        output { name: "y" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt" }\n"""
    for i, form in enumerate(FORMS.values()):
        folder = add(f"m{i}", RELU).parent
        (folder / "config.pbtxt").write_bytes(form(config))
        (folder / "labels.txt").write_bytes(form(f"ant\n\n{WIDE}\n"))
    for name, file in (("upper", "Config.PBTXT"), ("notepad", "config.pbtxt.txt")):
        (add(name, RELU).parent / file).write_text(config)
    Path("token").write_bytes(FORMS["PowerShell"]("secret\n"))
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [2, 1, 3]}
    outputs = [{"name": "y", "parameters": {"classification": 3}}]
    body = json.dumps({"inputs": [tensor], "outputs": outputs})
    with Server(plumb, "models --ref --token-file token --exit-on-error false") as server:
        for i in range(len(FORMS)):
            _, found = server.ask(f"/v2/models/m{i}/infer", body, Authorization="Bearer secret")
            classes = [f"3.000000:2:{WIDE}", "2.000000:0:ant", "1.000000:1"]
            assert found["outputs"][0]["data"] == classes
        server.says("would not be read; name it config.pbtxt", 2)


PIPES = {
    "pipe.YAML": "# Made by hand.\nfirst: &shared\n  backend: Identity\n  instance_num: 2.0\n"
    "  next: second\nsecond:\n  <<: *shared\n  next: ''\n",
    "pipe.json": '{\n\t"first": {"backend": "Identity", "instance_num": 2e0, "next": "second"},\n'
    '\t"second": {"backend": "Identity", "instance_num": "+2"}\n}\n',
    "pipe.Toml": "# Made by hand.\nbackend = 'Identity'\ninstance_num = 2\nqueue_size = 1_000\n"
    "[first]\nnext = 'second'\n[second]\n",
}


@pytest.mark.parametrize("name", PIPES)
def test_a_pipes_file_in_each_form(name):
    for label, form in FORMS.items():
        Path(name).write_bytes(form(PIPES[name]))
        if label == "CR" and name == "pipe.Toml":  # TOML forbids it.
            with pytest.raises(ValueError, match="not valid TOML"):
                package.pipe(name)
            continue
        with package.pipe(name) as pipe:
            found = {node: stats.instances for node, stats in pipe.stats().items()}
        assert found == {"first": 2, "second": 2}, label


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"batching_timeout: 1,5", "'1,5'"),
        (b"batching_timeout: 1_000", "'1_000'"),
        (b"instance_num: 1.5", "'1.5'"),
        (b"Instance_Num: 2", "instance_num"),
        (b'instance_num: "2\\0 or more"', "zero byte"),
        (b"# caf\xe9", "not UTF-8"),
        (b"instance_num: 1\ninstance_num: 2", "duplicate"),
    ],
)
def test_what_a_pipes_file_might_mean_is_not_guessed(line, words):
    Path("pipe.yaml").write_bytes(b"backend: Identity\n" + line)
    with pytest.raises(package.Error, match=words):
        package.pipe("pipe.yaml")


def test_measurements_that_went_through_a_spreadsheet(plumb):
    semicolons = CSV.replace(",", ";")
    for text in (
        semicolons,
        semicolons.replace(".", ","),
        CSV.replace(",", "\t"),
        "My measurements,,\n,,\n" + CSV.upper() + ",,\n",
    ):
        Path("file").write_text(text, "utf-16")
        assert curve(plumb) == [(1, 100.5, 12), (4, 300.25, 25)]
        assert not plumb.report("report file")["warnings"]
        assert repr(package.records.read_perf("file")) == repr(package.records.parse_perf(CSV))
    for text, words in (
        (CSV.replace("12000", '"12,000"'), "'12,000' is not a number"),
        (semicolons.replace("300.25", "1.300,25"), "line 3"),
        ("Client:\nRequest count: 1,200\nThroughput: 5 infer/sec\n", "1,200"),
    ):
        Path("file").write_text(text)
        plumb.refuses("report file", words)


def test_expected_outputs_are_never_passed_over(plumb):
    model(RELU)
    line = "bench model.onnx --ref --request-count 2 --input-data steps.json"

    def write(key, value, x=(1, 2, 3)):
        Path("steps.json").write_text(json.dumps({"Data": [{"x": x}], key: value}))

    wrong = {"y": [1, 2, 4]}
    for key, value in (("Validation_Data", [wrong]), ("validationData", wrong)):
        write(key, value)
        assert "'y'" in plumb(line, 1)
    write("validation-data", [wrong])
    plumb.refuses(line, "did you mean 'validation_data'")
    write("comment", "", {"Content": [1, 2, 3], "Shape": "1,3"})
    plumb.refuses(line, '"shape" must be a list')


def test_nothing_of_a_plugin_is_passed_over(plumb):
    text, line, _ = plugins(plumb)
    for wrong, words in (
        (text.replace("attributes", "Attributes"), "did you mean 'attributes'"),
        (text + "Domain: mine\n", "did you mean 'domain'"),
        (text.replace("{", "[").replace("}", "]"), "attributes must be a mapping"),
    ):
        Path("file").write_text(wrong)
        plumb.refuses(line, words)
    Path("plugins/never").mkdir(parents=True)
    pattern = model("(x) => (y) { y = Relu(x) }", "plugins/never/pattern.onnx")
    onnx.helper.set_model_props(pattern, {"Op": "Mine", "Where": "1 < 0"})
    onnx.save(pattern, "plugins/never/pattern.onnx")
    assert "(Mine): 0 instances" in plumb("plugin list model.onnx --plugin-dir plugins")


def test_a_file_of_strings_keeps_its_empty_lines_and_spaces(plumb):
    model("(string[3] x) => (string[3] y) { y = Identity(x) }")
    Path("data").mkdir()
    Path("data/x").write_bytes(FORMS["PowerShell"]("a\n\n \n"))
    plumb("bench model.onnx --ref --request-count 1 --input-data data")


@pytest.mark.parametrize("bits", ["12", "1e3", "0.5", "3e0000003e000000", "-3e000000", ""])
def test_a_scale_must_be_the_bits_of_a_float(release, bits):
    _, line, _ = calibration(release)
    Path("file").write_text(f"TRT-8600-EntropyCalibration2\nx: {bits}\n")
    release.refuses(line, "entry 1", "hexadecimal")


IN_A_LOCALE = """
import locale, logging, re, sys
import numpy as np, plumb

locale.setlocale(locale.LC_ALL, "")
assert locale.localeconv()["decimal_point"] == sys.argv[1]
logging.basicConfig(stream=sys.stdout, level=logging.DEBUG, format="%(message)s")
a = {"y": np.array([0.5, 1.25, 2.75], np.float32)}
result = plumb.compare(a, {"y": a["y"] * 1.015625}, atol=0.0015, rtol=0.0025)
print(*[result.render(form) for form in ("text", "json", "html", "markdown", "junit")])
print(plumb.inspect_data("a.npz", show_values=True, histogram=True))
print(plumb.report("file.csv").render("json"))
print(plumb.inspect_model("model.onnx", show=["layers", "attrs", "weights"]))
for refused in (
    lambda: plumb.generate_inputs("model.onnx", val_range=(1.5, -0.5)),
    lambda: plumb.report("file.csv", latency_budget=-0.5),
    lambda: plumb.records.parse_perf("Concurrency,Inferences/Second\\n1.5,2\\n"),
):
    try:
        refused()
    except ValueError as error:
        print(error)
"""


def test_the_library_is_the_same_where_the_comma_is_the_decimal_sign():
    if not shutil.which("localedef") or not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("the sources of the C library's locales are not installed")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-15", "./de_DE"], check=True)
    model("(float[1] x) => (float[1] y) { a = Mul(x, k)  y = Elu<alpha=0.25>(a) }", k=f32(1.5))
    np.savez("a.npz", y=f32(0.5, 1.25))
    Path("file.csv").write_text(CSV)
    env = os.environ | {"PYTHONPATH": str(PACKAGE), "LOCPATH": os.getcwd(), "PYTHONUTF8": "1"}
    said = [
        subprocess.check_output(
            [sys.executable, "-c", IN_A_LOCALE, sign], env=env | {"LC_ALL": name}
        )
        for name, sign in (("C", "."), ("de_DE", ","))
    ]
    assert said[0] == said[1] and b"-0.5" in said[0]


IN_TURKISH = """
import locale, numpy as np, plumb

assert locale.setlocale(locale.LC_ALL, "") == "tr_TR"
inputs = {"x": np.array(["i", "j"])}
result = plumb.run("model.onnx", ["REF", "ONNXRT:opt=BASIC"], inputs=inputs, in_process=True)
assert result.outputs[0][0]["y"].tolist() == ["I", "J"]
assert plumb.run("relu.onnx", ["ENGINE", "ref"])
"""


def test_the_library_is_the_same_where_i_has_another_capital():
    if not shutil.which("localedef") or not Path("/usr/share/i18n/locales/tr_TR").exists():
        pytest.skip("the sources of the C library's locales are not installed")
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", "./tr_TR"], check=True)
    model(
        "(string[2] x) => (string[2] y) "
        '{ y = StringNormalizer<case_change_action="UPPER", locale="C">(x) }'
    )
    model("(float[2] x) => (float[2] y) { y = Relu(x) }", "relu.onnx")
    env = {"PYTHONPATH": str(PACKAGE), "LOCPATH": os.getcwd(), "PYTHONUTF8": "1", "LC_ALL": "tr_TR"}
    subprocess.run([sys.executable, "-c", IN_TURKISH], env=os.environ | env, check=True)
