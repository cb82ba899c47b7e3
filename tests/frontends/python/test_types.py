"""Result types and constant folding, against NumPy, and the types that come out of joins."""

import itertools
import math
import operator
import textwrap

import numpy as np
import pytest

from lanewise import language as lw
from lanewise.errors import CompileError, Error
from lanewise.frontends.python import translate_function
from lanewise.ir.nodes import Constant, Loop, operations, walk
from lanewise.ir.types import BF16, F16, F32, F64, I8, I32, I64, U8, type_of
from lanewise.ir.verifier import verify
from tests.support.python_source import FLOATS, INTEGERS, TYPES, define, differences, edge_values

NUMPY_TYPES = [kind for kind in TYPES if kind is not FLOATS[1]]
NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ lt eq"
BINARY = [getattr(operator, name) for name in NAMES.split()]


def result_types(function, *types):
    translated = translate_function(function, types)
    verify(translated)
    return [each.type for each in translated.end.parameters]


def from_text(parameters, body):
    text = f"def f({parameters}):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    return define(text, {"np": np, "math": math, "lw": lw}, "f")


@pytest.mark.parametrize(
    "function", [*BINARY, np.minimum, np.arctan2, np.fmod], ids=lambda each: each.__name__
)
def test_binary_result_types_are_numpys(function):
    for first, second in itertools.product(NUMPY_TYPES, [*NUMPY_TYPES, int, float, bool]):
        weak = second(1) if second not in NUMPY_TYPES else None
        types = [type_of(np.dtype(each)) for each in (first, second)]

        def apply(a, b, weak=weak):
            return function(a, b if weak is None else weak)

        try:
            expected = type_of(function(first(1), second(1)).dtype)
        except TypeError:
            expected = None
        is_trap = np.uint64 in (first, second) and not {first, second}.isdisjoint(INTEGERS[:4])
        if expected is None or (is_trap and function not in (operator.lt, operator.eq)):
            with pytest.raises(CompileError):
                result_types(apply, *types)
        else:
            assert result_types(apply, *types) == [expected], (first, second)


@pytest.mark.parametrize("function", [np.sqrt, np.sin, np.rint, np.abs, np.isnan, np.square, np.sum, np.mean])
def test_unary_result_types_are_numpys(function):
    for kind in NUMPY_TYPES:
        assert result_types(function, type_of(np.dtype(kind))) == [type_of(function(kind(1)).dtype)], kind


@pytest.mark.parametrize(
    "kind", [np.bool, np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.float64]
)
def test_literals_fold_to_numpys_values(kind):
    functions = [
        each for each in BINARY if each is not operator.pow and (each, kind) != (operator.sub, np.bool)
    ]
    functions = tuple(each for each in functions if kind not in FLOATS or each not in BINARY[7:10])
    pairs = tuple(itertools.product(edge_values(kind), repeat=2))

    def table():
        return [function(a, b) for a, b in pairs for function in functions]

    with np.errstate(all="ignore"):
        expected = table()
    for found, wanted in zip(translate_function(table, []).body[-1].values, expected, strict=True):
        assert isinstance(found, Constant)
        assert not differences(np.array([found.value], found.type.dtype), np.array([wanted])).any()


@pytest.mark.parametrize(
    ("body", "types", "expected"),
    [
        (
            "return math.sin(a), math.sqrt(b) * a, np.sqrt(2) * a, math.floor(a)",
            (F32, I32),
            [F32, F32, F64, I64],
        ),
        ("return a * 0.5, a + b, a * np.int16(1), a + np.float16(1)", (BF16, I8), [BF16, BF16, F32, F32]),
        ("a = np.float32(a)\nreturn a", (I8, I8), [F32]),
        ("return a if b else b", (I8, U8), [type_of(np.dtype(np.int16))]),
        ("return a if b else 0.5", (F16, U8), [F16]),
        ("s = 0\nwhile b:\n    s += a\nreturn s", (F32, U8), [F32]),
        ("p = q = r = 0\nwhile b:\n    r, q, p = q, p, a\nreturn r", (F32, U8), [F32]),
        ("s = 0\nwhile b:\n    s = max(s, a)\nreturn s", (U8, U8), [U8]),
        ("s = np.uint8(0)\nwhile b:\n    s += a\nreturn s", (U8, U8), [U8]),
        ("if b:\n    t = (1, 2)\nelse:\n    t = a\nt = a\nreturn t", (U8, U8), [U8]),
        ("t: np.float32 = 1\nreturn t", (U8, U8), [F32]),
    ],
)
def test_types_of_variables(body, types, expected):
    assert result_types(from_text("a, b", body), *types) == expected


def test_nested_loops_that_each_widen_a_variable_stay_cheap():
    depth, lines = 18, []
    for level in range(depth):
        lines += [" " * level + f"s{level} = 0", " " * level + f"for k{level} in range(n):"]
    lines.append(" " * depth + f"s{depth} = x")
    lines += [" " * (level + 1) + f"s{level} += s{level + 1}" for level in reversed(range(depth))]
    function = translate_function(from_text("x, n", "\n".join([*lines, "return s0"])), [F32, I32])
    assert function.end.parameters[0].type is F32
    assert sum(isinstance(each, Loop) for each in walk(function.body)) == depth


@lw.cold
def seldom(x, scale):
    return x * scale, (x > 0, 3)


def test_a_cold_helper_stays_one_function():
    def caller(x):
        first, (positive, three) = seldom(x, 2)
        return seldom(first, 3)[0] * three, positive

    function = translate_function(caller, [F32])
    (callee,) = {op.attribute for op in operations(function.body) if op.name == "call"}
    assert callee.cold
    assert function.end.parameters[0].type is F32


def test_pure_intrinsics_run_in_python_and_the_rest_say_why_not():
    assert lw.bitcast(np.float32(1), np.uint32) == lw.bitcast(1.0, np.int32) == 0x3F800000
    assert (lw.popcount(np.int8(-1)), lw.clz(np.uint16(1)), lw.ctz(np.int32(0))) == (8, 15, 32)
    assert lw.mul_hi(np.uint32(0xFFFFFFFF), 0xFFFFFFFF) == 0xFFFFFFFE
    assert lw.fma(np.float32(1 + 2**-12), np.float32(1 + 2**-12), -1) == np.float32(2**-11 + 2**-24)
    assert lw.rsqrt(np.float32(4)) == 0.5
    with pytest.raises(Error, match=r"lw.position\(\) works only inside a kernel"):
        lw.position()
