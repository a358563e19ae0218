import signal

import pytest
from support import BUILDS, GPUS, Plumb

# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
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


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        count = {key: len(reports) for key, reports in reporter.stats.items()}
        print(f"{count.get('skipped', 0)} skipped")
        failed = count.get("failed", 0) + count.get("error", 0)
        print(f"{count.get('passed', 0)} passed, {failed} failed")
