"""Functions made from text, and what NumPy gives under the kernel language's listed exceptions."""

import hashlib
import linecache
import math

import ml_dtypes
import numpy as np

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
TYPES = [np.bool, *INTEGERS, *FLOATS]


def define(text, namespace, name="kernel"):
    """Run source text in a copy of a namespace, so that Lanewise can find it, and give one function."""
    file = f"<generated {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"__name__": "generated", **namespace}
    exec(compile(text, file, "exec"), scope)
    return scope[name]


def cast(kind, value):
    """`kind(value)`, except that a float saturates an integer and NaN gives 0."""
    if kind in INTEGERS and isinstance(value, (float, *FLOATS)):
        limits, number = np.iinfo(kind), float(value)
        return kind(0 if math.isnan(number) else int(min(max(number, limits.min), limits.max)))
    return np.asarray(value).astype(kind)[()] if isinstance(value, np.generic) else kind(value)


def edge_values(kind):
    if kind is np.bool:
        return np.array([False, True])
    if kind in INTEGERS:
        limits = np.iinfo(kind)
        numbers = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max]
        numbers += [-1, -2, -7, limits.min, limits.min + 1] if limits.min else [limits.max // 2 + 1]
        return np.array(numbers, kind)
    limits = ml_dtypes.finfo(kind)
    numbers = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.1, 7.0, 300.0, math.inf, -math.inf, math.nan]
    return np.array([*numbers, limits.max, limits.min, limits.tiny, limits.smallest_subnormal], kind)


def differences(found, expected):
    """Where two arrays of one dtype differ. Zeros differ by sign, and all NaNs are alike."""
    assert found.dtype == expected.dtype
    bits = f"u{found.dtype.itemsize}"
    unequal = np.ascontiguousarray(found).view(bits) != np.ascontiguousarray(expected).view(bits)
    return unequal & ~((found != found) & (expected != expected))
