"""Every run of the tests starts with an empty cache of its own, and verifies the IR after each pass."""

import os
import shutil
import tempfile

import pytest

DEVICES = ["cpu"]


def pytest_configure(config):
    os.environ["LANEWISE_VERIFY"] = "1"
    directory = os.environ["LANEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="lanewise-tests-")
    config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    """Each device in turn."""
    import lanewise as lw

    return lw.device(request.param)
