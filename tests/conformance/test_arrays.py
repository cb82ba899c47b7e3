"""Arrays as users have them, and how they may overlap."""

import array
import ctypes

import numpy as np
import pytest

import lanewise as lw


@lw.kernel
def twice(x, y):
    i = lw.position().x
    y[i] = x[i] + x[i]


@lw.kernel
def add(a, b, result):
    p = lw.position()
    result[p.y, p.x] = a[p.y, p.x] + b[p.y, p.x]


METAL = """
kernel void twice(device const int* x, device int* y, uint i [[thread_position_in_grid]]) { y[i] = 2 * x[i]; }
kernel void bytes(device const uchar* x, device uchar* y, uint i [[thread_position_in_grid]]) { y[i] = x[i]; }
"""


@pytest.fixture(params=["python", "metal"])
def doubler(request, device):
    """Already warm, so that a quick path has the chance to miss what a test is about."""
    kernel = twice if request.param == "python" else lw.compile_metal(METAL)["twice"]
    x, y = np.zeros((2, 8), np.int32)
    for _ in range(3):
        kernel(x, y, grid=8, device=device)
        kernel(x, x, grid=8, device=device)
    return kernel


def unaligned(values):
    result = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    result[...] = values
    return result


def in_records(values):
    records = np.zeros(values.shape, [("tag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "plain": np.array,
    "fortran": np.asfortranarray,
    "reversed": lambda values: values[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda values: values.repeat(3, axis=1)[:, ::3],
    "padded": lambda values: np.pad(values, 2)[2:-2, 2:-2],
    "big-endian": lambda values: np.asfortranarray(values, ">i4"),
    "unaligned": unaligned,
    "field": in_records,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_is_read_and_written(device, layout):
    a = np.arange(5 * 37, dtype=np.int32).reshape(5, 37)
    for turn in range(3):
        result = layout(np.zeros_like(a))
        add(a, layout(a * turn), result, grid=(37, 5), device=device)
        assert np.array_equal(result, a + a * turn)


def test_a_matrix_plus_its_fortran_copy_and_a_broadcast_row(device):
    a, result = np.array([[0, 1], [0, 0]], np.int32), np.zeros((2, 2), np.int32)
    add(a, np.asfortranarray(a), result, grid=(2, 2), device=device)
    assert result.tolist() == [[0, 2], [0, 0]]
    add(a, np.broadcast_to(np.int32([10, 20]), (2, 2)), result, grid=(2, 2), device=device)
    assert result.tolist() == [[10, 21], [10, 20]]


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize(
    "wrap", [memoryview, OnlyDLPack, np.ctypeslib.as_ctypes, lambda x: x.view(np.recarray)]
)
def test_other_kinds_of_array_are_used_in_place(device, doubler, wrap):
    x, y = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    doubler(wrap(x), wrap(y), grid=8, device=device)
    assert np.array_equal(y, 2 * x)


def test_the_standard_librarys_arrays_work(device):
    y, raw = (ctypes.c_int32 * 3)(), bytearray(3)
    twice(array.array("i", [1, 2, 3]), y, grid=3, device=device)
    twice(b"\1\2\3", raw, grid=3, device=device)
    assert list(y) == list(raw) == [2, 4, 6]


@pytest.mark.parametrize("change", [lambda x: x.astype(">i4"), unaligned], ids=["big-endian", "unaligned"])
def test_awkward_bytes_work_in_place(device, doubler, change):
    x = change(np.arange(8, dtype=np.int32))
    doubler(x, x, grid=8, device=device)
    assert x.tolist() == list(range(0, 16, 2))


def test_a_byte_pointer_sees_bytes_as_they_are(device):
    x, y = np.array([1, 2], ">c8"), np.zeros(16, np.uint8)
    lw.compile_metal(METAL)["bytes"](x, y, grid=16, device=device)
    assert y.tobytes() == x.tobytes()


def test_atomics_work_on_an_unaligned_array(device):
    @lw.kernel
    def count(counts):
        lw.atomic_add(counts, lw.position().x % 32, 1)

    for counts in [np.zeros(32, np.int32)] * 2 + [unaligned(np.zeros(32, np.int32))]:
        counts[:] = 0
        count(counts, grid=3200, device=device)
        assert (counts == 100).all()


def test_a_memory_map_is_an_input_and_an_output_unless_read_only(device, doubler, tmp_path):
    writable = np.memmap(tmp_path / "data", np.int32, "w+", shape=8)
    doubler(np.arange(8, dtype=np.int32), writable, grid=8, device=device)
    read_only, y = np.memmap(tmp_path / "data", np.int32, "r"), np.zeros(8, np.int32)
    doubler(read_only, y, grid=8, device=device)
    assert y.tolist() == list(range(0, 32, 4))
    for output in (read_only, np.asarray(read_only), memoryview(read_only)):
        with pytest.raises(lw.BufferUsageError, match=r"argument 2 of 2 \('y'\) is read-only"):
            doubler(y, output, grid=8, device=device)


def test_empty_arrays_run_an_empty_grid_and_have_no_elements(device, doubler):
    empty = np.zeros(0, np.int32)
    doubler(empty, empty, grid=0, device=device)
    with pytest.raises(lw.BoundsError):
        doubler(empty, np.zeros(1, np.int32), grid=1, device=device)


def test_the_same_view_may_be_passed_twice(device, doubler):
    x = np.arange(8, dtype=np.int32)
    doubler(x[:], x[:], grid=8, device=device)
    # The same form of call with two arrays must not be taken for it.
    y = np.zeros(8, np.int32)
    doubler(x, y, grid=8, device=device)
    assert x.tolist() == list(range(0, 16, 2)) and np.array_equal(y, 2 * x)


@pytest.mark.parametrize("on_device", [False, True])
def test_other_overlap_with_an_output_is_refused(device, doubler, on_device):
    x = device.array(np.arange(16, dtype=np.int32)) if on_device else np.arange(16, dtype=np.int32)
    for _ in range(2):
        doubler(x[:8], device.zeros(8, np.int32), grid=8, device=device)
    for source, output in [(x[:8], x[7:15]), (x[1:9], x[:8]), (x[:9], x[:8])]:
        with pytest.raises(
            lw.BufferAliasError, match=r"argument 2 of 2 \('y'\) is written.*argument 1 \('x'\)"
        ):
            doubler(source, output, grid=8, device=device)
    assert np.array_equal(x, np.arange(16))
    doubler(x[:8], x[8:], grid=8, device=device)
    assert np.array_equal(x[8:], np.arange(0, 16, 2))


def test_a_reversed_view_overlaps_but_interleaved_ones_and_inputs_do_not(device):
    x = np.arange(8, dtype=np.int32)
    with pytest.raises(lw.BufferAliasError):
        twice(x[::-1], x, grid=8, device=device)
    twice(x[::2], x[1::2], grid=4, device=device)
    assert x.tolist() == [0, 0, 2, 4, 4, 8, 6, 12]
    square, result = x[:4].reshape(2, 2), np.zeros((2, 2), np.int32)
    add(square, square.T, result, grid=(2, 2), device=device)
    assert np.array_equal(result, square + square.T)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.zeros(8, np.complex64), "complex64"),
        (np.zeros(8, object), "object"),
        (np.zeros(8, "datetime64[s]"), "datetime64"),
        (np.ma.zeros(8, np.int32), "masked"),
        ("text", "a str"),
        ({1, 2}, "a set"),
    ],
)
def test_what_is_not_an_array_of_numbers_is_refused(device, doubler, value, words):
    with pytest.raises(lw.ArgumentError, match=f"argument 1 of 2.*{words}"):
        doubler(value, np.zeros(8, np.int32), grid=8, device=device)


def test_a_metal_pointer_needs_a_contiguous_array(device):
    kernel, x = lw.compile_metal(METAL)["twice"], np.zeros(16, np.int32)
    for _ in range(3):
        kernel(x[:8], x[8:], grid=8, device=device)
    with pytest.raises(lw.ArgumentError, match="C-contiguous"):
        kernel(x[::2], np.zeros(8, np.int32), grid=8, device=device)


@pytest.mark.large
def test_a_transpose_past_two_gibibytes(device):
    @lw.kernel
    def transpose(source, result):
        p = lw.position()
        result[p.x, p.y] = source[p.y, p.x]

    # Only the rows that are touched take memory.
    source, result = (
        np.zeros((2, 1 << 29), np.float32)[:, :1000],
        np.zeros((1000, 600_000), np.float32)[:, :2],
    )
    source[:] = np.arange(2000).reshape(2, 1000)
    transpose(source, result, grid=(1000, 2), device=device)
    assert np.array_equal(result, source.T)


def test_a_warm_launch_on_buffers_notices_each_change_of_kind(device, doubler):
    x, y = device.array(np.arange(16, dtype=np.int32)), device.zeros(16, np.int32)
    for source, output in [(x, y), (y, y)] * 3:
        doubler(source, output, grid=16)
    with pytest.raises(lw.BufferAliasError):
        doubler(y[:8], y[4:12], grid=8)
    doubler(x, y, grid=16)
    doubler(y, y, grid=16)
    doubler(y[8:], x[:8], grid=8)
    assert x.numpy().tolist() == [*range(64, 128, 8), *range(8, 16)]
    with pytest.raises(lw.BoundsError):
        doubler(x[:15], y, grid=16)
        device.wait()
