"""Numbers, sequences and records as arguments. Each is passed several times, since warm calls differ."""

import numpy as np
import pytest

import lanewise as lw

METAL = """
#include <metal_stdlib>
using namespace metal;

struct Settings { uchar flag; float3 shift; short counts[2]; };
struct Pair { float3 first; float3 second; };

kernel void settings(constant Settings& given, device float* out) {
    out[0] = given.flag; out[1] = given.shift.z; out[2] = given.counts[1];
}
kernel void pairs(device const Pair* pairs, device float* out) { out[0] = pairs[1].second.x; }
kernel void vectors(device const float3* vectors, device float* out) { out[0] = vectors[1].x; }
kernel void pick(constant int* table, constant uint& index, device int* out) { out[0] = table[index]; }
kernel void optional(device const int* extra, device int* out) { out[0] = extra ? extra[0] : -1; }
kernel void ordered(device int* out [[buffer(5)]], constant int& value [[buffer(2)]]) { out[0] = value; }
kernel void reverse(device int* x, threadgroup int* tile [[threadgroup(1)]],
                    uint i [[thread_position_in_threadgroup]], uint size [[threads_per_threadgroup]]) {
    tile[i] = x[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    x[i] = tile[size - 1 - i];
}
"""


@pytest.fixture(scope="module")
def library():
    return lw.compile_metal(METAL)


@lw.kernel
def store(value, out):
    out[0] = value


def result_of(kernel, device, dtype, *arguments, size=1):
    outputs = np.zeros((3, size), dtype)
    for out in outputs:
        kernel(*arguments, out, grid=1, device=device)
    assert outputs[0].tobytes() == outputs[1].tobytes() == outputs[2].tobytes()
    return outputs[0].item() if size == 1 else outputs[0].tolist()


@pytest.mark.parametrize(
    ("declared", "dtype", "good", "too_large", "wrong"),
    [
        ("bool", "?", [True, False, 1, np.True_], [2], [0.5]),
        ("char", "i1", [-128, 127, True], [128, -129], [1.0]),
        ("uint", "u4", [0, 2**32 - 1, np.int64(7), np.uint32(9)], [-1, 2**32, np.int64(-1), 10**5000], ["1"]),
        ("long", "i8", [-(2**63), -1, 2**63 - 1], [2**63], [np.float32(1)]),
        ("ulong", "u8", [5, 2**64 - 1, 2**63], [-1, 2**64], [[1]]),
        ("half", "f2", [0.1, 3, -np.inf], [1e5, 70000], [1j]),
        (
            "float",
            "f4",
            [0.1, -3, 1e-45, np.inf, np.float64(0.3), np.array(0.7), 2**70],
            [1e39, 10**400],
            [{}],
        ),
    ],
)
def test_metal_numbers_take_the_declared_type(device, declared, dtype, good, too_large, wrong):
    kernel = lw.compile_metal(
        f"kernel void f(constant {declared}& v, device {declared}* out) {{ *out = v; }}"
    )["f"]
    for value in good:
        assert result_of(kernel, device, dtype, value) == np.array(value, dtype).item()
    for values, error, words in [
        (too_large, lw.RangeError, "does not fit"),
        (wrong, lw.ArgumentError, "needs"),
    ]:
        for value in values:
            with pytest.raises(error, match=f"argument 1 of 2.*{words}"):
                result_of(kernel, device, dtype, value)


def test_python_numbers_keep_their_values(device):
    for value in [0.1, -7, True, np.float32(0.5), np.int8(-3), np.float16(2), np.array(4.0), 2**40, 1e300]:
        assert result_of(store, device, np.float64, value) == value
    assert result_of(store, device, np.uint64, 2**64 - 1) == 2**64 - 1
    assert result_of(store, device, np.float32, device.array(np.float32(3))) == 3
    with pytest.raises(lw.RangeError, match="does not fit"):
        result_of(store, device, np.float64, 2**64)


def test_python_kernels_take_tuples_lists_records_defaults_and_constants(device):
    @lw.kernel
    def total(pair, items, record, scale: lw.Const[float], out, extra=None, shift=100):
        out[0] = (pair[1] + items[2] + record["b"]) * scale + shift + (0 if extra is None else extra[0])

    record = np.array([(1, 2.5)], [("a", np.uint8), ("b", np.float32)])[0]
    for n in range(3):
        scale = float(n % 2 + 1)
        assert (
            result_of(total, device, "f8", (0, n), [0, 0, 10 * n], record, scale)
            == (11 * n + 2.5) * scale + 100
        )
    with pytest.raises(lw.ArgumentError, match="fixed at compile time"):
        result_of(total, device, "f8", (0, 1), [0, 0, 0], record, [1.0])
    with pytest.raises(lw.BufferUsageError, match="is a list, but the kernel writes it"):
        store(1, [0], grid=1, device=device)


def test_a_struct_takes_a_dict_or_record_by_field_name(device, library):
    kernel = library["settings"]
    dtype = kernel.parameters[0].dtype
    assert dtype.itemsize == 48 and [dtype.fields[name][1] for name in dtype.names] == [0, 16, 32]
    fields = {"counts": [5, -6], "shift": (1, 2, 3.5), "flag": 200}
    other = np.dtype([("counts", "i8", 2), ("shift", "f8", 3), ("flag", "i4")])
    loose, exact = np.array(tuple(fields.values()), other), np.zeros(1, dtype)
    for name, value in fields.items():
        exact[name] = value
    for given in [fields, loose, loose[()], exact, exact[0], exact.view(np.uint8), device.array(exact)]:
        assert result_of(kernel, device, "f4", given, size=3) == [200, 3.5, -6]
    for change, words in [
        ({"flag": 256}, r"\.flag is 256"),
        ({"shift": (1, 2)}, r"\.shift is a tuple of 2 items, but needs a sequence of 3"),
        ({"typo": 1}, "unknown field 'typo'"),
    ]:
        with pytest.raises(lw.ArgumentError, match=words):
            result_of(kernel, device, "f4", fields | change, size=3)
    with pytest.raises(lw.ArgumentError, match="lacks the field 'shift'"):
        result_of(kernel, device, "f4", {"flag": 1, "counts": [1, 2]}, size=3)


def test_three_component_vectors_have_sixteen_bytes(device, library):
    assert result_of(library["vectors"], device, "f4", np.arange(8, dtype="f4").reshape(2, 4)) == 4
    assert result_of(library["vectors"], device, "f4", [(1, 2, 3), (7, 8, 9)]) == 7
    with pytest.raises(lw.ArgumentError, match="16-byte stride"):
        result_of(library["vectors"], device, "f4", np.zeros((4, 3), "f4"))
    pair = library["pairs"].parameters[0].dtype
    assert pair.itemsize == 32
    assert result_of(library["pairs"], device, "f4", np.arange(16, dtype="f4").view(pair)) == 12
    padded = np.dtype([("first", "f4", 4), ("second", "f4", 4)])
    assert result_of(library["pairs"], device, "f4", np.arange(16, dtype="f4").view(padded)) == 12
    with pytest.raises(lw.ArgumentError, match="Pair"):
        result_of(library["pairs"], device, "f4", np.zeros(2, [("first", "f4", 3), ("second", "f4", 3)]))


@pytest.mark.parametrize("length", [1, 3, 1000])
def test_a_sequence_binds_to_a_constant_pointer_and_is_bounds_checked(device, library, length):
    assert result_of(library["pick"], device, "i4", list(range(5, 5 + length)), length - 1) == length + 4
    with pytest.raises(lw.BoundsError):
        result_of(library["pick"], device, "i4", range(length), length)


def test_none_is_a_null_pointer_and_an_output_must_be_an_array(device, library):
    assert [result_of(library["optional"], device, "i4", x) for x in (None, np.int32([4]), None)] == [
        -1,
        4,
        -1,
    ]
    with pytest.raises(lw.BoundsError):
        library["optional"](None, None, grid=1, device=device)
    with pytest.raises(lw.ArgumentError, match="may write"):
        library["optional"](None, [0], grid=1, device=device)


def test_arguments_go_in_buffer_order(device, library):
    assert result_of(library["ordered"], device, "i4", 8) == 8


def test_threadgroup_memory_is_sized_by_the_launch(device, library):
    kernel, x = library["reverse"], np.arange(8, dtype=np.int32)
    sizes = [32]
    for given in (sizes, sizes, sizes, [0, 32], (64,)):
        kernel(x, grid=8, group=8, threadgroup_memory=given, device=device)
    assert x.tolist() == list(range(7, -1, -1))
    sizes[0] = 16
    with pytest.raises(lw.BoundsError, match="tile"):
        kernel(x, grid=8, group=8, threadgroup_memory=sizes, device=device)
    for given in (None, [], [-4], ["32"]):
        with pytest.raises(lw.ArgumentError, match=r"threadgroup_memory=.*\['tile'\]"):
            kernel(x, grid=8, group=8, threadgroup_memory=given, device=device)
