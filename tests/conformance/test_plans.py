import gc
import threading

import numpy as np
import pytest

import lanewise as lw


@lw.kernel
def accumulate(scale, x, total):
    i = lw.position().x
    total[i] += scale * x[i]


def test_work_is_recorded_and_then_run_as_often_as_wanted(device):
    x, total = device.array([1, 2, 3], np.int32), device.zeros(3, np.int32)
    for _ in range(3):
        accumulate(0, x, total, grid=3)
    with device.record() as plan:
        accumulate(10, x, total, grid=3)
        accumulate(1, total, x, grid=1)
    assert not total.numpy().any() and len(plan) == 2
    plan.run()
    plan.run()
    assert total.numpy().tolist() == [120, 40, 60]


def test_fills_and_copies_are_recorded_and_each_run_overwrites(device):
    x = device.array([1, 2, 3], np.int32)
    with device.record() as plan:
        total = device.zeros(3, np.int32)
        accumulate(1, device.full(3, 100, np.int32), total, grid=3)
        accumulate(2, device.array(x), total, grid=3)
        total[0] = 7
        total[1:2] = x[2:]
    for third in (3, 5):
        x[2] = third
        plan.run()
        assert total.numpy().tolist() == [7, third, 100 + 2 * third]


def test_numbers_and_lists_are_frozen_but_a_0d_buffer_is_read_at_each_run(device):
    source = "kernel void f(constant int& a, constant int* b, device int* out) { out[1] += a * b[99]; }"
    metal, scale, items = lw.compile_metal(source)["f"], device.array(2, np.int32), [1] * 100
    total = device.zeros(2, np.int32)
    with device.record() as plan:
        accumulate(scale, items, total, grid=1)
        metal(scale, items, total, grid=1)
    items[:] = [0] * 100
    plan.run()
    scale[...] = 30
    plan.run()
    assert total.numpy().tolist() == [32, 32]


def test_a_plan_owns_what_it_uses(device):
    kernel, x = lw.kernel(accumulate.__wrapped__), device.full(100_000, 1, np.int32)
    total = device.zeros(100_000, np.int32)
    with device.record() as plan:
        kernel(3, x, total, grid=100_000)
    x.close()
    kernel.close()
    del x, kernel
    gc.collect()
    device.full(100_000, -1, np.int32)
    plan.run()
    assert (total.numpy() == 3).all()


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda d, b: accumulate(1, np.zeros(3), b, grid=3), lw.ArgumentError, "argument 2 of 3.*host array"),
        (lambda d, b: d.array(np.zeros(3)), lw.ArgumentError, "host array"),
        (lambda d, b: b.numpy(), lw.ArgumentError, "cannot be read"),
        (lambda d, b: b[0].item(), lw.ArgumentError, "cannot be read"),
        (lambda d, b: np.asarray(b), lw.ArgumentError, "cannot be read"),
        (lambda d, b: accumulate(1, b[:2], b[1:], grid=2), lw.BufferAliasError, "overlaps"),
        (lambda d, b: d.record().__enter__(), lw.ArgumentError, "already recording"),
    ],
)
def test_mistakes_are_found_while_recording(device, action, error, words):
    buffer = device.zeros(3)
    with pytest.raises(error, match=words), device.record() as plan:
        buffer[:] = 1
        action(device, buffer)
    with pytest.raises(lw.ClosedError, match="recording failed"):
        plan.run()
    assert not buffer.numpy().any()


def test_a_plan_runs_only_once_recorded_and_until_closed(device):
    with device.record() as plan, pytest.raises(lw.ArgumentError, match="not yet recorded"):
        plan.run()
    plan.run()
    plan.close()
    with pytest.raises(lw.ClosedError):
        plan.run()


def test_a_plan_can_be_part_of_another(device):
    x, total = device.array([1]), device.array([0])
    with device.record() as inner:
        accumulate(1, x, total, grid=1)
    with device.record() as outer:
        inner.run()
        inner.run()
    outer.run()
    assert total.item() == 2


def test_other_threads_are_not_recorded(device):
    x, total = device.array([1]), device.array([0])
    with device.record() as plan:
        other = threading.Thread(target=lambda: accumulate(1, x, total, grid=1))
        other.start()
        other.join()
    assert len(plan) == 0 and total.item() == 1


def test_a_fault_is_raised_by_the_run(device):
    x = device.zeros(3)
    with device.record() as plan:
        accumulate(1, x, device.zeros(4), grid=4)
    with pytest.raises(lw.BoundsError, match="'accumulate'"):
        plan.run()
        device.wait()
