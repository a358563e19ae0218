import os
import signal
import zlib
from collections import defaultdict

import pytest
from support import BUILDS, GPUS, Plumb

# The files that sweep over many models or shapes.
SWEEPS = (
    "test_conformance",
    "test_cuda_kernels",
    "test_engine_kernels",
    "test_properties",
    "test_shared",
)

# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tests share the cores, so an engine's idle threads must not spin for long.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
pytest.register_assert_rewrite("ray_measure")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=BUILDS)
def plumb(request):
    """The program, as built for use and then under the sanitizers."""
    return Plumb(request.param)


@pytest.fixture
def release():
    """Only as built for use, for tests that are slow or many."""
    return Plumb(BUILDS[0])


@pytest.fixture(params=GPUS)
def cuda(request, plumb):
    return plumb.on(request.param)


@pytest.fixture(params=["cpu", *GPUS])
def device(request, plumb):
    """The program, for tests that hold on every device."""
    return plumb.on(request.param)


def pytest_addoption(parser):
    parser.addoption("--sanitize-all", action="store_true", help="thin out no sweep")


def pytest_collection_modifyitems(config, items):
    # These mostly wait, and at the end they would leave the cores idle.
    items.sort(key=lambda item: item.path.name != "test_tune.py")
    if not config.getoption("--sanitize-all"):
        thin_out(config, items)


def thin_out(config, items):
    """Every case of a sweep runs on the release build, and a fixed quarter under the sanitizers."""
    sweeps = defaultdict(list)
    for item in items:
        sanitized = "build-sanitize" in item.name and not item.get_closest_marker("gpu")
        if sanitized and item.path.name.startswith(SWEEPS):
            sweeps[item.path, item.originalname].append(item)
    left_out = set()
    for cases in sweeps.values():
        cases.sort(key=lambda item: zlib.crc32(item.name.encode()))
        left_out.update(cases[max(len(cases) // 4, 3) :])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        count = {key: len(reports) for key, reports in reporter.stats.items()}
        print(f"{count.get('skipped', 0)} skipped")
        failed = count.get("failed", 0) + count.get("error", 0)
        print(f"{count.get('passed', 0)} passed, {failed} failed")
