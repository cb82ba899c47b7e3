"""Memory shared with other libraries, whose work is on other streams."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from tests.support import stand_in


@lw.kernel
def double(x, y):
    i = lw.position().x
    y[i] = x[i] + x[i]


class Tensor:
    """Another library's view of a buffer's memory. Its stream has no order with Lanewise's of itself."""

    def __init__(self, gpu, storage, *, versioned=True):
        from cuda.bindings import driver

        from lanewise.backends.cuda import dlpack
        from lanewise.backends.cuda.driver import Context, call
        from lanewise.backends.cuda.memory import page_locked

        self.api, self.call, self.dlpack, self.context = driver, call, dlpack, Context(0)
        self.gpu, self.storage, self.versioned = gpu, storage, versioned
        with self.context:
            self.stream, self.host = call(driver.cuStreamCreate, 1), page_locked(64)

    def take(self, buffer):
        self.storage = self.dlpack.from_capsule(
            buffer.__dlpack__(stream=int(self.stream), max_version=(1, 0))
        )

    def fill(self, number):
        with self.context:
            self.call(self.api.cuMemsetD32Async, self.storage.address, number, 4, self.stream)

    def read(self):
        with self.context:
            self.call(self.api.cuMemcpyDtoHAsync, self.host, self.storage.address, 16, self.stream)
            self.call(self.api.cuStreamSynchronize, self.stream)
        return self.host[:16].view(np.int32).tolist()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **newer):
        if newer and not self.versioned:
            raise TypeError("unexpected keyword")
        with self.context:
            event = self.context.event()
            self.call(self.api.cuEventRecord, event, self.stream)
            self.call(self.api.cuStreamWaitEvent, self.api.CUstream(stream), event, 0)
        return self.dlpack.to_capsule(self.storage, 0, newer.get("max_version"))


def tensor_of(gpu, host, **options):
    storage = gpu.array(host).storage()
    gpu.wait()
    return Tensor(gpu, storage, **options)


def test_wrapping_waits_for_the_producers_stream(cuda):
    tensor, result = tensor_of(cuda, np.zeros(4, np.int32)), cuda.zeros(4, np.int32)
    tensor.fill(21)
    double(cuda.wrap(tensor), result, grid=4)
    assert result.numpy().tolist() == [42] * 4


def test_a_consumers_stream_waits_for_lanewise(cuda):
    buffer, tensor = cuda.array([1, 2, 3, 4], np.int32), Tensor(cuda, None)
    double(buffer, buffer, grid=4)
    tensor.take(buffer)
    buffer.close()
    assert tensor.read() == [2, 4, 6, 8]


def test_memory_is_not_freed_under_a_consumers_work(cuda):
    tensor = Tensor(cuda, None)
    tensor.take(cuda.zeros(4, np.int32))
    tensor.fill(1)
    tensor.storage = None
    cuda.wait()
    with tensor.context:
        assert tensor.api.cuStreamSynchronize(tensor.stream)[0].name == "CUDA_SUCCESS"


def test_a_tensor_is_an_argument_and_the_call_returns_when_done(cuda):
    tensor = tensor_of(cuda, np.int32([1, 2, 3, 4]))
    before = cuda.zeros(1).id
    for _ in range(3):
        double(tensor, y=tensor, grid=4)
    assert tensor.read() == [8, 16, 24, 32] and cuda.zeros(1).id == before + 1
    copy = cuda.array(tensor)
    tensor.fill(5)
    assert copy.numpy().tolist() == [8, 16, 24, 32]
    copy[:] = tensor
    assert copy.numpy().tolist() == [5] * 4


def test_the_producer_keeps_its_memory_until_the_work_is_done(cuda):
    from dataclasses import replace

    class Owner:
        pass

    tensor, owner = tensor_of(cuda, np.int32([1, 2, 3, 4])), Owner()
    memory, tensor.storage, alive = tensor.storage, replace(tensor.storage, memory=owner), weakref.ref(owner)
    result = cuda.zeros(4, np.int32)
    double(cuda.wrap(tensor), result, grid=4)
    del tensor, owner
    gc.collect()
    assert alive() is not None or not stand_in.is_needed()
    assert result.numpy().tolist() == [2, 4, 6, 8] and alive() is None
    del memory


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("key", [np.s_[...], np.s_[::-1, 1::2], np.s_[1, 2], np.s_[:0]])
def test_types_and_layouts_survive(cuda, dtype, key):
    from lanewise.backends.cuda import dlpack

    buffer = cuda.zeros((3, 4), dtype)[key]
    ours, theirs = buffer.storage(), dlpack.from_capsule(buffer.__dlpack__(max_version=(1, 0)))
    assert (theirs.shape, theirs.dtype, theirs.writable) == (ours.shape, ours.dtype, True)
    assert not buffer.size or theirs.words == ours.words


def test_an_unversioned_tensor_is_read_only_as_in_numpy(cuda):
    wrapped = cuda.wrap(tensor_of(cuda, np.int32([1, 2, 3, 4]), versioned=False))
    assert wrapped.numpy().tolist() == [1, 2, 3, 4]
    with pytest.raises(lw.BufferUsageError, match="read-only"):
        double(wrapped, wrapped, grid=4)


def test_what_cannot_be_shared_is_refused_or_copied_when_asked(cuda):
    buffer = cuda.array([1, 2])
    assert np.from_dlpack(buffer, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError):
        np.from_dlpack(buffer, device="cpu", copy=False)
    with pytest.raises(BufferError):
        cuda.zeros(2, [("a", np.int32)]).__dlpack__()
    with pytest.raises(lw.ArgumentError, match=r"not a DLPack tensor on cuda.*array\(\)"):
        cuda.wrap(np.zeros(2))
    with pytest.raises(lw.ArgumentError, match="cannot be shared"):
        lw.device("cpu").wrap(buffer)


def real(module):
    if stand_in.is_needed():
        pytest.skip("PyTorch, CuPy and JAX need a real GPU.")
    return pytest.importorskip(module)


def test_pytorch_on_its_default_stream_and_another(cuda):
    torch = real("torch")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            x, y = torch.ones(1 << 24, device="cuda"), cuda.empty(1 << 24, np.float32)
            double(cuda.wrap(x), y, grid=len(x))
            assert bool((torch.from_dlpack(y) == 2).all())
            double(y, x, grid=len(x))
            assert bool((x == 4).all())
    assert cuda.wrap(x.bfloat16()).dtype == ml_dtypes.bfloat16


def test_cupy(cuda):
    cupy = real("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(1 << 24, dtype=np.int32)
        wrapped = cuda.wrap(x[::-2])
        double(wrapped, wrapped, grid=len(wrapped))
        assert bool((cupy.from_dlpack(wrapped) == 2 * cupy.arange(1 << 24)[::-2]).all())
        assert int(x[1]) == 2


def test_jax(cuda, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    numpy = real("jax.numpy")
    x, y = numpy.arange(1 << 20) + 1, cuda.empty(1 << 20, np.int32)
    double(cuda.wrap(x), y, grid=len(x))
    assert bool((numpy.from_dlpack(y) == 2 * x).all())
