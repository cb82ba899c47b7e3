"""Every run of the tests starts with an empty cache of its own, and verifies the IR after each pass.

LANEWISE_TEST_DEVICES=cpu,webgpu chooses the devices. One that is missing is skipped, unless it was chosen
by name or CI is set.
"""

import collections
import contextlib
import os
import shutil
import tempfile

import pytest

from tests.support import stand_in
from tools import lavapipe

ALL_DEVICES = ["cpu", "cuda", "webgpu"]
CHOSEN = os.environ.get("LANEWISE_TEST_DEVICES", "").replace(",", " ").split()
DEVICES = CHOSEN or ALL_DEVICES
HAS_STAND_IN = "cuda" in DEVICES and stand_in.is_needed()


def pytest_configure(config):
    if unknown := set(DEVICES) - set(ALL_DEVICES):
        raise pytest.UsageError(f"LANEWISE_TEST_DEVICES names {sorted(unknown)}. Choose from {ALL_DEVICES}.")
    os.environ["LANEWISE_VERIFY"] = "1"
    directory = os.environ["LANEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="lanewise-tests-")
    config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
    if "webgpu" in DEVICES:
        lavapipe.activate()
    if HAS_STAND_IN:
        stand_in.activate()


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"Skipped {count}: {reason}", yellow=True)


def open_device(name):
    import lanewise as lw

    if name not in DEVICES:
        pytest.skip(f"LANEWISE_TEST_DEVICES leaves out {name}.")
    try:
        return lw.device(name)
    except lw.DeviceError as error:
        if CHOSEN or os.environ.get("CI"):
            raise
        remedy = " To test it on the CPU, run: make lavapipe" if name == "webgpu" else ""
        pytest.skip(f"{name} is missing. {error}{remedy}")


@pytest.fixture(scope="session")
def cuda():
    """A real GPU if there is a driver, and otherwise the stand-in, which must have refused no call."""
    yield open_device("cuda")
    assert not (HAS_STAND_IN and stand_in.count("refusals"))


@pytest.fixture(scope="session")
def webgpu():
    return open_device("webgpu")


@pytest.fixture(scope="session", params=DEVICES + ["cuda-reversed"] * HAS_STAND_IN)
def device(request):
    """Each device in turn. The CUDA stand-in comes twice, with its threads in each order."""
    name = request.param.removesuffix("-reversed")
    return open_device("cpu") if name == "cpu" else request.getfixturevalue(name)


@pytest.fixture(autouse=True)
def thread_order(request):
    call = getattr(request.node, "callspec", None)
    is_reversed = call is not None and call.params.get("device") == "cuda-reversed"
    with stand_in.reversed_threads() if is_reversed else contextlib.nullcontext():
        yield
