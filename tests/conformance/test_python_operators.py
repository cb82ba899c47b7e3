"""Every operator and cast on every dtype's edge values, at run time and with a literal operand."""

import itertools
import math

import numpy as np
import pytest

import lanewise as lw
from tests.support.floats import flushes, is_subnormal
from tests.support.python_source import FLOATS, INTEGERS, TYPES, cast, define, differences, edge_values

NAMES = {"np": np, "lw": lw, "math": math}
COMPARISONS = [f"a {each} b" for each in ("<", "<=", ">", ">=", "==", "!=")]
ANY = [f"a {each} b" for each in ("+", "*", "/", "//", "%")] + COMPARISONS
ANY += ["abs(a)", "np.minimum(a, b) + False", "np.maximum(a, b) + False", "np.logical_xor(a, b)"]
SIGNED = ["a - b", "-a", "np.fmod(a, b)", "np.sign(a) + False", "np.square(a)", "np.where(a > b, a, b)"]
BITS = ["a & b", "a | b", "a ^ b", "~a", "a << b", "a >> b"]
INTEGER = ["a ** (b & 7)", "a ** 5", "lw.popcount(a)", "lw.clz(a)", "lw.ctz(a)", "lw.mul_hi(a, b)"]
INTEGER += [
    "np.bitwise_count(a)",
    "a // 7",
    "a % 7",
    "a // 8",
    "a % 8",
    "a << 3",
    "a >> 70",
    "a < 1000",
    "a > -1",
]
INTEGER += ["a / 1000", "a * 0.5", "100 - a", "a == 2**64", "np.clip(a, -5, 1000)"]
FLOAT = [f"np.{each}(a)" for each in ("sqrt", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite")]
FLOAT += [
    "np.fmin(a, b) + False",
    "np.fmax(a, b) + False",
    "np.copysign(a, b)",
    "np.signbit(a)",
    "lw.fma(a, b, a)",
]
WEAK = ["a * 0.1", "a / 4", "3 - a", "a < 0.1", "a % 2", "a // -2.5"]


# What has to be exact for subnormals even where arithmetic flushes them.
EXACT = {
    *COMPARISONS,
    "abs(a)",
    "-a",
    "np.where(a > b, a, b)",
    "np.copysign(a, b)",
    "np.signbit(a)",
    "a < 0.1",
}
# The most arrays that a kernel is given: a GPU binds only so many.
MAX_OUTPUTS = 24


def check(expressions, first, second, device):
    for start in range(0, len(expressions), MAX_OUTPUTS):
        check_some(expressions[start : start + MAX_OUTPUTS], first, second, device)


def check_some(expressions, first, second, device):
    a, b = (
        np.array(each)
        for each in zip(*itertools.product(edge_values(first), edge_values(second)), strict=True)
    )
    with np.errstate(all="ignore"):
        expected = [
            np.array([eval(code, {**NAMES, "cast": cast, "a": x, "b": y}) for x, y in zip(a, b, strict=True)])
            for code in (compile(each, "", "eval") for each in expressions)
        ]
    outputs = [np.zeros_like(each) for each in expected]
    lines = [
        "def cast(kind, value): return kind(value)",
        f"def kernel(x, y, {', '.join(f'out{at}' for at in range(len(outputs)))}):",
        "    i = lw.position().x",
        "    a, b = x[i], y[i]",
    ]
    for at, expression in enumerate(expressions):
        lines += [f"    r = {expression}", f"    assert r.dtype == out{at}.dtype", f"    out{at}[i] = r"]
    lw.kernel(define("\n".join(lines), NAMES))(a, b, *outputs, grid=len(a), device=device)
    for expression, found, wanted in zip(expressions, outputs, expected, strict=True):
        wrong = differences(found, wanted)
        if flushes(device) and expression not in EXACT and not expression.startswith("cast"):
            wrong &= ~(is_subnormal(a) | is_subnormal(b) | is_subnormal(wanted))
        assert not wrong.any(), (
            f"{expression} of {a[wrong]} and {b[wrong]} is {found[wrong]}, not {wanted[wrong]}"
        )


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.__name__)
def test_operators_and_casts(kind, device):
    expressions = ANY + [f"cast(np.{each.__name__}, a)" for each in TYPES if each is not FLOATS[1]]
    if kind in FLOATS:
        expressions += SIGNED + FLOAT + (WEAK if kind is not FLOATS[1] else [])
    else:
        expressions += BITS + (SIGNED + INTEGER if kind in INTEGERS else [])
    if kind is FLOATS[1]:
        # ml_dtypes rounds inside these, where float16 and Lanewise round once.
        expressions = [each for each in expressions if each not in ("a // b", "lw.fma(a, b, a)")]
    check(expressions, kind, kind, device)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.int8, np.uint8),
        (np.int32, np.uint32),
        (np.int32, np.float32),
        (np.uint8, np.float16),
        (np.bool, np.int16),
        (np.uint64, np.float32),
    ],
)
def test_mixed_types(first, second, device):
    check([*ANY, "a - b"], first, second, device)


@pytest.mark.parametrize("kind", [np.int8, np.int64])
def test_uint64_compares_exactly_with_signed_integers(kind, device):
    check([*COMPARISONS, "b < a"], np.uint64, kind, device)


def test_functions_written_in_the_kernel_language(device):
    halves = ["np.modf(a)[0]", "np.modf(a)[1]", "np.frexp(a)[0]", "np.int32(np.frexp(a)[1])"]
    others = [
        "np.ldexp(a, -1060)",
        "np.ldexp(a, 140)",
        "np.heaviside(a, b)",
        "np.isclose(a, b)",
        "np.reciprocal(a)",
    ]
    for kind in (np.float32, np.float64):
        check([*halves, *others, "np.round(a, 1)", "np.radians(a)"], kind, kind, device)
    check(
        ["np.gcd(a, b)", "np.int64(math.isqrt(a & 2**63 - 1))", "np.int64(int(a).bit_length())"],
        np.int64,
        np.int64,
        device,
    )


def test_floor_division_and_shift_cases(device):
    @lw.kernel
    def kernel(a, b, out, byte, big):
        i = lw.position().x
        out[i] = a[i] // b[i], (a[i] + 0) % 5
        byte[i] = byte[i] << np.uint8(1)
        big[i] = (10**15 + big[i]) * 1000

    out, byte, big = np.zeros((3, 2), int), np.full(3, 255, np.uint8), np.full(3, 234567, np.uint64)
    kernel(np.array([-7, 7, -1]), np.array([2, -2, 2]), out, byte, big, grid=3, device=device)
    assert out.T.tolist() == [[-4, -4, -1], [3, 2, 4]]
    assert byte.tolist() == [254] * 3
    assert big.tolist() == [1000000000234567000] * 3
