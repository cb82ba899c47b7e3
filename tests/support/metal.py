"""Short ways to run Metal in tests, and to run the same text with g++."""

import ctypes
import subprocess

import ml_dtypes
import numpy as np

import lanewise as lw

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
NAMES = {
    np.dtype(dtype): name
    for name, dtype in {
        **{"bool": np.bool_, "char": np.int8, "uchar": np.uint8, "short": np.int16, "ushort": np.uint16},
        **{"int": np.int32, "uint": np.uint32, "long": np.int64, "ulong": np.uint64},
        **{"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32},
    }.items()
}
_AS_CPP = """
#define thread
#define device
#define constant const
typedef unsigned char uchar; typedef unsigned short ushort; typedef unsigned uint;
typedef unsigned long ulong;
template <class T, class U> T as_type(U u) { T t; __builtin_memcpy(&t, &u, sizeof t); return t; }
"""


def kernel(source, name=None, **options):
    library = lw.compile_metal(HEADER + source, **options)
    return library[name or library.names[0]]


def run(device, body, header="", grid=None, group=None, **arrays):
    """Run `body` with a pointer to each array and the thread's index `i`. Gives the last array."""
    pointers = "".join(f"device {NAMES[array.dtype]}* {name}, " for name, array in arrays.items())
    source = f"{header}\nkernel void test({pointers}uint i [[thread_position_in_grid]]) {{\n{body}\n}}"
    first, *_, last = [*arrays.values()] * 2
    kernel(source)(*arrays.values(), grid=grid or len(first), group=group, device=device)
    return last


def results(device, expressions, dtype, header="", before="", group=None, **arrays):
    """A row of values for each expression, in which each array's name is the thread's own element."""
    count = len(next(iter(arrays.values())))
    lines = [f"auto {name} = {name}s[i];" for name in arrays]
    lines += [before, *(f"out[{row * count} + i] = {each};" for row, each in enumerate(expressions))]
    inputs = {f"{name}s": array for name, array in arrays.items()}
    out = np.zeros((len(expressions), count), dtype)
    return run(device, "\n".join(lines), header, group=group, **inputs, out=out)


def with_gpp(source, directory):
    """A shared library of Metal source that is also C++."""
    path = directory / "oracle.so"
    flags = ["-xc++", "-std=c++17", "-w", "-shared", "-fPIC", "-fwrapv", "-fsigned-char", "-ffp-contract=off"]
    command = ["g++", *flags, "-fno-strict-aliasing", "-Wno-narrowing", "-o", path, "-"]
    subprocess.run(command, input=_AS_CPP + source, text=True, check=True)
    return ctypes.CDLL(str(path))


def address(array):
    return ctypes.c_void_p(array.ctypes.data)
