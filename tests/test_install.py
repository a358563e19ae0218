"""Installing as docs/install.md says, away from the checkout, and working from there.

To spare CI's time, the wheel and the archive are packed from `build`, as they are for a release,
and the build from git is not optimised.
"""

import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from pictures import photo, saved
from serving import Server
from snippets import blocks
from support import DIGITS, ROOT, SIMULATOR, Plumb, model

FROM_GIT, MAIN_JOB, FROM_WHEEL, MAKE_INSTALL, ARCHIVE, BY_CMAKE, BY_PKG_CONFIG = blocks(
    "docs/install.md", "sh", "console", "python", "c"
)
DEPS = (ROOT / ".deps").resolve()
# Other tests are using the build, so it is taken as it is.
MAKE = f'make() {{ command make -s -o all -o "{ROOT}/.deps/env/wheel.stamp" "$@"; }}\n'
NETWORK = re.compile(r"PIP_.*|SSL_.*|.*_CA_BUNDLE|.*_PROXY", re.I)
MANUALS = [
    "share/man/man1/plumb.1",
    "share/bash-completion/completions/plumb",
    "share/zsh/site-functions/_plumb",
    "share/fish/vendor_completions.d/plumb.fish",
]

pytestmark = pytest.mark.xdist_group("install")


class Machine(Plumb):
    """A user's folder, with an empty home, and only the system's programs in PATH."""

    def __init__(self, folder):
        self.folder, self.program = folder, folder / "venv/bin/plumb"
        self.env = {key: value for key, value in os.environ.items() if NETWORK.fullmatch(key)}
        self.env |= {
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{folder}/tools:/usr/bin:/bin",
            "PIP_COMPILE": "0",
            "PIP_CONSTRAINT": str(shutil.copy(ROOT / "requirements.txt", folder)),
        }
        for name in ("home", "tmp", "tools"):
            (folder / name).mkdir()
        shutil.copy(DIGITS, folder / "model.onnx")

    def shell(self, script, repository=ROOT, **env):
        done = subprocess.run(
            ["bash", "-ec", f"repository='{repository}'\n{MAKE}{script}"],
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout[-8000:]
        return done.stdout

    def needs_python(self):
        check = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"
        if subprocess.run(["sh", "-c", f"python3 -c '{check}'"], env=self.env).returncode:
            pytest.skip("the system has no Python 3.11 with venv")

    @property
    def site(self):
        return next(self.folder.glob("venv/lib/python3*/site-packages"))


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("wheel"))
    machine.needs_python()
    machine.shell(FROM_WHEEL)
    return machine


@pytest.fixture(scope="module")
def from_git(tmp_path_factory, from_wheel):
    """The repository is made of the sdist, which shows that the sdist lacks nothing."""
    machine = Machine(tmp_path_factory.mktemp("git"))
    machine.shell(f"""mkdir source && cd source
        tar -xzf {from_wheel.folder}/dist/*.tar.gz --strip-components 1 --exclude PKG-INFO
        git init -q && git add -A && git -c user.name=Test -c user.email= commit -qm Plumb""")
    unoptimised = {"SKBUILD_CMAKE_BUILD_TYPE": "Plain", "CFLAGS": "-O0"}
    machine.shell(FROM_GIT, machine.folder / "source", **unoptimised)
    machine.shell("rm -rf source tmp/* home/.cache")
    return machine


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("archive"))
    machine.shell(ARCHIVE)
    machine.program = machine.folder / "plumb/bin/plumb"
    return machine


def traced(folder):
    """Settings under which the loader writes down each file that it tries."""
    return {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(Path(folder, "loader").resolve())}


def loaded(folder="."):
    """The names of the libraries that were loaded, none of which was sought in the checkout."""
    log = "".join(file.read_text() for file in Path(folder).glob("loader.*"))
    assert f"{ROOT}/" not in log and f"{DEPS}/" not in log and "/build/" not in log
    return {Path(path).name for path in re.findall(r"calling init: (.*)", log)}


def files_that_name(folder, *paths):
    files = [file for file in folder.rglob("*") if file.is_file() or file.is_symlink()]
    assert len(files) > 50
    named = re.compile(b"|".join(re.escape(os.fsencode(f"{path}/")) for path in paths))
    return [
        file
        for file in files
        if file.suffix != ".pyc"
        and named.search(bytes(file.readlink()) if file.is_symlink() else file.read_bytes())
    ]


def test_the_main_job_runs_from_the_command_and_from_python(installed):
    text = installed.shell(MAIN_JOB, **traced("."))
    assert text.count("[I] PASSED | Runtime") == text.count("[I] PASSED | model.onnx") == 1, text
    for folder in ("onnxruntime/capi", "openvino/libs"):
        assert f"Library   {installed.site}/{folder}/" in text
    assert {"plumb-libdnnl.so.3", "_native.abi3.so", "libplumb.so.0"} <= loaded()
    installed(f"run {DIGITS} --onnxrt --cpu --fp16 --atol 0 --rtol 0", 1)


def test_it_has_every_module_and_no_path_of_its_build(installed):
    parts = installed.site / "plumb/lib/plumb"
    built = {
        file.relative_to(ROOT / "build/lib/plumb") for file in ROOT.glob("build/lib/plumb/**/*.so")
    }
    assert {file.relative_to(parts) for file in parts.rglob("*.so")} == built
    assert (parts / "devices/cuda.so").exists()
    sources = ROOT / "python/plumb"
    for file in (*sources.rglob("*.py"), *sources.rglob("*.pyi"), sources / "py.typed"):
        assert (installed.site / "plumb" / file.relative_to(sources)).exists()
    assert files_that_name(installed.site / "plumb", ROOT, DEPS, installed.folder) == []
    assert all((installed.folder / "venv" / file).stat().st_size for file in MANUALS)


def test_a_missing_extra_names_its_command(installed):
    assert 'pip install "plumb-onnx[tensorflow]"' in installed("doctor tf", 2)
    code = 'import plumb.ray; plumb.ray.blame("model.onnx", ["ref", "cpu"])'
    assert 'pip install "plumb-onnx[ray]"' in installed.shell(f"! venv/bin/python -c '{code}'")
    metadata = next(installed.site.glob("plumb_onnx-*/METADATA")).read_text()
    extras = {"onnxruntime", "openvino", "tensorflow", "torch", "ray", "cuda"}
    assert set(re.findall(r"Provides-Extra: (.*)", metadata)) == extras


def test_serving_and_measuring_need_no_library_of_the_system(installed):
    Path("system").mkdir()
    Path("system/libcurl.so.4").touch()
    without_curl = {"LD_LIBRARY_PATH": str(Path("system").resolve()), **traced(".")}
    with Server(installed, f"{DIGITS} --onnxrt", **without_curl) as server:
        http, grpc = (f"127.0.0.1:{server.ports[name]}" for name in ("http", "grpc"))
        installed(f"run {DIGITS} --onnxrt --remote {http} --remote grpc://{grpc}", **without_curl)
        installed(f"bench -m digits -u {grpc} -i grpc --request-count 20", **without_curl)
    model("(float[N, 3, 8, 8] x) => (float[N, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    Path("pipe.yaml").write_text(
        "decode: {backend: 'S[DecodeMat, ResizeMat]', resize_h: 8, resize_w: 8, next: pool}\n"
        "pool: {model: model.onnx, runner: onnxrt}\n"
    )
    Path("a.jpg").write_bytes(saved(photo(), "JPEG"))
    line = "tune pipe.yaml --onnxrt -d 0.1 --run-config-search-disable -c 1 --input-data a.jpg"
    installed(line, **without_curl)
    names = ["curl", "event_core", "nghttp2", "hdr_histogram", "sqlite3", "jpeg", "png16"]
    assert set(names) <= set(re.findall(r"plumb-lib(\w+)", " ".join(loaded())))


def test_python_keeps_its_own_builds_of_the_libraries(installed):
    Path("a.png").write_bytes(saved(photo(), "PNG"))
    Path("both.py").write_text(f"""import plumb
request = {{"data": open("{Path.cwd()}/a.png", "rb").read()}}
plumb.pipe({{"backend": "DecodeMat"}})(request)
assert request["result"].shape[2] == 3
assert plumb.run("model.onnx", ["cpu", "onnxrt", "openvino"], atol=1e-4, in_process=True)
import onnxruntime, openvino, sqlite3, ssl
print(*(line.split()[-1] for line in open("/proc/self/maps")))""")
    mapped = installed.shell(f"venv/bin/python {Path.cwd()}/both.py").split()
    for name in ("libstdc++", "libsqlite3", "libssl"):
        paths = [path for path in mapped if f"/{name}" in path]
        assert paths and not any("plumb" in path for path in paths)


def test_the_wheel_works_beside_pytorch(from_wheel):
    """PyTorch has its own oneDNN, and puts its OpenMP before ours."""
    python = DEPS / "export/bin/python"
    if not python.exists():
        pytest.skip("PyTorch is not installed; `make models` installs it")
    Path("both.py").write_text(f"""import torch, onnxruntime, plumb
assert plumb.__file__.startswith("{from_wheel.site}")
assert torch.nn.functional.conv2d(torch.ones(1, 3, 64, 64), torch.ones(8, 3, 3, 3)).min() == 27
assert plumb.run("model.onnx", ["cpu:threads=2", "onnxrt"], atol=1e-4, in_process=True)""")
    from_wheel.shell(f"{python} {Path.cwd()}/both.py", PYTHONPATH=str(from_wheel.site))


def test_the_wheel_is_small_and_fits_its_tag(from_wheel):
    (wheel,) = from_wheel.folder.glob("dist/plumb_onnx-*-cp311-abi3-manylinux_2_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        kernels = sum(f.compress_size for f in archive.infolist() if "libdnnl" in f.filename)
    assert wheel.stat().st_size - kernels < 15e6
    package = from_wheel.site / "plumb"
    needs = from_wheel.shell(f"readelf -dV {package}/bin/* $(find {package} -name '*.so*')")
    newest = max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", needs))
    assert newest <= int(re.search(r"manylinux_2_(\d+)", wheel.name)[1])
    outside = set(re.findall(r"Shared library: \[lib(?!plumb)(.*?)\.so", needs))
    assert outside <= {"c", "m", "dl", "rt", "pthread", "resolv", "z", "stdc++", "gcc_s"}


def test_each_library_that_goes_along_has_its_licence(installed):
    folder = installed.site / "plumb/share/doc/plumb/third-party"
    listed = dict(re.findall(r"^(\S+) \S+: (.*)$", (folder / "README").read_text(), re.M))
    assert {"onednn", "openssl", "libgomp", "libcurl", "pcre2", "libsqlite"} <= listed.keys()
    for name in listed.keys() - {"libsqlite"}:
        assert sum(file.stat().st_size for file in (folder / name).iterdir()) > 500


def test_the_command_is_native_and_runs_scripts_in_its_environment(from_wheel):
    assert from_wheel.program.read_bytes().startswith(b"\x7fELF")
    Path("loader.py").write_text(
        "import numpy, openvino\n"
        "def load_data(): yield {'images': numpy.zeros((1, 1, 8, 8), 'float32')}"
    )
    line = f"run model.onnx --ref --data-loader-script {Path.cwd()}/loader.py"
    from_wheel.shell(f"ln -s {from_wheel.program} {Path.cwd()}/link; {Path.cwd()}/link {line}")
    from_wheel.shell(f"venv/bin/python -m plumb {line}")
    assert from_wheel.shell("venv/bin/python -m plumb nonsense || echo $?").endswith("\n2\n")
    text = from_wheel.shell(f"cp venv/bin/plumb {Path.cwd()}/copy; ! {Path.cwd()}/copy")
    assert "python -m plumb" in text


@pytest.mark.parametrize(
    ("where", "command", "site"),
    [
        ("--user", "home/.local/bin/plumb", "home/.local/lib/python3*/site-packages"),
        ("--target 'a [b]'", "a [b]/bin/plumb", "a ?b?"),
    ],
)
def test_it_finds_the_wheels_beside_it_wherever_pip_puts_it(from_wheel, where, command, site):
    machine = Machine(Path.cwd())
    (wheel,) = from_wheel.folder.glob("dist/*.whl")
    machine.shell(f"""python3 -m venv --without-pip --system-site-packages shared
        shared/bin/python {from_wheel.site}/pip install --no-deps {where} {wheel}""")
    machine.program = Path(command).resolve()
    machine.refuses("run model.onnx --onnxrt", 'pip install "plumb-onnx[onnxruntime]"')
    assert 'pip install "plumb-onnx[openvino]"' in machine("doctor openvino", 2)
    machine("run model.onnx --onnxrt --cpu --atol 1e-4", PYTHONPATH=str(from_wheel.site))
    site = next(Path().glob(site))
    (site / "onnxruntime").symlink_to(from_wheel.site / "onnxruntime")
    machine("run model.onnx --onnxrt --cpu --atol 1e-4")
    if SIMULATOR.exists():
        (site / "nvidia/cu13").mkdir(parents=True)
        (site / "nvidia/cu13/lib").symlink_to(SIMULATOR)
        model("(float[2] x) => (float[2] y) { y = Relu(x) }", "relu.onnx")
        machine("run relu.onnx --cuda --tactic-sources none --ref")


def test_an_environment_that_shares_its_base_finds_the_runtimes_there(from_wheel):
    machine = Machine(Path.cwd())
    site = Path("venv", from_wheel.site.relative_to(from_wheel.folder / "venv"))
    shutil.copytree(from_wheel.site / "plumb", site / "plumb", copy_function=os.link)
    machine.program = site / "plumb/bin/plumb"
    for shares, code in (("false", 2), ("true", 0)):
        Path("venv/pyvenv.cfg").write_text(
            f"home = {from_wheel.folder}/venv/bin\ninclude-system-site-packages = {shares}\n"
        )
        machine("doctor onnxrt", code)
    Path("venv/pyvenv.cfg").write_text("include-system-site-packages = false\n")
    (site / "shared.pth").write_text(f"# A layer\nimport sys\n{from_wheel.site}\n")
    machine("doctor onnxrt")


def test_make_install_can_be_moved_and_keeps_the_runtimes_of_the_checkout():
    machine = Machine(Path.cwd())
    machine.shell(MAKE_INSTALL)
    Path("local").rename("moved")
    machine.program = Path("moved/bin/plumb").resolve()
    machine("run model.onnx --onnxrt --openvino --cpu --atol 1e-4")
    (source,) = [text for text in blocks("docs/c-api.md", "c") if "int main" in text][:1]
    Path("agree.c").write_text(source)
    text = machine.shell("""
        cc -Wall -Werror agree.c -Imoved/include -Lmoved/lib -lplumb -Wl,-rpath,$PWD/moved/lib
        ./a.out model.onnx
        cc $repository/examples/pipe.c -Imoved/include -Lmoved/lib -lplumb -Wl,-rpath,$PWD/moved/lib
        ./a.out model.onnx""")
    assert "logits" in text and text.count("That is a 0") == 4


def test_the_archive_knows_nothing_of_the_checkout(unpacked):
    assert files_that_name(unpacked.folder / "plumb", ROOT, DEPS) == []
    unpacked(f"run {DIGITS} --cpu --ref --atol 1e-4", **traced("."))
    assert "plumb-libdnnl.so.3" in loaded()
    unpacked.refuses(f"run {DIGITS} --onnxrt", "plumb doctor --install")
    with tarfile.open(next(unpacked.folder.glob("dist/*.tar.gz"))) as archive:
        sizes = {member.name.partition("/")[2]: member.size for member in archive}
    assert all(sizes[file] for file in MANUALS)


def test_the_library_exports_its_api_under_a_version(unpacked):
    lines = unpacked.shell("nm -D --defined-only -j plumb/lib/libplumb.so").split()
    headers = "".join(file.read_text() for file in unpacked.folder.glob("plumb/include/plumb/*.h"))
    declared = set(re.findall(r"^PLUMB_API[^;]*?\b(plumb_\w+)\(", headers, re.M))
    declared -= {f"plumb_{kind}_entry" for kind in ("module", "device", "image")}
    assert len(declared) > 100
    assert set(lines) - {"PLUMB_0.1"} == {f"{name}@@PLUMB_0.1" for name in declared}


def test_the_examples_build_with_cmake(unpacked):
    (unpacked.folder / "tools/cmake").symlink_to(DEPS / "env/bin/cmake")
    assert "[I] PASSED | " in unpacked.shell(BY_CMAKE)
    runtimes = {"PLUMB_RUNTIME_PATH": str(DEPS / "env")}
    assert unpacked.shell("examples/pipe model.onnx", **runtimes).count("That is a 0") == 4
    assert "[I] PASSED | " in unpacked.shell("examples/compare model.onnx", **runtimes)


def test_the_examples_build_with_pkg_config(unpacked):
    if not shutil.which("pkg-config", path=unpacked.env["PATH"]):
        pytest.skip("pkg-config is not installed")
    assert "[I] PASSED | " in unpacked.shell(BY_PKG_CONFIG)
