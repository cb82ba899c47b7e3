"""The math built-ins against NumPy, the C library and mpmath. With -s, each test prints its worst error."""

import functools
import itertools
import math
import os

import mpmath
import numpy as np
import pytest

import lanewise as lw
from tests.support.floats import computable

FUZZ = float(os.environ.get("LANEWISE_FUZZ", "1"))
FLOATS = [np.float32, np.float64]


def from_c(function, overflow=lambda x: math.inf, invalid=lambda x: math.nan):
    """A `math` function for arrays, with C's results where Python raises."""

    def scalar(x):
        try:
            return function(x)
        except OverflowError:
            return overflow(x)
        except ValueError:
            return invalid(x)

    return np.vectorize(scalar, otypes=[np.float64])


def sinpi(x):
    rest = np.fmod(abs(x), 2)
    size = np.sin(np.pi * np.minimum(rest % 1, 1 - rest % 1))
    return np.where(rest > 1, -size, size) * np.copysign(1, x)


def cospi(x):
    return sinpi(0.5 - np.fmod(abs(x), 2)) + 0.0


def real_cbrt(x):
    return mpmath.sign(x) * mpmath.cbrt(abs(x))


def pole_of_gamma(x):
    return math.copysign(math.inf, x) if x == 0 else math.nan


GAMMA = from_c(math.gamma, lambda x: math.copysign(math.inf, x), pole_of_gamma)
LGAMMA = from_c(math.lgamma, invalid=lambda x: math.inf)

# The name, the bound in ULP, the kernel's function, a float64 reference, and an exact one.
# The bounds are those of MSL's precise mode, for the functions that MSL has.
FUNCTIONS = [
    ("sin", 4, np.sin, np.sin, mpmath.sin),
    ("cos", 4, np.cos, np.cos, mpmath.cos),
    ("tan", 6, np.tan, np.tan, mpmath.tan),
    ("asin", 4, np.arcsin, np.arcsin, mpmath.asin),
    ("acos", 4, np.arccos, np.arccos, mpmath.acos),
    ("atan", 5, np.arctan, np.arctan, mpmath.atan),
    ("sinh", 4, np.sinh, np.sinh, mpmath.sinh),
    ("cosh", 4, np.cosh, np.cosh, mpmath.cosh),
    ("tanh", 5, np.tanh, np.tanh, mpmath.tanh),
    ("asinh", 4, np.arcsinh, np.arcsinh, mpmath.asinh),
    ("acosh", 4, np.arccosh, np.arccosh, mpmath.acosh),
    ("atanh", 5, np.arctanh, np.arctanh, mpmath.atanh),
    ("exp", 4, np.exp, np.exp, mpmath.exp),
    ("exp2", 4, np.exp2, np.exp2, lambda x: 2**x),
    ("expm1", 4, np.expm1, np.expm1, mpmath.expm1),
    ("log", 4, np.log, np.log, mpmath.log),
    ("log2", 4, np.log2, np.log2, lambda x: mpmath.log(x, 2)),
    ("log10", 4, np.log10, np.log10, mpmath.log10),
    ("log1p", 4, np.log1p, np.log1p, mpmath.log1p),
    ("rsqrt", 0.5, lw.rsqrt, lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    ("fast_rsqrt", 2, lw.fast_rsqrt, lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    ("cbrt", 2, np.cbrt, np.cbrt, real_cbrt),
    ("erf", 4, math.erf, from_c(math.erf), mpmath.erf),
    ("erfc", 6, math.erfc, from_c(math.erfc), mpmath.erfc),
    ("gamma", 8, math.gamma, GAMMA, mpmath.gamma),
    ("lgamma", 8, math.lgamma, LGAMMA, lambda x: mpmath.loggamma(x).real),
    ("atan2", 6, np.arctan2, np.arctan2, lambda y, x: math.copysign(1, y) * mpmath.atan2(abs(y), x)),
    ("hypot", 2, np.hypot, np.hypot, mpmath.hypot),
    ("pow", 16, np.power, np.power, mpmath.power),
]
BINARY = {"atan2", "hypot", "pow"}
METAL_ONLY = [
    ("sinpi", 4, sinpi),
    ("cospi", 4, cospi),
    ("tanpi", 6, lambda x: sinpi(x) / cospi(x)),
    ("exp10", 4, lambda x: 10**x),
    ("round", 0, lambda x: np.copysign(np.floor(abs(x)) + (abs(x) % 1 >= 0.5), x)),
]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@functools.cache
def kernel_of(function, arity):
    @lw.kernel
    def unary(x, out):
        i = lw.position().x
        out[i] = function(x[i])

    @lw.kernel
    def binary(x, y, out):
        i = lw.position().x
        out[i] = function(x[i], y[i])

    return unary if arity == 1 else binary


def run(function, *arrays, device):
    out = np.empty_like(arrays[0])
    kernel_of(function, len(arrays))(*arrays, out, grid=len(out), device=device)
    return out


def special_values(dtype):
    info = np.finfo(dtype)
    edges = [0, 0.5, 1, 2, 3, 1 / info.eps, 2 / info.eps, info.smallest_normal, info.max]
    edges = np.array(edges, dtype)
    values = [edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), np.array([np.nan, 1.5, 2.5], dtype)]
    return np.concatenate([*values, -np.concatenate(values)])


def arguments(dtype, count, seed=0):
    """A stride through all bit patterns, the ranges where functions change most, and the special values."""
    random = np.random.default_rng(seed)
    info = np.finfo(dtype)
    patterns = np.arange(count, dtype=f"u{info.bits // 8}") * (2**info.bits // count - 1 | 1)
    part = count // 8
    overflow = math.log(info.max)
    ranges = [
        *(random.uniform(-limit, limit, part) for limit in (1, 4, 45, 180, 1.6 * overflow)),
        1 + random.uniform(-1, 1, part) ** 9,
        np.exp2(random.uniform(-30, 60, part)),
        np.rint(np.exp2(random.uniform(0, 48, part))) * (np.pi / 2),
        overflow + np.linspace(-1, 1, 41),
    ]
    return np.concatenate([patterns.view(dtype), np.concatenate(ranges).astype(dtype), special_values(dtype)])


def pairs(dtype, count):
    """Unrelated and nearby magnitudes, powers that fill the type's range, and all pairs of special values."""
    random = np.random.default_rng(1)
    x = arguments(dtype, count // 2)
    power = random.uniform(-1.2, 1.1, len(x)) * math.log(np.finfo(dtype).max) / np.log(abs(x))
    partners = [
        random.permutation(x),
        x * random.uniform(-4, 4, len(x)),
        np.where(x < 0, np.rint(power), power),
    ]
    specials = np.array(list(itertools.product(special_values(dtype), repeat=2)))
    return (
        np.concatenate([x, x, x, specials[:, 0]]),
        np.concatenate([*partners, specials[:, 1]]).astype(dtype),
    )


def assert_close(name, bound, inputs, result, expected, error, device):
    """`expected` is a float64 near the truth, and `error` is the result less the truth."""
    info = np.finfo(result.dtype)
    rounded = expected.astype(result.dtype)
    size = np.clip(abs(expected), info.smallest_normal, info.max)
    if name == "lgamma":
        # Around its zeros below 0, the error of lgamma is absolute.
        size = np.where(inputs[0] < 0, np.maximum(size, 4), size)
    ulps = abs(error) / np.ldexp(1.0, np.frexp(size)[1] - info.nmant - 1)
    same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
    ulps = np.where(np.isfinite(result) & np.isfinite(expected), ulps, np.where(same, 0, np.inf))
    ulps[(np.signbit(result) != np.signbit(rounded)) & (rounded == 0)] = np.inf
    ulps[(expected == 0) & (result != 0) & (result.dtype == np.float32)] = np.inf
    ulps[~computable(device, *inputs, rounded)] = 0
    worst = ulps.argmax()
    where = f"{name}{tuple(each[worst].item() for each in inputs)} = {result[worst]}, not {expected[worst]}"
    print(f"\n{result.dtype} {ulps[worst]:.2f} ULP: {where}")
    assert ulps[worst] <= bound, where


def assert_same_bits(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


def cases(table):
    return [pytest.param(*row, id=row[0]) for row in table]


@pytest.mark.parametrize(("name", "bound", "function", "reference", "exact"), cases(FUNCTIONS))
def test_float32(name, bound, function, reference, exact, device):
    count = int(50_000 * FUZZ)
    inputs = pairs(np.float32, count) if name in BINARY else (arguments(np.float32, count),)
    result = run(function, *inputs, device=device)
    expected = reference(*(each.astype(np.float64) for each in inputs))
    assert_close(name, bound, inputs, result, expected, result - expected, device)


@pytest.mark.parametrize(("name", "bound", "reference"), cases(METAL_ONLY))
def test_float32_in_metal(name, bound, reference, device):
    source = f"""
        #include <metal_stdlib>
        kernel void apply(device const float* x, device float* out, uint i [[thread_position_in_grid]]) {{
            out[i] = metal::{name}(x[i]);
        }}"""
    x = arguments(np.float32, int(50_000 * FUZZ))
    result = np.empty_like(x)
    lw.compile_metal(source)["apply"](x, result, grid=len(x), device=device)
    expected = reference(x.astype(np.float64))
    assert_close(name, bound, (x,), result, expected, result - expected, device)


@pytest.mark.parametrize(("name", "bound", "function", "reference", "exact"), cases(FUNCTIONS))
def test_float64(name, bound, function, reference, exact, device):
    count = int(400 * FUZZ)
    inputs = pairs(np.float64, count) if name in BINARY else (arguments(np.float64, count),)
    result = run(function, *inputs, device=device)
    expected = reference(*inputs)
    error = result - expected
    # C's special cases stand, and so do its results where a function is flat. mpmath gives the rest.
    ordinary = np.isfinite([*inputs, expected]).all(0) & np.all(inputs, axis=0)
    flat = np.isin(abs(expected), () if name == "lgamma" else (0, 1, 2))
    with mpmath.workprec(100):
        for i in np.flatnonzero(ordinary & ~flat):
            truth = exact(*(mpmath.mpf(each[i]) for each in inputs))
            expected[i] = truth or expected[i]
            error[i] = result[i] - truth
    assert_close(name, bound, inputs, result, expected, error, device)


def test_rsqrt_is_correctly_rounded_for_every_float32(device):
    # Scaling by four changes only exponents, so two binades hold every case.
    for part in np.split(np.arange(127 << 23, 129 << 23, dtype=np.uint32).view(np.float32), 8):
        expected = (1 / np.sqrt(part.astype(np.float64))).astype(np.float32)
        assert np.array_equal(run(lw.rsqrt, part, device=device), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_sine_and_cosine_stay_within_one(dtype, device):
    steps = np.arange(-20_000, 20_000)
    offsets = steps * (2.0**-23 if dtype is np.float32 else 1e-12)
    assert run(np.sin, (np.pi / 2 + offsets).astype(dtype), device=device).max() == 1
    assert run(np.cos, (np.pi + offsets).astype(dtype), device=device).min() == -1


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_answers_are_exact(dtype, device):
    def check(function, expected, *inputs):
        result = run(function, *(np.array(each, dtype) for each in inputs), device=device)
        kept = computable(device, *(np.array(each, dtype) for each in (expected, *inputs)))
        assert_same_bits(result[kept], np.array(expected, dtype)[kept])

    for function in (np.cos, np.cosh, np.exp, math.erfc):
        check(function, [1], [0])
    for function in (np.tanh, math.erf):
        check(function, [1, -1], [30, -np.inf])
    exponents = np.arange(-149, 128)
    check(np.exp2, 2.0**exponents, exponents)
    check(np.log2, exponents, 2.0**exponents)
    check(np.log10, range(11), [10**k for k in range(11)])
    check(np.cbrt, range(-200, 200), [k**3 for k in range(-200, 200)])
    check(math.gamma, [math.factorial(k) for k in range(23)], range(1, 24))
    check(np.hypot, [5, 13], [3, 5], [4, 12])
    powers = [(base, k) for base in range(-99, 100) for k in range(12) if abs(base**k) < 2**24]
    check(np.power, [base**k for base, k in powers], *zip(*powers, strict=True))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [np.fmod, np.mod, np.floor_divide, np.nextafter])
def test_exact_functions_match_numpy(function, dtype, device):
    x, y = pairs(dtype, int(20_000 * FUZZ))
    kept = computable(device, x, y, np.fmod(x, y), function(x, y)) | (function is np.nextafter)
    assert_same_bits(run(function, x, y, device=device)[kept], function(x, y)[kept])


@pytest.mark.parametrize("dtype", [np.dtype(kind + size) for kind in "iu" for size in "1248"], ids=str)
def test_integer_powers_wrap(dtype, device):
    info = np.iinfo(dtype)
    values = [
        each for each in (*range(-4, 12), 63, 127, info.min, info.max - 1, info.max) if each >= info.min
    ]
    pairs = itertools.product(values, [each for each in values if each >= 0])
    bases, exponents = np.array(list(pairs), dtype).T.copy()
    expected = [
        pow(base, k, 2**info.bits) for base, k in zip(bases.tolist(), exponents.tolist(), strict=True)
    ]
    result = run(np.power, bases, exponents, device=device)
    np.testing.assert_array_equal(result, np.array(expected, np.uint64).astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_fusing_leaves_the_built_ins_alone(dtype, device):
    def powers(x, y, out):
        i = lw.position().x
        out[0, i] = x[i] ** y[i]
        out[1, i] = math.log1p(x[i] * y[i])

    x, y = pairs(dtype, 2000)
    plain, fused = np.empty((2, 2, len(x)), dtype)
    lw.kernel(powers)(x, y, plain, grid=len(x), device=device)
    lw.kernel(fma=True)(powers)(x, y, fused, grid=len(x), device=device)
    assert_same_bits(fused, plain)
