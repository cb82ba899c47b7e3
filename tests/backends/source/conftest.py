import pytest

from tests.support.through_metal import THROUGH_METAL


@pytest.fixture(params=["metal", "cuda", "webgpu"])
def everywhere(request):
    """A device for each of the printer's dialects."""
    return THROUGH_METAL if request.param == "metal" else request.getfixturevalue(request.param)


@pytest.fixture(params=["metal", "cuda"])
def family(request):
    """A device for each dialect of C++. Both have 32 lanes in a SIMD group, as the CPU has."""
    return THROUGH_METAL if request.param == "metal" else request.getfixturevalue(request.param)
