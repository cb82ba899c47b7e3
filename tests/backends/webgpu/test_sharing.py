"""A caller's own wgpu device, buffers and encoder."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.webgpu.adapters import open_best

ALL = "STORAGE|COPY_SRC|COPY_DST"


@lw.kernel
def add(amount, x, y):
    i = lw.position().x
    y[i] = x[i] + amount


@pytest.fixture(scope="module")
def own(webgpu):
    return open_best()


@pytest.fixture(scope="module")
def gpu(own):
    return lw.device(own)


def numbers(own, usage=ALL):
    return own.create_buffer_with_data(data=np.arange(8, dtype=np.int32), usage=usage)


def contents(own, buffer):
    return np.frombuffer(own.queue.read_buffer(buffer), np.int32).tolist()


def test_a_wgpu_device_has_one_lanewise_device(webgpu, own, gpu):
    assert lw.device(own) is gpu is lw.device(gpu.name) and gpu is not webgpu and gpu.wgpu_device is own
    y = np.zeros(2, np.int32)
    add(3, y, y, grid=2, device=own)
    assert y.tolist() == [3, 3]


def test_launches_keep_their_order_with_the_callers_work(own, gpu):
    buffer = numbers(own)
    x = gpu.wrap((buffer, np.int32))
    for amount in range(5):
        own.queue.write_buffer(buffer, 0, np.full(8, 10 * amount, np.int32))
        add(amount, x, x, grid=8)
        assert contents(own, buffer) == [11 * amount] * 8


def test_a_plan_goes_into_a_callers_encoder(own, gpu):
    first, second, copy = numbers(own), numbers(own), numbers(own)
    x, y = gpu.wrap((first, np.int32)), gpu.wrap((second, np.int32))
    with gpu.record() as plan:
        add(10, x, y, grid=8)
        y[::2] = 7
        x[:] = y
    encoder = own.create_command_encoder()
    plan.run(encoder=encoder)
    plan.run(encoder=encoder)
    encoder.copy_buffer_to_buffer(second, 0, copy, 0, 32)
    plan.close()
    add(0, x, x, grid=8)
    assert x.numpy().tolist() == list(range(8))
    own.queue.submit([encoder.finish()])
    assert contents(own, copy) == [7, 21, 7, 23, 7, 25, 7, 27]


def test_a_fault_in_a_callers_encoder_is_raised_by_the_wait_after_its_submission(own, gpu):
    kernel, encoder = lw.kernel(add.__wrapped__), own.create_command_encoder()
    with gpu.record() as plan:
        kernel(1, gpu.zeros(3, np.int32), gpu.zeros(4, np.int32), grid=4)
    plan.run(encoder=encoder)
    plan.close()
    kernel.close()
    gpu.wait()
    own.queue.submit([encoder.finish()])
    with pytest.raises(lw.BoundsError, match="'add'"):
        gpu.wait()
    gpu.wait()


def test_a_wrong_encoder_is_refused(webgpu, own, gpu):
    x, finished = gpu.zeros(1, np.int32), own.create_command_encoder()
    finished.finish()
    with gpu.record() as plan:
        add(1, x, x, grid=1)
    with pytest.raises(lw.ArgumentError, match="create_command_encoder"):
        plan.run(encoder=own)
    with pytest.raises(lw.DeviceError, match="another wgpu device"):
        plan.run(encoder=open_best().create_command_encoder())
    with pytest.raises(lw.DeviceError, match="ended"):
        plan.run(encoder=finished)
    assert x.item() == 0


def test_a_wrapped_buffer_has_its_own_usage(own, gpu):
    readable = gpu.wrap((numbers(own, "COPY_SRC"), np.int32))
    assert readable.usage == lw.Usage.COPY_SRC and readable[::-3].numpy().tolist() == [7, 4, 1]
    with pytest.raises(lw.BufferUsageError, match="STORAGE"):
        add(1, readable, gpu.zeros(8, np.int32), grid=8)
    with pytest.raises(lw.BufferUsageError, match="COPY_SRC"):
        gpu.wrap((numbers(own, "STORAGE"), np.int32)).numpy()
    with pytest.raises(lw.BufferUsageError, match="STORAGE or COPY_SRC"):
        gpu.wrap((numbers(own, "COPY_DST"), np.int32))[::2] = 1
    unbindable = gpu.wrap((numbers(own, "COPY_SRC|COPY_DST"), np.int32))
    unbindable[1::2] = 9
    assert unbindable.numpy().tolist() == [0, 9, 2, 9, 4, 9, 6, 9]


def test_two_wrappings_of_one_buffer_are_seen_to_overlap(own, gpu):
    buffer = numbers(own)
    x, y = gpu.wrap((buffer, np.int32)), gpu.wrap((buffer, np.int32))
    with pytest.raises(lw.BufferAliasError):
        add(1, x[:5], y[3:], grid=4)
    add(10, x[:4], y[4:], grid=4)
    assert contents(own, buffer) == [0, 1, 2, 3, 10, 11, 12, 13]


def test_what_cannot_be_wrapped_is_refused(webgpu, own, gpu):
    with pytest.raises(lw.ArgumentError, match=r"\(wgpu_buffer, np.float32\)"):
        gpu.wrap(numbers(own))
    with pytest.raises(lw.DeviceError, match="another wgpu device"):
        webgpu.wrap((numbers(own), np.int32))
    for size, dtype, unit in [(12, np.int64, 8), (6, np.uint8, 4)]:
        with pytest.raises(lw.BufferSizeError, match=f"{size} bytes.*multiple of {unit}"):
            gpu.wrap((own.create_buffer(size=size, usage=ALL), dtype))


def test_an_empty_buffer_has_no_elements(own, gpu):
    empty = gpu.wrap((own.create_buffer(size=0, usage=ALL), np.int32))
    assert empty.numpy().shape == (0,)
    with pytest.raises(lw.BoundsError):
        add(1, empty, gpu.zeros(1, np.int32), grid=1)
        gpu.wait()


def test_a_destroyed_buffer_is_refused_in_every_use(own, gpu):
    buffer, y = numbers(own), gpu.zeros(8, np.int32)
    x = gpu.wrap((buffer, np.int32))
    for _ in range(3):
        add(1, x, y, grid=8)
    with gpu.record() as plan:
        add(2, x, y, grid=8)
    buffer.destroy()
    for use in [
        lambda: add(1, x, y, grid=8),
        lambda: add(1, x[4:], y, grid=4),
        lambda: x.__setitem__(..., 0),
        lambda: x.__setitem__(..., np.arange(8)),
        lambda: gpu.array(x),
        lambda: gpu.wrap((buffer, np.int32)),
        lambda: plan.run(encoder=own.create_command_encoder()),
        plan.run,
        x.numpy,
    ]:
        with pytest.raises(lw.ClosedError, match="destroyed"):
            use()
    assert y.numpy().tolist() == list(range(1, 9))


def test_a_mapped_buffer_is_refused_until_it_is_unmapped(own, gpu):
    buffer = own.create_buffer(size=32, usage="MAP_READ|COPY_DST")
    x, source = gpu.wrap((buffer, np.int32)), gpu.array(range(8), np.int32)
    buffer.map_sync("READ")
    with pytest.raises(lw.DeviceError, match=r"unmap\(\)"):
        x[:] = source
    buffer.unmap()
    x[:] = source
    buffer.map_sync("READ")
    assert np.frombuffer(buffer.read_mapped(), np.int32).tolist() == list(range(8))


def test_a_destroyed_device_raises(webgpu):
    own = open_best()
    gpu = lw.device(own)
    x = gpu.array([1], np.int32)
    add(1, x, x, grid=1)
    own.destroy()
    for use in (lambda: add(1, x, x, grid=1), x.numpy, gpu.wait, lambda: gpu.zeros(1)):
        with pytest.raises(lw.DeviceError, match="lost"):
            use()


def test_a_device_with_no_features_runs_kernels_and_copies(own):
    plain = lw.device(own.adapter.request_device_sync())
    assert plain.properties()["features"] == "none"
    x = plain.array(np.arange(9, dtype=np.float32))
    add(0.5, x[1::2], x[:-1:2], grid=4)
    assert x[::-2].numpy().tolist() == [8, 7.5, 5.5, 3.5, 1.5]
